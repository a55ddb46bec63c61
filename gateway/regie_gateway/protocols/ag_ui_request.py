"""What an AG-UI client posts."""

from typing import Any

from ag_ui import core

from regie.history import Block
from regie_gateway.problems import Problem
from regie_gateway.protocols import posted
from regie_gateway.requests import Decision


def up_to_question(body: core.RunAgentInput) -> list[core.Message]:
    """The messages up to the user's newest, and none if there is no such message."""
    ends = (index + 1 for index, message in enumerate(body.messages) if isinstance(message, core.UserMessage))
    return body.messages[: max(ends, default=0)]


def question(body: core.RunAgentInput) -> posted.Message | None:
    message = next((one for one in reversed(body.messages) if isinstance(one, core.UserMessage)), None)
    if not message:
        return None
    content = [core.TextPart(text=message.content)] if isinstance(message.content, str) else message.content
    options = body.forwarded_props.get("regie", {}) if isinstance(body.forwarded_props, dict) else {}
    return posted.Message(message.id, [block for part in content for block in _blocks(part)], options)


def decisions(body: core.RunAgentInput) -> list[Decision]:
    """What may be answers to pending calls: `resume`, and the tool messages after the assistant's last."""
    found = {}
    for message in reversed(body.messages):
        if isinstance(message, core.AssistantMessage | core.UserMessage):
            break
        if isinstance(message, core.ToolMessage):
            found[message.tool_call_id] = posted.outcome(message.tool_call_id, _result(message), message.error)
    for entry in body.resume or ():
        if entry.status == "cancelled" or entry.payload is not None:
            found[entry.interrupt_id] = _verdict(entry)
    return list(found.values())


def _verdict(entry: core.ResumeEntry) -> Decision:
    payload = {"approved": False} if entry.status == "cancelled" else entry.payload
    if not isinstance(payload, dict) or not isinstance(payload.get("approved"), bool):
        raise Problem("invalid_request", 'The payload of a resume entry is {"approved": true} or {"approved": false}.')
    if payload.get("editedArgs") is not None:
        raise Problem("invalid_request", "A call runs with the arguments that were shown, so they cannot be edited.")
    return posted.verdict(entry.interrupt_id, payload["approved"], payload.get("reason"))


def _result(message: core.ToolMessage) -> Any:
    if isinstance(message.content, str):
        return message.content
    return [part.model_dump(mode="json", by_alias=True) for part in message.content]


def _blocks(part: core.ContentPart) -> list[Block]:
    match part:
        case core.TextPart():
            return posted.text_blocks(part.text)
        case core.ImagePart(source=core.DataSource() as data) | core.DocumentPart(source=core.DataSource() as data):
            return [posted.inline_file(data.value, data.mime_type)]
        case core.ImagePart(source=core.UrlSource() as link) | core.DocumentPart(source=core.UrlSource() as link):
            usual = None if link.value.startswith("data:") else part.type
            return [posted.linked_file(link.value, link.mime_type or usual)]
    raise Problem("invalid_request", "A message may hold text, and images and documents as data or by URL.")
