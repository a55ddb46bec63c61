"""The paced model: a process that speaks just enough of the Messages protocol, at the least cost per delta.

Besides `/v1/messages` it answers `/start` and `/stop`, which govern endless replies, and `/closed`.
"""

import asyncio
import gc
import json
import random
import secrets
import sys

import httptools
import uvloop

from bench.rig.cue import ENDLESS, Cue, microseconds, stamp
from bench.servers.brief import MODEL


def event(name: str, **fields: object) -> bytes:
    return f"event: {name}\ndata: {json.dumps({'type': name, **fields}, separators=(',', ':'))}\n\n".encode()


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def opening(block: dict[str, object]) -> bytes:
    message = {"id": "msg_paced", "type": "message", "role": "assistant", "model": MODEL, "content": []}
    message |= {"stop_reason": None, "stop_sequence": None, "usage": {"input_tokens": 100, "output_tokens": 1}}
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    return head + chunk(
        event("message_start", message=message) + event("content_block_start", index=0, content_block=block)
    )


def closing(stop_reason: str) -> bytes:
    stop = event(
        "message_delta", delta={"stop_reason": stop_reason, "stop_sequence": None}, usage={"output_tokens": 50}
    )
    return chunk(event("content_block_stop", index=0) + stop + event("message_stop")) + chunk(b"")


def tool_turn(characters: int) -> bytes:
    call = {"type": "tool_use", "id": f"toolu_{secrets.token_hex(12)}", "name": "look_up", "input": {}}
    arguments = {"type": "input_json_delta", "partial_json": json.dumps({"characters": characters})}
    return opening(call) + chunk(event("content_block_delta", index=0, delta=arguments)) + closing("tool_use")


def whole(body: bytes, status: bytes = b"200 OK") -> bytes:
    """`status` may go on with headers."""
    return b"HTTP/1.1 %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (status, len(body), body)


REFUSAL = whole(b'{"error": {"type": "rate_limit_error"}}', b"429 Too Many Requests\r\nretry-after: 1")
TEXT_OPENING, TEXT_CLOSING = opening({"type": "text", "text": ""}), closing("end_turn")
TEXT_DELTA = event("content_block_delta", index=0, delta={"type": "text_delta", "text": "%b"})
OUTPUT = TEXT_OPENING + chunk(TEXT_DELTA % rb"{\"vendor\": \"Acme\", \"total\": 12.5}") + TEXT_CLOSING


def _send_output(transport: asyncio.WriteTransport) -> None:
    if not transport.is_closing():
        transport.write(OUTPUT)


class Reply:
    """One text turn, in progress."""

    def __init__(self, transport: asyncio.WriteTransport, cue: Cue) -> None:
        self._transport, self._loop = transport, asyncio.get_running_loop()
        self._interval, self._due = cue.interval_ms / 1000, 0.0
        self._sent, self._deltas = 0, cue.deltas

    def say(self, before: bytes = b"") -> bool:
        """Send one delta, and tell whether more follow."""
        if self._transport.is_closing():
            return False
        self._sent += 1
        last = self._sent == self._deltas
        delta = chunk(TEXT_DELTA % stamp(self._sent, last=last))
        self._transport.write(before + delta + (TEXT_CLOSING if last else b""))
        return not last

    def go_on(self) -> None:
        """From a random phase, so that replies do not march in step."""
        self._due = self._loop.time() + self._interval * random.uniform(0.5, 1.5)
        self._loop.call_at(self._due, self._tick)

    def wind_up(self) -> None:
        self._deltas = self._sent + 1

    def _tick(self) -> None:
        if self.say():
            self._due += self._interval
            self._loop.call_at(self._due, self._tick)


class Stage:
    """What all connections share."""

    def __init__(self) -> None:
        self.closed: dict[int, int] = {}
        self._endless: list[Reply] = []
        self._started = False

    def answer(self, transport: asyncio.WriteTransport, cue: Cue, results: int) -> None:
        if cue.is_refused:
            transport.write(REFUSAL)
        elif cue.is_output:
            asyncio.get_running_loop().call_later(cue.interval_ms / 1000, _send_output, transport)
        elif results < cue.tool_calls:
            transport.write(tool_turn(cue.result_characters))
        elif (reply := Reply(transport, cue)).say(TEXT_OPENING):
            if cue.deltas == ENDLESS:
                self._endless.append(reply)
            if cue.deltas != ENDLESS or self._started:
                reply.go_on()

    def obey(self, order: bytes) -> bytes:
        if order == b"/start":
            self._started = True
            for reply in self._endless:
                reply.go_on()
        elif order == b"/stop":
            self._started = False
            while self._endless:
                self._endless.pop().wind_up()
        return json.dumps(self.closed if order == b"/closed" else None).encode()


class Connection(asyncio.Protocol):
    def __init__(self, stage: Stage) -> None:
        self._stage, self._parser = stage, httptools.HttpRequestParser(self)
        self._path, self._body, self._tag = b"", [], 0

    def connection_made(self, transport: asyncio.WriteTransport) -> None:
        self._transport = transport

    def connection_lost(self, _: Exception | None) -> None:
        del self._parser  # The garbage collector is off.
        if self._tag:
            self._stage.closed[self._tag] = microseconds()

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, path: bytes) -> None:
        self._path = path

    def on_body(self, part: bytes) -> None:
        self._body.append(part)

    def on_message_complete(self) -> None:
        if self._path.startswith(b"/v1/messages/count_tokens"):
            self._body = []
            self._transport.write(whole(b'{"input_tokens": 1500}'))
        elif self._path.startswith(b"/v1/messages"):
            cue, results = Cue.last_in(b"".join(self._body))
            self._body, self._tag = [], cue.tag
            self._stage.answer(self._transport, cue, results)
        else:
            answer = self._stage.obey(self._path)
            self._transport.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(answer), answer))


async def serve(port: int) -> None:
    stage = Stage()
    server = await asyncio.get_running_loop().create_server(lambda: Connection(stage), "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    gc.disable()  # Its pauses would count against the server.
    uvloop.run(serve(int(sys.argv[1])))
