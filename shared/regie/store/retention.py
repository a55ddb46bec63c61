"""Deletes what has outlived the fleet's retention."""

import msgspec

from regie.db import batches, credentials, files, fleet, notices, runs, threads, usage
from regie.live import threads as live_threads
from regie.live.policy import FleetSettings
from regie.live.records import DAY_MS
from regie.store import Store, erasure

_RUNS, _THREADS, _FILES = 500, 20, 100


async def expire_batch(store: Store) -> bool:
    """Delete some of what is due, and tell newcomers that the database is in use. Returns whether more is due."""
    async with fleet.locked(store.db) as (transaction, row):
        assert row.settings
        settings, now = msgspec.json.decode(row.settings, type=FleetSettings), await store.live.now()
        await fleet.change(transaction, heartbeats=row.heartbeats + 1)
        await credentials.delete_expired_tokens(transaction, now * 1000)
        await usage.delete_before(transaction, now // DAY_MS - usage.DAYS)
        more = await files.delete_orphans(transaction, now * 1000, _FILES)

        run_ids = await runs.ids_past_retention(transaction, _ago(now, settings.run_retention), _RUNS)
        await erasure.erase_runs(store, transaction, run_ids, keep_notices=True)
        await notices.delete_stale(transaction, _ago(now, notices.KEPT_MS))
        more |= len(run_ids) == _RUNS

        if batch_id := await batches.id_to_erase(transaction, _ago(now, settings.run_retention), _ago(now, DAY_MS)):
            await erasure.erase_some_of_batch(store, transaction, batch_id, keep_notices=True)
            more = True

        if settings.thread_retention:
            since_us = _ago(now, settings.thread_retention)
            idle = await threads.idle(transaction, since_us, _THREADS)
            # A run that is not archived yet keeps its thread too.
            idle = [thread for thread in idle if await live_threads.last_used_us(store.live, thread.thread) < since_us]
            for thread in idle:
                await erasure.erase_archived(store, transaction, thread)
            more |= len(idle) == _THREADS
        return more


def _ago(now: int, retention: int) -> int:
    return max(now - retention, 0) * 1000
