"""A run's events as AG-UI's. Each stream is one of AG-UI's runs, so a run with a pause makes two."""

from collections.abc import Sequence
from typing import Any

import msgspec
from ag_ui import core

from regie.wire import jsontext
from regie.wire.events import (
    Citation,
    Done,
    Error,
    Event,
    FileMade,
    Omitted,
    PendingCall,
    Progress,
    Queued,
    Result,
    Steer,
    Text,
    ToolResult,
    ToolUse,
    Turn,
    Usage,
)
from regie.wire.states import Status
from regie_gateway.protocols.ag_ui_request import AgUiRequest
from regie_gateway.protocols.translation import FAILED, HIDDEN, Chunks, Prose, Translation, answerable, frame

_DENIED = "The call was denied."
_VERDICT = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


def _chunk(event: core.BaseEvent) -> str:
    return frame(event.model_dump(mode="json", by_alias=True))


class AgUiStream(Translation):
    def __init__(
        self, body: AgUiRequest, back_to: list[dict[str, Any]], run_id: str, *, ignored: Sequence[str] = (), **how: Any
    ) -> None:
        """With `back_to`, the client first drops all but these messages, so that a replay doubles nothing.

        `ignored` has the posted fields that the agent does not take.
        """
        super().__init__(run_id, **how)
        self._ids: dict[str, Any] = {"thread_id": body.thread_id, "run_id": body.run_id}
        self._rewinds, self._ignored = bool(back_to), ignored
        self._messages = list(back_to or body.messages)
        """The client's messages, as it builds them from this stream. A snapshot has to hold them all."""
        self._before_turn = len(self._messages)
        self._pieces: list[str] = []
        self._speaker: dict[str, Any] | None = None
        """The assistant message that this turn's calls belong to."""
        self._output: Any = None

    def opening(self) -> bytes:
        started = core.RunStartedEvent(
            **self._ids, protocol_version=core.PROTOCOL_VERSION, metadata={"regie": {"run_id": self.run_id}}
        )
        chunks = [_chunk(started), self._snapshot() if self._rewinds else ""]
        if self._ignored:
            message = f"The agent does not have frontend=True, so it ignores the posted {', '.join(self._ignored)}."
            chunks.append(_chunk(core.CustomEvent(name="ignored", value={"fields": self._ignored, "message": message})))
        return "".join(chunks).encode()

    def open_prose(self, kind: Prose) -> Chunks:
        if kind is Text:
            yield _chunk(core.TextMessageStartEvent(message_id=self.part_id, role="assistant"))
        else:
            yield _chunk(core.ReasoningStartEvent(message_id=self.part_id))
            yield _chunk(core.ReasoningMessageStartEvent(message_id=self.part_id))

    def delta(self, kind: Prose) -> dict[str, Any]:
        name = core.EventType.TEXT_MESSAGE_CONTENT if kind is Text else core.EventType.REASONING_MESSAGE_CONTENT
        return {"type": name.value, "messageId": self.part_id}

    def piece(self, text: str) -> str:
        self._pieces.append(text)
        return super().piece(text)

    def close_prose(self, kind: Prose) -> Chunks:
        message = self._add(self.part_id, "assistant" if kind is Text else "reasoning", content="".join(self._pieces))
        self._pieces.clear()
        if kind is Text:
            self._speaker = message
            yield _chunk(core.TextMessageEndEvent(message_id=self.part_id))
        else:
            yield _chunk(core.ReasoningMessageEndEvent(message_id=self.part_id))
            yield _chunk(core.ReasoningEndEvent(message_id=self.part_id))

    def word(self, event: Event) -> Chunks:
        match event:
            case Turn():
                self._speaker, self._before_turn = None, len(self._messages)
            case ToolUse(id, name, input):
                self._speaker = self._speaker or self._add(f"{id}-call", "assistant")
                parent, function = self._speaker["id"], {"name": name, "arguments": jsontext.dumps(input)}
                self._speaker.setdefault("toolCalls", []).append({"id": id, "type": "function", "function": function})
                yield _chunk(core.ToolCallStartEvent(tool_call_id=id, tool_call_name=name, parent_message_id=parent))
                yield _chunk(core.ToolCallArgsEvent(tool_call_id=id, delta=function["arguments"]))
                yield _chunk(core.ToolCallEndEvent(tool_call_id=id))
            case ToolResult():
                sent = _result(event)
                self._add(sent.message_id, "tool", toolCallId=event.id, content=sent.content, metadata=sent.metadata)
                yield _chunk(sent)
            case Result(output):
                self._output = output
            case Queued() | Progress() | Citation() | Omitted() | FileMade() | Steer():
                yield _chunk(core.CustomEvent(name=event.event, value=msgspec.to_builtins(event)))

    def take_back(self) -> Chunks:
        self._speaker = None
        del self._messages[self._before_turn :]
        yield self._snapshot()

    def finish(self, done: Done) -> Chunks:
        if done.status is Status.WAITING:
            yield from self._announce_pending()
        about = {"regie": {"status": done.status.value, "stop_reason": done.stop_reason}}
        usage = None if done.status is Status.WAITING else _tokens(done.usage)
        outcome = self._outcome(done.status)
        yield _chunk(
            core.RunFinishedEvent(**self._ids, outcome=outcome, result=self._output, usage=usage, metadata=about)
        )

    def fail(self, error: Error, done: Done | None) -> Chunks:
        usage = _tokens(done.usage) if done else None
        yield _chunk(core.RunErrorEvent(message=error.message, code=error.reason, usage=usage))

    def _announce_pending(self) -> Chunks:
        """Send the pending calls that the client lacks: those of sub-agents are not among this run's events."""
        lists = (calls for message in self._messages if isinstance(calls := message.get("toolCalls"), list))
        known = [call.get("id") for calls in lists for call in calls if isinstance(call, dict)]
        for call in self.pending:
            if call.id not in known:
                yield from self.word(ToolUse(call.id, call.name, call.input))

    def _add(self, id: str, role: str, **fields: Any) -> dict[str, Any]:
        self._messages.append({"id": id, "role": role, **fields})
        return self._messages[-1]

    def _snapshot(self) -> str:
        return frame({"type": core.EventType.MESSAGES_SNAPSHOT, "messages": self._messages})

    def _outcome(self, status: Status) -> core.RunFinishedOutcome:
        if status is Status.CANCELLED:
            return core.RunFinishedCancelledOutcome()
        pending = self.pending if status is Status.WAITING else []
        if not answerable(pending, by_backend=self.backend):
            return core.RunFinishedInterruptOutcome(interrupts=[_for_backend(call) for call in pending])
        if approvals := [_approval(call) for call in pending if call.needs == "approval"]:
            return core.RunFinishedInterruptOutcome(interrupts=approvals)
        return core.RunFinishedSuccessOutcome(pending_tool_call_ids=[call.id for call in pending] or None)


