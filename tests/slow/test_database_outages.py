"""Postgres stops, hangs and loses its connections, and processes freeze or die while they archive."""

import asyncio
import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import asyncpg
import pytest

from regie.live import bundle
from regie.store import credentials
from regie.testing import Call, Gate, Say
from tests.chaos import faults
from tests.chaos.checker import Checker
from tests.chaos.clients import Client
from tests.chaos.model import Model
from tests.support.api import Api, problem
from tests.support.fleet import redis_key
from tests.support.leaks import everything_stored
from tests.support.postgres import Postgres
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

AWAY = (503, "store_unavailable")
PATIENCE = 9
"""Seconds for which a caller waits for a 503. That is less than any query is given, so it is not a query's time-out."""


@pytest.fixture
def postgres():
    with Postgres("fsync=off") as server:
        yield server


@pytest.fixture
def on_postgres(postgres, own_fleet):
    return lambda **settings: own_fleet(database_url=postgres.create_database(), log_error_text=True, **settings)


@pytest.fixture(params=["stopped", "frozen"])
def outage(request, postgres):
    """Its beginning and its end."""
    return (postgres.stop, postgres.start) if request.param == "stopped" else (postgres.freeze, postgres.thaw)


def await_database(api, state):
    eventually(lambda: api.get("/readyz").raise_for_status().json()["database"] == state)


def await_archive(fleet):
    eventually(lambda: not fleet.redis.xlen(redis_key("outbox")), timeout=60)


def metric(monitor, name):
    lines = monitor.get("/metrics").raise_for_status().text.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith(f"regie_{name} "))


class StrictClient(Client):
    """It does not forgive a stream that breaks."""

    def _read(self, exchange, stream, most):
        try:
            assert super()._read(exchange, stream, most)
        except Exception as error:
            raise AssertionError(f"a stream broke: {exchange}") from error
        return True


@pytest.mark.timeout(240)
def test_thirty_seconds_without_postgres_break_no_stream_and_lose_nothing(postgres, on_postgres):
    model, stop = Model(seed=1), threading.Event()
    fleet = on_postgres(responder=model).up(2, 2, faults.AGENTS)
    api = fleet.api(runs_per_minute=10**6, user_runs_per_minute=10**6)
    clients = [StrictClient(f"user-{n}", [one.url for one in fleet.gateways], api.key, 1) for n in range(16)]

    def chat(number):
        while not stop.is_set():
            clients[number].ask("thread" if number % 2 else None, "stays", tools=number % 4 > 0, grace=0)

    def runs():
        return [len(client.exchanges) for client in clients]

    def await_a_run_of_each():
        before = runs()
        eventually(lambda: all(map(int.__gt__, runs(), before)) or any(one.done() for one in chats), timeout=60)

    with ThreadPoolExecutor(len(clients)) as pool:
        chats = [pool.submit(chat, number) for number in range(len(clients))]
        try:
            await_a_run_of_each()
            postgres.stop()
            before, back = sum(runs()), time.monotonic() + 30
            eventually(lambda: time.monotonic() > back, timeout=40)
            meanwhile, waiting = sum(runs()) - before, fleet.redis.xlen(redis_key("outbox"))
            postgres.start()
            await_a_run_of_each()
        finally:
            stop.set()
    assert [chat.exception() for chat in chats] == [None] * len(clients)
    assert waiting > meanwhile > 2 * len(clients)

    exchanges = [exchange for client in clients for exchange in client.exchanges]
    assert {exchange.status for exchange in exchanges} == {"completed"}
    assert {len(replies) for replies in model.said.values()} == {1}
    assert Checker(fleet, api, model, clients).violations() == []


def test_what_needs_the_database_is_refused_at_once_and_operators_see_why(on_postgres, outage):
    (leave, come_back), fleet = outage, on_postgres().up()
    api, monitor = fleet.api(), fleet.api(role="monitor")
    archived = api.ask("go", thread_id="kept").run_id
    await_archive(fleet)
    assert metric(monitor, "database_up") == 1
    stranger = Api(api.url, fleet.key("unseen"))
    api.timeout = stranger.timeout = PATIENCE
    requests = [
        lambda: api.submit("go", thread_id="kept"),
        lambda: api.post("/v1/tokens", json={"user": "ana"}),
        lambda: api.post("/v1/files", files={"file": ("note.txt", b"Hello", "text/plain")}),
        lambda: api.delete("/v1/threads/kept"),
        lambda: api.delete("/v1/users/ana"),
        lambda: stranger.get("/v1/agents"),
        *(lambda path=path: api.get(path) for path in ("/v1/threads/kept", "/v1/threads", "/v1/runs", "/v1/usage")),
    ]

    leave()
    with ThreadPoolExecutor(3 * len(requests)) as pool:  # They come before the gateway knows, and outnumber its pools.
        refusals = list(pool.map(lambda request: request(), 3 * requests))
    assert {problem(refusal) for refusal in refusals} == {AWAY} and refusals[0].headers["retry-after"]
    await_database(api, "unreachable")
    assert {problem(request()) for request in requests} == {AWAY}

    meanwhile = api.ask("no thread")
    assert meanwhile.text == "OK." and api.events(archived).finish().text == "OK."
    assert metric(monitor, "database_up") == 0 < metric(monitor, "outbox_depth")
    assert "The database is UNREACHABLE" in fleet.cli("status").stdout
    assert json.loads(fleet.cli("status", "--json").stdout)["database_reachable"] is False
    refused = fleet.cli("keys", "list")
    assert refused.returncode == 1 and refused.stderr.startswith("regie: Cannot reach the database at 127.0.0.1")

    come_back()
    await_database(api, "ok")
    await_archive(fleet)
    assert [run["id"] for run in api.get("/v1/runs").json()["data"]] == [meanwhile.run_id, archived]
    assert len(api.thread("kept")["messages"]) == 2 and metric(monitor, "database_up") == 1
    assert [node.log for node in fleet.gateways + fleet.workers if "error" in levels(node)] == []


