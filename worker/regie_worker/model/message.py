"""Builds the model's message from the bytes of its stream. No I/O, and no block is changed on the way."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal

from regie.live.records import TOKEN_COUNTS
from regie.wire import jsontext
from regie.wire.history import Block
from regie.wire.reasons import Reason
from regie_worker.model.failures import ModelError

DeltaKind = Literal["text", "thinking", "partial_json"]
_PIECES: dict[str, DeltaKind] = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


class MessageBuilder:
    def __init__(
        self,
        on_start: Callable[[dict[str, Any]], None],
        on_delta: Callable[[DeltaKind, str], None],
        on_block: Callable[[Block], None],
    ) -> None:
        """The callbacks get the opening usage, each piece of a block, and each block once it is whole."""
        self.content: list[Block] = []
        self.usage: dict[str, Any] = {}
        self.stop_reason = ""
        self.container: str | None = None
        self.container_expires: float | None = None
        self.cut_calls: list[str] = []
        self._on_start, self._on_delta, self._on_block = on_start, on_delta, on_block
        self._open: dict[int, tuple[Block, dict[DeltaKind, list[str]]]] = {}
        self._unended_line: list[bytes] = []
        self._stopped = False
        self._input_is_cut = False

    @property
    def context_tokens(self) -> int:
        """How many tokens the conversation has with this message."""
        return sum(self.usage.get(name, 0) for name in TOKEN_COUNTS)

    def feed(self, chunk: bytes) -> None:
        # Every event is one `data:` line that repeats the event's name, so other lines need no reading.
        *lines, rest = chunk.split(b"\n")
        if lines and self._unended_line:
            lines[0] = b"".join([*self._unended_line, lines[0]])
            self._unended_line.clear()
        if rest:
            self._unended_line.append(rest)
        try:
            for line in lines:
                if line.startswith(b"data:"):
                    self._apply(jsontext.loads(line[5:]))
        except (ValueError, LookupError, TypeError) as error:
            raise ModelError(Reason.UNAVAILABLE, f"malformed stream: {error!r}") from error

    def end(self) -> None:
        """Raise unless the message is whole: a stream can end cleanly at any point."""
        if not (self._stopped and self.stop_reason):
            raise ModelError(Reason.UNAVAILABLE, "the stream ended before message_stop")
        for index in list(self._open):
            self._close(index)
        if self._input_is_cut and self.stop_reason == "tool_use":
            raise ModelError(Reason.UNAVAILABLE, "a tool's input is not a JSON object")

    def _apply(self, event: dict[str, Any]) -> None:
        match event["type"]:
            case "content_block_delta":
                delta = event["delta"]
                block, pieces = self._open[event["index"]]
                if kind := _PIECES.get(delta["type"]):
                    if piece := delta[kind]:
                        pieces.setdefault(kind, []).append(piece)
                        self._on_delta(kind, piece)
                else:
                    _amend(block, delta)
            case "content_block_start":
                self._begin(event["index"], event["content_block"])
            case "content_block_stop":
                self._close(event["index"], incomplete=bool(event.get("incomplete")))
            case "message_start":
                if self.usage:
                    raise ModelError(Reason.UNAVAILABLE, "the stream began a second message")
                self._update(event["message"], {"input_tokens": 0, **event["message"]["usage"]})
                self._on_start(self.usage)
                for index, block in enumerate(event["message"]["content"]):
                    self._begin(index, block)
                    self._close(index)
            case "message_delta":
                self._update(event["delta"], event.get("usage") or {})
            case "message_stop":
                self._stopped = True
            case "error":
                raise ModelError.from_body(event)

    def _begin(self, index: int, block: Block) -> None:
        self.content.append(block)
        self._open[index] = block, {}
        if block["type"] in ("text", "thinking") and block.get(block["type"]):
            self._on_delta(block["type"], block[block["type"]])

    def _close(self, index: int, *, incomplete: bool = False) -> None:
        block, pieces = self._open.pop(index)
        if incomplete and block["type"] != "text":  # Text stays, because the caller has seen it.
            self.content.remove(block)
            self.cut_calls += [block["name"]] if block["type"] == "tool_use" else []
            return
        for kind, parts in pieces.items():
            if kind != "partial_json":
                block[kind] = block.get(kind, "") + "".join(parts)
            elif (given := _json_object("".join(parts))) is not None:
                block["input"] = given
            else:
                self._input_is_cut = True
                return
        self._on_block(block)

    def _update(self, fields: dict[str, Any], usage: dict[str, Any]) -> None:
        self.stop_reason = fields.get("stop_reason") or self.stop_reason
        if container := fields.get("container"):
            self.container = container["id"]
            self.container_expires = (at := container.get("expires_at")) and datetime.fromisoformat(at).timestamp()
        self.usage |= {name: count for name, count in usage.items() if count is not None}  # They are cumulative.


def _amend(block: Block, delta: dict[str, Any]) -> None:
    match delta.pop("type"):
        case "citations_delta":
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        case "signature_delta" | "compaction_delta":
            block.update(delta)


def _json_object(text: str) -> dict[str, Any] | None:
    try:
        value = jsontext.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
