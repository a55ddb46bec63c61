"""A large reply, sent as fast as its client reads. Written at once, it would sit in a buffer that nothing bounds."""

import asyncio
from contextlib import AsyncExitStack, suppress

from fastapi import Response
from starlette.types import Receive, Scope, Send

from regie_gateway.http.shares import STALL

_PIECE = 256 * 1024


class Paced(Response):
    def __init__(self, whole: Response, held: AsyncExitStack) -> None:
        """`held` is closed once the reply is sent, or its client has gone or stalled."""
        self.status_code, self.raw_headers, self.body = whole.status_code, whole.raw_headers, whole.body
        self._held = held

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._held:
            await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
            with suppress(TimeoutError):
                for start in range(0, len(self.body), _PIECE):
                    piece, more = bytes(self.body[start : start + _PIECE]), start + _PIECE < len(self.body)
                    async with asyncio.timeout(STALL):
                        await send({"type": "http.response.body", "body": piece, "more_body": more})
                    await asyncio.sleep(0)  # A client that keeps up never makes `send` wait.
