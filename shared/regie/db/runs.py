"""The records of runs, from their admission on, and the listings of them."""

from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import Select, bindparam, delete, exists, false, or_, select, update

from regie.db import Database, Row, Transaction, cursors
from regie.db.cursors import Cursor
from regie.db.lookups import Lookup
from regie.db.tables import labels, runs
from regie.db.upserts import upsert
from regie.live.outbox import Snapshot
from regie.live.records import TOKEN_COUNTS, Brief, Milestone, Owner, Run
from regie.wire import jsontext
from regie.wire.digests import digest
from regie.wire.states import Status

_FIXED = {
    **{name: name for name in ("id", "tenant", "owner", "agent", "thread_id", "store")},
    "user": "user_name",
    "key": "key_id",
    "parent": "parent_id",
    "root": "root_id",
    "batch": "batch_id",
    "created_us": "created_at",
    "metadata_json": "metadata",
    "feedback_json": "feedback",  # Only `set_feedback` changes it.
}
_CHANGING = {
    **{name: name for name in (*TOKEN_COUNTS, "background", "status", "stop_reason", "error", "estimated", "retries")},
    "cost": "cost_nanousd",
    "error_message": "error_message",
    "seq": "last_event",
    "text": "text",
    "pending_json": "pending",
    "decisions_json": "decisions",
    "output_json": "output",
}
_COLUMNS = _FIXED | _CHANGING
"""The fields of a `Run` that are kept, and their columns."""
_TIMES = {"started": "started_at", "ended": "ended_at"}
"""Those that are in milliseconds in a `Run`."""
_RARE_ENDS = (Status.FAILED, Status.CANCELLED)

_RUNS = select(*(runs.c[column] for column in (_COLUMNS | _TIMES).values()))
_GET = Lookup(_RUNS.add_columns(runs.c.timeline).where(runs.c.id == bindparam("id")))


@dataclass(frozen=True, kw_only=True)
class Filter:
    """The runs that meet all the conditions given."""

    tenant: str | None = None
    owner: Owner | None = None
    agents: Collection[str] | None = None
    status: Status | None = None
    thread_id: str | None = None
    parent_id: str | None = None
    roots_only: bool = False
    metadata: Sequence[tuple[str, str]] = ()
    since_us: int | None = None
    until_us: int | None = None
    has_feedback: bool | None = None
    min_score: float | None = None
    max_score: float | None = None


async def get(database: Database, run_id: str) -> tuple[Run, list[Milestone]] | None:
    """A run and its timeline."""
    rows = await database.look_up(_GET, id=run_id)
    return (_run(rows[0]), msgspec.json.decode(rows[0].timeline, type=list[Milestone])) if rows else None


async def get_many(database: Database, run_ids: Collection[str]) -> dict[str, Run]:
    return {row.id: _run(row) for row in await database.read(_RUNS.where(runs.c.id.in_(run_ids)))}


async def page(
    database: Database, wanted: Filter, limit: int, cursor: Cursor | None
) -> tuple[list[Run], Cursor | None]:
    """Matching runs, newest first."""
    query, created = _matching(wanted, _RUNS)
    rows, following = await cursors.page(database, query, created, runs.c.id, limit, cursor)
    return list(map(_run, rows)), following


async def statuses(transaction: Transaction, run_ids: Collection[str]) -> dict[str, Status]:
    """The stored status of those of these runs that are stored."""
    query = select(runs.c.id, runs.c.status).where(runs.c.id.in_(run_ids))
    return {row.id: Status(row.status) for row in await transaction.execute(query)}


async def save(transaction: Transaction, snapshots: Sequence[Snapshot], known: Collection[str]) -> None:
    """Store runs as they stand. `known` has those that were stored before."""
    rows = [_row(one.run) | {"timeline": one.timeline_json} for one in snapshots]
    await upsert(transaction, runs, rows, replace=(*_CHANGING.values(), *_TIMES.values(), "timeline", "brief"))
    labelled = (run for run, *_ in snapshots if run.id not in known or run.status in _RARE_ENDS)
    await upsert(transaction, labels, [row for run in labelled for row in _label_rows(run)], replace=("traits",))


