"""Writes the journals of all a worker's runs together: urgent ones at once, and deltas at the next beat."""

import asyncio
from collections.abc import Awaitable
from typing import NoReturn

from regie.store import Store, leases
from regie.store.leases import Write
from regie.store.presence import persist
from regie_worker.queue.journal import Journal

_BATCH_EFFORT = 200
_MANY_RUNS = 250
"""With fewer runs to a beat, reading their deltas in step with it saves no CPU, and only adds delay."""


class Flusher:
    def __init__(self, store: Store) -> None:
        self.stale_after = store.settings.lease_seconds / 2
        self.is_busy = False
        """Whether the last beat had the deltas of many runs."""
        self._store = store
        self._urgent: dict[Journal, None] = {}
        self._patient: dict[Journal, None] = {}
        self._wanted, self._beat = asyncio.Event(), asyncio.Event()
        self._beat_is_due = False

    def now(self, journal: Journal) -> None:
        self._urgent[journal] = None
        self._wanted.set()

    def soon(self, journal: Journal) -> None:
        self._patient[journal] = None
        self._set_beat()

    def next_beat(self) -> Awaitable[object]:
        """Those who wait for it wake just in time to add to that beat's write."""
        self._set_beat()
        return self._beat.wait()

    async def flush_forever(self) -> NoReturn:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            while batch := self._next_batch():
                verdicts = await self._write([journal.take() for journal in batch])
                for place, journal in enumerate(batch):
                    journal.answer(verdicts.get(place))

    def _next_batch(self) -> list[Journal]:
        """Oldest first, and no more than Redis applies in a few milliseconds."""
        journals, effort = [], 0
        for journal in self._urgent:
            journals.append(journal)
            if (effort := effort + journal.effort) >= _BATCH_EFFORT:
                break
        for journal in journals:
            del self._urgent[journal]
        return [journal for journal in journals if journal.effort]

    def _set_beat(self) -> None:
        if not self._beat_is_due:
            self._beat_is_due = True
            asyncio.get_running_loop().call_later(self._store.settings.flush_seconds, self._strike)

    def _strike(self) -> None:
        beat, self._beat, self._beat_is_due = self._beat, asyncio.Event(), False
        beat.set()
        asyncio.get_running_loop().call_soon(self._gather)

    def _gather(self) -> None:
        self.is_busy = len(self._patient) >= _MANY_RUNS
        self._urgent |= self._patient
        self._patient = {}
        self._wanted.set()

    async def _write(self, writes: list[Write]) -> dict[int, str]:
        """While Redis is away the same batch is offered again, and the runs stream on into their journals."""
        return await persist(lambda: leases.write(self._store, writes))
