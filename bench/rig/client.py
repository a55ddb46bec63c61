"""The load generator's HTTP: one request to a connection, at the least cost per delta."""

import asyncio
from array import array
from typing import Any, NamedTuple, Self

import httptools
import msgspec

from bench.rig.cue import STAMP, microseconds

PATIENCE = 120
"""Seconds, for any one wait."""
WHOLE = "whole"


class Failure(Exception):
    """The server did not do the work, so there is nothing to time."""


class Request(NamedTuple):
    port: int
    data: bytes

    @classmethod
    def to(cls, port: int, path: str, body: object = None, key: str = "") -> Self:
        """A POST if it has a body."""
        return cls.with_content(port, path, b"" if body is None else msgspec.json.encode(body), key, "application/json")

    @classmethod
    def with_content(cls, port: int, path: str, content: bytes, key: str, media_type: str) -> Self:
        head = (
            f"{'POST' if content else 'GET'} {path} HTTP/1.1\r\nhost: 127.0.0.1\r\nauthorization: Bearer {key}\r\n"
            f"content-type: {media_type}\r\ncontent-length: {len(content)}\r\n\r\n"
        )
        return cls(port, head.encode() + content)


class Exchange(asyncio.Protocol):
    """A request and its response. Times are in microseconds."""

    def __init__(self) -> None:
        self.status = self.sent_at = self.ended_at = 0
        self.body, self.location = bytearray(), ""
        self._parser, self._ended = httptools.HttpResponseParser(self), asyncio.Event()

    @property
    def took(self) -> int:
        return self.ended_at - self.sent_at

    async def connect(self, port: int) -> Self:
        self._transport, _ = await asyncio.get_running_loop().create_connection(lambda: self, "127.0.0.1", port)
        return self

    def write(self, request: Request) -> Self:
        self.sent_at = microseconds()
        self._transport.write(request.data)
        return self

    async def send(self, request: Request) -> Self:
        return (await self.connect(request.port)).write(request)

    async def end(self) -> Self:
        await asyncio.wait_for(self._ended.wait(), PATIENCE)
        return self

    def hang_up(self) -> None:
        if not self._ended.is_set():
            self._transport.close()

    def json(self) -> Any:
        return msgspec.json.decode(self.body)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def connection_lost(self, _: Exception | None) -> None:
        del self._parser, self._transport  # The garbage collector is off.
        self._ended.set()

    def on_header(self, name: bytes, value: bytes) -> None:
        if name == b"location":
            self.location = value.decode()

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()

    def on_body(self, part: bytes) -> None:
        self.body += part

    def on_message_complete(self) -> None:
        self.ended_at = microseconds()
        self.hang_up()


class Stream(Exchange):
    """Checks the deltas' order, and adds the delay of each to `delays`. `body` keeps what follows the newest."""

    def __init__(self, delays: "array[int] | None" = None) -> None:
        super().__init__()
        self.deltas = self.first_at = 0
        self._delays = array("q") if delays is None else delays
        self._in_order, self._saw_last, self._begun = True, False, asyncio.Event()

    @property
    def outcome(self) -> str:
        """`WHOLE` if every delta came, once and in order, and the response then ended with no error."""
        if self.status != 200:
            return f"HTTP {self.status}"
        if not self._in_order:
            return "out of order"
        if b"error" in self.body.lower():
            return "failed"
        return WHOLE if self._saw_last and self.ended_at else "cut short"

    async def first(self) -> Self:
        await asyncio.wait_for(self._begun.wait(), PATIENCE)
        return self if self.deltas else await self.finish()

    async def finish(self) -> Self:
        if (await self.end()).outcome != WHOLE:
            raise Failure(f"{self.outcome} after {self.deltas} deltas: {bytes(self.body[-400:])!r}")
        return self

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        self._begun.set()

    def on_body(self, part: bytes) -> None:
        now, body, match = microseconds(), self.body, None
        body += part
        for match in STAMP.finditer(body):
            number, sent_at, mark = match.groups()
            self.deltas += 1
            self._in_order &= int(number) == self.deltas
            self._saw_last = mark == b"."
            self._delays.append(now - int(sent_at))
        if match:
            del body[: match.end()]
            if not self.first_at:
                self.first_at = now
                self._begun.set()


async def call(request: Request) -> Exchange:
    """The whole response, which must be a success."""
    exchange = await (await Exchange().send(request)).end()
    if not exchange.ended_at or exchange.status >= 300:
        raise Failure(f"{request.data[:60]!r}: HTTP {exchange.status} {bytes(exchange.body[:400])!r}")
    return exchange


async def stream(request: Request) -> Stream:
    """The whole stream, which must be whole."""
    return await (await Stream().send(request)).finish()
