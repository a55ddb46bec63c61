"""Plays one scripted reply as the events of a Messages stream."""

import asyncio
import json
import re
import secrets
from collections.abc import Iterable, Sequence
from typing import Any

from aiohttp import web

from regie.testing.rules import Prefix
from regie.testing.script import Call, Container, Cut, Fail, Gate, Part, RawBlock, Say, Stall, Stop, Think
from regie.testing.wires import Wire
from regie.wire import jsontext
from regie.wire.history import Block, is_summary


class _Over(Exception):
    """A fault has ended the stream."""


class ReplyStream:
    def __init__(self, wire: Wire, response: web.StreamResponse | None, body: dict[str, Any], prefix: Prefix) -> None:
        """With no `response`, it only builds the result that a batch would have."""
        self.result: dict[str, Any] = {"type": "expired"}
        self._content: list[Block] = []
        self._wire, self._response, self._body, self._prefix = wire, response, body, prefix
        self._index = self._characters = 0
        self._stop_reason = "end_turn"
        self._container: dict[str, str] | None = None

    async def play(self, parts: Sequence[Part], usage: dict[str, int]) -> None:
        message = {"id": f"msg_{secrets.token_hex(12)}", "type": "message", "role": "assistant", "content": []}
        message |= {"model": self._body["model"], "stop_reason": None, "stop_sequence": None}  # type: ignore[dict-item]
        await self._send("message_start", message=message | {"usage": usage | {"output_tokens": 1}})
        try:
            for part in parts:
                await self._play(Say(part) if isinstance(part, str) else part)
        except _Over:
            return
        stop = {"stop_reason": self._stop_reason, "stop_sequence": None, "container": self._container}
        output = {"output_tokens": self._characters // 4 + 1}
        self.result = {
            "type": "succeeded",
            "message": {**message, **stop, "content": self._content, "usage": usage | output},
        }
        await self._send("message_delta", delta=stop, usage=output)
        await self._send("message_stop")

    async def _play(self, part: Part) -> None:
        match part:
            case Say():
                await self._say(part)
            case Think(redacted=True):
                await self._block({"type": "redacted_thinking", "data": self._prefix.sign("")})
            case Think(text):
                signature = self._prefix.sign(text)
                deltas = [{"type": "thinking_delta", "thinking": word} for word in _words(text)]
                deltas.append({"type": "signature_delta", "signature": signature})
                await self._block(
                    {"type": "thinking", "thinking": "", "signature": ""}, deltas, thinking=text, signature=signature
                )
            case Call():
                self._stop_reason = "tool_use"
                block = {"type": "tool_use", "id": f"toolu_{secrets.token_hex(12)}", "name": part.name, "input": {}}
                await self._block(block, _input_deltas(json.dumps(part.input) if part.input else ""), input=part.input)
            case RawBlock(block, partial_json):
                await self._block(block, [] if partial_json is None else _input_deltas(partial_json))
            case Stop(reason):
                self._stop_reason = reason
            case Container(id, expires_at):
                self._container = {"id": id, "expires_at": expires_at.isoformat()}
            case Stall(seconds):
                await asyncio.sleep(seconds)
            case Gate():
                await self._wait(part)
            case Fail():
                error = {"type": part.type, "message": part.message}
                self.result = {"type": "errored", "error": {"type": "error", "error": error}}
                await self._send("error", error=error)
                raise _Over
            case Cut(cleanly):
                if not cleanly and self._response is not None and self._wire.http.transport:
                    self._wire.http.transport.close()
                raise _Over

    async def _say(self, say: Say) -> None:
        await self._send("content_block_start", index=self._index, content_block={"type": "text", "text": ""})
        for citation in say.citations:
            await self._delta({"type": "citations_delta", "citation": citation})
        clock, said = asyncio.get_running_loop().time, []
        due = clock()
        for piece in _words(say.text) if isinstance(say.text, str) else say.text:
            if isinstance(piece, str):
                said.append(piece)
                await self._delta({"type": "text_delta", "text": piece})
                if say.pace:
                    due += say.pace
                    await asyncio.sleep(due - clock())
            else:
                await self._play(piece)
                due = clock()
        text = "".join(map(jsontext.mend, said))
        await self._end({"type": "text", "text": text} | ({"citations": say.citations} if say.citations else {}))

    async def _block(self, start: Block, deltas: Iterable[Block] = (), **finally_: Any) -> None:
        await self._send("content_block_start", index=self._index, content_block=start)
        for delta in deltas:
            await self._delta(delta)
        await self._end(start | finally_)

    async def _delta(self, delta: Block) -> None:
        await self._send("content_block_delta", index=self._index, delta=delta)

    async def _end(self, block: Block) -> None:
        await self._send("content_block_stop", index=self._index)
        self._index += 1
        self._content.append(block)
        self._characters += len(block.get("text") or json.dumps(block))
        if is_summary(block):
            self._prefix = Prefix.before_messages(self._body)
        if block["type"] != "text" or block["text"].strip():  # A blank block cannot come back.
            self._prefix.add(jsontext.loads(json.dumps(block)))

    async def _wait(self, gate: Gate) -> None:
        clock = asyncio.get_running_loop().time
        gate.reached.set()
        pinged = clock()
        while not gate.is_set():
            await asyncio.sleep(0.005)
            if gate.ping_every and clock() - pinged >= gate.ping_every:
                pinged = clock()
                await self._send("ping")

    async def _send(self, event: str, **fields: Any) -> None:
        if self._response is not None:
            await self._response.write(self._wire.event({"type": event, **fields}))


def _words(text: str) -> list[str]:
    return re.findall(r"\S+\s*|\s+", text)


def _input_deltas(text: str) -> list[Block]:
    halves = ("", text[: len(text) // 2], text[len(text) // 2 :])
    return [{"type": "input_json_delta", "partial_json": half} for half in halves]
