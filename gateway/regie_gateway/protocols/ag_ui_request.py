"""What an AG-UI client posts."""

from contextlib import suppress
from typing import Any

from ag_ui import core
from pydantic import Field

from regie.wire.history import Block
from regie_gateway.http.problems import Problem
from regie_gateway.http.requests import MAX_BLOCKS, DecisionRequest, Name
from regie_gateway.protocols import posted


class AgUiRequest(posted.Camel):
    """AG-UI's `RunAgentInput`, of which only the messages that count are checked. Other fields are ignored."""

    thread_id: Name
    run_id: Name
    messages: list[dict[str, Any]] = Field(fail_fast=True)
    resume: list[core.ResumeEntry] | None = Field(default=None, max_length=MAX_BLOCKS)
    forwarded_props: Any = Field(default=None, description="`regie`: metadata, disconnect_grace, if_busy, system")
    tools: Any = Field(default=None, description="For an agent with `frontend`, as are `context` and `state`.")
    context: Any = None
    state: Any = None

    def frontend_fields(self) -> dict[str, Any]:
        """Those of `tools`, `context` and `state` that hold anything."""
        fields = {"tools": self.tools, "context": self.context, "state": self.state}
        return {name: value for name, value in fields.items() if value not in (None, [], {})}

    def up_to_question(self) -> list[dict[str, Any]]:
        """The messages up to the user's newest, and none if there is no such message."""
        ends = (index + 1 for index, message in enumerate(self.messages) if message.get("role") == "user")
        return self.messages[: max(ends, default=0)]

    def question(self) -> posted.PostedMessage | None:
        if not (earlier := self.up_to_question()):
            return None
        message = _checked(core.UserMessage, earlier[-1])
        content = [core.TextPart(text=message.content)] if isinstance(message.content, str) else message.content
        options = self.forwarded_props.get("regie", {}) if isinstance(self.forwarded_props, dict) else {}
        return posted.PostedMessage(message.id, [block for part in content for block in _blocks(part)], options)

    def decisions(self) -> list[DecisionRequest]:
        """What may be answers to pending calls: `resume`, and the tool messages after the assistant's last."""
        found = {}
        for message in reversed(self.messages[-MAX_BLOCKS:]):
            if message.get("role") in ("assistant", "user"):
                break
            if message.get("role") == "tool":
                tool = _checked(core.ToolMessage, message)
                found[tool.tool_call_id] = posted.outcome(
                    tool.tool_call_id, _result(tool) or message["content"], tool.error
                )
        for entry in self.resume or ():
            if entry.status == "cancelled" or entry.payload is not None:
                found[entry.interrupt_id] = _verdict(entry)
        return list(found.values())


def _checked(model: type[posted.Model], message: dict[str, Any]) -> posted.Model:
    if isinstance(content := message.get("content"), list) and len(content) > MAX_BLOCKS:
        raise Problem("invalid_request", f"A message may have {MAX_BLOCKS} parts at most.")
    return posted.checked(model, message, "messages")


def _verdict(entry: core.ResumeEntry) -> DecisionRequest:
    payload = {"approved": False} if entry.status == "cancelled" else entry.payload
    if not isinstance(payload, dict) or not isinstance(payload.get("approved"), bool):
        raise Problem("invalid_request", 'The payload of a resume entry is {"approved": true} or {"approved": false}.')
    edited = payload.get("editedArgs") if payload["approved"] else None
    return posted.verdict(
        entry.interrupt_id, payload["approved"], payload.get("reason"), input=edited, by=payload.get("by")
    )


def _result(tool: core.ToolMessage) -> list[Block] | None:
    """A client tool's parts as blocks, if blocks can hold them all."""
    with suppress(Problem):
        if not isinstance(tool.content, str):
            return [block for part in tool.content for block in _blocks(part)]
    return None


def _blocks(part: core.ContentPart) -> list[Block]:
    match part:
        case core.TextPart():
            return posted.text_blocks(part.text)
        case core.ImagePart(source=core.DataSource() as data) | core.DocumentPart(source=core.DataSource() as data):
            return [posted.inline_file(data.value, data.mime_type)]
        case core.ImagePart(source=core.UrlSource() as link) | core.DocumentPart(source=core.UrlSource() as link):
            usual = "image" if part.type == "image" else None
            return [posted.linked_file(link.value, link.mime_type or usual)]
    raise Problem("invalid_request", "A message may hold text, and images and documents as data or by URL.")
