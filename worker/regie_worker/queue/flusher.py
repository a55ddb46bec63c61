"""Writes the journals of all a worker's runs together: urgent ones at once, and deltas at the next tick."""

import asyncio
from collections.abc import Awaitable
from typing import NoReturn, Protocol

import structlog
from redis.exceptions import RedisError

from regie.live import Live, leases
from regie.live.leases import Verdict, Write
from regie.runtime.retry import TICK

log = structlog.get_logger()

_BATCH_EFFORT = 200
_MANY_RUNS = 250
"""With fewer runs to a tick, reading their deltas in step with it saves no CPU, and only adds delay."""


class Source(Protocol):
    """What the flusher needs of a journal."""

    @property
    def effort(self) -> int: ...
    def take(self) -> Write: ...
    def answer(self, verdict: Verdict | None) -> None: ...


class Flusher:
    def __init__(self, live: Live) -> None:
        self.stale_after = live.settings.lease_seconds / 2
        self.is_busy = False
        """Whether the last tick had the deltas of many runs."""
        self.can_write = asyncio.Event()
        """Clear while a write keeps failing. A worker that cannot write takes no runs, and lets its leases lapse."""
        self.can_write.set()
        self._live = live
        self._urgent: dict[Source, None] = {}
        self._deferred: dict[Source, None] = {}
        self._wanted, self._tick = asyncio.Event(), asyncio.Event()
        self._tick_is_due = False

    def flush_now(self, journal: Source) -> None:
        self._urgent[journal] = None
        self._wanted.set()

    def flush_soon(self, journal: Source) -> None:
        self._deferred[journal] = None
        self._schedule_tick()

    def next_tick(self) -> Awaitable[object]:
        """The next tick, as something to wait for. What the waiter then adds is in time for that tick's write."""
        self._schedule_tick()
        return self._tick.wait()

    async def flush_forever(self) -> NoReturn:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            while batch := self._next_batch():
                verdicts = await self._write([journal.take() for journal in batch])
                for place, journal in enumerate(batch):
                    journal.answer(verdicts.get(place))

    def _next_batch(self) -> list[Source]:
        """The journals to write next: oldest first, and no more than Redis applies in a few milliseconds."""
        journals, effort = [], 0
        for journal in self._urgent:
            journals.append(journal)
            if (effort := effort + journal.effort) >= _BATCH_EFFORT:
                break
        for journal in journals:
            del self._urgent[journal]
        return [journal for journal in journals if journal.effort]

    def _schedule_tick(self) -> None:
        if not self._tick_is_due:
            self._tick_is_due = True
            asyncio.get_running_loop().call_later(self._live.settings.flush_seconds, self._on_tick)

    def _on_tick(self) -> None:
        tick, self._tick, self._tick_is_due = self._tick, asyncio.Event(), False
        tick.set()
        asyncio.get_running_loop().call_soon(self._gather)

    def _gather(self) -> None:
        self.is_busy = len(self._deferred) >= _MANY_RUNS
        self._urgent |= self._deferred
        self._deferred = {}
        self._wanted.set()

    async def _write(self, writes: list[Write]) -> dict[int, Verdict]:
        """Write a batch, again and again while Redis is away. Meanwhile the runs stream on into their journals."""
        while True:
            try:
                verdicts = await leases.write(self._live, writes)
            except RedisError as error:
                if self.can_write.is_set():
                    log.warning("this worker cannot write, so it takes no runs", error=str(error))
                self.can_write.clear()
                await asyncio.sleep(TICK)
            else:
                self.can_write.set()
                return verdicts
