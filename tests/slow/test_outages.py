"""Redis restarts, hangs, fills up, and loses requests and connections."""

import asyncio
import json
import signal
import time

import pytest

from regie.testing import Call, Gate, Say
from tests.support.api import problem
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

WORDS = [f"{number} " for number in range(200)]


def assert_unbroken(stream, text):
    assert stream.done["status"] == "completed" and stream.text == text and not stream.of("reset")
    numbers = [int(event.id.rpartition(":")[2]) for event in stream.events if event.id]
    assert numbers == list(range(1, len(numbers) + 1))


@pytest.mark.parametrize("leases", [0, 2], ids=["briefly", "for two leases"])
def test_streams_stay_open_while_redis_is_down(own_fleet, leases):
    fleet = own_fleet(lease_seconds=3, heartbeat_seconds=0.5).up(workers=2)
    api, down, written = fleet.api(), Gate(), Gate()
    fleet.model.on("text", Say(["first ", down, *WORDS, written, "last"]))
    fleet.model.on("tool", Call("hold", label="slow"), "Done.")
    in_text, in_tool = api.start("text", disconnect_grace=0), api.start("tool", disconnect_grace=0)
    in_text.until("text")
    eventually(lambda: fleet.executions("slow"))

    fleet.server.stop()
    back = time.monotonic() + 3 * leases
    down.set()
    fleet.release("slow")
    assert written.reached.wait(20)
    refused = api.submit("new")
    assert problem(refused) == (503, "store_unavailable") and refused.headers["retry-after"]
    eventually(lambda: api.get("/readyz").status_code == 503 and time.monotonic() > back)
    assert api.get("/healthz").is_success

    fleet.server.start()
    in_text.until_text(WORDS[-1])
    written.set()
    assert_unbroken(in_text, f"first {''.join(WORDS)}last")
    assert_unbroken(in_tool, "Done.")
    assert fleet.executions("slow") == ["started", "finished"] and len(fleet.model.requests) == 3
    fleet.await_ready(fleet.gateways[0])
    assert api.ask("new").done["status"] == "completed"


def test_a_redis_that_hangs_costs_no_lease(own_fleet):
    fleet, gate = own_fleet(lease_seconds=3).up(workers=2), Gate()
    api = fleet.api()
    fleet.model.script(Say(["one ", gate, "two"]))
    stream = api.start("go", disconnect_grace=0)
    stream.until("text")
    fleet.server.process.send_signal(signal.SIGSTOP)
    gate.set()
    assert problem(api.submit("new")) == (503, "store_unavailable")
    fleet.server.process.send_signal(signal.SIGCONT)
    assert_unbroken(stream, "one two")


@pytest.fixture
def proxied(own_fleet):
    fleet = own_fleet()
    with Proxy(fleet) as fleet.proxy:
        fleet.settings["redis_url"] = fleet.proxy.url
        yield fleet.up()


def test_lost_writes_replies_and_connections_leave_no_gap_and_no_repeat(proxied):
    def lose_next_write(what):
        losses = [what]
        proxied.proxy.judge = lambda request: losses.pop() if losses and b"event: text" in request else None

    faults = [
        lambda: lose_next_write("request"),
        lambda: lose_next_write("reply"),
        lambda: proxied.redis.client_kill_filter(_type="pubsub"),
        proxied.proxy.cut,
        proxied.proxy.silence,
        lambda: proxied.redis.client_kill_filter(_type="pubsub"),
    ]
    gates = [Gate() for _ in faults]
    proxied.model.script(
        Say(["0 ", *(part for gate, word in zip(gates, WORDS[1:], strict=False) for part in (gate, word))])
    )
    stream = proxied.api().start("go")
    for fault, gate, word in zip(faults, gates, WORDS, strict=False):
        stream.until_text(word)
        fault()
        gate.set()
    assert_unbroken(stream, "".join(WORDS[: len(faults) + 1]))


