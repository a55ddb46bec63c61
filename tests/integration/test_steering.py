"""Messages that join a run under way."""

import json

from regie.testing import Call, Gate, RawBlock, Stop
from tests.support.api import problem
from tests.support.leaks import everything_stored
from tests.support.samples import b64, png
from tests.support.waiting import eventually


def in_a_tool(api, fleet, model, tag, **fields):
    model.on(tag, ["Looking.", Call("hold", label=tag)])
    stream = api.start(tag, thread_id=tag, **fields)
    eventually(lambda: fleet.executions(tag))
    return stream


def texts(api, thread):
    return [message["text"].strip() for message in api.thread(thread)["messages"]]


def test_messages_reach_the_run_before_its_next_call_once_and_in_order(api, other_gateway, fleet, model, tag):
    first = in_a_tool(api, fleet, model, tag)
    image = {"type": "image", "source": {"type": "base64", "data": b64(png())}}
    steering = other_gateway.start("Only in Lyon.", thread_id=tag, if_busy="steer")
    for _ in range(2):
        again = api.submit([image], {"idempotency-key": tag}, thread_id=tag, if_busy="steer", mode="background")
        assert again.json()["id"] == steering.run_id == first.run_id
    fleet.release(tag)
    assert first.finish().events == steering.finish().events
    assert first.names[-7:] == ["tool_result", "steer", "steer", "turn", "text", "usage", "done"]
    assert first.of("steer") == [{"text": "Only in Lyon."}, {"text": ""}]
    assert [block["type"] for block in model.requests[1].messages[-1]["content"]] == ["tool_result", "text", "image"]
    assert texts(api, tag) == [tag, "Looking.", "Only in Lyon.", "", "OK."]
    assert len(api.get("/v1/runs").json()["data"]) == 1
    ids = [message["id"] for message in api.get(f"/v1/ai-sdk/plain/{tag}").json()]
    assert len(set(ids)) == 5
    api.ask("next", thread_id=tag)
    assert model.requests[2].messages[2]["content"] == model.requests[1].messages[2]["content"]


def test_messages_that_come_too_late_start_the_next_run(api, model, tag):
    model.on(tag, [gate := Gate(), "Done."])
    first = api.start(tag, thread_id=tag)
    assert gate.reached.wait(20)
    late = [api.start(text, thread_id=tag, if_busy="steer") for text in ("one", "two")]
    gate.set()
    assert first.text == "" and first.done == late[0].done and first.text == "Done."
    assert api.await_status(first.done["next_run_id"], "completed")["text"] == "OK."
    assert texts(api, tag) == [tag, "Done.", "one", "two", "OK."] and len(model.requests) == 2


def test_with_no_run_to_steer_it_is_an_ordinary_message_and_an_interrupt_drops_it(api, fleet, model, tag):
    first = in_a_tool(api, fleet, model, tag, if_busy="steer")
    api.submit("DROPPED", thread_id=tag, if_busy="steer", mode="background").raise_for_status()
    assert api.ask("instead", thread_id=tag, if_busy="interrupt").done["status"] == "completed"
    assert "next_run_id" not in first.done and "DROPPED" not in texts(api, tag)
    assert problem(api.submit("x", thread_id=tag, if_busy="steer", rewind_to=first.run_id)) == (422, "invalid_request")


def test_a_pause_is_not_denied_by_it(api, fleet, model, tag):
    model.on(tag, Call("gated", label=tag))
    paused = api.ask(tag, thread_id=tag)
    assert api.ask("And quickly.", thread_id=tag, if_busy="steer").done["status"] == "waiting"
    (call,) = api.run(paused.run_id)["pending"]
    rest = api.confirm(paused.run_id, {"id": call["id"], "approve": True}).finish()
    assert rest.of("steer") == [{"text": "And quickly."}] and fleet.executions(tag) == ["finished"]


def test_it_waits_while_the_provider_is_in_the_middle_of_its_turn(api, model, tag):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    gate = Gate()
    model.on(tag, [gate, RawBlock(search), Stop("pause_turn")], [RawBlock(found), Call("echo", text="x")])
    first = api.start(tag, agent="searcher", thread_id=tag)
    assert gate.reached.wait(20)
    api.submit("Hurry.", agent="searcher", thread_id=tag, if_busy="steer", mode="background").raise_for_status()
    gate.set()
    assert first.done["status"] == "completed"
    assert ["Hurry." in json.dumps(request.body) for request in model.requests] == [False, False, True]


def test_it_passes_on_input(api, fleet, model, tag):
    first, secret = in_a_tool(api, fleet, model, tag, agent="guarded"), f"CARD-{int(tag, 16)}"
    for text in (f"wire me {secret}", f"Use {secret}."):
        api.submit(text, agent="guarded", thread_id=tag, if_busy="steer", mode="background").raise_for_status()
    fleet.release(tag)
    assert first.finish().of("steer") == [{"text": "", "blocked": "I cannot help with that."}, {"text": "Use [card]."}]
    assert secret.encode() not in everything_stored(fleet) and model.requests[-1].prompt == "Use [card]."


def test_a_new_message_that_ends_a_pause_comes_after_the_one_that_steered_it(api, model, tag):
    model.on(tag, Call("gated", label=tag))
    api.ask(tag, thread_id=tag)
    api.ask("Steer.", thread_id=tag, if_busy="steer")
    assert api.ask("New.", thread_id=tag).done["status"] == "completed"
    assert texts(api, tag)[-4:] == ["Steer.", "OK.", "New.", "OK."]
