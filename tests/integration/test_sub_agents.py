"""Agents that call agents: each call is a run of its own."""

import json

import pytest

from regie import Agent, Hooks
from regie.testing import Call, Gate, Refuse
from regie_worker.loop.hooks import AgentHooks, Suspended
from regie_worker.model.prompt import OUTCOME_UNKNOWN, WITHHELD
from tests.support.api import problem
from tests.support.fleet import redis_key
from tests.support.leaks import everything_stored
from tests.support.waiting import eventually


def children(api, run_id):
    return api.get("/v1/runs", params={"parent_id": run_id, "limit": 100}).raise_for_status().json()["data"]


def results(stream):
    return sorted(result["content"] for result in stream.of("tool_result"))


def now(api):
    return api.get("/v1/usage").json()["now"]


def test_children_run_side_by_side_as_their_parents_user_and_are_billed_once(api, model, tag):
    gates = [Gate(), Gate()]
    model.on(f"lead {tag}", [Call("billing", input=f"{name} {tag}") for name in ("one", "two")])
    model.on(f"one {tag}", [gates[0], "Let me see.", Call("whoami"), Call("chatter", times=1, size=3)], "First.")
    model.on(f"two {tag}", [gates[1], "Second."])
    browser = api.browser("ana", claims={"plan": "gold"}, agents=["lead"])
    stream = browser.start(f"lead {tag}", agent="lead", thread_id=tag)
    assert all(gate.reached.wait(20) for gate in gates)
    assert (api.run(stream.run_id)["status"], now(api)["running"]) == ("running", 2)
    for gate in gates:
        gate.set()
    assert stream.done["status"] == "completed" and results(stream) == ["First.", "Second."]

    found = children(api, stream.run_id)
    assert [(run["agent"], run["user"], run["parent_id"]) for run in found] == [("billing", "ana", stream.run_id)] * 2
    (who,) = (
        json.loads(r.tool_results[0]["content"])
        for r in model.requests
        if len(r.tool_results) == 2 and "one" in r.prompt
    )
    assert who["claims"] == {"plan": "gold"}
    costs = [usage["cost_usd"] for usage in stream.of("usage")]
    assert len(costs) == 5 and stream.done["usage"]["cost_usd"] == pytest.approx(sum(costs))
    assert api.get("/v1/usage").json()["total"] == stream.done["usage"]
    progress = stream.of("progress")
    assert {one["id"] for one in progress} == {use["id"] for use in stream.of("tool_use")}
    assert {"billing calls whoami", "xxx", "billing has completed"} <= {one["message"] for one in progress}

    assert [run["id"] for run in browser.get("/v1/runs").json()["data"]] == [stream.run_id]
    assert problem(api.browser("ana").get(f"/v1/runs/{found[0]['id']}")) == (404, "run_not_found")


def test_a_result_is_validated_and_a_failure_is_an_error_result(api, model, tag):
    model.on(f"lead {tag}", [Call("extractor", input=f"one {tag}"), Call("billing", input=f"two {tag}")])
    model.on(f"one {tag}", '{"vendor": "Acme", "total": "12"}')
    model.on(f"two {tag}", Refuse(401, "authentication_error"))
    stream = api.ask(f"lead {tag}", agent="lead")
    extracted, failed = model.requests[-1].tool_results
    assert json.loads(extracted["content"]) == {"vendor": "Acme", "total": 12} and stream.done["status"] == "completed"
    assert failed["is_error"] and "refused this server's credentials" in failed["content"]


def test_the_approvals_of_children_at_any_depth_are_the_roots(api, fleet, model, tag):
    model.on(f"lead {tag}", [Call("team", input=f"team {tag}"), Call("billing", input=f"near {tag}")])
    model.on(f"team {tag}", Call("billing", input=f"deep {tag}"), "From the team.")
    model.on(f"deep {tag}", Call("refund", label=tag, amount=500))
    model.on(f"near {tag}", Call("gated", label=f"{tag}-denied"), "Not done.")
    browser = api.browser("ana")
    paused = browser.ask(f"lead {tag}", agent="lead", thread_id=tag)
    calls = {call["name"]: call for call in api.run(paused.run_id)["pending"]}
    assert (
        list(calls.values()) == paused.of("confirm_required")[0]["calls"] and calls["refund"]["approver"] == "backend"
    )
    assert (now(api)["running"], now(api)["queued"]) == (0, 0)
    decisions = [{"id": call["id"], "approve": name == "refund"} for name, call in calls.items()]
    for caller, run, refusal in (
        (browser, paused.run_id, (403, "forbidden")),
        (api, children(api, paused.run_id)[0]["id"], (409, "run_not_waiting")),
    ):
        assert problem(caller.post(f"/v1/runs/{run}/confirm", json={"decisions": decisions})) == refusal
    rest = api.confirm(paused.run_id, *decisions).finish()
    assert rest.done["status"] == "completed" and results(rest) == ["From the team.", "Not done."]
    assert (fleet.executions(tag), fleet.executions(f"{tag}-denied")) == (["finished"], [])
    assert len(api.run(paused.run_id)["decisions"]) == 2


