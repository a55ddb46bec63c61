"""Requests built from stored entries, where an agent's features have changed under a thread."""

import msgspec
import pytest

from regie.wire.history import Answer, Note, Question, Returned, Withdrawn, decode_entries, encode_entries
from regie_worker.model.prompt import build_messages


def text(words):
    return {"type": "text", "text": words}


def answer(run, stop_reason, *content, features="old"):
    return Answer(run, list(content), stop_reason, features, features, ["text"])


def test_a_paused_turn_that_was_made_again_never_comes_back():
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    paused = [Question("1", [text("one")]), answer("1", "pause_turn", text("Searching"), search)]
    assert build_messages(paused, "new", "new") == [{"role": "user", "content": [text("one")]}]

    remade = answer("1", "end_turn", {"type": "thinking", "thinking": "", "signature": "x"}, text("So"), features="new")
    later = build_messages([*paused, remade, Question("2", [text("two")])], "new", "new")
    assert [message["content"] for message in later] == [[text("one")], remade.content, [text("two")]]


def test_a_compacted_thread_stays_short_without_compaction():
    compacted = answer("1", "end_turn", {"type": "compaction", "content": "In short."}, text("So"))
    messages = build_messages([Question("1", [text("long")]), compacted, Question("2", [text("two")])], "new", "new")
    said = [block["text"] for message in messages for block in message["content"]]
    assert said == ["The conversation so far:\nIn short.", "So", "two"] and messages[0]["role"] == "user"


def test_a_withheld_result_does_not_turn_a_success_into_an_error():
    pay = answer("1", "tool_use", {"type": "tool_use", "id": "t", "name": "pay", "input": {}})
    entries = [
        Question("1", [text("pay")]),
        pay,
        Returned("1", "t", "paid"),
        Withdrawn("1"),
        Question("2", [text("?")]),
    ]
    result = build_messages(entries, "old", "old")[-1]["content"][0]
    assert "is_error" not in result and "need not be made again" in result["content"]


def test_a_refused_message_does_not_take_an_earlier_runs_result_with_it():
    pay = answer("1", "tool_use", {"type": "tool_use", "id": "t", "name": "pay", "input": {}})
    entries = [Question("1", [text("pay")]), pay, Returned("1", "t", "paid"), Question("2", [text("bad")])]
    entries += [Withdrawn.after(entries), Question("3", [text("?")])]
    result, question = build_messages(entries, "old", "old")[-1]["content"]
    assert (result["content"], question) == ("paid", text("?"))


@pytest.mark.parametrize("features", ["old", "new"])
def test_the_context_comes_back_once_after_a_summary_in_mid_run(features):
    def step(call_id, *before):
        use = {"type": "tool_use", "id": call_id, "name": "look", "input": {}}
        return [answer("1", "tool_use", *before, use), Returned("1", call_id, "seen")]

    summary = {"type": "compaction", "content": "In short."}
    entries = [Question("1", [text("go")]), Note("1", "Gold plan."), *step("a"), *step("b", summary)]
    first = build_messages(entries, features, features)
    assert first[-1]["content"][1:] == [text("Gold plan.")]
    entries += [
        *step("c"),
        answer("1", "end_turn", text("Done")),
        Question("2", [text("more")]),
        Note("2", "Gold plan."),
    ]
    later = build_messages(entries, features, features)
    assert later[: len(first)] == first and str(later).count("Gold plan.") == 1


def test_a_newer_releases_entries_are_written_back_as_they_were_and_a_damaged_one_raises():
    stored = '[{"kind":"note","run":"1","text":"a"},{"kind":"new","run":"1"},{"kind":"omission","run":"1","why":"new"}]'
    assert encode_entries(decode_entries(stored)) == stored
    with pytest.raises(msgspec.ValidationError):
        decode_entries('[{"kind":"answer","run":"1"}]')
