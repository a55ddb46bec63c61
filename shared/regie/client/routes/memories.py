"""The client's methods for memories."""

from collections.abc import AsyncIterator

from regie.client.routes import PAGE_SIZE, Routes, each
from regie.client.transport import view, with_query
from regie.wire.views import (
    MemoryView,
    Page,
)


class MemoryRoutes(Routes):
    async def list_memories(
        self, *, agent: str | None = None, path: str | None = None, limit: int = 20, cursor: str | None = None
    ) -> Page[MemoryView]:
        """What agents remember of the owner. `path` is a file or a directory."""
        query = with_query("/v1/memories", agent=agent, path=path, limit=limit, cursor=cursor)
        return view(await self._transport.send("GET", query), Page[MemoryView])

    def iter_memories(self, *, agent: str | None = None, path: str | None = None) -> AsyncIterator[MemoryView]:
        return each(lambda cursor: self.list_memories(agent=agent, path=path, limit=PAGE_SIZE, cursor=cursor))

    async def delete_memories(self, *, agent: str | None = None, path: str | None = None) -> None:
        """Delete what `list_memories` has: with no argument, everything."""
        if "" in (agent, path):
            raise ValueError("An agent or a path cannot be empty. Leave it out to delete all.")
        await self._transport.send("DELETE", with_query("/v1/memories", agent=agent, path=path))
