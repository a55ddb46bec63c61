"""The history of threads: one row of entries for each run."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, bindparam, delete, select, update

from regie.db import Database, Row, Transaction, files, storage
from regie.db.lookups import Lookup
from regie.db.tables import chapters
from regie.db.upserts import upsert
from regie.live.records import Run
from regie.wire.history import Chapter, decode_entries

EMPTY = "[]"

_CHAPTERS = select(chapters.c.run_id, chapters.c.created_us, chapters.c.rewind_us, chapters.c.entries)
_OF_THREAD = _CHAPTERS.where(chapters.c.thread == bindparam("thread"), chapters.c.size > 0)
_WHOLE_THREAD = Lookup(_OF_THREAD)


class NewChapter(NamedTuple):
    run_id: str
    thread: str | None
    tenant: str
    owner: str
    created_us: int
    rewind_us: int | None
    entries: str

    @classmethod
    def of(cls, run: Run, entries_json: str) -> "NewChapter":
        rewind_us = run.rewind_us if run.has_rewound else None
        return cls(run.id, run.thread, run.tenant, run.owner, run.created_us, rewind_us, entries_json)


class Rewind(NamedTuple):
    thread: str
    from_us: int
    before_us: int


async def of_thread(database: Database, thread: str) -> list[Chapter]:
    """A thread's chapters, in no order."""
    return _chapters(await database.look_up(_WHOLE_THREAD, thread=thread))


async def newest(database: Database, thread: str, until_us: int | None, limit: int) -> list[Chapter]:
    """A thread's last chapters up to that moment, newest first."""
    query = _OF_THREAD if until_us is None else _OF_THREAD.where(chapters.c.created_us <= until_us)
    return _chapters(await database.read(query.order_by(chapters.c.created_us.desc()).limit(limit), {"thread": thread}))


async def oldest(database: Database, thread: str, after_us: int, limit: int) -> list[Chapter]:
    """A thread's first chapters after that moment, in order."""
    query = _OF_THREAD.where(chapters.c.created_us > after_us).order_by(chapters.c.created_us).limit(limit)
    return _chapters(await database.read(query, {"thread": thread}))


async def of_run(database: Database, run_id: str) -> Chapter | None:
    return next(iter(_chapters(await database.read(_CHAPTERS.where(chapters.c.run_id == run_id)))), None)


async def of_runs(transaction: Transaction, run_ids: Collection[str]) -> list[Chapter]:
    return _chapters((await transaction.execute(_CHAPTERS.where(chapters.c.run_id.in_(run_ids)))).all())


async def created_us(database: Database, thread: str, run_id: str) -> int | None:
    """When a run of this thread was created, if it has a chapter, even an empty one."""
    query = select(chapters.c.created_us).where(chapters.c.run_id == run_id, chapters.c.thread == thread)
    return next((row.created_us for row in await database.read(query)), None)


async def save(transaction: Transaction, new: Sequence[NewChapter]) -> None:
    """Store chapters, in the place of what their runs had before."""
    if not new:
        return
    before = select(chapters.c.run_id, chapters.c.size).where(chapters.c.run_id.in_([one.run_id for one in new]))
    sizes = {row.run_id: row.size for row in await transaction.execute(before)}
    rows = [one._asdict() | {"size": 0 if one.entries == EMPTY else len(one.entries.encode())} for one in new]
    await upsert(transaction, chapters, rows, replace=("entries", "size"))
    growth = [(row["tenant"], row["owner"], row["size"] - sizes.get(row["run_id"], 0)) for row in rows]
    await storage.count(transaction, growth)


async def rewinds_over(transaction: Transaction, new: Sequence[NewChapter]) -> list[Rewind]:
    """The rewinds of stored chapters that may reach these: a run's end can be archived after a later run's."""
    if not (of_threads := [one for one in new if one.thread]):
        return []
    query = select(chapters.c.thread, chapters.c.rewind_us, chapters.c.created_us).where(
        chapters.c.thread.in_({one.thread for one in of_threads}),
        chapters.c.created_us > min(one.created_us for one in of_threads),
        chapters.c.rewind_us.is_not(None),
    )
    return [Rewind(*row) for row in await transaction.execute(query)]


async def rewind(transaction: Transaction, thread: str, from_us: int, before_us: int) -> None:
    """Empty the chapters of the runs created in that span. Their rows stay, since a later run may rewind to one."""
    span = chapters.c.thread == thread, chapters.c.created_us.between(from_us, before_us - 1), chapters.c.size > 0
    query = select(chapters.c.tenant, chapters.c.owner, chapters.c.size, chapters.c.run_id).where(*span)
    if rewound := (await transaction.execute(query)).all():
        await transaction.execute(update(chapters).where(*span).values(entries=EMPTY, size=0))
        await files.delete_of_runs(transaction, [row.run_id for row in rewound], files.Origin.HIDDEN)
        await storage.count(transaction, [row[:3] for row in rewound], -1)


async def delete_of_thread(transaction: Transaction, thread: str) -> None:
    await _delete(transaction, chapters.c.thread == thread)


async def delete_of_runs(transaction: Transaction, run_ids: Collection[str]) -> None:
    await _delete(transaction, chapters.c.run_id.in_(run_ids))


async def _delete(transaction: Transaction, which: ColumnElement[bool]) -> None:
    statement = delete(chapters).where(which).returning(chapters.c.tenant, chapters.c.owner, chapters.c.size)
    await storage.count(transaction, (await transaction.execute(statement)).all(), -1)


def _chapters(rows: Sequence[Row]) -> list[Chapter]:
    return [Chapter(run_id, created, rewind, decode_entries(entries)) for run_id, created, rewind, entries in rows]
