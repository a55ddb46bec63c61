"""Threads: whose they are, their agent and their title. `chapters.py` has their history."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import bindparam, delete, exists, func, select, update

from regie.db import Database, Row, Transaction, cursors, storage
from regie.db.cursors import Cursor
from regie.db.lookups import Lookup
from regie.db.runs import Filter, matching_ids
from regie.db.tables import runs, threads
from regie.db.upserts import insert_new, upsert
from regie.live.records import Owner, Run
from regie.wire.views import ThreadSummary, moment


class Thread(NamedTuple):
    """Its times are in microseconds."""

    thread: str
    tenant: str
    owner: str
    user_name: str | None
    thread_id: str
    agent: str
    title: str | None
    created_at: int
    updated_at: int

    @classmethod
    def of(cls, run: Run) -> "Thread":
        """The thread as this run of it would begin it."""
        assert run.thread and run.thread_id is not None
        updated = max(run.created_us, (run.ended or 0) * 1000)
        return cls(
            run.thread, run.tenant, run.owner, run.user, run.thread_id, run.agent, run.title, run.created_us, updated
        )

    def summary(self) -> ThreadSummary:
        times = moment(self.created_at / 1000), moment(self.updated_at / 1000)
        return ThreadSummary(self.thread_id, self.agent, self.title or "", *times, self.user_name)


class Entrance(NamedTuple):
    """What admission has to know of a thread, which may be new, and of its owner."""

    agent: str | None
    updated_us: int
    quota: Row


_THREADS = select(*(threads.c[name] for name in Thread._fields))
_ONE = threads.c.thread == bindparam("thread")
_ITS_RUNS = runs.c.thread_id == threads.c.thread_id, runs.c.tenant == threads.c.tenant, runs.c.owner == threads.c.owner
_GET = Lookup(_THREADS.where(_ONE))
_ENTRANCE = Lookup(
    storage.QUOTA.add_columns(
        select(threads.c.agent).where(_ONE).scalar_subquery().label("agent"),
        select(threads.c.updated_at).where(_ONE).scalar_subquery().label("updated_at"),
    )
)


async def get(database: Database, thread: str) -> Thread | None:
    return next(map(_thread, await database.look_up(_GET, thread=thread)), None)


async def entrance(database: Database, owner: Owner, thread: str | None) -> Entrance:
    (row,) = await database.look_up(_ENTRANCE, thread=thread, **storage.quota_of(owner))
    return Entrance(row.agent, row.updated_at or 0, row)


async def page(
    database: Database, whose: Owner | str, agents: Collection[str] | None, limit: int, cursor: Cursor | None
) -> tuple[list[Thread], Cursor | None]:
    """An owner's threads or all of a tenant's, most recently used first. `agents` are in lower case."""
    query = _THREADS.where(threads.c.owner == whose.id if isinstance(whose, Owner) else threads.c.tenant == whose)
    if agents is not None:
        query = query.where(func.lower(threads.c.agent, type_=threads.c.agent.type).in_(agents))
    rows, following = await cursors.page(database, query, threads.c.updated_at, threads.c.thread, limit, cursor)
    return list(map(_thread, rows)), following


async def matching(database: Database, wanted: Filter, after: str, limit: int) -> list[Thread]:
    """Threads by their keys: those in use within the filter's times, and with a run that meets the rest of it."""
    equal = {"tenant": wanted.tenant, "owner": wanted.owner and wanted.owner.id, "thread_id": wanted.thread_id}
    query = _THREADS.where(threads.c.thread > after, *(threads.c[name] == one for name, one in equal.items() if one))
    if wanted.agents is not None:
        query = query.where(threads.c.agent.in_(wanted.agents))
    if wanted.since_us is not None:
        query = query.where(threads.c.updated_at >= wanted.since_us)
    if wanted.until_us is not None:
        query = query.where(threads.c.created_at < wanted.until_us)
    if wanted.status or wanted.metadata or (wanted.min_score, wanted.max_score) != (None, None):
        query = query.where(matching_ids(wanted).where(*_ITS_RUNS).exists())
    return list(map(_thread, await database.read(query.order_by(threads.c.thread).limit(limit))))


async def save(transaction: Transaction, used: Sequence[Thread]) -> None:
    """Store new threads, and note when the others were used. One with no title takes the first that comes."""
    rows = [thread._asdict() | {"title": thread.title or None} for thread in used]
    await upsert(transaction, threads, rows, greater=("updated_at",), fill=("title",))


async def add(transaction: Transaction, thread: Thread) -> bool:
    """Returns whether it is new, and so was stored."""
    return await insert_new(transaction, threads, thread._asdict() | {"title": thread.title or None})


async def change(transaction: Transaction, thread: str, values: Mapping[str, str]) -> None:
    await transaction.execute(update(threads).where(threads.c.thread == thread).values(**values))


async def existing(transaction: Transaction, names: Collection[str]) -> Sequence[str]:
    return (await transaction.scalars(select(threads.c.thread).where(threads.c.thread.in_(names)))).all()


async def of_owner(transaction: Transaction, owner: str, limit: int) -> list[Thread]:
    return list(map(_thread, await transaction.execute(_THREADS.where(threads.c.owner == owner).limit(limit))))


async def idle(transaction: Transaction, since_us: int, limit: int) -> list[Thread]:
    """Threads that have not been used since then, and have no unended run."""
    query = _THREADS.where(threads.c.updated_at < since_us, ~exists().where(*_ITS_RUNS, runs.c.ended_at.is_(None)))
    return list(map(_thread, await transaction.execute(query.order_by(threads.c.updated_at).limit(limit))))


async def delete_one(transaction: Transaction, thread: str) -> None:
    await transaction.execute(delete(threads).where(threads.c.thread == thread))


def _thread(row: Row) -> Thread:
    return Thread(*row[: len(Thread._fields)])