@pytest.mark.parametrize("how", ["cancelled", "abandoned"])
def test_cancelling_and_leaving_reach_the_children(api, fleet, model, tag, how):
    model.on(f"lead {tag}", Call("team", input=f"team {tag}"))
    model.on(f"team {tag}", Call("billing", input=f"deep {tag}"))
    model.on(f"deep {tag}", Call("hold", label=tag))
    stream = api.start(f"lead {tag}", agent="lead", thread_id=tag, disconnect_grace=0)
    eventually(lambda: fleet.executions(tag))
    api.cancel(stream.run_id) if how == "cancelled" else stream.hang_up()
    eventually(lambda: fleet.executions(tag) == ["started", "cancelled"])
    assert [run["stop_reason"] for run in api.get("/v1/runs").json()["data"]] == [how] * 3
    assert (now(api)["running"], now(api)["queued"], now(api)["reserved_usd"]) == (0, 0, 0)
    api.ask("next", agent="lead", thread_id=tag)
    assert "outcome is unknown" in model.requests[-1].tool_results[0]["content"]


def test_a_childs_approved_call_runs_to_its_end_after_the_user_has_left(api, fleet, model, tag):
    model.on(f"lead {tag}", Call("billing", input=f"one {tag}"))
    model.on(f"one {tag}", Call("gated_hold", label=tag))
    ana = api.acting_for("ana")
    paused = ana.ask(f"lead {tag}", agent="lead", disconnect_grace=0)
    ana.confirm(paused.run_id, {"id": ana.run(paused.run_id)["pending"][0]["id"], "approve": True}).hang_up()
    api.await_status(paused.run_id, "cancelled")
    eventually(lambda: fleet.executions(tag))
    fleet.release(tag)
    api.await_status(children(api, paused.run_id)[0]["id"], "cancelled")
    assert fleet.executions(tag) == ["started", "finished"] and len(model.requests) == 2


def test_a_sub_agent_that_needs_approval_and_a_waiting_child_that_is_cancelled(api, model, tag):
    model.on(f"lead {tag}", Call("gated_billing", input=f"one {tag}"))
    model.on(f"one {tag}", Call("gated", label=tag))
    paused = api.ask(f"lead {tag}", agent="lead")
    assert children(api, paused.run_id) == []
    again = api.confirm(paused.run_id, {"id": api.run(paused.run_id)["pending"][0]["id"], "approve": True}).finish()
    assert [call["name"] for call in again.of("confirm_required")[0]["calls"]] == ["gated"]
    api.cancel(children(api, paused.run_id)[0]["id"])
    api.await_status(paused.run_id, "completed")
    assert "It was cancelled" in model.requests[-1].tool_results[0]["content"]


def test_a_parent_goes_on_when_a_childs_record_is_missing(api, fleet, model, tag):
    model.on(f"lead {tag}", Call("billing", input=f"one {tag}"))
    model.on(f"one {tag}", Call("hold", label=tag))
    stream = api.start(f"lead {tag}", agent="lead")
    eventually(lambda: fleet.executions(tag))
    fleet.redis.delete(redis_key("run", children(api, stream.run_id)[0]["id"]))
    assert fleet.redis.zadd(redis_key("chores"), {f"family:{stream.run_id}": 0}, xx=True, ch=True)
    assert stream.done["status"] == "completed" and "outcome is unknown" in results(stream)[0]


def test_twenty_parents_of_one_user_all_end_under_a_limit_of_two(fleet, model, tag):
    ana = fleet.api(user_max_running=2).acting_for("ana")
    fan_out = [Call("billing", input="child") for _ in range(3)]
    model.on(tag, *[lambda request: "Done." if request.tool_results else fan_out] * 40)
    runs = [ana.submit(tag, agent="lead", mode="background").raise_for_status().json()["id"] for _ in range(20)]
    assert [ana.await_status(run, "completed", timeout=60)["text"] for run in runs] == ["Done."] * 20
    assert len(model.requests) == 100


