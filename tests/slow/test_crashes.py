"""Workers and gateways that die, freeze or are killed by a run."""

import json
import signal

from regie.testing import Call, Gate, Say
from tests.support.crowd import crowd
from tests.support.fleet import AGENTS
from tests.support.proxy import Proxy
from tests.support.waiting import eventually


def test_takeover_with_default_settings_keeps_the_client_connection(own_fleet):
    fleet = own_fleet().up(workers=2)
    fleet.model.script(Say(["Half ", Gate()]), "Whole.")
    stream = fleet.api().start("go")
    stream.until_text("Half ")
    fleet.holder(stream.run_id).kill()
    assert stream.done["status"] == "completed" and stream.text == "Whole."
    assert stream.names == ["run", "turn", "text", "usage", "reset", "turn", "text", "usage", "done"]


def test_a_tool_that_outlasts_three_leases_runs_once(own_fleet):
    fleet = own_fleet(lease_seconds=3).up(workers=2)
    fleet.model.script(Call("hold_idempotent", label="async"), Call("hold_in_thread", label="plain"))
    api = fleet.api()
    streams = [api.start("go"), api.start("go")]
    eventually(lambda: fleet.executions("async") and fleet.executions("plain"))
    began, _ = fleet.redis.time()
    eventually(lambda: fleet.redis.time()[0] > began + 9)
    for label in ("async", "plain"):
        fleet.release(label)
    assert [stream.done["status"] for stream in streams] == ["completed"] * 2
    assert fleet.executions("async") == fleet.executions("plain") == ["started", "finished"]


def test_a_woken_worker_writes_nothing_and_starts_no_tool(own_fleet):
    fleet, gate, second_gate = own_fleet(lease_seconds=3).up(workers=2), Gate(), Gate()
    fleet.model.script(
        [Say(["Stale ", gate, "words"]), Call("mark", label="stale")], Say(["Fresh ", second_gate, "end"])
    )
    api = fleet.api()
    stream = api.start("go")
    stream.until_text("Stale ")
    frozen = fleet.holder(stream.run_id)
    frozen.process.send_signal(signal.SIGSTOP)
    gate.set()
    stream.until_text("Fresh ")

    frozen.process.send_signal(signal.SIGCONT)
    assert frozen.stop() == 0
    second_gate.set()
    assert stream.done["status"] == "completed" and stream.text == api.run(stream.run_id)["text"] == "Fresh end"
    assert fleet.executions("stale") == [] and "words" not in json.dumps(stream.events)


def test_the_only_worker_wakes_and_takes_its_runs_again(own_fleet):
    fleet = own_fleet(lease_seconds=2, flush_seconds=0.001).up()
    api = fleet.api()
    fleet.model.script(*[Say(["more "] * 10_000, pace=0.005)] * 5)
    streams = [api.start("go") for _ in range(5)]
    for stream in streams:
        stream.until("text")
    fleet.workers[0].process.send_signal(signal.SIGSTOP)
    for stream in streams:
        stream.until("reset")
    fleet.workers[0].process.send_signal(signal.SIGCONT)
    assert [(stream.done["status"], stream.text) for stream in streams] == [("completed", "OK.")] * 5


def test_a_run_that_kills_its_workers_fails_and_its_neighbours_finish(own_fleet):
    gate = Gate()

    def respond(request):
        if request.tool_results:
            return "Done."
        calls = {"poison": Call("kill_worker"), "in a tool": Call("hold_idempotent", label="neighbour")}
        return calls.get(request.prompt, Say(["Almost ", gate, "done."]))

    fleet = own_fleet(lease_seconds=2, responder=respond).up()
    api = fleet.api()
    neighbours = [api.start(prompt) for prompt in ["in a tool"] + ["in text"] * 20]
    eventually(lambda: fleet.executions("neighbour"))
    poison = api.start("poison")

    def supervise():
        if not fleet.workers[-1].alive:
            fleet.worker(wait=False)
        if sum(not worker.alive for worker in fleet.workers) >= 2:
            fleet.release("neighbour")
        return api.run(poison.run_id)["status"] == "failed"

    eventually(supervise, timeout=90)
    gate.set()
    assert poison.reason == "worker_crashed"
    assert sum(not worker.alive for worker in fleet.workers) == 4
    assert {(stream.done["status"], stream.text) for stream in neighbours} == {
        ("completed", "Done."),
        ("completed", "Almost done."),
    }


