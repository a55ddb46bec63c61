"""Pauses and ends, as webhooks and hooks are told of them."""

from contextlib import ExitStack

import pytest
from standardwebhooks import Webhook

from regie.db import fleet as fleet_row
from regie.live import outbox
from regie.store import notices
from regie.store.courier import RETRY_SECONDS
from regie.testing import Call
from tests.support import batches
from tests.support.leaks import everything_stored
from tests.support.receiver import Receiver
from tests.support.waiting import eventually


@pytest.fixture
def receiver(fleet, api):
    with ExitStack() as stack:
        receiver = stack.enter_context(Receiver())
        receiver.secret = fleet.in_store(lambda store: notices.set_webhook(store, api.tenant, receiver.url)).secret
        stack.callback(fleet.in_store, lambda store: notices.remove_webhook(store, api.tenant))
        yield receiver


def failures(admin, tenant):
    return admin.get("/v1/admin/notices", params={"tenant": tenant}).json()["data"]


def test_the_first_retry_is_soon_and_the_last_a_day_later():
    assert RETRY_SECONDS[0] < 5 and 24 <= sum(RETRY_SECONDS) / 3600 < 25


def test_a_pause_that_is_answered_before_its_archive_is_told_as_it_was(api, fleet, model, receiver, tag):
    model.on(tag, ["Voilà. ", Call("gated", label=tag)], "Done.")

    def pause_and_end():
        waiting = api.run(api.ask(tag, agent="told", claims={"plan": "gold"}).run_id)
        api.confirm(waiting["id"], {"id": waiting["pending"][0]["id"], "approve": True}).finish()
        return waiting

    async def without_archives(store):
        assert api.get("/v1/agents").is_success
        async with fleet_row.locked(store.db):
            waiting = pause_and_end()
            assert any(item.pause for item in (await outbox.read(store.live))[0])
        return waiting

    waiting = fleet.in_store(without_archives)
    eventually(lambda: len(receiver.taken()) == len(fleet.executions(waiting["id"])) == 2)
    paused, ended = [Webhook(receiver.secret).verify(post.body, post.headers) for post in receiver.posts]
    assert (paused["type"], paused["data"] | {"background": False}) == ("run.waiting", waiting)
    assert (ended["type"], ended["data"]) == ("run.completed", api.run(waiting["id"]))
    gold = {"plan": "gold"}
    assert fleet.executions(waiting["id"]) == [["waiting", gold, ["gated"]], ["completed", gold, None]]


def test_a_webhook_hears_of_a_sub_agents_pause_on_its_root(api, model, receiver, tag):
    model.on(f"root {tag}", Call("billing", input=f"child {tag}"))
    model.on(f"child {tag}", Call("gated", label=tag))
    run_id = api.ask(f"root {tag}", agent="lead").run_id
    api.cancel(run_id)
    eventually(lambda: len(receiver.taken()) >= 2)
    told = [(notice["type"], notice["data"]["id"]) for notice in receiver.taken()]
    assert told == [("run.waiting", run_id), ("run.cancelled", run_id)]


def test_failures_are_listed_and_replayed_and_no_redirect_is_followed(api, fleet, receiver):
    receiver.answer, admin = lambda: 307, fleet.api(role="admin")
    run_id = api.ask("hi", agent="told", metadata={"broken": True}).run_id
    eventually(lambda: len(failures(admin, api.tenant)) == 2)
    assert {(one["kind"], one["run_id"], one["error"]) for one in failures(admin, api.tenant)} == {
        ("webhook", run_id, "HTTP 307. Redirects are not followed."),
        ("hook", run_id, "on_end raised KeyError."),
    }
    assert admin.post("/v1/admin/notices/replay", json={"tenant": api.tenant}).json() == {"replayed": 2}
    receiver.answer = lambda: 200
    fleet.release(run_id)
    eventually(lambda: not failures(admin, api.tenant))
    assert len({(post.path, post.headers["webhook-id"], post.body) for post in receiver.posts}) == 1
    assert 'regie_notices_total{kind="hook",outcome="failed"} 0.0' not in admin.get("/metrics").text


@pytest.mark.parametrize("erased", ["/v1/threads/t", "/v1/users/ana"])
def test_erasure_takes_notices(api, fleet, model, receiver, tag, erased):
    receiver.answer, ana = lambda: 500, api.acting_for("ana")
    model.on(tag, [f"SAID-{tag}", Call("gated", label=f"SAID-{tag}")])
    ana.ask(tag, thread_id="t")
    assert f"SAID-{tag}" in fleet.sql("SELECT run_json FROM regie_notices WHERE tenant = :t", t=api.tenant)[0][0]
    (ana if "threads" in erased else api).delete(erased).raise_for_status()
    assert f"SAID-{tag}".encode() not in everything_stored(fleet)


def test_on_end_hears_of_a_batchs_item_that_is_cancelled_before_it_has_a_run(api, fleet):
    batch = api.post("/v1/batches", json={"agent": "told", "items": [{"input": "hi"}], "draft": True}).json()
    api.post(f"/v1/batches/{batch['id']}/cancel").raise_for_status()
    (result,) = batches.results(api, batches.ended(api, batch))
    assert eventually(lambda: fleet.executions(result["id"])) == [["cancelled", {}, None]]


def test_with_no_webhook_and_no_hook_nothing_is_written(api, fleet):
    run_id = api.ask("hi").run_id
    assert fleet.sql("SELECT id FROM regie_notices WHERE run_id = :run", run=run_id) == []