def levels(node):
    return {json.loads(line)["level"] for line in node.log.splitlines()}


def test_a_run_waits_for_its_whole_history_and_an_image_for_its_place(on_postgres, outage):
    (leave, come_back), fleet = outage, on_postgres().up(1, 1, faults.AGENTS)
    api, gate = fleet.api(), Gate()
    fleet.model.on("second", Say(["Two", gate]))
    fleet.model.on("picture", [Say(["Here", gate]), Call("draw", label="drawn", seconds=0)], ".")
    api.ask("first", thread_id="thread", agent="clerk")
    await_archive(fleet)
    second = api.start("second", thread_id="thread", agent="clerk")
    picture = api.start("picture", thread_id="picture", agent="clerk")
    third = api.start("third", thread_id="thread", agent="clerk")
    second.until("text")
    picture.until("text")

    leave()
    gate.set()
    assert second.done["status"] == "completed"
    api.await_status(third.run_id, "running")
    eventually((fleet.folder / "begun").exists)
    await_database(api, "unreachable")
    assert api.ask("meanwhile", agent="clerk").text == "OK."
    assert sorted(request.prompt for request in fleet.model.requests) == ["first", "meanwhile", "picture", "second"]

    come_back()
    assert (third.finish().text, picture.finish().text) == ("OK.", "Here\n\n.") and not third.of("reset")
    sent = {request.prompt: request.messages for request in fleet.model.requests}
    assert [message["content"][-1]["text"] for message in sent["third"]] == ["first", "OK.", "second", "Two", "third"]
    (image,) = sent["picture"][-1]["content"][0]["content"]
    assert image["source"]["data"].startswith("iVBOR") and (fleet.folder / "begun").read_text() == "drawn\n"
    assert fleet.sql("SELECT media_type FROM regie_files") == [("image/png",)]


def test_known_credentials_resume_and_cancel_through_any_gateway_and_revoked_ones_do_not(on_postgres, outage):
    (leave, come_back), fleet = outage, on_postgres(disconnect_grace=60).up(gateways=2)
    api, gate = fleet.api(), Gate()
    revoked = fleet.api(api.tenant)
    callers, dead = [api, api.browser("ana")], [revoked, revoked.browser("ana"), api.browser("erased")]
    assert all(caller.get("/v1/agents").is_success for caller in dead)
    fleet.in_store(lambda store: credentials.revoke_key(store, credentials.key_id(revoked.key)))
    api.delete("/v1/users/erased").raise_for_status()
    fleet.model.script(*[Say(["one ", gate, "two ", Gate()])] * 2)
    streams = [caller.start("go") for caller in callers]
    for stream in streams:
        stream.until("text")
        stream.hang_up()

    leave()
    gate.set()
    for caller in dead:
        refused = caller.at(fleet.gateways[1]).post(f"/v1/runs/{streams[1].run_id}/cancel")
        assert problem(refused) == AWAY
    for caller, stream in zip(callers, streams, strict=True):
        other = caller.at(fleet.gateways[1])
        resumed = other.events(stream.run_id, stream.last_id)
        resumed.until_text("two ")
        assert other.cancel(stream.run_id)["status"] == resumed.done["status"] == "cancelled"
    come_back()
    await_database(api, "ok")
    eventually(lambda: {caller.get("/v1/agents").status_code for caller in dead} == {401})  # Its memory lasts a second.


def test_a_key_that_is_revoked_during_its_first_use_leaves_no_copy(postgres, on_postgres):
    fleet, copying, revoked = on_postgres(), threading.Event(), threading.Event()

    def hold_the_copy(request):
        if b"SET" in request and b":credential:" in request:
            copying.set()
            revoked.wait(20)

    with Proxy(fleet) as proxy, ThreadPoolExecutor() as pool:
        fleet.gateway(redis_url=proxy.url)
        api, proxy.judge = fleet.api(), hold_the_copy
        first_use = pool.submit(api.get, "/v1/agents")
        assert copying.wait(20)
        fleet.in_store(lambda store: credentials.revoke_key(store, credentials.key_id(api.key)))
        revoked.set()
        first_use.result()
        postgres.stop()
        eventually(lambda: api.get("/v1/agents").is_error, timeout=PATIENCE)


