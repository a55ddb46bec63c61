"""Ends the runs that the database knows as unended and Redis no longer has, as after a wipe or a failover."""

from collections.abc import Sequence

from msgspec.structs import replace

from regie.db import Transaction, chapters, files, fleet, items, notices, runs, tenants
from regie.db.chapters import NewChapter
from regie.db.files import Origin
from regie.live import counters
from regie.live import runs as live_runs
from regie.live.outbox import Snapshot
from regie.live.records import LOST_EVENTS, Milestone, Run
from regie.store import Store
from regie.wire import jsontext
from regie.wire.history import Entry, Exchange, Started, encode_entries, moments
from regie.wire.reasons import Reason
from regie.wire.states import TRANSITIONS, Status

_AT_ONCE = 500


def as_lost(run: Run, now: int) -> Run:
    ending = {"status": Status.FAILED, "error": Reason.DATA_LOST.value, "stop_reason": None, "pending_json": "[]"}
    return replace(run, **ending, ended=now, seq=run.seq + LOST_EVENTS)


async def end_lost_runs(store: Store) -> None:
    for status in TRANSITIONS:
        async for run_ids in runs.all_ids(store.db, runs.Filter(status=status), _AT_ONCE):
            if missing := await live_runs.missing(store.live, run_ids):
                async with fleet.locked(store.db) as (transaction, _):
                    ended = await _end(transaction, missing, await store.live.now())
                await live_runs.forget(store.live, ended)
                await counters.count_lost(store.live, [run.agent for run in ended])


async def _end(transaction: Transaction, run_ids: Sequence[str], now: int) -> list[Run]:
    found = await runs.unended(transaction, run_ids)
    paused = {chapter.run: chapter.entries for chapter in await chapters.of_runs(transaction, run_ids)}
    ending = Milestone(now, Status.FAILED, Reason.DATA_LOST)
    snapshots = [Snapshot(as_lost(run, now), jsontext.dumps([*timeline, ending])) for run, timeline in found]
    await runs.save(transaction, snapshots, known=run_ids)
    await items.follow(transaction, [one.run for one in snapshots])
    await notices.add(transaction, [(run, now) for run, *_ in snapshots], await tenants.with_webhook(transaction))
    # A thread's run that never paused gets an empty chapter, by which a later run can rewind to it.
    with_chapter = [run for run, _ in found if run.thread or run.id in paused]
    kept = [NewChapter.of(run, encode_entries(_in_doubt(paused.get(run.id, [])))) for run in with_chapter]
    await chapters.save(transaction, kept)
    await files.delete_of_runs(
        transaction, [run.id for run, _ in found if run.id not in paused], Origin.INPUT, Origin.HIDDEN
    )
    return [run for run, _ in found]


def _in_doubt(entries: list[Entry]) -> list[Entry]:
    """The entries of a pause, with its calls marked as started: they may have been approved and run since."""
    exchanges = [moment for moment in list(moments(entries)) if isinstance(moment, Exchange)]
    calls = exchanges[-1].calls.values() if exchanges else ()
    return entries + [Started(entries[0].run, call.id) for call in calls if not (call.returned or call.started)]
