"""Runs go on when their worker dies, and when Redis's replies are lost."""

import re

from regie.live import bundle
from regie.testing import Call, Gate, Say
from tests.support.proxy import Proxy
from tests.support.waiting import eventually


def test_another_worker_goes_on_from_the_last_checkpoint(own_fleet):
    fleet = own_fleet(lease_seconds=3).up()
    model, api, doomed = fleet.model, fleet.api(), fleet.workers[0]
    model.on("text", ["First. ", Call("mark", label="done")], Say(["Half ", Gate()]), "Whole.")
    model.on("tools", [Call("mark", label="quick"), Call("hold", label="once"), Call("hold_idempotent", label="again")])
    in_text, in_tools = api.start("text"), api.start("tools")
    in_text.until_text("Half ")
    in_tools.until("tool_result")
    eventually(lambda: fleet.executions("once") and fleet.executions("again"))

    doomed.kill()
    fleet.release("again")
    fleet.worker()

    assert in_text.done["status"] == in_tools.done["status"] == "completed"
    assert in_text.of("reset") == [{"turn": 2, "reason": "takeover"}]
    assert in_text.text == api.run(in_text.run_id)["text"] == "First. Whole."
    assert [usage["estimated"] for usage in in_text.of("usage")] == [False, True, False]
    assert fleet.executions("done") == fleet.executions("quick") == ["finished"]
    assert fleet.executions("once") == ["started"]
    assert fleet.executions("again") == ["started", "started", "finished"]
    quick, once, again = next(one for one in reversed(model.requests) if one.prompt == "tools").tool_results
    assert "HIDDEN-RESULT" in str(quick) and "unknown" in str(once) and "released" in str(again)
    assert not in_tools.of("reset") and not model.refusals


SCRIPTS = "ack_outbox admit cancel claim claim_duty confirm erase get_run get_unarchived heartbeat positions read_log"
SCRIPTS += " read_outbox renew sweep sync_viewers watch write"


class EveryOtherReply:
    """Loses the reply to each script call and lets its repeat through, so Redis runs every call twice."""

    def __init__(self, scripts):
        self._scripts, self._unanswered = scripts, set()

    def __call__(self, request):
        if not (call := re.search(rb"\r\nEVALSHA\r\n\$40\r\n(\w+)", request)):
            return None
        self._scripts.add(call[1].decode())
        self._unanswered ^= {request}
        return "reply" if request in self._unanswered else None


def converse(fleet, api, name):
    gate = Gate()
    fleet.model.on(name, [Call("mark", label=name), Call("gated", label=name)], Say(["one ", gate, "two"]), Gate())
    paused = api.start(name, thread_id=name)
    (call,) = paused.until("confirm_required")["calls"]
    rest = api.confirm(paused.run_id, {"id": call["id"], "approve": True})
    rest.until_text("one ")
    behind, replay = api.start(name, thread_id=name), api.events(paused.run_id)
    assert behind.until("queued") == {"position": 1, "reason": "thread"}
    gate.set()
    assert rest.done["status"] == "completed" and rest.text == replay.finish().text == "one two"
    assert replay.events == [event for event in paused.events if event.id] + [e for e in rest.events if e.id]

    behind.until("turn")
    eventually(lambda: len([request for request in fleet.model.requests if name in request.prompt]) == 3)
    assert api.cancel(behind.run_id)["status"] == behind.done["status"] == "cancelled"
    runs = api.get("/v1/runs").json()["data"]
    assert [run["id"] for run in runs] == [behind.run_id, paused.run_id]
    assert runs[1]["usage"]["output_tokens"] == sum(usage["output_tokens"] for usage in replay.of("usage"))
    assert len(runs[1]["decisions"]) == 1 and fleet.executions(name) == ["finished", "finished"]
    assert api.patch(f"/v1/threads/{name}", json={"title": "New"}).json()["title"] == "New"
    assert [message["text"] for message in api.thread(name)["messages"]] == [name, "one two", name]
    assert api.delete(f"/v1/threads/{name}").status_code == 204
    eventually(lambda: not fleet.redis.keys("regie:{0}:streams:*") + fleet.redis.keys("regie:{0}:run:*"))


def test_every_script_is_safe_to_repeat(own_fleet):
    fleet = own_fleet()
    with Proxy(fleet) as of_gateway, Proxy(fleet) as of_worker:
        fleet.gateway(redis_url=of_gateway.url, wait=False)
        fleet.worker(redis_url=of_worker.url)
        fleet.await_ready(fleet.gateways[0])
        api, repeated = fleet.api(), set()
        converse(fleet, api, "loads the scripts")
        of_gateway.judge, of_worker.judge = EveryOtherReply(repeated), EveryOtherReply(repeated)
        converse(fleet, api, "runs each twice")

        fleet.model.script(Gate())
        held = api.start("keeps a lease to renew")
        digests = {name: bundle.script(name).sha for name in SCRIPTS.split()}
        eventually(lambda: digests["renew"] in repeated)
        assert [name for name, digest in digests.items() if digest not in repeated] == []
        assert api.cancel(held.run_id)["status"] == "cancelled"
    assert not fleet.model.refusals
