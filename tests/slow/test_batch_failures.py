"""Each item of a batch has one result, whatever dies."""

from collections import Counter

from regie.db import batches as stored
from regie.db import fleet as fleet_row
from regie.db import items
from regie.testing import Gate
from tests.support import batches
from tests.support.fleet import redis_key
from tests.support.waiting import eventually

ITEMS = 60


def numbered(count=ITEMS):
    return [{"id": str(number), "input": f"item {number}"} for number in range(count)]


def one_each(api, batch, count=ITEMS):
    results = batches.results(api, batches.ended(api, batch, timeout=90))
    assert sorted(int(result["item"]) for result in results) == list(range(count))
    return results


def test_a_worker_and_a_gateway_are_killed_on_the_way(own_fleet):
    fleet, gate = own_fleet(lease_seconds=2).up(gateways=2, workers=1), Gate()
    fleet.model.on("item 20", ["Wait", gate])
    api = fleet.api(max_running=20)
    batch = batches.create(api, numbered())
    eventually(gate.reached.is_set)
    fleet.gateways[0].kill()
    fleet.workers[0].kill()
    fleet.worker()
    results = one_each(api.at(fleet.gateways[1]), batch)
    assert {result["status"] for result in results} == {"completed"}
    assert fleet.sql("SELECT count(*) FROM regie_runs")[0][0] == ITEMS
    eventually(lambda: not fleet.redis.keys(redis_key("run", "*")), timeout=30)
    gate.set()


def test_items_that_a_dead_gateway_took_and_never_fed_are_fed_again(own_fleet):
    fleet = own_fleet().up()
    api = fleet.api()
    batch = batches.create(api, numbered(3), draft=True)

    async def take_and_die(store):
        async with fleet_row.locked(store.db) as (transaction, row):
            (found,) = (await stored.load(transaction, [batch["id"]])).values()
            return await items.take(transaction, found, 2, await store.live.now(), row.epoch)

    assert len(fleet.in_store(take_and_die)) == 2
    api.post(f"/v1/batches/{batch['id']}/start")
    assert {result["status"] for result in one_each(api, batch, 3)} == {"completed"}
    assert len(fleet.model.requests) == 3


def test_a_wipe_fails_only_the_window_and_retry_mends_that(own_fleet):
    fleet, gate = own_fleet().up(), Gate()
    fleet.model.on("item 20", ["Wait", gate])
    api = fleet.api(max_running=10)
    batch = batches.create(api, numbered())
    eventually(gate.reached.is_set)
    fleet.redis.flushall()
    eventually(lambda: api.get("/v1/agents").is_success and fleet.redis.exists(redis_key("fleet")))
    outcomes = Counter(result["error"] and result["error"]["reason"] for result in one_each(api, batch))
    assert outcomes.keys() == {None, "data_lost"} and outcomes["data_lost"] <= 10
    assert set(Counter(request.prompt for request in fleet.model.requests).values()) == {1}
    api.post(f"/v1/batches/{batch['id']}/retry")
    assert {result["status"] for result in one_each(api, batch)} == {"completed"}
    gate.set()


def test_a_batch_keeps_its_runs_while_it_lasts_and_then_goes_with_them(own_fleet):
    fleet, gate = own_fleet(run_retention=1).up(), Gate()
    fleet.model.on("item 1", ["Wait", gate])
    api = fleet.api()
    batch = batches.create(api, numbered(2))
    eventually(lambda: batches.results(api, batch))
    later = api.ask("Not in a batch").run_id
    eventually(lambda: not fleet.redis.xlen(redis_key("outbox")))
    eventually(lambda: not fleet.sql("SELECT 1 FROM regie_runs WHERE id = :id", id=later), timeout=60)
    assert len(batches.results(api, batch)) == 1
    gate.set()
    tables = ("batches", "runs", "batch_items", "storage")
    eventually(lambda: not any(fleet.sql(f"SELECT 1 FROM regie_{table}") for table in tables), timeout=60)
