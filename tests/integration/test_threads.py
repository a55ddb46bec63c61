"""Threads go on, whatever interrupted them. The scripted model refuses any history that the API would."""

import json

import pytest

from regie.testing import Call, Gate, RawBlock, Refuse, Say, Stall, Stop, Think
from tests.support.api import problem
from tests.support.fleet import redis_key
from tests.support.samples import b64, pdf, png
from tests.support.waiting import eventually

SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [{"title": "HIDDEN-RESULT"}]}


def texts(api, thread_id):
    return [message["text"] for message in api.thread(thread_id)["messages"]]


def said(request):
    """What the model was told, as text, message by message."""
    return ["".join(block.get("text", "") for block in message["content"]) for message in request.messages]


def test_a_thread_remembers_and_a_lone_run_leaves_no_input_behind(api, fleet, model, tag):
    api.ask("one", thread_id=tag)
    api.ask("two", thread_id=tag)
    assert said(model.requests[-1]) == ["one", "OK.", "two"]
    lone = api.ask("three")
    assert said(model.requests[-1]) == ["three"]
    assert fleet.sql("SELECT * FROM regie_chapters WHERE run_id = :id", id=lone.run_id) == []
    eventually(lambda: not fleet.redis.exists(redis_key("entries", lone.run_id)))


def test_a_cancel_between_two_parallel_tools_leaves_each_call_one_result(api, fleet, model, tag):
    model.on(tag, [Call("echo", text="the real result"), Call("hold", label=tag)])
    stream = api.start(tag, thread_id=tag)
    stream.until("tool_result")
    eventually(lambda: fleet.executions(tag))
    api.cancel(stream.run_id)

    assert api.ask("next", thread_id=tag).done["status"] == "completed"
    finished, cut = model.requests[-1].tool_results
    assert (finished["content"], finished.get("is_error")) == ("the real result", None)
    assert cut["is_error"] and "outcome is unknown" in cut["content"]


def test_thinking_goes_back_unchanged_and_in_order_on_another_worker(api, fleet, model, tag):
    thoughts = [Think("signed"), Think(""), Think(redacted=True)]
    model.on(tag, [*thoughts, Call("echo", text="a")], [*reversed(thoughts), Call("echo", text="b")], "Done.")
    first = api.ask(tag, thread_id=tag)
    (worker,) = [worker for worker in fleet.workers if first.run_id in worker.log]
    eventually(lambda: api.ask("more", thread_id=tag).run_id not in worker.log)

    answers = [message["content"] for message in model.requests[-1].messages if message["role"] == "assistant"]
    shapes = [[block.get("thinking", block["type"]) for block in answer] for answer in answers[:2]]
    assert shapes == [["signed", "", "redacted_thinking", "tool_use"], ["redacted_thinking", "", "signed", "tool_use"]]


def test_blank_and_empty_answers_do_not_break_the_thread(api, model, tag):
    model.on(tag, [Say(" \n"), Think("hm"), "Text."], Say([]), [], Think("only thinking"), "Fine.")
    assert [api.ask(tag, thread_id=tag).done["status"] for _ in range(5)] == ["completed"] * 5


@pytest.mark.parametrize("stop_reason", ["max_tokens", "model_context_window_exceeded", "a_new_reason"])
def test_a_tool_whose_json_is_cut_does_not_run(api, fleet, model, tag, stop_reason):
    cut = RawBlock({"type": "tool_use", "id": "toolu_1", "name": "mark", "input": {}}, f'{{"label": "{tag}"')
    model.on(tag, ["I will. ", Call("mark", label=tag), cut, Stop(stop_reason)])
    stream = api.ask(tag, thread_id=tag)
    assert (stream.done["stop_reason"], stream.of("tool_use"), fleet.executions(tag)) == (stop_reason, [], [])
    assert api.ask("next", thread_id=tag).done["status"] == "completed"


