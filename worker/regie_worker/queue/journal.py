"""What a run has to tell Redis. The flusher writes it."""

import asyncio
import time
from collections.abc import Awaitable

import structlog

from regie.live.leases import Verdict, Write
from regie.live.records import Run
from regie.live.steps import Events, Record, Step
from regie.wire import jsontext
from regie.wire.events import Event, Text, Thinking
from regie.wire.history import Entry
from regie_worker.queue.flusher import Flusher

log = structlog.get_logger()

_BACKLOG, _BACKLOG_BYTES = 256, 256 * 1024
"""What may be unwritten before tools have to wait with their progress and results. Text is bounded by `max_tokens`."""
_BYTES_PER_EFFORT = 2048


class LeaseLostError(Exception):
    """The run has ended or has another worker. Nothing more may be done for it here."""


class Journal:
    """One run's pending writes. Adding never blocks, and all that is added between two awaits is one write."""

    def __init__(self, run: Run, flusher: Flusher) -> None:
        assert run.lease
        self.run, self.lease = run, run.lease
        self.task: asyncio.Task[None] | None = None
        self._flusher = flusher
        self._bytes = 0
        self._writes = run.writes
        self._lost = self._closed = False
        self._steps: list[Step] = []
        self._events: list[str] = []
        self._kind: type[Text | Thinking] = Text
        self._pieces: list[str] = []
        self._waiters: list[asyncio.Future[Verdict | None]] = []
        self._answered_next: list[asyncio.Future[Verdict | None]] = []

    def delta(self, kind: type[Text | Thinking], piece: str) -> None:
        """Add a delta, which is merged with its neighbours and written at the flusher's next tick."""
        if kind is not self._kind:
            self._seal_pieces()
            self._kind = kind
        if not self._pieces:
            self._flusher.flush_soon(self)
        self._pieces.append(piece)

    def emit(self, event: Event) -> None:
        self._seal_pieces()
        self._events.append(frame := event.encode())
        self._bytes += len(frame)
        self._flusher.flush_now(self)

    def record(self, entry: Entry) -> None:
        self.step(Record(entry_json := jsontext.dumps(entry)))
        self._bytes += len(entry_json)

    def step(self, step: Step, *, urgent: bool = True) -> None:
        self._seal_pieces()
        if self._events:
            self._steps.append(Events(self._events))
            self._events = []
        self._steps.append(step)
        (self._flusher.flush_now if urgent else self._flusher.flush_soon)(self)

    async def commit(self) -> Verdict | None:
        """Wait until Redis has all that was added, and return its verdict."""
        if self._lost:
            raise LeaseLostError
        asked, waiter = time.monotonic(), asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self._flusher.flush_now(self)
        verdict: Verdict | None = await waiter
        if verdict and verdict.kind == "lost":
            raise LeaseLostError
        if time.monotonic() - asked > self._flusher.stale_after and not self._closed:
            await self.commit()  # The process may have been frozen since, so the answer no longer proves a lease.
        return verdict

    def read_delay(self) -> Awaitable[object] | None:
        """What to wait for before reading on. On a busy worker, deltas gather in the socket and are read in one go."""
        return self._flusher.next_tick() if self._pieces and self._flusher.is_busy else None

    async def keep_up(self) -> None:
        """Wait until the next write has room for more."""
        while len(self._events) + len(self._steps) > _BACKLOG or self._bytes > _BACKLOG_BYTES:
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
                self.step(Events([]))  # By its number, Redis can tell whether it has forgotten earlier writes.

    @property
    def effort(self) -> int:
        """Roughly what its next write costs Redis, in writes of one delta; 0 if it has nothing to write."""
        items = (
            sum(step.effort for step in self._steps)
            if self._steps
            else bool(self._pieces or self._events or self._waiters)
        )
        return items + self._bytes // _BYTES_PER_EFFORT

    def take(self) -> Write:
        """The next write. The flusher calls `answer` before it takes another."""
        self._seal_pieces()
        write = Write(self.run.id, self.lease, self._writes + 1, self._events, self._steps)
        self._events, self._steps, self._waiters, self._answered_next = [], [], [], self._waiters
        self._bytes = 0
        return write

    def answer(self, verdict: Verdict | None) -> None:
        if verdict and verdict.kind == "error":
            log.error("a write failed; the run will be taken over", run_id=self.run.id, error=verdict.detail)
            verdict = Verdict("lost")
        for waiter in self._answered_next:
            if not waiter.done():
                waiter.set_result(verdict)
        if verdict and verdict.kind == "lost":
            self.lose()
        else:
            self._writes += 1

    def _seal_pieces(self) -> None:
        if self._pieces:
            self._events.append(self._kind("".join(self._pieces)).encode())
            self._pieces.clear()
