"""What each owner has used, by UTC day and API key."""

import datetime
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Select, cast, delete, func, select, update

from regie.db import Database, Row, Transaction
from regie.db.tables import usage
from regie.db.upserts import upsert
from regie.live.keys import Scope
from regie.live.outbox import Bill
from regie.live.records import NANO, TOKEN_COUNTS, Owner, Tokens
from regie.wire.events import Usage
from regie.wire.views import UsageRowView

DAYS = 92
"""How long usage is kept."""

_ROWS_A_DAY = 10**10
_EPOCH = datetime.date(1970, 1, 1)
_AMOUNTS = {name: name for name in (*TOKEN_COUNTS, "runs", "estimates")} | {"cost": "cost_nanousd"}
_SUMS = [cast(func.coalesce(func.sum(usage.c[column]), 0), BigInteger).label(name) for name, column in _AMOUNTS.items()]


class Totals(Tokens, frozen=True, kw_only=True):
    runs: int
    estimates: int
    """Model calls that were cut short, and so were billed by an estimate."""
    rows: int
    """How many rows were summed."""

    @property
    def usage(self) -> Usage:
        return self.as_usage(estimated=self.estimates > 0)


async def add(transaction: Transaction, bills: Iterable[Bill], users: Mapping[str, str | None]) -> None:
    """Add bills to the usage. `users` has the names of owners, less those who have been erased."""
    rows: dict[tuple[int, str, str], dict[str, Any]] = {}
    for bill in bills:
        who = {"tenant": bill.tenant, "owner": bill.owner, "key_id": bill.key, "user_name": users.get(bill.owner)}
        row = rows.setdefault((bill.day, bill.owner, bill.key), {"day": _date(bill.day), **who})
        row |= {column: row.get(column, 0) + getattr(bill, name) for name, column in _AMOUNTS.items()}
    await upsert(transaction, usage, list(rows.values()), add=tuple(_AMOUNTS.values()), fill=("user_name",))


async def totals(database: Database, owner: Owner, first_day: int) -> Totals:
    """The sum of all within the owner's reach from that day on."""
    (row,) = await database.read(select(*_SUMS, func.count().label("rows")).where(*_within(owner, first_day)))
    return Totals(**row._mapping)


async def page(
    database: Database, owner: Owner, first_day: int, limit: int, cursor: int
) -> tuple[list[UsageRowView], int | None]:
    """A row for each day, user and key within the owner's reach, newest day first; and the next page's cursor.

    A cursor is a day and how many of its rows to skip, so a deep page costs no more than one day. The first is 0.
    """
    last_day, skipped = divmod(cursor, _ROWS_A_DAY)
    query = _report(owner, first_day)
    query = query.where(usage.c.day <= _date(last_day)) if cursor else query
    read = await database.read(query.limit(limit + 1).offset(skipped))
    rows = _views(read[:limit])
    if len(read) <= limit:
        return rows, None
    following = read[limit].day
    day = (following - _EPOCH).days
    return rows, (cursor if day == last_day else day * _ROWS_A_DAY) + sum(row.day == following for row in read[:limit])


async def between(database: Database, owner: Owner, first_day: int, last_day: int) -> list[UsageRowView]:
    """All the rows of these days, in the order of `page`."""
    return _views(await database.read(_report(owner, first_day).where(usage.c.day <= _date(last_day))))


async def spent_on(transaction: Transaction, day: int) -> dict[str, int]:
    """The nanodollars that the fleet, each tenant and each owner spent on a day, by scope."""
    query = select(usage.c.tenant, usage.c.owner, usage.c.cost_nanousd).where(usage.c.day == _date(day))
    spent: dict[str, int] = {}
    for tenant, owner, cost in await transaction.execute(query):
        for scope in (Scope.fleet(), Scope.tenant(tenant), Scope.owner(owner)):
            spent[scope] = spent.get(scope, 0) + cost
    return spent


async def forget_name(transaction: Transaction, owner: Owner) -> None:
    await transaction.execute(update(usage).where(usage.c.owner == owner.id).values(user_name=None))


async def delete_all(transaction: Transaction) -> None:
    await transaction.execute(delete(usage))


async def delete_before(transaction: Transaction, day: int) -> None:
    await transaction.execute(delete(usage).where(usage.c.day < _date(day)))


def _report(owner: Owner, first_day: int) -> Select[*tuple[Any, ...]]:
    query = select(usage.c.day, usage.c.user_name, usage.c.key_id, *_SUMS).where(*_within(owner, first_day))
    query = query.group_by(usage.c.day, usage.c.user_name, usage.c.key_id)
    return query.order_by(usage.c.day.desc(), usage.c.user_name.nulls_first(), usage.c.key_id)


def _views(rows: Sequence[Row]) -> list[UsageRowView]:
    """A report's rows, read by position: by name it takes several times as long."""
    return [
        UsageRowView(day, user, key, runs, Usage(fresh, output, written, read, cost / NANO, estimates > 0))
        for day, user, key, fresh, output, written, read, runs, estimates, cost in rows
    ]


def _within(owner: Owner, first_day: int) -> list[ColumnElement[bool]]:
    whose = usage.c.tenant == owner.tenant if owner.user is None else usage.c.owner == owner.id
    return [whose, usage.c.day >= _date(first_day)]


def _date(day: int) -> datetime.date:
    return _EPOCH + datetime.timedelta(day)