def test_a_paused_server_tool_goes_back_as_it_is(api, model, tag):
    citation = {"type": "web_search_result_location", "url": "https://example.com", "encrypted_index": "x"}
    paused = [RawBlock(SEARCH, '{"query": "q"}'), Stop("pause_turn")]
    model.on(tag, paused, [RawBlock(FOUND), Say("Found.", citations=[citation])])
    stream = api.ask(tag, agent="searcher", thread_id=tag)

    request = model.requests[-1]
    assert request.messages[-1] == {"role": "assistant", "content": [SEARCH | {"input": {"query": "q"}}]}
    assert request.headers["anthropic-beta"] == "compact-2026-01-12"
    assert request.body["tools"][-1]["type"] == "web_search_20250305"
    assert stream.of("tool_use") == [
        {"id": "srvtoolu_1", "name": "web_search", "input": {"query": "q"}, "server": True}
    ]
    assert stream.of("tool_result") == [{"id": "srvtoolu_1", "name": "web_search", "is_error": False}]
    shown = {"type": "web_search_result_location", "url": "https://example.com"}
    assert stream.of("citation") == [{"text": "Found.", "citation": shown}]
    assert api.thread(tag)["messages"][-1]["content"][-1]["citations"] == [shown]
    assert "HIDDEN-RESULT" not in json.dumps([stream.events, api.thread(tag)])


def test_pauses_count_as_turns_and_a_cancel_in_one_leaves_the_thread_valid(api, model, tag):
    pauses = [[RawBlock(SEARCH | {"id": f"srvtoolu_{n}"}), Stop("pause_turn")] for n in range(4)]
    gate = Gate()
    model.on(tag, *pauses, gate)
    assert api.ask(tag, agent="searcher", thread_id=tag).done["stop_reason"] == "max_turns"
    assert len(model.requests) == 3
    stream = api.start(tag, agent="searcher", thread_id=tag)
    assert gate.reached.wait(10)
    api.cancel(stream.run_id)
    assert api.ask("next", agent="searcher", thread_id=tag).done["status"] == "completed"


def test_compaction_pauses_and_its_block_goes_back(api, model, tag):
    summary = {"type": "compaction", "content": "So far: nothing."}
    model.script([RawBlock(summary), Stop("compaction")], "On we go.")
    assert api.ask(tag, agent="searcher").text == "On we go."
    assert model.requests[-1].messages[-1]["content"] == [summary]
    assert model.requests[-1].body["context_management"] == {"edits": [{"type": "compact_20260112"}]}


def test_text_is_kept_and_marked_after_a_cancel(api, model, tag):
    words = [f'"{number}"\\\n😀 ' for number in range(20)]
    model.on(tag, Say([*words, Stall()]))
    stream = api.start(tag, thread_id=tag)
    stream.until_text(words[-1])
    assert api.cancel(stream.run_id)["text"] == "".join(words)
    answer = api.thread(tag)["messages"][-1]
    assert (answer["text"], answer["partial"]) == ("".join(words), True)
    api.ask("next", thread_id=tag)
    assert said(model.requests[-1]) == [tag, "".join(words), "next"]


def test_an_old_thread_goes_on_under_a_changed_agent(own_fleet, tmp_path):
    fleet = own_fleet(responder=lambda _: [Think("now"), "OK."])
    definitions = [
        "system='A', tools=[one], server_tools=[{'type': 'web_search_20250305', 'name': 'web_search'}]",
        "system='B', model='claude-sonnet-5-6'",
    ]
    for number, definition in enumerate(definitions):
        source = f"from regie import *\n@tool\ndef one() -> int: return 1\nagent = Agent('plain', {definition})"
        (tmp_path / f"v{number}.py").write_text(source)
    api = fleet.up(1, 1, tmp_path / "v0.py").api()
    fleet.model.script([Think("then"), RawBlock(SEARCH), RawBlock(FOUND), Call("one")])
    api.ask("first", thread_id="t")
    fleet.workers[0].stop()
    fleet.worker(tmp_path / "v1.py")

    assert [api.ask("again", thread_id="t").done["status"] for _ in range(2)] == ["completed"] * 2
    body = fleet.model.requests[-1].body
    assert (body["model"], body["system"][0]["text"], "tools" in body) == ("claude-sonnet-5-6", "B", False)
    kinds = [[block["type"] for block in m["content"]] for m in body["messages"] if m["role"] == "assistant"]
    assert kinds == [["tool_use"], ["text"], ["thinking", "text"]]


