"""Notices of pauses and ends, from when they are archived until a webhook or a hook has taken them."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, bindparam, delete, exists, func, or_, select, update

from regie.db import Database, Transaction, cursors
from regie.db.cursors import Cursor
from regie.db.tables import notices, tenants
from regie.db.upserts import upsert
from regie.live.records import DAY_MS, Run
from regie.wire import jsontext
from regie.wire.digests import digest

Kind = Literal["webhook", "hook"]
KEPT_MS = 7 * DAY_MS


class Notice(NamedTuple):
    id: str
    kind: Kind
    receiver: str
    """The tenant whose webhook it is for, or the agent whose hooks."""
    tenant: str
    owner: str
    run_id: str
    type: str
    created_at: int
    due_at: int | None
    """When it is next tried. None once it has been given up."""
    attempts: int = 0
    error: str | None = None
    run_json: str = ""
    claims_json: str = "{}"


class Outcome(NamedTuple):
    id: str
    due_at: int | None
    error: str | None


_ALL = [notices.c[name] for name in Notice._fields]
_POSTPONE = (
    update(notices)
    .where(notices.c.id == bindparam("notice"))
    .values(due_at=bindparam("due"), error=func.coalesce(bindparam("why", type_=notices.c.error.type), notices.c.error))
)


async def add(transaction: Transaction, runs: Sequence[tuple[Run, int]], with_webhook: Collection[str]) -> None:
    """Note that runs paused or ended, each at that millisecond, for those who want to know."""
    rows = []
    for run, at in runs:
        receivers: dict[Kind, str] = {}
        if run.tenant in with_webhook and not run.parent:
            receivers["webhook"] = run.tenant
        if run.tells_end if run.status.ended else run.tells_pause:
            receivers["hook"] = run.agent
        for kind, receiver in receivers.items():
            about = run.tenant, run.owner, run.id, f"run.{run.status}"
            notice = Notice(
                f"ntc_{digest(kind, run.id, run.seq, at)[:24]}", kind, receiver, *about, at * 1000, at * 1000
            )
            claims = run.brief.claims if kind == "hook" else {}
            rows.append(notice._replace(run_json=jsontext.dumps(run.view()), claims_json=jsontext.dumps(claims)))
    await upsert(transaction, notices, [row._asdict() for row in rows])


async def tenants_due(database: Database, now_us: int) -> list[str]:
    """The tenants for whose webhook something is due."""
    is_due = exists().where(*_due("webhook", tenants.c.name, now_us))
    query = select(tenants.c.name).where(tenants.c.webhook_url.is_not(None), is_due)
    return [name for (name,) in await database.read(query)]


async def ids_due(database: Database, kind: Kind, receiver: str, now_us: int, limit: int) -> list[str]:
    """A receiver's longest due. Each waits for the first attempt at its run's earlier ones."""
    other = notices.alias()
    same = other.c.run_id == notices.c.run_id, other.c.kind == notices.c.kind
    is_early = exists().where(*same, other.c.created_at < notices.c.created_at, other.c.error.is_(None))
    query = select(notices.c.id).where(*_due(kind, receiver, now_us), ~is_early)
    return [id for (id,) in await database.read(query.order_by(notices.c.due_at).limit(limit))]


async def take(transaction: Transaction, ids: Collection[str], now_us: int) -> list[Notice]:
    """Count an attempt at those that are still due. The caller postpones them, in the same transaction."""
    free = select(notices.c.id).where(notices.c.id.in_(ids), notices.c.due_at <= now_us)
    taking = update(notices).where(notices.c.id.in_(free.with_for_update(skip_locked=True)))
    rows = await transaction.execute(taking.values(attempts=notices.c.attempts + 1).returning(*_ALL))
    return [Notice(*row) for row in rows]


async def postpone(transaction: Transaction, outcomes: Sequence[Outcome]) -> None:
    """Set when each is next tried and, if it is given, why it failed."""
    if outcomes:
        await transaction.execute(_POSTPONE, [{"notice": id, "due": due, "why": why} for id, due, why in outcomes])


async def failed(
    database: Database, tenant: str | None, limit: int, cursor: Cursor | None
) -> tuple[list[Notice], Cursor | None]:
    """Those whose last attempt failed, newest first, without their contents."""
    query = select(*_ALL[:-2]).where(*_failed(tenant))
    rows, following = await cursors.page(database, query, notices.c.created_at, notices.c.id, limit, cursor)
    return [Notice(*row[:-2]) for row in rows], following


async def replay(transaction: Transaction, tenant: str | None, ids: Collection[str] | None, now_us: int) -> int:
    """Make failed ones due, with all their attempts anew. Returns how many."""
    chosen = update(notices).where(*_failed(tenant), *([] if ids is None else [notices.c.id.in_(ids)]))
    return (await transaction.execute(chosen.values(due_at=now_us, attempts=0))).rowcount


async def delete_by_id(transaction: Transaction, ids: Collection[str]) -> None:
    if ids:
        await _delete(transaction, notices.c.id.in_(ids))


async def delete_of_runs(transaction: Transaction, run_ids: Collection[str]) -> None:
    await _delete(transaction, notices.c.run_id.in_(run_ids))


async def delete_of_owner(transaction: Transaction, owner: str) -> None:
    await _delete(transaction, notices.c.owner == owner)


async def delete_of_webhook(transaction: Transaction, tenant: str) -> None:
    await _delete(transaction, notices.c.kind == "webhook", notices.c.receiver == tenant)


async def delete_stale(transaction: Transaction, before_us: int) -> None:
    """Delete those from before then that were given up, or that nobody has tried since."""
    is_idle = or_(notices.c.due_at.is_(None), notices.c.due_at < before_us)
    await _delete(transaction, notices.c.created_at < before_us, is_idle)


async def _delete(transaction: Transaction, *conditions: ColumnElement[bool]) -> None:
    await transaction.execute(delete(notices).where(*conditions))


def _due(kind: Kind, receiver: str | ColumnElement[str], now_us: int) -> list[ColumnElement[bool]]:
    return [notices.c.kind == kind, notices.c.receiver == receiver, notices.c.due_at <= now_us]


def _failed(tenant: str | None) -> list[ColumnElement[bool]]:
    return [notices.c.error.is_not(None), *([notices.c.tenant == tenant] if tenant else [])]
