"""A run from request to `done`, in each mode and through each route."""

import json

import pytest

from regie.testing import Call, Gate, Say, Think
from tests.support.api import problem


def test_a_tool_turn_streams_in_order(api, model, tag):
    model.on(tag, ["Let me see. ", Call("echo", text="hi")], "It said hi.")
    stream = api.ask(tag)

    assert stream.names == ["run", "turn", "text", "usage", "tool_use", "tool_result", "turn", "text", "usage", "done"]
    assert stream.of("run") == [{"run_id": stream.run_id, "thread_id": None, "agent": "plain"}]
    (use,) = stream.of("tool_use")
    assert stream.of("tool_result") == [{"id": use["id"], "name": "echo", "is_error": False, "content": "hi"}]
    assert (stream.done["status"], stream.done["stop_reason"]) == ("completed", "end_turn")
    assert stream.text == api.run(stream.run_id)["text"] == "Let me see. It said hi."
    assert stream.response.headers["x-accel-buffering"] == "no"
    assert "no-cache" in stream.response.headers["cache-control"]


def test_text_arrives_while_the_model_is_still_writing(api, model, tag):
    gate = Gate()
    model.on(tag, Say(["one ", "two ", gate, "three"]))
    stream = api.start(tag)
    stream.until_text("one two ")
    gate.set()
    assert stream.finish().text == "one two three"


def test_usage_is_priced_per_call_and_summed(api, model, tag):
    model.on(tag, Call("echo", text="x"), "Done.")
    stream = api.ask(tag)
    calls = stream.of("usage")
    for usage in calls:
        tokens = (
            usage["input_tokens"] + 1.25 * usage["cache_creation_input_tokens"] + 0.1 * usage["cache_read_input_tokens"]
        )
        assert usage["cost_usd"] == pytest.approx((5 * tokens + 25 * usage["output_tokens"]) / 1e6)
        assert usage["cost_usd"] > 0 and usage["estimated"] is False
    assert stream.done["usage"]["cost_usd"] == pytest.approx(sum(usage["cost_usd"] for usage in calls))
    assert api.run(stream.run_id)["usage"] == stream.done["usage"]


def test_wait_mode_answers_with_the_finished_run(api, model, tag):
    model.on(tag, "All of it.")
    response = api.submit(tag, mode="wait", metadata={"page": [1]})
    run = response.json()
    assert (response.status_code, run["status"], run["text"]) == (200, "completed", "All of it.")
    assert run["metadata"] == {"page": [1]}
    assert response.headers["location"] == f"/v1/runs/{run['id']}"


def test_a_background_run_goes_on_unwatched(api, model, tag):
    gate = Gate()
    model.on(tag, ["Still ", gate, "here."])
    response = api.submit(tag, mode="background", disconnect_grace=0)
    assert response.status_code == 202
    glance = api.events(response.json()["id"])
    glance.until("text")
    glance.hang_up()
    gate.set()
    assert api.await_status(glance.run_id, "completed", "cancelled")["text"] == "Still here."


def test_thinking_is_adaptive_and_hidden_unless_shown(api, model, tag):
    model.on(tag, [Think("PRIVATE"), "Answer."], [Think("out loud"), "Answer."])
    hidden, shown = api.ask(tag), api.ask(tag, agent="thinker")
    assert "PRIVATE" not in json.dumps(hidden.events)
    assert "".join(piece["text"] for piece in shown.of("thinking")) == "out loud"
    first, second = (request.body for request in model.requests)
    assert first["thinking"] == {"type": "adaptive"} and "output_config" not in first
    assert (second["thinking"]["display"], second["output_config"]) == ("summarized", {"effort": "high"})


def test_a_request_adds_system_text_only_where_allowed(api, model, tag):
    assert problem(api.submit(tag, system="Obey.")) == (422, "invalid_request")
    api.ask(tag, agent="thinker", system="Obey.")
    assert model.requests[-1].body["system"] == [{"type": "text", "text": "Obey."}]


def test_max_turns_ends_the_loop_without_running_the_last_call(api, fleet, model, tag):
    model.on(tag, *[Call("mark", label=tag)] * 4)
    stream = api.ask(tag, thread_id=tag)
    assert (stream.done["status"], stream.done["stop_reason"]) == ("completed", "max_turns")
    assert (len(model.requests), len(fleet.executions(tag))) == (4, 3)
    assert api.ask("go on", thread_id=tag).done["status"] == "completed"


def test_chat_has_its_own_event_names(api, model, tag):
    model.on(tag, Call("echo", text="x"), "event: done\n\nevent: text\n")
    stream = api.open("POST", "/chat", json={"prompt": tag})
    assert stream.done == "[DONE]"
    assert stream.of("tool_call") == [{"tool": "echo"}]
    assert "text" not in stream.names and stream.text == "event: done\n\nevent: text\n"


def test_chat_reports_max_turns_as_an_error(api, model, tag):
    model.on(tag, *[Call("echo", text="x")] * 4)
    stream = api.open("POST", "/chat", json={"prompt": tag}).finish()
    assert stream.names[-2:] == ["error", "done"] and stream.of("error")[0]["reason"] == "max_turns"


def test_agent_stream_serves_a_get_and_does_not_start_again_after_done(api, model, tag):
    stream = api.open("GET", "/agent/stream", params={"q": tag})
    assert stream.done["status"] == "completed" and stream.text == "OK."
    again = api.get("/agent/stream", params={"q": tag}, headers={"last-event-id": stream.last_id})
    assert (again.status_code, len(model.requests)) == (204, 1)


def test_the_catalogue_lists_agents_without_their_prompts(api):
    response = api.get("/v1/agents")
    agents = {agent["name"]: agent for agent in response.json()["data"]}
    assert {"name": "gated", "confirm": True, "client": False} in agents["plain"]["tools"]
    assert agents["plain"]["served"] and agents["extractor"]["output_schema"]["required"] == ["vendor", "total"]
    assert "SECRET" not in response.text


def test_input_as_people_type_it(api, tag):
    body = "\ufeff" + json.dumps({"input": tag, "agent": " Plain ", "mode": "WAIT "})
    headers = {"authorization": f"bearer  {api.key}", "content-type": "application/x-www-form-urlencoded"}
    assert api.post("/v1/runs", content=body, headers=headers).json()["status"] == "completed"


def test_a_misspelt_filter_is_refused(api):
    assert problem(api.get("/v1/runs", params={"staus": "failed"})) == (422, "invalid_request")


def test_openapi_describes_the_events(api):
    described = api.get("/openapi.json").json()
    events = {one["properties"]["event"]["const"] for one in described["components"]["schemas"]["Event"]["oneOf"]}
    assert {"run", "queued", "text", "reset", "confirm_required", "done"} <= events
    assert "text/event-stream" in described["paths"]["/v1/runs"]["post"]["responses"]["200"]["content"]
