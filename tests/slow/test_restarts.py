"""Graceful stops: nobody notices a deploy, and no model call is paid for twice."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import pytest

from regie.testing import Call, Gate, Say
from tests.chaos import faults
from tests.chaos.clients import Client
from tests.chaos.model import Model
from tests.support.api import problem
from tests.support.fleet import AGENTS
from tests.support.waiting import eventually


@pytest.mark.timeout(300)
def test_a_rolling_restart_under_load_fails_nothing_and_repeats_nothing(own_fleet):
    model, stop = Model(seed=1), threading.Event()
    fleet = own_fleet(responder=model).up(2, 2, faults.AGENTS)
    api = fleet.api(runs_per_minute=10**6, user_runs_per_minute=10**6)
    clients = [Client(f"user-{number}", [one.url for one in fleet.gateways], api.key, 1) for number in range(12)]

    def chat(client):
        while not stop.is_set():
            client.ask("thread", "stays", grace=0)

    def await_more_runs():
        enough = sum(len(client.exchanges) for client in clients) + len(clients)
        eventually(lambda: sum(len(client.exchanges) for client in clients) >= enough, timeout=60)

    with ThreadPoolExecutor(len(clients)) as pool:
        chats = [pool.submit(chat, client) for client in clients]
        try:
            for node in fleet.workers + fleet.gateways:
                await_more_runs()
                assert node.stop() == 0
                fleet.gateway(port=node.port) if node.port else fleet.worker(faults.AGENTS)
            await_more_runs()
        finally:
            stop.set()
    assert [chat.exception() for chat in chats] == [None] * len(clients)

    exchanges = [exchange for client in clients for exchange in client.exchanges]
    assert {exchange.status for exchange in exchanges} == {"completed"}
    assert not [event for exchange in exchanges for event in exchange.events if event.name == "reset"]
    assert {len(replies) for replies in model.said.values()} == {1}
    begun = (fleet.folder / "begun").read_text().split()
    assert len(begun) == len(set(begun))
    assert fleet.redis.hget("regie:{0}:totals", "requeues|clerk|handover"), "no run was handed over"


def test_a_run_survives_more_handovers_than_any_retry_limit(own_fleet):
    """Six handovers: arq gives a job five tries, and three crashes fail a run."""
    fleet = own_fleet().up(workers=6)
    api = fleet.api()
    gates = [Gate() for _ in range(3)]
    fleet.model.script(*([Say(["x", gate]), Call("hold", label=f"call-{n}")] for n, gate in enumerate(gates)), "End.")
    stream = api.start("go")

    def stop_holder_and(finish_step):
        worker = fleet.holder(stream.run_id)
        worker.process.terminate()
        eventually(lambda: "draining" in worker.log)
        finish_step()
        assert worker.process.wait(30) == 0

    for number, gate in enumerate(gates):
        label = f"call-{number}"
        assert gate.reached.wait(30)
        stop_holder_and(gate.set)
        eventually(lambda label=label: fleet.executions(label))
        stop_holder_and(lambda label=label: fleet.release(label))
        assert fleet.executions(label) == ["started", "finished"]
    fleet.worker()
    assert stream.done["status"] == "completed" and stream.text == "x\n\n" * 3 + "End."
    assert len(fleet.model.requests) == 4 and not stream.of("reset") and not stream.done["usage"]["estimated"]


def test_what_outlasts_the_drain_is_cut_short_and_handed_over(own_fleet):
    fleet = own_fleet(lease_seconds=600).up(1, 1, AGENTS, "--drain-seconds", "0.2")
    api = fleet.api()
    fleet.model.on("text", Say(["Half ", Gate()]), "Whole.")
    fleet.model.on("tool", Call("hold", label="slow"))
    in_text, in_tool = api.start("text"), api.start("tool")
    in_text.until("text")
    eventually(lambda: fleet.executions("slow"))
    assert fleet.workers[0].stop() == 0
    fleet.worker()
    assert in_text.done["status"] == in_tool.done["status"] == "completed"
    assert in_text.of("reset") == [{"turn": 1, "reason": "handover"}] and in_text.text == "Whole."
    assert fleet.executions("slow") == ["started", "cancelled"] and in_tool.of("tool_result")[0]["is_error"]


def test_a_draining_gateway_sends_streams_elsewhere_and_finishes_waits(own_fleet):
    fleet, gate = own_fleet().up(gateways=2), Gate()
    api, leaving = fleet.api(), fleet.gateways[0]
    fleet.model.script(*[Say(["one ", gate, "two"])] * 2)
    stream = api.start("go", disconnect_grace=0)
    stream.until("text")

    def is_unready():
        with suppress(httpx2.TransportError):
            return (response := api.get("/readyz")).is_error and problem(response) == (503, "draining")

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(api.submit, "go", mode="wait")
        eventually(lambda: len(fleet.model.requests) == 2)
        leaving.process.terminate()
        eventually(is_unready)
        assert "done" not in stream.finish().names
        resumed = api.at(fleet.gateways[1]).events(stream.run_id, stream.last_id)
        gate.set()
        assert waiting.result().json()["text"] == "one two"
    assert resumed.done["status"] == "completed" and resumed.text == "two"
    assert leaving.process.wait(30) == 0