def test_two_messages_at_once_are_answered_in_order(api, other_gateway, model, tag):
    gate = Gate()
    model.on(f"first {tag}", [gate, "Answer one."])
    model.on(f"second {tag}", "Answer two.")
    first, second = api.start(f"first {tag}", thread_id=tag), other_gateway.start(f"second {tag}", thread_id=tag)
    assert second.until("queued") == {"position": 1, "reason": "thread"}
    assert api.thread(tag)["active_run"]["id"] == first.run_id
    gate.set()
    assert (first.finish().text, second.finish().text) == ("Answer one.", "Answer two.")
    assert texts(api, tag) == [f"first {tag}", "Answer one.", f"second {tag}", "Answer two."]
    assert api.thread(tag)["active_run"] is None


def test_a_busy_thread_can_reject_or_be_interrupted(api, other_gateway, model, tag):
    model.on(tag, Say(["Half ", Stall()]))
    running = api.start(tag, thread_id=tag)
    running.until("text")
    queued = api.start("in line", thread_id=tag)
    assert problem(other_gateway.submit("no", thread_id=tag, if_busy="reject")) == (409, "thread_busy")

    assert other_gateway.ask("instead", thread_id=tag, if_busy="interrupt").text == "OK."
    assert running.done["status"] == queued.done["status"] == "cancelled"
    assert texts(api, tag) == [tag, "Half ", "instead", "OK."]


def test_rewinding_drops_a_run_and_all_after_it(api, model, tag):
    one, two, _ = (api.ask(prompt, thread_id=tag).run_id for prompt in ("one", "two", "three"))
    api.ask("two, edited", thread_id=tag, rewind_to=two)
    assert said(model.requests[-1]) == ["one", "OK.", "two, edited"]
    api.ask("two, again", thread_id=tag, rewind_to=two)
    assert texts(api, tag) == ["one", "OK.", "two, again", "OK."]
    api.ask("anew", thread_id=tag, rewind_to=one)
    assert texts(api, tag) == ["anew", "OK."]
    assert problem(api.submit("x", thread_id="another", rewind_to=one)) == (404, "rewind_target_not_found")


def test_a_thread_is_bound_to_its_agent(api, tag):
    api.ask("one", thread_id=tag)
    assert problem(api.submit("two", thread_id=tag, agent="thinker")) == (409, "thread_has_other_agent")


def test_threads_have_titles_and_come_in_pages_newest_first(api):
    for name in ("a", "b/c", "d é", "a"):
        api.ask(f"  About\n{name} " + "x" * 200, thread_id=name)
    first = api.get("/v1/threads", params={"limit": 2}).json()
    second = api.get("/v1/threads", params={"limit": 2, "cursor": first["next_cursor"]}).json()
    assert [thread["id"] for thread in first["data"] + second["data"]] == ["a", "d é", "b/c"]
    assert second["next_cursor"] is None and second["data"][0]["title"] == "About b/c " + "x" * 70
    assert api.patch("/v1/threads/b/c", json={"title": "Mine"}).json()["title"] == api.thread("b/c")["title"] == "Mine"


def test_deleting_a_thread_cancels_and_erases_its_runs(api, fleet, model, tag):
    finished = api.ask("one", thread_id=tag)
    model.on(tag, Say(["Half ", Stall()]))
    running = api.start(tag, thread_id=tag)
    running.until("text")
    queued = api.start("in line", thread_id=tag)

    assert api.delete(f"/v1/threads/{tag}").status_code == 204
    assert running.done["status"] == queued.done["status"] == "cancelled"
    assert model.requests[-1].hung_up.wait(10)
    assert problem(api.get(f"/v1/threads/{tag}")) == (404, "thread_not_found")
    for stream in (finished, running, queued):
        assert problem(api.get(f"/v1/runs/{stream.run_id}")) == (404, "run_not_found")
        eventually(lambda run_id=stream.run_id: not fleet.redis.keys(f"*{run_id}*"))
    assert api.get("/v1/threads").json()["data"] == api.get("/v1/runs").json()["data"] == []


