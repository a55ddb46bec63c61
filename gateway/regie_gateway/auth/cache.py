"""Looks up keys and tokens: in memory for a second, then in the database, and in Redis while the database is away."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Generic, TypeVar

import msgspec
from redis.exceptions import RedisError

from regie.db import Database
from regie.errors import DatabaseAwayError
from regie.live import credentials
from regie.store import Store

T = TypeVar("T")

_REMEMBERED_FOR = 1.0
"""Seconds, and so the longest that a revoked key goes on working."""
_COPIED_EVERY = 60
_PATIENCE = 2
"""Seconds to wait for a database that may hang, which is well within a run's grace."""


class CredentialCache(Generic[T]):
    """What was not found is not remembered, so a new key works at once."""

    def __init__(self, store: Store, kind: type[T], load: Callable[[Database, str], Awaitable[T | None]]) -> None:
        self._store, self._kind, self._load = store, kind, load
        self._lookups: dict[str, asyncio.Task[T | None]] = {}
        self._copied: dict[str, T] = {}
        self._lookups_until = self._copied_until = 0.0

    async def get(self, name: str) -> T | None:
        if (now := time.monotonic()) > self._lookups_until:
            self._lookups, self._lookups_until = {}, now + _REMEMBERED_FOR
        lookups, found = self._lookups, None
        if not (lookup := lookups.get(name)):  # Requests that come meanwhile share it.
            lookup = lookups[name] = asyncio.create_task(self._look_up(name))
        try:
            found = lookup.result() if lookup.done() else await asyncio.shield(lookup)
        finally:
            if not found:
                lookups.pop(name, None)
        return found

    async def _look_up(self, name: str) -> T | None:
        query = asyncio.ensure_future(self._load(self._store.db, name))
        query.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([query], timeout=_PATIENCE)
        is_away = not query.done() or isinstance(query.exception(), DatabaseAwayError)
        if is_away and (copy := await credentials.recall(self._store.live, name)):
            return msgspec.json.decode(copy, type=self._kind)
        if found := await query:
            await self._copy(name, found)
        return found

    async def _copy(self, name: str, found: T) -> None:
        if (now := time.monotonic()) > self._copied_until:
            self._copied, self._copied_until = {}, now + _COPIED_EVERY
        if self._copied.get(name) != found:
            with suppress(RedisError):  # A full Redis takes no copy, and the request goes on without.
                await credentials.remember(self._store.live, name, msgspec.json.encode(found))
                self._copied[name] = found
                # A revocation removes the copy, but may have come between the query and the copy.
                with suppress(DatabaseAwayError):
                    if await self._load(self._store.db, name) != found:
                        await credentials.forget(self._store.live, [name])