def test_a_hundred_runs_that_are_in_their_tools_at_every_crash_all_complete(own_fleet):
    def respond(request):
        if request.prompt == "poison":
            is_careful = len(request.messages) % 4 == 3  # After an unknown outcome, it checks with another tool.
            return Call("echo", text="check") if is_careful else Call("kill_worker")
        return "Done." if len(request.messages) > 11 else Call("hold_idempotent", label="innocent")

    fleet = own_fleet(lease_seconds=2, responder=respond).up()
    api = fleet.api()
    with crowd(fleet, api, 100, input="innocent", agent="patient", mode="background"):
        eventually(lambda: len(fleet.executions("innocent")) == 100)
    poison = api.submit("poison", agent="patient", mode="background").json()["id"]

    def supervise():
        if not fleet.workers[-1].alive:
            if len(fleet.workers) == 2:
                fleet.release("innocent")
            fleet.worker(wait=False)
        return not (now := api.get("/v1/usage").json()["now"])["running"] and not now["queued"]

    eventually(supervise, timeout=120)
    assert fleet.sql("SELECT id, error FROM regie_runs WHERE status != 'completed'") == [(poison, "worker_crashed")]
    assert sum(not worker.alive for worker in fleet.workers) == 4


def test_a_worker_that_cannot_write_loses_its_runs_and_takes_no_more(own_fleet):
    fleet, gate = own_fleet(lease_seconds=2), Gate()
    with Proxy(fleet) as proxy:
        fleet.up(workers=0)
        crippled, api = fleet.worker(redis_url=proxy.url), fleet.api()
        fleet.model.script(Say(["Half ", gate, "UNSENDABLE", Gate()]), "Whole.")
        first = api.start("go")
        first.until("text")
        proxy.judge = lambda request: "request" if b"UNSENDABLE" in request else None
        gate.set()
        first.until("reset")
        second = api.start("go")
        assert second.until("queued")["reason"] == "worker" and "cannot write" in crippled.log
        fleet.worker()
        assert sorted(stream.finish().text for stream in (first, second)) == ["OK.", "Whole."]


def test_a_dead_gateways_viewers_lapse(own_fleet):
    fleet = own_fleet(lease_seconds=3).up(gateways=2)
    api, gate = fleet.api(), Gate()
    fleet.model.script(Say(["Left ", Gate()]), Say(["Came ", gate, "back."]))
    left = api.start("go", disconnect_grace=0)
    left.until("text")
    returning = api.start("go", disconnect_grace=20)
    returning.until("text")
    fleet.gateways[0].kill()

    other = api.at(fleet.gateways[1])
    resumed = other.events(returning.run_id, returning.last_id)
    abandoned = other.await_status(left.run_id, "cancelled")
    assert (abandoned["stop_reason"], abandoned["text"]) == ("abandoned", "Left ")
    assert fleet.model.requests[0].hung_up.wait(20)
    gate.set()
    assert resumed.done["status"] == "completed" and resumed.text == "back."
    eventually(
        lambda: not [key for kind in ("viewers", "audience", "streams") for key in fleet.redis.keys(f"*:{kind}:*")]
    )


def test_a_woken_gateway_has_its_viewers_counted_again(own_fleet):
    fleet, gate = own_fleet(lease_seconds=2).up(), Gate()
    fleet.model.script([Say(["one ", gate, "two "]), Call("mark", label="after")], "three")
    stream = fleet.api().start("go", disconnect_grace=60)
    stream.until("text")
    fleet.gateways[0].process.send_signal(signal.SIGSTOP)
    eventually(lambda: not fleet.redis.keys("regie:{0}:viewers:*"))
    gate.set()
    eventually(lambda: fleet.redis.get(f"regie:{{0}}:text:{stream.run_id}"))
    assert fleet.executions("after") == []
    fleet.gateways[0].process.send_signal(signal.SIGCONT)
    assert stream.done["status"] == "completed" and stream.text == "one two three"


def test_a_tool_that_blocks_the_event_loop_is_named_in_the_log(own_fleet):
    fleet = own_fleet().up()
    fleet.model.script(Call("block_loop", seconds=2.5))
    assert fleet.api().ask("go").done["status"] == "completed"
    lines = [json.loads(line) for line in fleet.workers[0].log.splitlines() if "event loop is blocked" in line]
    assert [line["at"].rpartition(":")[0] for line in lines if line["tool"] == "block_loop"] == [str(AGENTS)]
