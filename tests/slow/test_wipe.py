"""Redis loses all that it holds, and is set up again from the database."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from regie.live import policy
from regie.store import credentials, operators, pairing, tenants
from regie.testing import Call, Gate, Say
from regie_worker.model.prompt import OUTCOME_UNKNOWN
from tests.support.api import problem
from tests.support.fleet import redis_key
from tests.support.waiting import eventually


def flush(fleet):
    fleet.redis.flushall()


def restart_empty(fleet):
    fleet.server.stop()
    shutil.rmtree(fleet.folder / "redis")
    fleet.server.start()


def flush_with_all_stopped(fleet):
    gateways, workers = list(fleet.gateways), list(fleet.workers)
    for node in gateways + workers:
        node.kill()
    flush(fleet)
    nodes = [fleet.gateway(port=one.port, wait=False) for one in gateways] + [fleet.worker(wait=False) for _ in workers]
    for node in nodes:
        fleet.await_ready(node)


every_wipe = pytest.mark.parametrize("wipe", [flush, restart_empty, flush_with_all_stopped])


def await_archive(fleet):
    eventually(lambda: not fleet.redis.xlen(redis_key("outbox")))


def await_service(fleet):
    """Redis is set up again, and has heard from every process."""
    alive = [node for node in fleet.gateways + fleet.workers if node.alive]
    eventually(lambda: fleet.redis.hget(redis_key("fleet"), "settings"))
    eventually(lambda: fleet.redis.hlen(redis_key("processes")) == len(alive))
    for node in alive:
        fleet.await_ready(node)


def assert_no_errors(fleet):
    lines = [line for node in fleet.gateways + fleet.workers for line in node.log.splitlines()]
    assert [line for line in lines if json.loads(line)["level"] == "error"] == [] == fleet.model.refusals


@every_wipe
def test_all_that_was_archived_remains(own_fleet, wipe):
    fleet = own_fleet(log_error_text=True).up(gateways=2)
    api, paused, revoked = fleet.api(user_runs_per_minute=2), fleet.api(), fleet.api()
    ana = api.browser("ana")
    file = ana.post("/v1/files", files={"file": ("note.txt", b"Hello", "text/plain")}).json()["id"]
    fleet.model.on("go", Call("echo", text="echoed"), "Done.")
    run = ana.ask("go", thread_id="kept").run_id
    fleet.in_store(lambda store: credentials.revoke_key(store, credentials.key_id(revoked.key)))

    def set_pauses(on):
        fleet.in_store(lambda store: operators.set_paused(store, "tenant", paused.tenant, paused=on))
        fleet.in_store(lambda store: operators.set_paused(store, "agent", "thinker", paused=on))

    def everything():
        usage = api.get("/v1/usage").raise_for_status().json()
        del usage["now"]["runs_last_minute"], usage["now"]["streams"]
        paths = ("/v1/threads", "/v1/threads/kept", "/v1/runs", f"/v1/runs/{run}", f"/v1/files/{file}/content")
        return usage, [ana.get(path).raise_for_status().text for path in paths]

    set_pauses(True)
    before = everything()
    wipe(fleet)
    await_service(fleet)
    assert everything() == before and before[0]["now"]["spent_usd"] > 0
    assert problem(revoked.get("/v1/agents")) == (401, "unauthorized")

    held = [paused.start("held"), api.start("held", agent="thinker")]
    assert [ana.ask(prompt, thread_id="kept").text for prompt in ("on", "and on")] == ["OK."] * 2
    assert len(fleet.model.requests[-1].messages) == 7 and ana.submit("third").json()["limit"] == "user_runs_per_minute"
    assert "held" not in [request.prompt for request in fleet.model.requests]
    set_pauses(False)
    assert [stream.done["status"] for stream in held] == ["completed"] * 2
    assert_no_errors(fleet)


@every_wipe
def test_todays_budgets_still_hold(own_fleet, wipe):
    fleet = own_fleet(daily_budget_usd=100).up()
    tenants = {
        "user_daily_budget_usd": fleet.api(user_daily_budget_usd=10).acting_for("ana"),
        "daily_budget_usd": fleet.api(daily_budget_usd=10),
    }
    free = fleet.api(daily_budget_usd=1000)

    def spend(api, dollars):
        """A day of runs, in the place of one."""
        run = api.ask("go").run_id
        await_archive(fleet)
        whose = "owner = (SELECT owner FROM regie_runs WHERE id = :run)"
        fleet.sql(f"UPDATE regie_usage SET cost_nanousd = {dollars * 10**9} WHERE {whose} RETURNING runs", run=run)

    for api in tenants.values():
        spend(api, 10)
    wipe(fleet)
    await_service(fleet)
    assert [api.submit("go").json()["limit"] for api in tenants.values()] == list(tenants)
    assert tenants["user_daily_budget_usd"].acting_for("bob").ask("go").text == "OK."

    spend(free, 80)
    flush(fleet)
    await_service(fleet)
    assert free.submit("go").json()["limit"] == "fleet_daily_budget_usd"


@every_wipe
def test_streams_and_pauses_end_with_data_lost_and_their_threads_go_on(own_fleet, wipe):
    fleet = own_fleet(log_error_text=True, disconnect_grace=60).up(gateways=2)
    api = fleet.api()
    fleet.model.on("text", *[Say(["one ", Gate()])] * 2)
    fleet.model.on("tool", Call("hold", label="slow"))
    fleet.model.on("pause", Call("gated", label="never"))
    api.ask("before", thread_id="text")
    in_text, in_tool, away = api.start("text", thread_id="text"), api.start("tool"), api.start("text")
    queued, paused = api.start("behind", thread_id="text"), api.ask("pause", thread_id="pause")
    (call,) = paused.of("confirm_required")[0]["calls"]
    for stream, event in ((in_text, "text"), (in_tool, "tool_use"), (away, "text"), (queued, "run")):
        stream.until(event)
    away.hang_up()
    eventually(lambda: fleet.executions("slow"))
    await_archive(fleet)

    wipe(fleet)
    await_service(fleet)
    if wipe is not flush_with_all_stopped:
        assert in_text.reason == in_tool.reason == queued.reason == "data_lost"
        assert (
            api.get(f"/v1/runs/{in_text.run_id}/events", headers={"last-event-id": in_text.last_id}).status_code == 204
        )
        eventually(lambda: fleet.executions("slow") == ["started", "cancelled"])
    assert all(request.hung_up.wait(20) for request in fleet.model.requests if request.prompt == "text")
    other = api.at(fleet.gateways[-1])
    for stream in (away, paused):
        resumed = other.events(stream.run_id, stream.last_id)
        assert resumed.reason == "data_lost"
        assert (
            other.get(f"/v1/runs/{stream.run_id}/events", headers={"last-event-id": resumed.last_id}).status_code == 204
        )
    assert fleet.sql("SELECT count(*) FROM regie_runs WHERE status = 'failed' AND error = 'data_lost'") == [(5,)]

    approval = {"decisions": [{"id": call["id"], "approve": True}]}
    assert problem(api.post(f"/v1/runs/{paused.run_id}/confirm", json=approval)) == (409, "run_not_waiting")
    assert api.ask("go on", thread_id="pause").text == "OK." and fleet.executions("never") == []
    result = fleet.model.requests[-1].messages[-1]["content"][0]
    assert (result["tool_use_id"], result["content"], result["is_error"]) == (call["id"], OUTCOME_UNKNOWN, True)
    assert api.ask("go on", thread_id="text").text == "OK."
    assert [message["text"] for message in api.thread("text")["messages"]] == ["before", "OK.", "go on", "OK."]
    assert_no_errors(fleet)


@pytest.mark.timeout(300)
def test_two_thousand_finished_threads_leave_under_two_megabytes(own_fleet):
    fleet = own_fleet(log_retention=1).up()
    api = fleet.api(runs_per_minute=10**6)

    def used():
        return fleet.redis.info("memory")["used_memory"]

    def ask(number):
        return api.acting_for(f"user-{number % 200}").submit("go", thread_id=f"t{number}", mode="wait").json()["text"]

    def used_after(numbers):
        with ThreadPoolExecutor(20) as pool:
            assert set(pool.map(ask, numbers)) == {"OK."}
        eventually(lambda: not any(fleet.redis.keys(redis_key(kind, "*")) for kind in ("run", "log", "thread")))
        return used()

    # For its first thread Redis loads the scripts, and makes a histogram for each command: that does not grow.
    cold, warm = used(), used_after([2000])
    left = used_after(range(2000)) - warm
    print(f"The first thread leaves {(warm - cold) / 1e6:.2f} MB, and 2,000 more leave {left / 1e6:.2f} MB")
    assert left < 2e6 and fleet.sql("SELECT count(*) FROM regie_threads") == [(2001,)]


@pytest.mark.parametrize("copy", ["of a change", "of all"])
def test_a_wipe_in_the_middle_of_a_copy_of_the_policy_loses_no_limit(own_fleet, monkeypatch, copy):
    fleet, update, wipes = own_fleet(), policy.update, [flush]

    async def update_and_wipe(live, changes):
        await update(live, changes)
        if changes.limits_json and wipes:
            wipes.pop()(fleet)

    async def work(store):
        await pairing.join(store)
        await tenants.set_limits(store, "early", {"max_running": 1})
        if copy == "of all":
            flush(fleet)
        monkeypatch.setattr(policy, "update", update_and_wipe)
        await tenants.set_limits(store, "late", {"max_running": 2})
        for _ in range(2):
            await pairing.maintain(store)

    fleet.in_store(work)
    assert not wipes and set(fleet.redis.hkeys(redis_key("limits"))) == {b"early", b"late"}