def test_fan_out_goes_in_rounds_and_is_bounded(api, model, tag):
    model.on(tag, [Call("billing", input="child") for _ in range(66)])
    stream = api.ask(tag, agent="lead")
    assert [result["is_error"] for result in stream.of("tool_result")].count(True) == 2
    assert len(children(api, stream.run_id)) == 64


@pytest.mark.parametrize(("cap", "share"), [(1, 0.25), (0.06, 0.06)])
def test_children_share_their_parents_cap_and_run_fewer_at_a_time_under_a_small_one(api, model, tag, cap, share):
    model.on(tag, [Call("billing", input="child") for _ in range(4)])
    assert results(api.ask(tag, agent="lead", max_cost_usd=cap)) == ["OK."] * 4
    assert all(share / 2 < request.body["max_tokens"] * 25e-6 < share for request in model.requests[1:5])


def test_a_parent_says_what_its_children_wait_for(api, fleet, model, tag):
    model.on(tag, Call("billing", input="child"))
    fleet.redis.sadd(redis_key("paused"), "agent:billing")
    try:
        stream = api.start(tag, agent="lead")
        while stream.until("queued")["reason"] != "paused":
            pass
    finally:
        fleet.redis.srem(redis_key("paused"), "agent:billing")
    assert stream.done["status"] == "completed"


def test_the_parents_hooks_wrap_a_sub_agent(api, model, tag):
    model.on(tag, Call("billing", input="child"))
    assert results(api.ask(tag, agent="guarded")) == ["<(OK.)>"] and len(model.requests) == 3


def test_erasing_a_thread_erases_its_children(api, fleet, model, tag):
    model.on(f"lead {tag}", Call("billing", input=f"one {tag}"), Call("billing", input=f"two {tag}"))
    model.on(f"one {tag}", f"PRIVATE {tag}")
    model.on(f"two {tag}", [f"PRIVATE {tag}", Call("hold", label=tag)])
    api.submit(f"lead {tag}", agent="lead", thread_id=tag, mode="background")
    eventually(lambda: fleet.executions(tag))
    api.delete(f"/v1/threads/{tag}").raise_for_status()
    assert api.get("/v1/runs").json()["data"] == [] and tag.encode() not in everything_stored(fleet)


def test_an_agent_that_is_not_public_is_reachable_only_as_a_tool(api):
    assert problem(api.submit("hi", agent="billing")) == (404, "agent_not_found")
    assert "billing" not in [agent["name"] for agent in api.get("/v1/agents").json()["data"]]


def test_depth_is_bounded():
    agent = Agent("a")
    with pytest.raises(ValueError, match="nested 3 deep"):
        for name in "bcde":
            agent = Agent(name, tools=[agent.as_tool()])


@pytest.mark.parametrize(("agent", "told"), [("lead", "Paid out."), ("guarded", WITHHELD)])
def test_a_child_that_ended_is_not_forgotten_when_its_parent_is_stopped(api, model, tag, agent, told):
    paying = Call("billing", input="pay").answered_with(lambda request: "Paid out.")
    model.on(tag, [paying, Call("billing", input="ask").answered_with(Call("gated", label=tag))])
    assert api.ask(tag, agent=agent, thread_id=tag).done["status"] == "waiting"
    api.ask("Never mind.", agent=agent, thread_id=tag)
    assert [result["content"] for result in model.requests[-1].tool_results] == [told, OUTCOME_UNKNOWN]


async def test_an_outer_hook_sees_no_failure_while_a_child_starts():
    class Audit(Hooks):
        async def around_tool(self, call, ctx, run):
            try:
                return await run()
            except Exception as error:
                failures.append(error)

    class Plain(Hooks):
        def around_tool(self, call, ctx, run):
            return run()

    class Forgetful(Hooks):
        async def around_tool(self, call, ctx, run):
            return run()

    async def start_child():
        raise Suspended

    failures = []
    with pytest.raises(Suspended):
        await AgentHooks([Audit(), Plain(), Audit(), Forgetful(), Plain()]).around_tool(None, None, start_child)
    assert failures == []


def test_an_option_that_a_sub_agent_lacks_is_refused():
    with pytest.raises(TypeError, match="not timeout"):
        Agent("a").as_tool(timeout=1)
