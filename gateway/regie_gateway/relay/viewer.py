"""One reader of one run: live frames while it keeps up, and the log whenever it has missed any."""

import asyncio
from typing import ClassVar

from redis.exceptions import RedisError

from regie.live import Live, viewers
from regie.live.records import LOST_EVENTS
from regie.live.viewers import Position, ViewerId
from regie.runtime.retry import TICK
from regie.wire.events import Done, Error, Queued, Usage
from regie.wire.reasons import Reason
from regie.wire.states import Status

_BUFFER_BYTES = 256 * 1024
_DONE = b"\nevent: done\n"
_LOST = Error(Reason.DATA_LOST, Reason.DATA_LOST.message).encode()
_FAILED = Done(Status.FAILED, None, Usage()).encode()


class Viewer:
    rides: ClassVar[bool] = False

    def __init__(self, live: Live, id: ViewerId, run_id: str, cursor: int) -> None:
        self.id, self.run_id = id, run_id
        self.cursor = cursor
        """The number of the last event that it has taken in."""
        self.behind = False
        """Whether the log may have events past the cursor."""
        self.counted = False
        """Whether Redis has counted it."""
        self.done = False
        self.dismissed = False
        self.resumable = True
        """Whether its client comes back by itself when the stream is ended early."""
        self.may_wait = False
        """Whether its run may be queued."""
        self.told: Queued | None = None
        """What it was last told of that wait."""
        self._live = live
        self._buffer = bytearray()
        self._waiter: asyncio.Future[None] | None = None

    def offer(self, after: int, last: int, frames: bytes) -> None:
        """Frames that follow event `after`. Unless they are the very next and there is room, the log has them."""
        if after == self.cursor and not self.done and len(self._buffer) < _BUFFER_BYTES:
            self._buffer += frames
            self.cursor = last
            self.done = self._ends_with(frames)
        elif last > self.cursor:
            self.behind = True
        self._wake()

    def aside(self, frame: bytes) -> bool:
        """Whether it took a frame that is not in the log. A viewer with anything unread does without it."""
        if self._buffer or self.done:
            return False
        self._buffer += frame
        self._wake()
        return True

    def tell_position(self, position: Position) -> None:
        if not (event := position.event()):
            self.may_wait, self.told = position.reason == "children", None
            if position.reason == "lost":
                self.fall_behind()
        elif event != self.told and self.cursor > 0 and self.aside(event.encode().encode()):  # `run` is always first.
            self.told = event

    def nudge(self) -> None:
        self.may_wait = True

    def fall_behind(self) -> None:
        self.behind = True
        self._wake()

    def end_as_lost(self) -> None:
        """End the stream with `data_lost`. Its `done` has an id, by which a client that reconnects is told to stop."""
        last = self.cursor + LOST_EVENTS
        self.offer(self.cursor, last, f"{_LOST}id: {self.run_id}:{last}\n{_FAILED}".encode())

    def dismiss(self) -> None:
        self.dismissed = True
        self._wake()

    @property
    def is_over(self) -> bool:
        return (self.done or self.dismissed) and not self._buffer

    async def read(self) -> bytes | None:
        """The next whole frames, or None when the stream is over."""
        while not self._buffer:
            if self.is_over:
                return None
            if self.behind:
                await self._catch_up()
            else:
                self._waiter = asyncio.get_running_loop().create_future()
                await self._waiter
        return self.take()

    def take(self) -> bytes:
        """The frames that are ready, which may be none."""
        frames = bytes(self._buffer)
        self._buffer.clear()
        return frames

    def _ends_with(self, frames: bytes) -> bool:
        return _DONE in frames

    async def _catch_up(self) -> None:
        self.behind, after = False, self.cursor
        try:
            page = await viewers.read(self._live, self.run_id, after)
        except RedisError:
            self.behind = True
            await asyncio.sleep(TICK)
            return
        if page.lost and after == self.cursor:
            self.end_as_lost()
        elif page.frames:
            self.offer(after, page.last, page.frames.encode())
            self.behind |= page.more

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class RidingViewer(Viewer):
    """Reads a run for a thread's stream, and stays through its pauses."""

    rides = True

    def _ends_with(self, frames: bytes) -> bool:
        return _DONE in frames and b'"status":"waiting"' not in frames.rpartition(_DONE)[2]


class ThreadViewer(Viewer):
    """Has a thread in the place of a run. It reads only heartbeats, and `NEWS` when there may be a new run."""

    NEWS = b": news\n\n"

    def nudge(self) -> None:
        self.fall_behind()

    async def _catch_up(self) -> None:
        self.behind = False
        self._buffer += self.NEWS
