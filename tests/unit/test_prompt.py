"""Requests built from stored entries, where an agent's features have changed under a thread."""

from regie.wire.history import Answer, Question, Returned, Withdrawn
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
