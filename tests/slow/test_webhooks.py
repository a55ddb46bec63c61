"""Notices through deaths, wipes and receivers that hang, and the operator's commands for them."""

import json
import threading

from standardwebhooks import Webhook

from regie.store import notices
from regie.testing import Call
from tests.support.receiver import Receiver
from tests.support.waiting import eventually

GOLD = {"plan": "gold"}


def test_a_run_that_is_cancelled_with_no_worker_or_lost_is_told(own_fleet, tag):
    fleet = own_fleet(lease_seconds=2).up()
    api = fleet.api()
    fleet.model.on(tag, Call("gated", label=tag))
    with Receiver() as receiver:
        secret = fleet.cli("tenants", "set", api.tenant, "--webhook-url", receiver.url).stdout.strip()
        lost = api.ask(tag, agent="told", claims=GOLD).run_id
        eventually(lambda: fleet.executions(lost) and not fleet.sql("SELECT id FROM regie_notices"))
        fleet.workers[0].kill()
        cancelled = api.submit("hi", agent="told", claims=GOLD, mode="background").json()["id"]
        api.cancel(cancelled)
        eventually(lambda: len(receiver.taken()) == 2)
        fleet.redis.flushall()
        eventually(lambda: len(receiver.taken()) == 3)
    told = [Webhook(secret).verify(post.body, post.headers) for post in receiver.posts]
    assert {(one["type"], one["data"]["id"]) for one in told} == {
        ("run.waiting", lost),
        ("run.cancelled", cancelled),
        ("run.failed", lost),
    }
    fleet.worker()
    eventually(lambda: ["cancelled", GOLD, None] in fleet.executions(cancelled))
    eventually(lambda: ["failed", GOLD, "data_lost"] in fleet.executions(lost))


def test_a_receiver_that_hangs_delays_no_other_and_its_notices_outlive_their_gateway(own_fleet):
    fleet, free, waiting = own_fleet(lease_seconds=2).up(), threading.Event(), []
    stuck, other = fleet.api(), fleet.api()
    with Receiver(lambda: waiting.append(1) or (free.wait(60) and 200)) as slow, Receiver() as quick:
        fleet.in_store(lambda store: notices.set_webhook(store, stuck.tenant, slow.url))
        fleet.in_store(lambda store: notices.set_webhook(store, other.tenant, quick.url))
        ids = {stuck.ask("hi").run_id for _ in range(40)}
        eventually(lambda: len(waiting) >= 32)
        other.ask("hi")
        eventually(quick.taken)
        fleet.gateways[0].kill()
        free.set()
        eventually(lambda: len(slow.posts) == len(waiting))
        slow.posts.clear()
        fleet.gateway()
        eventually(lambda: {notice["data"]["id"] for notice in slow.taken()} == ids, 60)


def test_an_operator_sees_and_replays_what_was_given_up(api, fleet):
    def listed():
        return json.loads(fleet.cli("notices", "list", "--tenant", api.tenant, "--json").stdout)

    async def use_up(store):
        async with store.db.transaction() as transaction:
            await transaction.exec_driver_sql(f"UPDATE regie_notices SET attempts = 35 WHERE tenant = '{api.tenant}'")

    assert "https://example.com" in fleet.cli("tenants", "set", api.tenant, "--webhook-url", "shop/hook").stderr
    with Receiver(lambda: 503) as receiver:
        first = fleet.cli("tenants", "set", api.tenant, "--webhook-url", receiver.url).stdout
        api.ask("hi")
        eventually(lambda: receiver.posts)
        fleet.in_store(use_up)
        (notice,) = eventually(lambda: [one for one in listed() if not one["next_attempt_at"]], 60)
        assert "given up" in fleet.cli("notices", "list", "--tenant", api.tenant).stdout
        receiver.answer = lambda: 200
        assert fleet.cli("notices", "replay", notice["id"]).stdout == "Replaying 1 notice.\n"
        eventually(receiver.taken)
    assert (
        first.startswith("whsec_") and fleet.cli("tenants", "set", api.tenant, "--new-webhook-secret").stdout != first
    )
    assert fleet.cli("tenants", "set", api.tenant, "--webhook-url", "").returncode == 0
    assert fleet.sql("SELECT webhook_url FROM regie_tenants WHERE name = :name", name=api.tenant) == [(None,)]
