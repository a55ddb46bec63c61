"""Storing files: within their owner's limit, and never for a run that has been erased."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from regie.db import files, storage
from regie.db.files import NewFile
from regie.errors import DatabaseAwayError
from regie.live import runs as live_runs
from regie.live.records import Owner
from regie.runtime.retry import persist
from regie.store import Store


async def add_input(store: Store, owner: Owner, new: Sequence[NewFile]) -> None:
    """Store what a caller sent. Raises RefusedError, and stores nothing, if it does not fit in `max_stored_mb`."""
    (quota,) = await store.db.read(storage.QUOTA, storage.quota_of(owner))
    storage.check(quota, owner, sum(file.size for file, _ in new))
    async with store.db.transaction() as transaction:
        await files.add(transaction, new, time.time_ns() // 1000)
        # Again, now that the sums are locked, since others may have stored theirs meanwhile.
        storage.check((await transaction.execute(storage.QUOTA, storage.quota_of(owner))).one(), owner, 0)


async def add_results(store: Store, run_id: str, new: Sequence[NewFile]) -> None:
    """Store what a tool or a client returned, which no limit refuses. It is safe to repeat."""
    if new:
        await asyncio.shield(_add_results(store, run_id, new))


async def _add_results(store: Store, run_id: str, new: Sequence[NewFile]) -> None:
    async with store.db.transaction() as transaction:
        await files.delete_by_id(transaction, [file.id for file, _ in new])
        await files.add(transaction, new, time.time_ns() // 1000)
    # An erasure takes the run from Redis before it deletes its files, so it either finds these or is noticed here.
    if await persist(lambda: live_runs.missing(store.live, [run_id])):
        await discard(store, new)


async def discard(store: Store, new: Sequence[NewFile]) -> None:
    """Delete files that turned out not to be needed. If that fails, they go with their run, or for want of one."""
    if new:
        with suppress(DatabaseAwayError):
            await delete(store, [file.id for file, _ in new])


async def delete(store: Store, ids: Sequence[str]) -> None:
    async with store.db.transaction() as transaction:
        await files.delete_by_id(transaction, ids)
