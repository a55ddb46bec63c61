"""What every server does for the store in the background: stay paired, archive, and enforce retention."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, NoReturn

import structlog
from redis.exceptions import RedisError

from regie.errors import DatabaseAwayError, SetupError, UnreachableError
from regie.live import fleet, outbox
from regie.runtime.retry import OUTAGES, TICK
from regie.store import Store, lost, pairing, retention

log = structlog.get_logger()

_LEFT_TO_GATEWAYS = 2
"""Seconds for which a worker leaves the outbox alone. A tool may block its event loop while it holds the lock."""
_LAST_ARCHIVE = 2


class Upkeep:
    def __init__(self, store: Store, *, is_gateway: bool) -> None:
        self._store, self._is_gateway = store, is_gateway
        self.joined = asyncio.Event()

    async def join(self) -> None:
        """Join the fleet. After an UnreachableError, the background tasks go on trying."""
        self._store.db.reachable = True
        try:
            await pairing.join(self._store)
            self.joined.set()
        except OUTAGES as error:
            raise UnreachableError(f"Cannot reach Redis or the database: {error}") from None
        finally:
            self._store.db.reachable = self.joined.is_set()

    def tasks(self) -> list[Coroutine[Any, Any, NoReturn]]:
        return [
            self._stay_paired(),
            self._repeat(self._archive, TICK if self._is_gateway else 1),
            self._repeat(self._expire, TICK),
            self._repeat(self._end_lost_runs, 10),
            self._repeat(self._store.db.end_stalled, 5),
        ]

    async def leave(self) -> None:
        """Archive what is left, so that the database is whole once the last server has stopped."""
        with suppress(TimeoutError, *OUTAGES):
            async with asyncio.timeout(_LAST_ARCHIVE):
                await self._store.archiver.catch_up()

    async def _stay_paired(self) -> NoReturn:
        while not self.joined.is_set():
            await asyncio.sleep(TICK)
            with suppress(UnreachableError):
                await self.join()
        while True:
            await asyncio.sleep(2 * TICK)
            was_reachable = self._store.db.reachable
            try:
                with suppress(RedisError):
                    await pairing.maintain(self._store)
            except DatabaseAwayError as error:
                if was_reachable:
                    log.warning("the database is unreachable", error=str(error))
            if self._store.db.reachable and not was_reachable:
                log.info("connected to the database")

    async def _repeat(self, duty: Callable[[], Awaitable[None]], every: float) -> NoReturn:
        await self.joined.wait()
        while True:
            await asyncio.sleep(every)
            try:
                if self._store.db.reachable:
                    await duty()
            except RedisError:
                pass  # `Presence` tells of it.
            except DatabaseAwayError as error:
                log.warning("the database took no write", duty=duty.__name__, error=str(error))
            except SetupError:
                raise
            except Exception:  # Streams must go on. The outbox's age raises the alert.
                log.exception("a background duty failed", duty=duty.__name__)
                await asyncio.sleep(5)

    async def _archive(self) -> None:
        live = self._store.live
        waiting = await outbox.backlog(live)
        is_ours = waiting.depth and (self._is_gateway or waiting.oldest_seconds > _LEFT_TO_GATEWAYS)
        if is_ours and await fleet.claim_duty(live, "archive", TICK * 0.9):
            # Items that come meanwhile wait for the next round, where they share its transaction.
            while await self._store.archiver.archive_batch() and (await outbox.backlog(live)).oldest_seconds > TICK:
                pass

    async def _expire(self) -> None:
        if await fleet.claim_duty(self._store.live, "expire", 1):
            while await retention.expire_batch(self._store):
                await asyncio.sleep(0.01)  # Lets the archiver have the lock.

    async def _end_lost_runs(self) -> None:
        if await fleet.claim_duty(self._store.live, "end_lost_runs", 30):
            await lost.end_lost_runs(self._store)
