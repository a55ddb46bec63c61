"""What a run has to tell the store, and the flusher that writes it for all of a worker's runs at once."""

import asyncio
import time
from collections.abc import Awaitable
from typing import NoReturn

import structlog

from regie import jsontext
from regie.events import Event, Text, Thinking
from regie.history import Entry
from regie.store import Store, leases
from regie.store.leases import Events, Record, Step, Write
from regie.store.presence import persist
from regie.store.records import Run

log = structlog.get_logger()

_BATCH_EFFORT = 200
_MANY_RUNS = 250
"""With fewer runs to a beat, reading their deltas in step with it saves no CPU, and only adds delay."""
_BACKLOG = 256
"""Unwritten events at which a tool that reports progress has to wait. Text is bounded by `max_tokens`."""


class LeaseLostError(Exception):
    """The run has ended or has another worker. Nothing more may be done for it here."""


class Journal:
    """Adding never blocks. All that is added between two awaits is written together, or not at all."""

    def __init__(self, run: Run, flusher: "Flusher") -> None:
        assert run.lease
        self.run, self.lease = run, run.lease
        self.task: asyncio.Task[None] | None = None
        self._flusher = flusher
        self._writes = run.writes
        self._lost = self._closed = False
        self._steps: list[Step] = []
        self._events: list[str] = []
        self._kind: type[Text | Thinking] = Text
        self._pieces: list[str] = []
        self._waiters: list[asyncio.Future[str | None]] = []
        self._answered_next: list[asyncio.Future[str | None]] = []

    def delta(self, kind: type[Text | Thinking], piece: str) -> None:
        """Merged with its neighbours, and written at the flusher's next beat."""
        if kind is not self._kind:
            self._seal_pieces()
            self._kind = kind
        if not self._pieces:
            self._flusher.soon(self)
        self._pieces.append(piece)

    def emit(self, event: Event) -> None:
        self._seal_pieces()
        self._events.append(event.encode())
        self._flusher.now(self)

    def record(self, entry: Entry) -> None:
        self.step(Record(jsontext.dumps(entry)))

    def step(self, step: Step, *, urgent: bool = True) -> None:
        self._seal_pieces()
        if self._events:
            self._steps.append(Events(self._events))
            self._events = []
        self._steps.append(step)
        (self._flusher.now if urgent else self._flusher.soon)(self)

    async def commit(self) -> str | None:
        """Wait until the store has all that was added, and return its verdict."""
        if self._lost:
            raise LeaseLostError
        asked, waiter = time.monotonic(), asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self._flusher.now(self)
        verdict: str | None = await waiter
        if verdict == leases.LOST:
            raise LeaseLostError
        if time.monotonic() - asked > self._flusher.stale_after and not self._closed:
            await self.commit()  # The process may have been frozen since, so the answer no longer proves a lease.
        return verdict

    def lull(self) -> Awaitable[object] | None:
        """In mid-text on a busy worker, deltas may as well gather in the socket's buffer, and be read in one go."""
        return self._flusher.next_beat() if self._pieces and self._flusher.is_busy else None

    async def keep_up(self) -> None:
        if len(self._events) + len(self._steps) > _BACKLOG:
            await self.commit()

    async def close(self, last: Step) -> None:
        """Write the step that gives the run up."""
        if not self._closed:
            self.step(last)
        self._closed = True
        await self.commit()

    def lose(self) -> None:
        """Stop the run's task, which closes its model connection and cancels its tools."""
        if not self._lost:
            self._lost = True
            if self.task and not self._closed:
                self.task.cancel()
                self.step(Events([]))  # By its number, the store can tell whether it has forgotten earlier writes.

    @property
    def effort(self) -> int:
        """Roughly what its next write costs Redis, in writes of one delta; 0 if it has nothing to write."""
        return 2 * len(self._steps) or int(bool(self._pieces or self._events or self._waiters))

    def take(self) -> Write:
        """The next write. The flusher calls `answer` before it takes another."""
        self._seal_pieces()
        write = self.run.id, self.lease, self._writes + 1, self._events, self._steps
        self._events, self._steps, self._waiters, self._answered_next = [], [], [], self._waiters
        return write

    def answer(self, verdict: str | None) -> None:
        if verdict and verdict.startswith("error"):
            log.error("a write failed; the run will be taken over", run_id=self.run.id, error=verdict)
            verdict = leases.LOST
        for waiter in self._answered_next:
            if not waiter.done():
                waiter.set_result(verdict)
        if verdict == leases.LOST:
            self.lose()
        else:
            self._writes += 1

    def _seal_pieces(self) -> None:
        if self._pieces:
            self._events.append(self._kind("".join(self._pieces)).encode())
            self._pieces.clear()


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
