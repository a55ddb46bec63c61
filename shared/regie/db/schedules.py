"""Schedules: what each starts, and when it is next due."""

from typing import Any, NamedTuple, Self

import msgspec
from sqlalchemy import ColumnElement, Select, delete, func, select, update

from regie.db import Database, Row, Transaction, cursors
from regie.db.cursors import Cursor
from regie.db.tables import schedules
from regie.db.upserts import upsert
from regie.live.records import Owner
from regie.wire import jsontext
from regie.wire.views import PausedReason, ScheduleView, TickView, moment


class Schedule(NamedTuple):
    """Its times are in microseconds."""

    id: str
    tenant: str
    owner: str
    user_name: str | None
    key_id: str
    thread: str | None
    cron: str
    timezone: str
    request: str
    """The JSON of what each tick posts."""
    created_at: int
    paused_reason: PausedReason | None = None
    tick_at: int | None = None
    due_at: int | None = None
    """When to try the tick: at its time, or later if it was refused."""
    last_tick: str | None = None
    refused_ticks: int = 0

    def due_from(self, tick_us: int) -> Self:
        return self._replace(paused_reason=None, tick_at=tick_us, due_at=tick_us)

    def paused_for(self, reason: PausedReason) -> Self:
        return self._replace(paused_reason=reason, tick_at=None, due_at=None)

    def view(self) -> ScheduleView:
        request = jsontext.loads(self.request)
        return ScheduleView(
            id=self.id,
            agent=request["agent"],
            input=request["input"],
            cron=self.cron,
            timezone=self.timezone,
            thread_id=request.get("thread_id"),
            metadata=request.get("metadata", {}),
            user=self.user_name,
            key=self.key_id,
            status="paused" if self.paused_reason else "active",
            paused_reason=self.paused_reason,
            next_run_at=moment(self.due_at / 1000) if self.due_at else None,
            last_tick=msgspec.json.decode(self.last_tick, type=TickView) if self.last_tick else None,
            refused_ticks=self.refused_ticks,
            created_at=moment(self.created_at / 1000),
        )


_SCHEDULES = select(*(schedules.c[name] for name in Schedule._fields))
_CHANGING = ("key_id", "paused_reason", "tick_at", "due_at", "last_tick", "refused_ticks")


async def get(database: Database, id: str, reach: Owner) -> Schedule | None:
    return next(map(_schedule, await database.read(_SCHEDULES.where(schedules.c.id == id, _within(reach)))), None)


async def page(
    database: Database, reach: Owner, limit: int, cursor: Cursor | None
) -> tuple[list[Schedule], Cursor | None]:
    query = _SCHEDULES.where(_within(reach))
    rows, following = await cursors.page(database, query, schedules.c.created_at, schedules.c.id, limit, cursor)
    return list(map(_schedule, rows)), following


async def due(database: Database, now_us: int, limit: int) -> list[str]:
    """The ids of schedules that are due. Tenants take turns, so that one with many delays no other."""
    place = func.row_number().over(partition_by=schedules.c.tenant, order_by=schedules.c.due_at)
    query = select(schedules.c.id).where(schedules.c.due_at <= now_us).order_by(place, schedules.c.due_at)
    return [row.id for row in await database.read(query.limit(limit))]


async def lock(transaction: Transaction, id: str, reach: Owner) -> Schedule | None:
    return await _first(transaction, _SCHEDULES.where(schedules.c.id == id, _within(reach)).with_for_update())


async def lock_if_due(transaction: Transaction, id: str, now_us: int) -> Schedule | None:
    """None also if another gateway is at it."""
    query = _SCHEDULES.where(schedules.c.id == id, schedules.c.due_at <= now_us)
    return await _first(transaction, query.with_for_update(skip_locked=True))


async def count(transaction: Transaction, owner: Owner) -> tuple[int, int]:
    """How many its tenant has, and how many of those are its own."""
    query = select(func.count(), func.count().filter(schedules.c.owner == owner.id))
    of_tenant, own = (await transaction.execute(query.where(schedules.c.tenant == owner.tenant))).one()
    return of_tenant, own


async def save(transaction: Transaction, schedule: Schedule) -> None:
    await upsert(transaction, schedules, [schedule._asdict()], replace=_CHANGING)


async def pause_of_key(transaction: Transaction, key_id: str) -> None:
    active = update(schedules).where(schedules.c.key_id == key_id, schedules.c.paused_reason.is_(None))
    await transaction.execute(active.values(paused_reason="key_revoked", tick_at=None, due_at=None))


async def delete_one(transaction: Transaction, id: str) -> None:
    await transaction.execute(delete(schedules).where(schedules.c.id == id))


async def delete_of_owner(transaction: Transaction, owner: str, thread: str | None = None) -> None:
    """All of an owner's or, given a thread, those that run on it."""
    theirs = delete(schedules).where(schedules.c.owner == owner)
    await transaction.execute(theirs.where(schedules.c.thread == thread) if thread else theirs)


def _within(reach: Owner) -> ColumnElement[bool]:
    """A user's own or, with no user, all of the tenant's."""
    return schedules.c.tenant == reach.tenant if reach.user is None else schedules.c.owner == reach.id


async def _first(transaction: Transaction, query: Select[*tuple[Any, ...]]) -> Schedule | None:
    return next(map(_schedule, await transaction.execute(query)), None)


def _schedule(row: Row) -> Schedule:
    return Schedule(*row[: len(Schedule._fields)])
