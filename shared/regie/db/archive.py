"""Writes a batch from the outbox into the tables. Writing the same runs again changes nothing."""

from collections.abc import Sequence

from regie.db import Transaction, chapters, deferred, files, items, runs, tenants, threads
from regie.db.chapters import NewChapter, Rewind
from regie.db.files import Origin
from regie.db.threads import Thread
from regie.live.outbox import Snapshot
from regie.live.records import Run


async def write(transaction: Transaction, snapshots: Sequence[Snapshot]) -> list[Run]:
    """Returns the runs whose end was not stored before."""
    if not snapshots:
        return []
    stored = await runs.statuses(transaction, [run.id for run, *_ in snapshots])
    # A run whose end is stored stays as it is, even if Redis has gone back to an earlier moment.
    changed = [one for one in snapshots if one.run.id not in stored or not stored[one.run.id].ended]
    await runs.save(transaction, changed, known=stored)
    await items.follow(transaction, [one.run for one in changed])
    await threads.save(transaction, [Thread.of(run) for run, *_ in changed if run.thread])
    new = [chapter for one in changed if (chapter := _chapter(one))]
    rewinds = set(await chapters.rewinds_over(transaction, new))
    await chapters.save(transaction, new)
    # For every snapshot, since a run can be archived before the end of one that it has rewound.
    for run, *_ in snapshots:
        if run.thread and run.rewind_us and run.has_rewound:
            rewinds.add(Rewind(run.thread, run.rewind_us, run.created_us))
    for rewind in rewinds:
        await chapters.rewind(transaction, *rewind)
    without_input = [run.id for run, _, entries in changed if run.status.ended and not entries]
    await files.delete_of_runs(transaction, without_input, Origin.INPUT, Origin.HIDDEN)
    await deferred.delete_of_runs(transaction, [run.id for run, *_ in changed if run.economy and run.status.ended])
    served_us: dict[str, int] = {}
    for run, *_ in changed:
        served_us[run.tenant] = max(served_us.get(run.tenant, 0), (run.started or 0) * 1000)
    await tenants.note_served(transaction, served_us)
    return [run for run, *_ in changed]


def _chapter(snapshot: Snapshot) -> NewChapter | None:
    """A thread's run that never started gets an empty chapter, by which a later run can rewind to it."""
    run, _, entries_json = snapshot
    if entries_json or (run.thread and run.status.ended):
        return NewChapter.of(run, entries_json or chapters.EMPTY)
    return None
