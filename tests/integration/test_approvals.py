"""Calls that wait for a person: gated tools, the backend's approval, and client tools."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from regie.testing import Call, Gate, Refuse
from tests.support.api import problem
from tests.support.waiting import eventually


def pause(api, model, tag, *calls, **fields):
    """A run that is waiting, and the ids of its pending calls."""
    model.on(tag, list(calls))
    stream = api.ask(tag, **fields)
    assert stream.names[-2:] == ["confirm_required", "done"] and stream.done["status"] == "waiting"
    return stream, *(call["id"] for call in stream.of("confirm_required")[0]["calls"])


def answer(api, run_id, *decisions, **fields):
    return api.post(f"/v1/runs/{run_id}/confirm", json={"decisions": decisions, **fields})


def test_an_approved_call_runs_and_a_replay_goes_through_the_pause(api, other_gateway, fleet, model, tag):
    paused, call = pause(api.acting_for("ana"), model, tag, Call("gated", label=tag), disconnect_grace=0)
    pending = [{"id": call, "name": "gated", "input": {"label": tag}, "needs": "approval"}]
    assert paused.of("confirm_required")[0]["calls"] == api.run(paused.run_id)["pending"] == pending
    assert fleet.executions(tag) == [] and api.get("/v1/usage").json()["now"]["running"] == 0
    assert api.get(f"/v1/runs/{paused.run_id}/events", headers={"last-event-id": paused.last_id}).status_code == 204

    rest = other_gateway.acting_for("ana").confirm(paused.run_id, {"id": call, "approve": True}).finish()
    assert rest.names == ["tool_result", "turn", "text", "usage", "done"] and rest.done["status"] == "completed"
    assert fleet.executions(tag) == ["finished"]
    assert api.events(paused.run_id).finish().events == paused.events[:-1] + rest.events
    (decision,) = api.run(paused.run_id)["decisions"]
    assert (decision["id"], decision["approve"], decision["user"]) == (call, True, "ana") and decision["key"] in api.key


@pytest.mark.parametrize(
    ("user", "approver", "ending"),
    [("ana", None, "end_turn"), (None, None, "end_turn"), ("ana", "ana", "abandoned")],
    ids=["by a supervisor", "of a run with no user", "by its own user"],
)
def test_an_approved_call_runs_to_its_end_whoever_leaves(api, fleet, model, tag, user, approver, ending):
    paused, call = pause(api.acting_for(user), model, tag, Call("gated_hold", label=tag), disconnect_grace=0)
    api.acting_for(approver).confirm(paused.run_id, {"id": call, "approve": True}).hang_up()
    eventually(lambda: fleet.executions(tag) and api.get("/v1/usage").json()["now"]["streams"] == 0)
    fleet.release(tag)
    run = api.await_status(paused.run_id, "completed", "cancelled")
    assert (fleet.executions(tag), run["stop_reason"]) == (["started", "finished"], ending)
    assert run["background"] == (ending == "end_turn") == (len(model.requests) == 2)


@pytest.mark.parametrize("began", ["stream", "background"])
def test_an_approved_call_goes_before_background_work_and_outlasts_429s(fleet, model, tag, began):
    api, gate = fleet.api(max_running=1), Gate()
    model.on(tag, Call("gated", label=tag), *[Refuse(429)] * 5, "Refunded.")
    run = api.ask(tag).run_id if began == "stream" else api.submit(tag, mode="background").json()["id"]
    (call,) = api.await_status(run, "waiting")["pending"]
    model.on("busy", [gate, "Done."])
    api.submit("busy", mode="background").raise_for_status()
    assert gate.reached.wait(20)
    assert answer(api, run, {"id": call["id"], "approve": True}, mode="background").status_code == 202
    later = api.start("later")
    gate.set()
    later.finish()
    assert fleet.executions(tag) == ["finished"] and api.await_status(run, "completed", "failed")["text"] == "Refunded."


def test_a_denial_reaches_the_model_with_its_reason(api, fleet, model, tag):
    paused, call = pause(api, model, tag, Call("gated", label=tag))
    body = {"decisions": [{"id": call, "approve": False, "reason": "Too risky"}], "mode": "wait"}
    assert api.post(f"/agent/{paused.run_id}/confirm", json=body).json()["status"] == "completed"
    (result,) = model.requests[-1].tool_results
    assert result["is_error"] and "Too risky" in result["content"] and fleet.executions(tag) == []


def test_a_turn_may_mix_free_gated_and_client_tools(api, fleet, model, tag):
    calls = Call("gated", label=tag), Call("echo", text="free"), Call("locate"), Call("gated", label=7)
    paused, gated, client = pause(api, model, tag, *calls)
    assert [call["needs"] for call in api.run(paused.run_id)["pending"]] == ["approval", "result"]
    assert sorted(result["is_error"] for result in paused.of("tool_result")) == [False, True]

    approval, place = {"id": gated, "approve": True}, {"id": client, "result": {"city": "Lyon"}}
    for wrong in ([approval], [approval, approval], [approval, {"id": client, "approve": True}]):
        assert problem(answer(api, paused.run_id, *wrong)) == (422, "invalid_request")
    assert api.confirm(paused.run_id, place, approval).done["status"] == "completed"
    contents = [result["content"] for result in model.requests[-1].tool_results]
    assert contents[:3] == [f"approved {tag}", "free", '{"city":"Lyon"}'] and "Invalid arguments" in contents[3]


def test_approving_many_times_at_once_runs_the_call_once(api, other_gateway, fleet, model, tag):
    paused, call = pause(api, model, tag, Call("gated", label=tag))
    with ThreadPoolExecutor(6) as pool:
        approve = lambda caller: caller.confirm(paused.run_id, {"id": call, "approve": True}).finish()  # noqa: E731
        streams = list(pool.map(approve, [api, other_gateway] * 3))
    assert all(stream.done["status"] == "completed" and stream.text == "OK." for stream in streams)
    assert fleet.executions(tag) == ["finished"]
    assert problem(answer(api, paused.run_id, {"id": call, "approve": False})) == (409, "already_answered")


def test_a_late_answer_is_compared_with_the_first_however_it_comes(api, fleet, model, tag):
    paused, call = pause(api, model, tag, Call("gated", label=tag))
    yes, no = {"id": call, "approve": True}, {"id": call, "approve": False}
    rest = api.confirm(paused.run_id, yes).finish()

    def again(decision, after):
        path = f"/v1/runs/{paused.run_id}/confirm"
        return api.post(path, json={"decisions": [decision]}, headers={"last-event-id": after})

    assert problem(again(no, paused.last_id)) == (409, "already_answered")
    assert again(yes, rest.events[-2].id).text.count("event: ") == 1
    assert again(yes, rest.last_id).status_code == 204
    fleet.redis.delete(f"regie:{{0}}:log:{paused.run_id}")
    assert problem(answer(api, paused.run_id, yes)) == (410, "events_expired")
    assert answer(api, paused.run_id, yes, mode="wait").json()["status"] == "completed"


def test_an_approval_cannot_forge_a_result(api, fleet, model, tag):
    paused, call = pause(api, model, tag, Call("gated", label=tag))
    for wrong in ({"id": call, "result": "forged"}, {"id": call, "approve": "yes"}):
        assert problem(answer(api, paused.run_id, wrong)) == (422, "invalid_request")
    assert api.run(paused.run_id)["status"] == "waiting" and fleet.executions(tag) == []


def test_confirm_may_depend_on_the_arguments_and_belong_to_the_backend(api, fleet, model, tag):
    browser = api.browser("ana")
    small, large = Call("refund", label="small", amount=5), Call("refund", label=tag, amount=500)
    paused, call = pause(browser, model, tag, small, large)
    assert len(paused.of("tool_result")) == 1
    assert problem(answer(browser, paused.run_id, {"id": call, "approve": True})) == (403, "forbidden")
    assert answer(api, paused.run_id, {"id": call, "approve": True}, mode="background").status_code == 202
    assert browser.events(paused.run_id, paused.last_id).done["status"] == "completed"
    assert fleet.executions(tag) == ["finished"]


def test_a_new_message_denies_what_its_sender_could_have_denied(api, fleet, model, tag):
    paused, call = pause(api, model, tag, Call("gated", label=tag), thread_id=tag)
    assert api.ask("never mind", thread_id=tag).done["status"] == "completed"
    assert "denied" in model.requests[-1].tool_results[0]["content"]
    assert api.events(paused.run_id).done["status"] == "cancelled"
    assert problem(answer(api, paused.run_id, {"id": call, "approve": True})) == (409, "already_answered")
    assert fleet.executions(tag) == []


def test_a_users_message_waits_behind_a_call_that_only_the_backend_may_answer(api, fleet, model, tag):
    browser = api.browser("ana")
    calls = Call("gated", label="mine"), Call("refund", label=tag, amount=500)
    paused, own, refund = pause(browser, model, tag, *calls, thread_id=tag)
    following = browser.start("and then?", thread_id=tag)
    assert following.until("queued") == {"position": 1, "reason": "approval"}
    assert [call["id"] for call in api.run(paused.run_id)["pending"]] == [refund]
    stale = answer(api, paused.run_id, *({"id": call, "approve": True} for call in (own, refund)))
    assert problem(stale) == (422, "invalid_request") and refund in stale.json()["detail"]
    assert api.confirm(paused.run_id, {"id": refund, "approve": True}).done["status"] == "completed"
    assert following.done["status"] == "completed"
    assert (fleet.executions(tag), fleet.executions("mine")) == (["finished"], [])


def test_a_cancelled_pause_cannot_be_approved_and_its_thread_goes_on(api, model, tag):
    paused, call = pause(api, model, tag, Call("gated", label=tag), thread_id=tag)
    assert api.cancel(paused.run_id)["pending"] == []
    assert problem(answer(api, paused.run_id, {"id": call, "approve": True})) == (409, "run_not_waiting")
    assert api.ask("next", thread_id=tag).done["status"] == "completed"


def test_an_approval_outlives_every_process_but_not_a_change_of_schema(own_fleet, tmp_path):
    source = """
