"""A run's events as the UI message stream of the Vercel AI SDK, versions 6 and 7. One run is one message."""

from collections.abc import Mapping
from typing import Any, ClassVar

from regie.wire.events import (
    Citation,
    Done,
    Error,
    Event,
    FileMade,
    Omitted,
    Progress,
    Queued,
    Result,
    Steer,
    Text,
    ToolResult,
    ToolUse,
    Turn,
)
from regie.wire.states import Status
from regie_gateway.protocols import ai_sdk_parts as parts
from regie_gateway.protocols.ai_sdk_request import UiMessage
from regie_gateway.protocols.translation import Chunks, Prose, Translation, answerable, frame

_END = "data: [DONE]\n\n"
_MOVED = {"moved": True}
"""The output of a part whose call goes on in a later step."""
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool-calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
}


def _chunk(kind: str, **fields: Any) -> str:
    return frame({"type": kind, **fields})


def _name(kind: Prose) -> str:
    return "text" if kind is Text else "reasoning"


def _call(id: str, name: str, input: dict[str, Any], *, by_server: bool) -> str:
    """The client runs `onToolCall` for any call that is not `providerExecuted`."""
    return _chunk("tool-input-available", toolCallId=id, toolName=name, input=input, providerExecuted=by_server)


def _metadata(done: Done) -> dict[str, Any]:
    return {"status": done.status, "stopReason": done.stop_reason, "usage": done.usage}


class UiMessageStream(Translation):
    headers: ClassVar[Mapping[str, str]] = {"x-vercel-ai-ui-message-stream": "v1"}

    def __init__(
        self, run_id: str, *, knows_reset_step: bool = False, continues: UiMessage | None = None, **how: Any
    ) -> None:
        """Version 6 fails on `reset-step`, and neither version says which it is, so the page has to.

        `continues` is the client's message, for a stream that follows a pause.
        """
        super().__init__(run_id, **how)
        self._open_calls = {call.id: call for call in continues.open_calls()} if continues else {}
        self._calls_of_step = continues.calls_of_last_step() if continues else set()
        self._is_in_step = False
        self._knows_reset_step = knows_reset_step
        self._ends_with_calls = True
        """Whether the message's last step may have calls. A stream that follows a pause begins so."""
        self._sources: dict[str, int] = {}
        """Each source that the client has, and the turn that it came in."""

    def opening(self) -> bytes:
        return _chunk("start", messageId=self.run_id).encode()

    def open_prose(self, kind: Prose) -> Chunks:
        yield _chunk(f"{_name(kind)}-start", id=self._short_id)

    def delta(self, kind: Prose) -> dict[str, Any]:
        return {"type": f"{_name(kind)}-delta", "id": self._short_id}

    def close_prose(self, kind: Prose) -> Chunks:
        yield _chunk(f"{_name(kind)}-end", id=self._short_id)

    def word(self, event: Event) -> Chunks:
        match event:
            case Turn():
                self._ends_with_calls = False
                yield from self._next_step()
            case ToolUse():
                self._calls_of_step.add(event.id)
                self._ends_with_calls = True
                yield _call(event.id, event.name, event.input, by_server=True)
            case ToolResult(denied=True):
                yield _chunk("tool-output-denied", toolCallId=event.id)
            case ToolResult():
                state, fields = parts.tool_outcome(event.content, is_error=event.is_error)
                yield _chunk(f"tool-{state}", toolCallId=event.id, **fields)
            case Citation() if (source := parts.source(event.citation))["sourceId"] not in self._sources:
                self._sources[source["sourceId"]] = self.turn
                yield frame(source)
            case Result(output):
                yield frame(parts.result(output))
            case FileMade():
                yield frame(parts.file(event))
            case Queued() | Progress() | Omitted() | Steer():
                yield _chunk(f"data-{event.event}", data=event, transient=True)

    def take_back(self) -> Chunks:
        if self._knows_reset_step:
            self._sources = {source: turn for source, turn in self._sources.items() if turn != self.turn}
            yield _chunk("reset-step")

    def finish(self, done: Done) -> Chunks:
        if done.status is Status.WAITING:
            yield from self._pause()
        yield from self._end_step()
        if done.status is Status.CANCELLED:
            if self._ends_with_calls:  # Or `sendAutomaticallyWhen` would post their answers again, for ever.
                yield _chunk("start-step") + _chunk("finish-step")
            yield _chunk("message-metadata", messageMetadata=_metadata(done))
            yield _chunk("abort", reason=done.stop_reason or "cancelled")
        else:
            reason = _FINISH_REASONS.get(done.stop_reason or "", "other")
            yield _chunk("finish", finishReason=reason, messageMetadata=_metadata(done))
        yield _END

    def fail(self, error: Error, done: Done | None) -> Chunks:
        if done:
            yield _chunk("message-metadata", messageMetadata=_metadata(done))
        yield _chunk("data-error", data=error, transient=True)
        yield _chunk("error", errorText=error.message)
        yield _END

    @property
    def _short_id(self) -> str:
        return self.part_id.removeprefix(f"{self.run_id}-")

    def _pause(self) -> Chunks:
        """The SDK posts answers once all calls of the last step have one, and a sub-agent's caller never does.

        So a sub-agent's calls get a step of their own, and a call that is asked about after them has to move on too.
        """
        is_apart = any(call.id not in self._calls_of_step for call in self.pending)
        if is_apart:
            yield from self._next_step()
        if not answerable(self.pending, by_backend=self.backend):
            return
        for_client = parts.involves_client(self.pending)
        for call in self.pending:
            if is_apart and call.id in self._open_calls:
                yield _chunk("tool-output-available", toolCallId=call.id, output=_MOVED)
            if is_apart or for_client:
                yield _call(call.id, call.name, call.input, by_server=not for_client)
            if call.needs == "approval":
                yield _chunk("tool-approval-request", approvalId=call.id, toolCallId=call.id)

    def _next_step(self) -> Chunks:
        yield from self._end_step()
        self._is_in_step, self._calls_of_step = True, set()
        yield _chunk("start-step")

    def _end_step(self) -> Chunks:
        if self._is_in_step:
            yield _chunk("finish-step")
