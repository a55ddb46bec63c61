"""What is kept, in SQL: threads and their history, runs, files, usage, credentials and tenants.

`Database` is the connection, and `tables.py` the schema. Each other module holds the queries for one thing kept.
One body of code serves SQLite and Postgres: what differs between them is in `engines.py`.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, Self

import sqlalchemy
from sqlalchemy import Executable
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from regie.db import engines
from regie.db.lookups import Lookup
from regie.errors import DatabaseAwayError
from regie.settings import Settings

Transaction = AsyncConnection
Row = sqlalchemy.Row[*tuple[Any, ...]]

_READ_TIMEOUT, _WRITE_TIMEOUT, _PROBE_TIMEOUT = 10, 30, 3


class Database:
    def __init__(self, settings: Settings) -> None:
        self.engines = engines.create(settings)
        self.reachable = True
        """Whether the last probe went through. While it is false, everything else fails at once."""
        self._deadlines: set[asyncio.Timeout] = set()
        """Those of the queries and transactions under way."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.engines.dispose()

    async def read(self, query: Executable, parameters: Mapping[str, Any] | None = None) -> Sequence[Row]:
        """Run one query, outside any transaction. It is planned anew for its parameters."""
        self._fail_fast()
        async with self._connection(self.engines.reading, _READ_TIMEOUT) as connection:
            return (await connection.execute(query, parameters)).all()

    async def look_up(self, lookup: Lookup, **parameters: Any) -> Sequence[Row]:
        """Run a query by key, at a fraction of what `read` costs."""
        self._fail_fast()
        async with self._watched(_READ_TIMEOUT):
            return await lookup.run(self.engines.reading, parameters)

    @asynccontextmanager
    async def transaction(self, timeout: float | None = _WRITE_TIMEOUT) -> AsyncIterator[Transaction]:
        """A transaction that commits if the block raises nothing. In SQLite it shuts out every other."""
        self._fail_fast()
        async with self._connection(self.engines.writing, timeout) as connection, connection.begin():
            yield connection

    async def probe(self, query: Executable) -> Sequence[Row]:
        """Run a query that tells whether the database is `reachable`. It has a connection of its own."""
        try:
            async with self._connection(self.engines.probing, _PROBE_TIMEOUT) as connection:
                rows = (await connection.execute(query)).all()
        except DatabaseAwayError:
            self.reachable = False
            self._give_up()
            raise
        self.reachable = True
        return rows

    async def end_stalled(self) -> None:
        """Free the locks that a frozen process holds."""
        async with self._connection(self.engines.reading, _READ_TIMEOUT) as connection:
            await connection.run_sync(engines.end_stalled)

    def _fail_fast(self) -> None:
        if not self.reachable:
            raise DatabaseAwayError("it did not answer the last probe")

    def _give_up(self) -> None:
        """Fail all that is under way, and drop every connection, since one can die without a word."""
        self.engines.cut()
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(0)

    @asynccontextmanager
    async def _connection(self, engine: AsyncEngine, timeout: float | None) -> AsyncIterator[AsyncConnection]:
        async with self._watched(timeout), engine.connect() as connection:
            yield connection

    @asynccontextmanager
    async def _watched(self, timeout: float | None) -> AsyncIterator[None]:
        """End the block at its time-out or at a failed probe. An outage in it is raised as `DatabaseAwayError`."""
        deadline = asyncio.timeout(timeout)
        self._deadlines.add(deadline)
        try:
            async with deadline:
                yield
        except Exception as error:
            if outage := engines.outage(error):
                raise outage from error
            raise
        finally:
            self._deadlines.remove(deadline)