async def set_feedback(transaction: Transaction, run_id: str, feedback_json: str | None, score: float | None) -> None:
    await transaction.execute(update(runs).where(runs.c.id == run_id).values(feedback=feedback_json, score=score))


def matching_ids(wanted: Filter) -> Select[*tuple[Any, ...]]:
    return _matching(wanted, select(runs.c.id))[0]


async def all_ids(database: Database, wanted: Filter, at_once: int) -> AsyncIterator[list[str]]:
    """The ids of all matching runs, newest first, in batches."""
    query, created = _matching(wanted, select(runs.c.id))
    cursor = None
    while True:
        rows, cursor = await cursors.page(database, query, created, runs.c.id, at_once, cursor)
        yield [row.id for row in rows]
        if not cursor:
            return


async def unended(transaction: Transaction, run_ids: Collection[str]) -> list[tuple[Run, list[Milestone]]]:
    """Those of these runs that have not ended, with their timelines."""
    query = _RUNS.add_columns(runs.c.timeline, runs.c.brief).where(runs.c.id.in_(run_ids), runs.c.ended_at.is_(None))
    return [
        (
            replace(_run(row), tells_end=bool(row.brief), brief_json=row.brief or "{}"),
            msgspec.json.decode(row.timeline, type=list[Milestone]),
        )
        for row in await transaction.execute(query)
    ]


async def ids_of_thread(transaction: Transaction, tenant: str, owner: str, thread_id: str) -> Sequence[str]:
    theirs = runs.c.thread_id == thread_id, runs.c.tenant == tenant, runs.c.owner == owner
    return (await transaction.scalars(select(runs.c.id).where(*theirs))).all()


async def next_of_thread(
    database: Database, owner: str, tenant: str, thread_id: str, after_us: int
) -> tuple[int, str] | None:
    """The creation and the id of a thread's first run after that moment."""
    theirs = runs.c.thread_id == thread_id, runs.c.tenant == tenant, runs.c.owner == owner
    query = select(runs.c.created_at, runs.c.id).where(*theirs, runs.c.created_at > after_us)
    return next(((at, id) for at, id in await database.read(query.order_by(runs.c.created_at).limit(1))), None)


async def ids_of_descendants(transaction: Transaction, run_ids: Collection[str]) -> Sequence[str]:
    return (await transaction.scalars(select(runs.c.id).where(runs.c.root_id.in_(run_ids)))).all()


async def ids_of_batch(transaction: Transaction, batch_id: str, limit: int) -> Sequence[str]:
    return (await transaction.scalars(select(runs.c.id).where(runs.c.batch_id == batch_id).limit(limit))).all()


async def ids_of_owner(transaction: Transaction, owner: str, limit: int) -> Sequence[str]:
    """An owner's runs, newest first, so that cancelling them in this order starts none."""
    query = select(runs.c.id).where(runs.c.owner == owner).order_by(runs.c.created_at.desc())
    return (await transaction.scalars(query.limit(limit))).all()


async def ids_past_retention(transaction: Transaction, ended_before_us: int, limit: int) -> Sequence[str]:
    """Runs with no thread and no batch that ended before then."""
    query = select(runs.c.id).where(
        runs.c.thread_id.is_(None), runs.c.batch_id.is_(None), runs.c.ended_at < ended_before_us
    )
    return (await transaction.scalars(query.order_by(runs.c.ended_at).limit(limit))).all()


async def delete_by_id(transaction: Transaction, run_ids: Collection[str]) -> None:
    await transaction.execute(delete(runs).where(runs.c.id.in_(run_ids)))