from regie import *
@tool(confirm=True, show_result=True)
def steady(id: int) -> str: return "ran"
@tool(confirm=True, show_result=True)
def shifting(id: int%s) -> str: return "ran"
agent = Agent("plain", tools=[steady, shifting])
"""
    agents = tmp_path / "agents.py"
    agents.write_text(source % "")
    fleet = own_fleet().up(1, 1, agents)
    api = fleet.api()
    paused, *calls = pause(api, fleet.model, "go", Call("steady", id=1), Call("shifting", id=1))

    for node in fleet.gateways + fleet.workers:
        node.kill()
    fleet.server.stop()
    fleet.server.start()
    agents.write_text(source % ", cascade: bool = True")
    fleet.up(1, 1, agents)
    rest = api.at(fleet.gateways[-1]).confirm(paused.run_id, *({"id": call, "approve": True} for call in calls))
    assert rest.done["status"] == "completed"
    results = {result["name"]: result for result in rest.of("tool_result")}
    assert results["steady"]["content"] == "ran" and "void" in results["shifting"]["content"]


def test_a_supervisor_edits_a_call_and_is_recorded(api, model, tag):
    ana = api.acting_for("ana")
    paused, call = pause(ana, model, tag, Call("refund", label=tag, amount=500), thread_id=tag)
    edit = {"id": call, "approve": True, "input": {"label": tag, "amount": 200}, "by": "Sam", "reason": "Too much."}
    for bad, fault in (
        ({"label": tag, "amount": "lots"}, "input.amount"),
        ({}, "label"),
        (edit["input"] | {"x": 1}, "'x'"),
    ):
        refused = answer(api, paused.run_id, edit | {"input": bad})
        assert problem(refused) == (422, "invalid_request") and fault in refused.json()["detail"]
    assert problem(answer(api, paused.run_id, edit | {"approve": False})) == (422, "invalid_request")
    assert problem(answer(api, paused.run_id, edit | {"input": {"label": "x" * 70_000, "amount": 1}}))[0] == 422
    assert api.confirm(paused.run_id, edit).finish().of("tool_result")[0]["input"] == edit["input"]
    told = model.requests[-1].tool_results[0]["content"]
    assert "refunded 200" in told and "edited" in told and '"amount":200' in told
    assert edit.items() <= api.run(paused.run_id)["decisions"][0].items()
    assert ana.thread(tag)["messages"][1]["content"][1]["input"] == edit["input"]
    assert problem(answer(api, paused.run_id, edit | {"input": {"label": tag, "amount": 1}})) == (
        409,
        "already_answered",
    )


@pytest.mark.parametrize("field", [{"by": "The boss"}, {"input": {"label": "mine"}}])
def test_a_browser_neither_edits_nor_names(api, model, tag, field):
    ana = api.browser("ana")
    paused, call = pause(ana, model, tag, Call("gated", label=tag))
    assert problem(answer(ana, paused.run_id, {"id": call, "approve": True, **field})) == (403, "forbidden")


@pytest.mark.parametrize(("second", "ordered"), [({}, "ordered 2"), ({"input": {"socks": 4}}, "ordered 4")])
def test_an_edit_that_the_tools_validator_refuses_is_asked_again(api, model, tag, second, ordered):
    paused, call = pause(api, model, tag, Call("order_pairs", socks=2), agent="outfitter")
    again = api.confirm(paused.run_id, {"id": call, "approve": True, "input": {"socks": 3}}).until("confirm_required")
    assert again["calls"][0]["input"] == {"socks": 2} and "must be even" in again["calls"][0]["error"]
    api.await_status(paused.run_id, "waiting")
    assert (
        api.confirm(paused.run_id, {"id": call, "approve": True, **second}).until("tool_result")["content"] == ordered
    )


def test_calls_of_and_by_a_sub_agent_are_edited(api, model, tag):
    model.on(f"edited-{tag[::-1]}", Call("refund", label="x", amount=500))
    paused, call = pause(api, model, tag, Call("gated_billing", input="original"), agent="lead")
    rest = api.confirm(paused.run_id, {"id": call, "approve": True, "input": {"input": f"edited-{tag[::-1]}"}}).finish()
    inner = {"id": rest.of("confirm_required")[0]["calls"][0]["id"], "approve": True}
    assert problem(answer(api, paused.run_id, inner | {"input": {}})) == (422, "invalid_request")
    assert api.confirm(paused.run_id, inner | {"input": {"label": "x", "amount": 9}}).done["status"] == "completed"
    child, root = (str(request.tool_results) for request in model.requests[-2:])
    assert "refunded 9" in child and f"edited-{tag[::-1]}" in root
