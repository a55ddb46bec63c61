"""Ending the items of batches that no worker will end, and reading results."""

from collections.abc import AsyncIterator, Mapping, Sequence

from msgspec.structs import asdict, replace

from regie.db import Transaction, batches, fleet, items, notices, runs, tenants
from regie.db.batches import PENDING, Batch, Stage
from regie.db.items import Item
from regie.live import fleet as live_fleet
from regie.live import policy
from regie.live import runs as live_runs
from regie.live.outbox import Snapshot
from regie.live.records import Run
from regie.store import Store
from regie.wire.reasons import Reason
from regie.wire.states import Status
from regie.wire.views import ResultView

_CANCELLED_AT_ONCE, _READ_AT_ONCE = 200, 100


async def stop_some(store: Store, batch_id: str) -> bool:
    """Cancel a stopping batch's runs, and some of its items that have none. Returns whether more of those are left."""
    async with fleet.locked(store.db) as (transaction, row):
        batch = (await batches.load(transaction, [batch_id])).get(batch_id)
        if not batch or batch.stage is not Stage.STOPPING:
            return False
        await live_runs.cancel(store.live, await items.unended_runs(transaction, batch.id))
        now = await store.live.now()
        taken = await items.take(transaction, batch, _CANCELLED_AT_ONCE, now, row.epoch)
        await end_unadmitted(store, transaction, taken, now, {"status": Status.CANCELLED, "stop_reason": "cancelled"})
        return bool(batch.count(PENDING))


async def recover(store: Store) -> None:
    """See to the items whose runs never came, as when a gateway died while it fed them.

    They wait again, unless Redis has been wiped since: then a run may have begun, and its tools may have had effects.
    """
    now = await store.live.now()
    if not (overdue := await items.overdue(store.db, now)):
        return
    async with fleet.locked(store.db) as (transaction, row):
        missing = await items.unseen(transaction, await live_runs.missing(store.live, overdue))
        if not (stamp := await policy.stamp(store.live)) or stamp.epoch != row.epoch:
            return  # Redis has been wiped, and is not set up again yet.
        await items.put_back(transaction, [item for item in missing if item.epoch == row.epoch])
        lost = [item for item in missing if item.epoch != row.epoch]
        await end_unadmitted(store, transaction, lost, now, {"error": Reason.DATA_LOST.value})


async def end_unadmitted(
    store: Store, transaction: Transaction, taken: Sequence[Item], now: int, ending: Mapping[str, object]
) -> None:
    """Give items their results, as runs that Redis never has. `ending` has fields of a `Run`, which else has failed."""
    ended, agents = [], await live_fleet.agents(store.live) if taken else {}
    for batch in (await batches.load(transaction, {item.batch_id for item in taken})).values():
        theirs = {item.id: item for item in taken if item.batch_id == batch.id}
        agent = agents.get(batch.agent.lower())
        for item_id, metadata_json in (await items.metadata(transaction, batch.id, theirs)).items():
            run = replace(
                batch.new_run(theirs[item_id].run_id or "", metadata_json), tells_end=bool(agent and agent.tells_end)
            )
            ended.append(replace(run, **{"status": Status.FAILED, "created_us": now * 1000, "ended": now, **ending}))
    await runs.save(transaction, [Snapshot(run, "[]") for run in ended], known=())
    await items.follow(transaction, ended)
    await notices.add(transaction, [(run, now) for run in ended], await tenants.with_webhook(transaction))


async def results(store: Store, batch: Batch, after: int, most: int) -> AsyncIterator[list[ResultView]]:
    """The results that the batch had when it was read, in the order of their ends, a few at a time."""
    while most and (ended := await items.ended(store.db, batch.id, after, batch.endings, min(most, _READ_AT_ONCE))):
        found = await runs.get_many(store.db, [item.run_id or "" for item in ended])
        yield [_result(item, found[item.run_id]) for item in ended if item.run_id in found]
        after, most = ended[-1].ending or 0, most - len(ended)


def _result(item: Item, run: Run) -> ResultView:
    return ResultView(**asdict(run.view()), item=item.id, cursor=str(item.ending))
