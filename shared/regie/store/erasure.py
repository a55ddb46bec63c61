"""Erases threads, batches and users, from Redis and from the database.

It holds the fleet's lock meanwhile, so no archive can bring back what it has erased. Active runs are cancelled and
billed first, and their bills stay.
"""

import asyncio
from collections.abc import Sequence

from regie.db import (
    Transaction,
    batches,
    chapters,
    credentials,
    files,
    fleet,
    items,
    memories,
    notices,
    runs,
    schedules,
    threads,
    usage,
)
from regie.db.batches import Stage
from regie.db.threads import Thread
from regie.live import credentials as live_credentials
from regie.live import runs as live_runs
from regie.live.records import Owner
from regie.runtime.batches import batched
from regie.store import Store

_RUNS, _THREADS, _FILES = 500, 20, 20


async def erase_thread(store: Store, thread: Thread) -> None:
    async with fleet.locked(store.db) as (transaction, _):
        await _erase_thread(store, transaction, thread)


async def erase_user(store: Store, owner: Owner) -> None:
    """Erase all that a user has, a batch in each transaction. What they spent stays on the bill, under no name."""
    async with store.db.transaction() as transaction:
        await schedules.delete_of_owner(transaction, owner.id)
        tokens = await credentials.delete_tokens(transaction, owner)
        await live_credentials.forget(store.live, tokens)
    await live_credentials.forget(store.live, tokens)  # A gateway may have copied one again before the commit.
    await store.archiver.catch_up()
    while True:
        async with fleet.locked(store.db) as (transaction, _):
            if batch_id := await batches.id_of_owner(transaction, owner.id):
                await erase_some_of_batch(store, transaction, batch_id)
            elif found := await threads.of_owner(transaction, owner.id, _THREADS):
                for thread in found:
                    await _erase_thread(store, transaction, thread)
            elif run_ids := await runs.ids_of_owner(transaction, owner.id, _RUNS):
                await erase_runs(store, transaction, run_ids)
            elif not await files.delete_of_owner(transaction, owner.id, _FILES):
                await memories.delete_of_owner(transaction, owner)
                await notices.delete_of_owner(transaction, owner.id)
                await usage.forget_name(transaction, owner)
                return


async def erase_batch(store: Store, batch_id: str) -> None:
    while True:
        async with fleet.locked(store.db) as (transaction, _):
            if not await erase_some_of_batch(store, transaction, batch_id):
                return
        await asyncio.sleep(0.01)  # Lets the archiver have the lock.


async def erase_some_of_batch(
    store: Store, transaction: Transaction, batch_id: str, *, keep_notices: bool = False
) -> bool:
    """Returns whether more is left. From the first call on, nobody can read the batch, and it starts no run."""
    if not (batch := (await batches.load(transaction, [batch_id])).get(batch_id)):
        return False
    if batch.stage is not Stage.ERASING:
        batch.stage = Stage.ERASING
        await batches.save(transaction, [batch])
        await erase_runs(store, transaction, await items.unended_runs(transaction, batch_id))
    if run_ids := await runs.ids_of_batch(transaction, batch_id, _RUNS):
        await erase_runs(store, transaction, run_ids, keep_notices=keep_notices)
    elif not await items.delete_some(transaction, batch):
        await files.delete_of_thread(transaction, batch_id)
        await batches.delete_one(transaction, batch_id)
        return False
    return True


async def erase_runs(
    store: Store, transaction: Transaction, run_ids: Sequence[str], *, keep_notices: bool = False
) -> None:
    """Erase runs, with those of their sub-agents."""
    below = [one for roots in batched(run_ids, _RUNS) for one in await runs.ids_of_descendants(transaction, roots)]
    for batch in batched([*run_ids, *below], _RUNS):
        await live_runs.erase(store.live, batch)
        await runs.delete_by_id(transaction, batch)
        await chapters.delete_of_runs(transaction, batch)
        await files.delete_of_runs(transaction, batch)
        if not keep_notices:
            await notices.delete_of_runs(transaction, batch)


async def erase_archived(store: Store, transaction: Transaction, thread: Thread) -> None:
    """Erase a thread as far as the database knows it."""
    await erase_runs(
        store, transaction, await runs.ids_of_thread(transaction, thread.tenant, thread.owner, thread.thread_id)
    )
    await chapters.delete_of_thread(transaction, thread.thread)
    await files.delete_of_thread(transaction, thread.thread)
    await threads.delete_one(transaction, thread.thread)


async def _erase_thread(store: Store, transaction: Transaction, thread: Thread) -> None:
    await schedules.delete_of_owner(transaction, thread.owner, thread.thread)  # A tick would begin it again.
    await live_runs.erase_thread(store.live, thread.thread)
    await erase_archived(store, transaction, thread)
