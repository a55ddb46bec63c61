"""One run, read event by event across however many connections it takes."""

from collections import deque
from collections.abc import AsyncIterator, Sequence
from typing import Any, Self

import httpx2

from regie.client.decisions import Decision
from regie.client.transport import Outage, Transport, run_path, view
from regie.wire.events import (
    ConfirmRequired,
    Done,
    Error,
    Event,
    FileMade,
    Frame,
    Omitted,
    PendingCall,
    Reset,
    Result,
    Text,
    Thinking,
    Turn,
    decode,
)
from regie.wire.states import Status
from regie.wire.views import RunView


class Run:
    """A run as far as its events have been read, with each `reset` applied to `text` and `thinking`.

    Iteration ends with `Done`. Leaving it early hangs up, which starts the run's grace; iterating again resumes.
    """

    def __init__(self, transport: Transport, id: str, response: httpx2.Response | None = None) -> None:
        self.id = id
        self.text = self.thinking = ""
        self.output: Any = None
        self.files: list[FileMade] = []
        self.omitted: list[Omitted] = []
        self.pending: list[PendingCall] = []
        self.error: Error | None = None
        self.done: Done | None = None
        self._transport, self._outage = transport, Outage(transport)
        self._connection = _Connection(response) if response else None
        self._last_id: str | None = None
        self._decisions: Sequence[Decision] = ()
        self._before_turn = (0, 0)

    async def __aiter__(self) -> AsyncIterator[Event]:
        try:
            while not self.done:
                frame = await self._next_frame()
                self._last_id = frame.id or self._last_id
                self._apply(frame.event)
                yield frame.event
        finally:
            await self.hang_up()

    async def finish(self) -> Self:
        """Read on until the run ends or pauses."""
        async for _ in self:
            pass
        return self

    def following(self) -> "Run | None":
        """Once this run has ended: the one that answers a steering message which came too late for it, if any."""
        return Run(self._transport, self.done.next_run_id) if self.done and self.done.next_run_id else None

    async def confirm(self, *decisions: Decision) -> Self:
        """Answer all the pending calls. Iteration then goes on with the rest of the run."""
        if self._last_id and not self.pending:
            raise ValueError("The run has no pending calls.")
        connection = await self._answer(decisions)
        await self.hang_up()
        self._connection, self._decisions = connection, decisions
        self._last_id, self.pending, self.done = None, [], None
        return self

    async def cancel(self) -> RunView:
        """Stop the run for good. Iteration then goes on to its `Done`."""
        record = view(await self._transport.send("POST", f"{run_path(self.id)}/cancel"), RunView)
        if self.done and self.done.status is Status.WAITING:
            self.pending, self.done = [], None
        return record

    async def hang_up(self) -> None:
        """Stop watching, which starts the run's grace if nobody else does. Iterating again resumes."""
        connection, self._connection = self._connection, None
        if connection:
            await connection.close()

    async def _next_frame(self) -> Frame:
        while True:
            connection = self._connection = self._connection or await self._resume()
            try:
                frame = await connection.read()
            except (httpx2.RequestError, EOFError) as error:
                await self.hang_up()
                await self._outage.wait(error)
                continue
            self._outage.end()
            if frame:
                return frame

    async def _answer(self, decisions: Sequence[Decision], resuming: Outage | None = None) -> "_Connection":
        path, body = f"{run_path(self.id)}/confirm", {"decisions": decisions}
        return _Connection(await self._transport.send("POST", path, body, stream=True, resuming=resuming))

    async def _resume(self) -> "_Connection":
        if self._decisions and not self._last_id:  # Only the server knows where the pause ended.
            return await self._answer(self._decisions, self._outage)
        headers = {b"last-event-id": self._last_id.encode()} if self._last_id else {}
        path = f"{run_path(self.id)}/events"
        return _Connection(await self._transport.send("GET", path, None, headers, stream=True, resuming=self._outage))

    def _apply(self, event: Event) -> None:
        match event:
            case Text(text):
                self.text += text
            case Thinking(text):
                self.thinking += text
            case Turn():
                self._before_turn = len(self.text), len(self.thinking)
            case Reset():
                self.text, self.thinking = self.text[: self._before_turn[0]], self.thinking[: self._before_turn[1]]
            case Result(output):
                self.output = output
            case FileMade():
                self.files.append(event)
            case Omitted():
                self.omitted.append(event)
            case Error():
                self.error = event
            case Done():
                self.done = event
        # A replay runs through the pauses that have been answered since.
        if not (isinstance(event, Done) and event.status is Status.WAITING):
            self.pending = event.calls if isinstance(event, ConfirmRequired) else []


class _Connection:
    """The frames of one response."""

    def __init__(self, response: httpx2.Response) -> None:
        self._response, self._chunks = response, response.aiter_bytes()
        self._frames: deque[Frame] = deque()
        self._partial = b""
        self._opened = False

    async def read(self) -> Frame | None:
        """The next frame, or None for a heartbeat. The opening comment alone is no sign that the stream works."""
        while not self._frames:
            if (chunk := await anext(self._chunks, None)) is None:
                raise EOFError("the stream ended before the run did")
            whole, end, self._partial = (self._partial + chunk).rpartition(b"\n\n")
            self._frames.extend(decode(whole + end))
            if end and self._opened and not self._frames:
                return None
            self._opened |= bool(end)
        return self._frames.popleft()

    async def close(self) -> None:
        await self._response.aclose()