def test_a_redis_that_comes_back_empty_ends_its_streams(own_fleet):
    fleet = own_fleet("--appendonly", "no").up()
    fleet.model.script(Say(["one ", Gate()]))
    stream = fleet.api().start("go")
    stream.until("text")
    fleet.server.stop()
    fleet.server.start()
    assert stream.reason == "data_lost" and fleet.model.requests[0].hung_up.wait(20)
    api = fleet.api()
    eventually(lambda: api.get("/v1/agents").json().get("data"))
    assert api.ask("again").done["status"] == "completed"


@pytest.mark.parametrize("share", [0.95, 1.5], ids=["nearly full", "past its limit"])
def test_a_full_redis_stops_only_admission(own_fleet, share):
    fleet, gate = own_fleet().up(), Gate()
    api = fleet.api()
    fleet.model.on("running", [Say(["one ", gate]), Call("gated", label="approved")], "two")
    fleet.model.on("doomed", Say(["one ", Gate()]))
    running, doomed = api.start("running", thread_id="kept"), api.start("doomed", thread_id="deleted")
    behind = api.start("behind", thread_id="kept")
    doomed.until("text")
    once = {"input": "once", "headers": {"idempotency-key": "once"}, "mode": "wait"}
    earlier, browser = api.submit(**once).json(), api.browser("ana")
    fleet.redis.setrange("ballast", 50_000_000, "x")
    fleet.redis.config_set("maxmemory", int(fleet.redis.info()["used_memory"] / share))
    assert api.submit(**once).json() == earlier
    eventually(lambda: api.submit("new", mode="background").is_error)
    assert api.submit(**once).json() == earlier and browser.get("/v1/runs").is_success
    assert problem(api.submit("new")) == (503, "store_full")

    gate.set()
    (call,) = running.until("confirm_required")["calls"]
    assert api.confirm(running.run_id, {"id": call["id"], "approve": True}).finish().text == "two"
    assert behind.done["status"] == "completed"
    assert api.cancel(doomed.run_id)["status"] == doomed.done["status"] == "cancelled"
    assert {thread["id"] for thread in api.get("/v1/threads").json()["data"]} == {"kept", "deleted"}
    assert len(api.thread("kept")["messages"]) == 4 and api.get("/v1/usage").is_success
    assert api.delete("/v1/threads/deleted").status_code == 204
    assert api.delete("/v1/users/someone").status_code == 204

    fleet.redis.delete("ballast")
    eventually(lambda: api.submit("new", mode="background").is_success)


def test_commands_get_a_connection_in_order_and_waiting_for_it_is_no_outage(own_fleet):
    answered = []

    async def occupy(store, number):
        await store.live.command("BLPOP", "nothing", 0.5)
        answered.append(number)

    async def crowd(store):
        await asyncio.gather(*(occupy(store, number) for number in range(12)))

    own_fleet(redis_connections=1).in_store(crowd)
    assert answered == list(range(12))


def warnings(node):
    return " ".join(line["event"] for line in map(json.loads, node.log.splitlines()) if line["level"] == "warning")


def test_processes_warn_of_a_redis_that_may_forget(own_fleet):
    careless = own_fleet("--appendonly", "no", "--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru").up()
    for node in careless.gateways + careless.workers:
        assert "noeviction" in warnings(node) and "appendonly" in warnings(node)
    assert "Redis" not in warnings(own_fleet("--maxmemory", "1gb").gateway())


def test_data_in_a_newer_format_is_refused_at_start_and_while_running(own_fleet):
    fleet = own_fleet().up()
    fleet.redis.set("regie:format", 99)
    fleet.gateway(wait=False)
    fleet.worker(wait=False)
    for node in fleet.gateways + fleet.workers:
        assert node.process.wait(60) == 1
        assert "data in format 99" in node.log and "Upgrade" in node.log and "Traceback" not in node.log
    refused = fleet.cli("keys", "create", "--tenant", "acme")
    assert refused.returncode == 1 and "data in format 99" in refused.stderr