def _result(result: ToolResult) -> core.ToolCallResultEvent:
    content: object = result.content
    if content is msgspec.UNSET:
        content = _DENIED if result.denied is True else FAILED if result.is_error else HIDDEN
    return core.ToolCallResultEvent(
        message_id=f"{result.id}-result",
        tool_call_id=result.id,
        role="tool",
        content=content if isinstance(content, str) else jsontext.dumps(content),
        metadata={"regie": {"is_error": result.is_error, "denied": result.denied is True}},
    )


def _approval(call: PendingCall) -> core.Interrupt:
    return core.Interrupt(
        id=call.id, reason="tool_call", tool_call_id=call.id, message=f"Run {call.name}?", response_schema=_VERDICT
    )


def _for_backend(call: PendingCall) -> core.Interrupt:
    message = f"The call of {call.name} waits for the application's backend."
    return core.Interrupt(id=call.id, reason="regie:backend", tool_call_id=call.id, message=message)


def _tokens(usage: Usage) -> list[core.TokenUsage]:
    """AG-UI counts cached tokens within the input, and Anthropic beside it."""
    read, written = usage.cache_read_input_tokens, usage.cache_creation_input_tokens
    prompt = usage.input_tokens + read + written
    return [
        core.TokenUsage(
            input_tokens=prompt,
            output_tokens=usage.output_tokens,
            total_tokens=prompt + usage.output_tokens,
            cached_input_tokens=read,
            cache_write_input_tokens=written,
        )
    ]
