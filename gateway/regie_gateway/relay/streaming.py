"""Responses that follow a run for as long as the client stays."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import ClassVar

from fastapi import Response
from starlette.types import Receive, Scope, Send

from regie_gateway.relay.hub import Hub
from regie_gateway.relay.viewer import Viewer

DIRECT_SEND = "regie.send"
"""The scope's key for the server's own `send`, which spares each frame a trip through the middleware."""
EVENT_STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache, no-transform",
    "x-accel-buffering": "no",
}


class Dialect:
    """How a stream is worded. This one is Régie's own; other protocols translate it, and do nothing else."""

    headers: ClassVar[Mapping[str, str]] = {}
    resumable: ClassVar[bool] = True
    finished = False
    """Set it to end the stream before the run's `done`."""

    def opening(self) -> bytes:
        return b": ok\nretry: 1000\n\n"

    def translate(self, frames: bytes) -> bytes:
        """`frames` is one or more whole frames, or comments."""
        return frames

    def interrupted(self) -> bytes:
        """The last words of a stream that the gateway has to end before the run's `done`."""
        return b""


@contextmanager
def _while_connected(hub: Hub, viewer: Viewer, receive: Receive) -> Iterator[None]:
    """The viewer leaves the moment its client does, even while the run is silent."""

    async def notice_hang_up() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        hub.release(viewer)

    watcher = asyncio.create_task(notice_hang_up())
    try:
        yield
    finally:
        watcher.cancel()
        hub.release(viewer)


class EventStream(Response):
    def __init__(self, hub: Hub, viewer: Viewer, dialect: Dialect) -> None:
        self.status_code, self.background = 200, None
        self._hub, self._viewer, self._dialect = hub, viewer, dialect
        viewer.resumable = dialect.resumable
        self.init_headers({**EVENT_STREAM_HEADERS, **dialect.headers})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        viewer, dialect, write = self._viewer, self._dialect, scope[DIRECT_SEND]
        with _while_connected(self._hub, viewer, receive):
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            # Writes cost more than all else here, so the opening and the end share theirs with frames.
            body = dialect.opening()
            frames: bytes | None = viewer.take()
            while frames is not None:
                body += dialect.translate(frames) if frames else b""
                if viewer.is_over or dialect.finished:
                    break
                await write({"type": "http.response.body", "body": body, "more_body": True})
                body, frames = b"", await viewer.read()
            if not (viewer.done or dialect.finished):
                body += dialect.interrupted()
        await send({"type": "http.response.body", "body": body})


class WhenDone(Response):
    """Counts as a viewer until the run ends or pauses, and only then answers."""

    def __init__(self, hub: Hub, viewer: Viewer, answer: Callable[[], Awaitable[Response]]) -> None:
        self.status_code, self.background, self.raw_headers = 200, None, []
        self._hub, self._viewer, self._answer = hub, viewer, answer
        viewer.resumable = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with _while_connected(self._hub, self._viewer, receive):
            while await self._viewer.read() is not None:
                pass
        response = await self._answer()
        response.raw_headers += self.raw_headers
        await response(scope, receive, send)
