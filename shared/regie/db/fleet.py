"""The fleet's one row: what ties this database to a Redis, and the lock that orders archives and erasures."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from sqlalchemy import select, update

from regie.db import Database, Transaction
from regie.db.tables import fleet


class Fleet(NamedTuple):
    id: str
    epoch: str | None
    heartbeats: int
    outbox_position: int
    policy_version: int
    settings: str | None
    paused_agents: str


_READ = select(*(fleet.c[name] for name in Fleet._fields))
_LOCK = _READ.with_for_update()
_UPDATE = update(fleet)


async def probe(database: Database) -> Fleet:
    """Read the row, and so learn whether the database is reachable."""
    return Fleet(*(await database.probe(_READ))[0])


async def read(database: Database) -> Fleet:
    return Fleet(*(await database.read(_READ))[0])


@asynccontextmanager
async def locked(database: Database) -> AsyncIterator[tuple[Transaction, Fleet]]:
    """A transaction that holds the fleet's lock.

    Whatever is copied between Redis and the database is read under it. So a copy that comes late cannot bring back
    what was erased: the erasure waits for it, or else its transaction has been ended and never commits.
    """
    async with database.transaction() as transaction:
        yield transaction, Fleet(*(await transaction.execute(_LOCK)).one())


async def change(transaction: Transaction, **values: object) -> None:
    await transaction.execute(_UPDATE, values)
