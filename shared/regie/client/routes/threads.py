"""The client's methods for threads."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from regie.client.routes import PAGE_SIZE, Routes, each, once
from regie.client.thread import thread_events
from regie.client.transport import thread_path, view, with_query
from regie.wire.events import Event
from regie.wire.views import (
    Page,
    ThreadSummary,
    ThreadView,
)


class ThreadRoutes(Routes):
    async def get_thread(self, thread_id: str, *, limit: int | None = None, cursor: str | None = None) -> ThreadView:
        """A thread with all its messages or, given a `limit`, the newest ones."""
        path = with_query(thread_path(thread_id), limit=limit, cursor=cursor)
        return view(await self._transport.send("GET", path), ThreadView)

    def follow_thread(self, thread_id: str, *, after: str | None = None) -> AsyncIterator[Event]:
        """The events of whatever runs on a thread, without end: from its active run's first, or `after` a run."""
        return thread_events(self._transport, thread_id, after)

    async def list_threads(
        self,
        *,
        agent: str | None = None,
        user: str | None = None,
        all_users: bool = False,
        limit: int = 20,
        cursor: str | None = None,
    ) -> Page[ThreadSummary]:
        """The owner's threads, most recently used first. An API key may ask for a `user`'s, or for all."""
        path = with_query(
            "/v1/threads", agent=agent, user=user, all_users=all_users or None, limit=limit, cursor=cursor
        )
        return view(await self._transport.send("GET", path), Page[ThreadSummary])

    def iter_threads(
        self, *, agent: str | None = None, user: str | None = None, all_users: bool = False
    ) -> AsyncIterator[ThreadSummary]:
        return each(
            lambda cursor: self.list_threads(
                agent=agent, user=user, all_users=all_users, limit=PAGE_SIZE, cursor=cursor
            )
        )

    async def import_thread(
        self, thread_id: str, messages: Sequence[Mapping[str, Any]], *, agent: str, title: str | None = None
    ) -> ThreadSummary:
        """Make a new thread of messages that each have a `role` and a `text`."""
        body = {"agent": agent, "title": title, "messages": messages}
        return view(await self._transport.send("PUT", thread_path(thread_id), body, once()), ThreadSummary)

    async def update_thread(
        self, thread_id: str, *, title: str | None = None, agent: str | None = None
    ) -> ThreadSummary:
        body = {"title": title, "agent": agent}
        return view(await self._transport.send("PATCH", thread_path(thread_id), body), ThreadSummary)

    async def delete_thread(self, thread_id: str) -> None:
        await self._transport.send("DELETE", thread_path(thread_id))