def _matching(wanted: Filter, query: Select[*tuple[Any, ...]]) -> tuple[Select[*tuple[Any, ...]], Any]:
    """The query narrowed by a filter, and the column to order it by: that of the index which it should walk."""
    created: Any = runs.c.created_at
    owner = wanted.owner.id if wanted.owner else None
    for number, pair in enumerate(wanted.metadata):
        labelled = labels.alias()
        has_it = labelled.c.run_id == runs.c.id, labelled.c.label == _label(*pair)
        if number or wanted.thread_id is not None or (wanted.status and not wanted.status.ended):
            query = query.where(exists().where(*has_it))
        else:
            agents = [None] if wanted.agents is None else wanted.agents
            each = [_traits(wanted.metadata, agent, owner, wanted.status) for agent in agents]
            may_match = or_(false(), *(labelled.c.traits.bitwise_and(traits) == traits for traits in each))
            query, created = query.where(*has_it, may_match), labelled.c.created_at
            query = query.where(labelled.c.tenant == wanted.tenant) if wanted.tenant else query
    conditions = {
        runs.c.tenant: wanted.tenant,
        runs.c.owner: owner,
        runs.c.status: wanted.status,
        runs.c.thread_id: wanted.thread_id,
        runs.c.parent_id: wanted.parent_id,
    }
    query = query.where(*(column == value for column, value in conditions.items() if value is not None))
    if wanted.has_feedback is not None:
        query = query.where(runs.c.score.is_not(None) if wanted.has_feedback else runs.c.score.is_(None))
    if wanted.min_score is not None:
        query = query.where(runs.c.score >= wanted.min_score)
    if wanted.max_score is not None:
        query = query.where(runs.c.score <= wanted.max_score)
    if wanted.roots_only:
        query = query.where(runs.c.parent_id.is_(None))
    if wanted.agents is not None:
        query = query.where(runs.c.agent.in_(wanted.agents))
    if wanted.since_us is not None:
        query = query.where(created >= wanted.since_us)
    if wanted.until_us is not None:
        query = query.where(created < wanted.until_us)
    return query, created


def _label_rows(run: Run) -> list[dict[str, Any]]:
    """One for each key of its metadata, with the value as text, less those whose value is a list or an object."""
    pairs = [
        (name, value if isinstance(value, str) else msgspec.json.encode(value).decode())
        for name, value in run.metadata.items()
        if not isinstance(value, dict | list)
    ]
    if not pairs:
        return []
    row = {"run_id": run.id, "tenant": run.tenant, "created_at": run.created_us}
    row["traits"] = _traits(pairs, run.agent, run.owner, run.status)
    return [row | {"label": label} for label in sorted({_label(*pair) for pair in pairs})]


def _label(name: str, value: str) -> int:
    return int.from_bytes(bytes.fromhex(digest(name, value))[:8], signed=True)


def _traits(metadata: Iterable[tuple[str, str]], agent: str | None, owner: str | None, status: Status | None) -> int:
    """A Bloom filter of these facts, in 63 bits. A run that meets a filter has all of the filter's bits.

    By them a walk along a common label passes over nearly all the runs that do not match, without reading them.
    """
    others = {"agent": agent, "owner": owner, "status": status if status in _RARE_ENDS else None}
    facts = (*metadata, *((name, value) for name, value in others.items() if value))
    return sum({1 << byte % 63 for fact in facts for byte in bytes.fromhex(digest(*fact))[:4]})


def _row(run: Run) -> dict[str, Any]:
    row = {column: getattr(run, name) for name, column in _COLUMNS.items()}
    row["background"] |= run.detached
    row["brief"] = jsontext.dumps(Brief(run.brief.claims)) if run.tells_end and not run.status.ended else None
    return row | {column: (at := getattr(run, name)) and run.in_us(at) for name, column in _TIMES.items()}


def _run(row: Row) -> Run:
    fields = dict(zip(_COLUMNS | _TIMES, row, strict=False))
    fields |= {name: fields[name] and fields[name] // 1000 for name in _TIMES}
    thread = None if fields["thread_id"] is None else digest(fields["owner"], fields["thread_id"])
    fields |= {"status": Status(fields["status"]), "thread": thread}
    return Run(**fields)
