"""Memories: the text files that an agent keeps for an owner. A directory exists while a file is in it."""

import secrets
import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Select, delete, select, update

from regie.db import Database, Row, Transaction, cursors, storage
from regie.db.cursors import Cursor
from regie.db.tables import memories
from regie.db.upserts import upsert
from regie.live.records import Owner
from regie.wire.memory_paths import ROOT
from regie.wire.views import MemoryView, moment


class Folder:
    """One agent's files for one owner, to read."""

    def __init__(self, database: Database, owner: Owner, agent: str) -> None:
        self._database, self._owner, self._agent = database, owner, agent.lower()

    async def sizes(self, path: str = ROOT) -> dict[str, int]:
        """The bytes of each file at or below a path, in the order of their paths."""
        query = select(memories.c.path, memories.c.size).where(*self._within(path)).order_by(memories.c.path)
        return {row.path: row.size for row in await self._rows(query)}

    async def read(self, path: str) -> str | None:
        rows = await self._rows(select(memories.c.content).where(*self._within(path), memories.c.path == path))
        return rows[0].content if rows else None

    def _within(self, path: str) -> list[ColumnElement[bool]]:
        return _chosen(self._owner, [self._agent], path)

    async def _rows(self, query: Select[*tuple[Any, ...]]) -> Sequence[Row]:
        return await self._database.read(query)


class LockedFolder(Folder):
    """The same, to change, in a transaction that holds `storage.locked`."""

    def __init__(self, transaction: Transaction, owner: Owner, agent: str) -> None:
        self._transaction, self._owner, self._agent = transaction, owner, agent.lower()

    async def write(self, path: str, text: str) -> None:
        """Raises RefusedError if the file grows, and no longer fits in `max_stored_mb`."""
        transaction, owner, now_us, size = self._transaction, self._owner, time.time_ns() // 1000, len(text.encode())
        if (growth := size - (await self.sizes(path)).get(path, 0)) > 0:
            storage.check((await transaction.execute(storage.QUOTA, storage.quota_of(owner))).one(), owner, growth)
        key = {"owner": owner.id, "agent": self._agent, "path": path}
        fixed = {"id": secrets.token_hex(8), "tenant": owner.tenant, "created_at": now_us}
        changing = {"size": size, "updated_at": now_us, "content": text}
        await upsert(transaction, memories, [key | fixed | changing], replace=tuple(changing))
        await storage.count(transaction, [(owner.tenant, owner.id, growth)])

    async def move(self, path: str, to: str) -> None:
        """Move one file."""
        await self._transaction.execute(update(memories).where(*self._within(path)).values(path=to))

    async def delete(self, path: str) -> bool:
        return await _delete(self._transaction, self._within(path))

    async def _rows(self, query: Select[*tuple[Any, ...]]) -> Sequence[Row]:
        return (await self._transaction.execute(query)).all()


async def page(
    database: Database, owner: Owner, agents: Sequence[str] | None, path: str, limit: int, cursor: Cursor | None
) -> tuple[list[MemoryView], Cursor | None]:
    """A page of an owner's files at or below a path, newest first: those of these agents, or of all."""
    query = select(memories).where(*_chosen(owner, agents, path))
    rows, following = await cursors.page(database, query, memories.c.created_at, memories.c.id, limit, cursor)
    views = [MemoryView(row.agent, row.path, row.size, moment(row.updated_at // 1000), row.content) for row in rows]
    return views, following


async def delete_of_owner(
    transaction: Transaction, owner: Owner, agents: Sequence[str] | None = None, path: str = ROOT
) -> bool:
    """Delete what `page` would list, after any edit that is under way. Returns whether there was anything."""
    async with storage.locked(transaction, owner.tenant):
        return await _delete(transaction, _chosen(owner, agents, path))


async def _delete(transaction: Transaction, which: Sequence[ColumnElement[bool]]) -> bool:
    statement = delete(memories).where(*which)
    gone = (await transaction.execute(statement.returning(memories.c.tenant, memories.c.owner, memories.c.size))).all()
    await storage.count(transaction, gone, -1)
    return bool(gone)


def _chosen(owner: Owner, agents: Sequence[str] | None, path: str) -> list[ColumnElement[bool]]:
    is_below = (memories.c.path > f"{path}/") & (memories.c.path < f"{path}0")  # "0" is the character after "/".
    of_agents = [] if agents is None else [memories.c.agent.in_(agents)]
    return [memories.c.owner == owner.id, *of_agents, (memories.c.path == path) | is_below]