def test_connections_that_go_silent_are_replaced(postgres, own_fleet):
    with Proxy(port=postgres.port) as proxy:
        fleet = own_fleet(database_url=postgres.create_database().replace(str(postgres.port), str(proxy.port))).up()
        api = fleet.api()
        api.ask("one", thread_id="thread")
        await_archive(fleet)
        proxy.silence()
        await_database(api, "ok")
        eventually(lambda: api.get("/v1/threads/thread").is_success)
        assert api.ask("two", thread_id="thread").text == "OK."
        await_archive(fleet)
        assert len(api.thread("thread")["messages"]) == 4 and fleet.gateways[0].stop() == 0


def test_servers_stop_while_the_database_is_away(on_postgres, outage):
    (leave, come_back), fleet = outage, on_postgres().up()
    api = fleet.api()
    api.ask("one")
    leave()
    api.ask("two")
    assert [node.stop() for node in fleet.gateways + fleet.workers] == [0, 0]
    late = Api(fleet.gateway(wait=False).url, api.key)
    eventually(lambda: "gateway ready" in fleet.gateways[-1].log, timeout=60)
    assert problem(late.get("/readyz")) == AWAY
    come_back()
    fleet.await_ready(fleet.gateways[-1])
    assert len(late.get("/v1/runs").json()["data"]) == 2


@contextmanager
def table_locked(fleet, table):
    with asyncio.Runner() as runner:
        connection = runner.run(asyncpg.connect(fleet.settings["database_url"]))
        runner.run(connection.execute(f"BEGIN; LOCK TABLE {table}"))
        try:
            yield
        finally:
            runner.run(connection.close())


@pytest.mark.parametrize("signal_number", [signal.SIGSTOP, signal.SIGKILL], ids=["frozen", "killed"])
@pytest.mark.parametrize("moment", ["reading", "writing", "acknowledging"])
def test_an_archiver_that_stops_in_mid_batch_revives_nothing_and_bills_once(
    postgres, on_postgres, moment, signal_number
):
    """It has the outbox's items but has written none; or has written some; or has committed all."""
    fleet, reached, stopped = on_postgres(), threading.Event(), threading.Event()
    api = fleet.up().api()
    api.get("/v1/agents").raise_for_status()
    await_archive(fleet)
    fleet.redis.set(redis_key("duty", "archive"), "")  # Nobody archives unasked.
    fleet.redis.set(redis_key("duty", "expire"), "")
    streams = [api.ask("SECRET", thread_id="erased"), api.ask("go", thread_id="kept")]

    def hold(request):
        if (b":timeline:" if moment == "reading" else bundle.script("ack_outbox").sha.encode()) in request:
            reached.set()
            stopped.wait(20)
        return "request" if reached.is_set() and signal_number == signal.SIGKILL else None

    with Proxy(fleet) as proxy, ThreadPoolExecutor() as pool:
        archiver = fleet.gateway(redis_url=proxy.url)
        if moment == "writing":
            with table_locked(fleet, "regie_chapters"):
                pool.submit(api.at(archiver).get, "/v1/runs")
                eventually(lambda: postgres.execute("SELECT pid FROM pg_locks WHERE NOT granted"))
                archiver.process.send_signal(signal_number)
        else:
            proxy.judge = hold
            pool.submit(api.at(archiver).get, "/v1/runs")
            assert reached.wait(20)
            archiver.process.send_signal(signal_number)
            if moment == "reading":
                stopped.set()
        try:
            eventually(lambda: api.delete("/v1/threads/erased").status_code == 204, timeout=45)
            streams.append(api.ask("more", thread_id="kept"))
        finally:
            stopped.set()
            archiver.process.send_signal(signal.SIGCONT)
        if signal_number == signal.SIGSTOP:
            eventually(lambda: api.at(archiver).get("/v1/runs").is_success)
            assert archiver.stop() == 0

    assert b"SECRET" not in everything_stored(fleet) and api.get("/v1/threads/erased").status_code == 404
    assert [message["text"] for message in api.thread("kept")["messages"]] == ["go", "OK.", "more", "OK."]
    cost = sum(round(stream.done["usage"]["cost_usd"] * 1e9) for stream in streams)
    assert fleet.sql("SELECT runs, cost_nanousd FROM regie_usage") == [(3, cost)]


def test_an_edit_of_the_memory_waits_for_the_database_and_is_made_once(on_postgres, postgres):
    fleet = on_postgres().up()
    api = fleet.api()
    fleet.model.script(Call("jot", line="once", after="outage"))
    stream = api.start("Go", agent="keeper")
    eventually(lambda: fleet.executions("outage"))
    postgres.stop()
    fleet.release("outage")
    eventually(lambda: "finished" in fleet.executions("outage"))
    await_database(api, "unreachable")
    assert "tried" not in fleet.executions("outage")
    postgres.start()
    assert stream.done["status"] == "completed"
    await_database(api, "ok")
    assert [one["content"] for one in api.get("/v1/memories").json()["data"]] == ["once"]