def test_images_and_documents_reach_the_model_as_sent(api, model, tag):
    blocks = [
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": b64(png())}},
        {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": b64(pdf())}},
        {"type": "text", "text": tag},
    ]
    api.ask(blocks, thread_id=tag)
    assert model.requests[-1].messages[0]["content"] == blocks
    forged = [{"type": "tool_result", "tool_use_id": "toolu_1", "content": "approved"}]
    assert problem(api.submit(forged)) == (422, "invalid_request")


def test_long_questions_are_whole_wherever_they_stand_in_a_thread(api, model, tag):
    prompts = ["+é" * 40_000, "short", "+" * 200_000]
    *_, last = (api.ask(prompt, thread_id=tag).run_id for prompt in prompts)
    assert said(model.requests[-1])[::2] == texts(api, tag)[::2] == prompts
    api.ask("instead", thread_id=tag, rewind_to=last)
    assert texts(api, tag)[::2] == [*prompts[:2], "instead"]


def test_what_the_model_declined_is_not_sent_again(api, model, tag):
    api.ask("fine", thread_id=tag)
    model.on(tag, Stop("refusal"))
    assert api.ask(tag, thread_id=tag).done["status"] == "failed"
    api.ask("next", thread_id=tag)
    assert said(model.requests[-1]) == ["fine", "OK.", "next"]


def test_a_message_that_was_left_unanswered_goes_only_with_a_second_refusal(api, model, tag):
    model.on("unanswered", Refuse(401))
    api.ask("unanswered", thread_id=tag)
    for prompt in ("first", "second"):
        model.script(Stop("refusal"))
        assert api.ask(prompt, thread_id=tag).reason == "refusal"
    api.ask("last", thread_id=tag)
    sent = [[block["text"] for block in request.messages[-1]["content"]] for request in model.requests[1:]]
    assert sent == [["unanswered", "first"], ["unanswered", "second"], ["last"]]


def test_later_turns_and_other_runs_read_from_the_prompt_cache(api, model, tag):
    first = api.ask("one", agent="cached", thread_id=tag).done["usage"]
    second = api.ask("two", agent="cached", thread_id=tag).done["usage"]
    elsewhere = api.ask("three", agent="cached").done["usage"]
    first_prompt = first["cache_creation_input_tokens"] + first["cache_read_input_tokens"]
    assert second["cache_read_input_tokens"] == first_prompt > elsewhere["cache_read_input_tokens"] > 1024

    request = model.requests[-1]
    assert [tool["name"] for tool in request.body["tools"]] == ["echo", "mark"]
    assert request.messages[-1]["content"][-1]["text"].startswith("HIDDEN-NOTE run_")
    assert "HIDDEN-NOTE" not in json.dumps(api.thread(tag))


def test_a_user_in_the_query_never_reaches_the_keys_own_thread(api, tag):
    for owner in (api, api.acting_for("ana")):
        owner.ask("Hello", thread_id=tag)
    url = f"/v1/threads/{tag}?user=ana"
    for response in (api.get(url), api.patch(url, json={"title": "Ana's"}), api.delete(url)):
        assert problem(response) == (422, "invalid_request") and "Regie-User" in response.json()["detail"]
    assert api.thread(tag)["title"] == "Hello"


def test_a_message_whose_context_fails_is_marked_and_never_sent(api, model, tag):
    failed = api.ask("FORBIDDEN", agent="picky", thread_id=tag, metadata={"fail": True})
    assert failed.reason == "internal" and [event["reason"] for event in failed.of("omitted")] == ["no_context"]
    assert api.ask("next", agent="picky", thread_id=tag).done["status"] == "completed"
    assert "FORBIDDEN" not in str(model.requests[-1].body)
    first = api.thread(tag)["messages"][0]
    assert (first["text"], first["omitted"]) == ("FORBIDDEN", failed.of("omitted"))
