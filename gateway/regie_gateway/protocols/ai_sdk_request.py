"""What the Vercel AI SDK posts."""

from typing import Any, Literal, Self

from pydantic import Field, StrictBool, model_validator

from regie.wire.events import ToolUse
from regie.wire.history import Block
from regie_gateway.http.requests import DecisionRequest, Name
from regie_gateway.protocols import posted

_MAX_PARTS = 10_000


class _Approval(posted.Camel):
    approved: StrictBool | None = None
    reason: str | None = None


class _Part(posted.Camel):
    type: str
    text: str = ""
    url: str = ""
    media_type: str | None = None
    filename: str | None = None
    tool_call_id: str | None = None
    state: str | None = None
    approval: _Approval | None = None
    output: Any = None
    error_text: str | None = None

    def blocks(self) -> list[Block]:
        if self.type == "file":
            return [posted.linked_file(self.url, self.media_type, self.filename)]
        return posted.text_blocks(self.text) if self.type == "text" else []

    def decision(self) -> DecisionRequest | None:
        if self.tool_call_id and self.approval and self.state == "approval-responded":
            return posted.verdict(self.tool_call_id, self.approval.approved, self.approval.reason)
        if self.tool_call_id and not self.approval and self.state in ("output-available", "output-error"):
            return posted.outcome(self.tool_call_id, self.output, self.error_text)
        return None


class UiMessage(posted.Camel):
    id: str | None = None
    role: Literal["user", "assistant"]
    parts: list[_Part] = Field(max_length=_MAX_PARTS, fail_fast=True)

    def question(self, options: dict[str, Any]) -> posted.PostedMessage:
        return posted.PostedMessage(self.id, [block for part in self.parts for block in part.blocks()], options)

    def decisions(self) -> list[DecisionRequest]:
        """What may be answers to pending calls, which are always in the last step."""
        return [decision for part in self._last_step() if (decision := part.decision())]

    def calls_of_last_step(self) -> set[str]:
        return {part.tool_call_id for part in self._last_step() if part.tool_call_id}

    def open_calls(self) -> list[ToolUse]:
        """The calls that have neither a result nor an answer, less their inputs."""
        parts = (part for part in self.parts if part.state == "input-available")
        return [ToolUse(part.tool_call_id, part.type.removeprefix("tool-"), {}) for part in parts if part.tool_call_id]

    def _last_step(self) -> list[_Part]:
        step = max((index for index, part in enumerate(self.parts) if part.type == "step-start"), default=0)
        return self.parts[step:]


class UiChatRequest(posted.Camel):
    """Only the last message is read, so a client may send it alone, as `message`. Other fields are ignored."""

    id: Name
    messages: list[Any] = Field(default_factory=list)
    message: Any = None
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None
    regie: dict[str, Any] = Field(default_factory=dict, description="metadata, disconnect_grace, if_busy, system")

    @model_validator(mode="after")
    def _has_a_message(self) -> Self:
        if not self.messages and self.message is None:
            raise ValueError("messages must hold at least one message")
        return self

    def last(self) -> UiMessage:
        return posted.checked(UiMessage, self.messages[-1] if self.messages else self.message, "the last message")

    def replaces(self, message: UiMessage) -> bool:
        """Whether this is a regeneration or an edit."""
        return self.trigger == "regenerate-message" or (self.message_id is not None and self.message_id == message.id)
