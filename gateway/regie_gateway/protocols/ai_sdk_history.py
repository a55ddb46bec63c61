"""A thread as the AI SDK's `UIMessage[]`: the messages that its streams built."""

import base64
from collections.abc import Sequence
from typing import Any

import msgspec

from regie.wire.events import FileMade, PendingCall
from regie.wire.history import Block, Question
from regie.wire.views import MessageView
from regie_gateway.protocols import ai_sdk_parts
from regie_gateway.protocols.ai_sdk_parts import Part
from regie_gateway.protocols.posted import question_id
from regie_gateway.protocols.translation import UNFINISHED


def ui_message(message: MessageView, *, under_way: bool, asked: Sequence[PendingCall]) -> dict[str, Any]:
    """`asked` has the pending calls that the reader may answer."""
    if message.role == "user":
        id = question_id(Question(message.run_id, message.content, message.label))
        marks = {"metadata": {"omitted": message.omitted}} if message.omitted else {}
        return {"id": id, "role": "user", "parts": [_input_part(block) for block in message.content], **marks}
    answer = _Answer()
    for block in message.content:
        answer.add(block)
    answer.leave_open(asked if under_way else None)
    metadata = {"metadata": {"partial": True}} if message.partial else {}
    return {"id": message.run_id, "role": "assistant", "parts": answer.parts, **metadata}


def with_unique_ids(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Steering splits an answer. Its last part keeps the run's id, under which the stream goes on."""
    last = {message["id"]: place for place, message in enumerate(messages)}
    return [one if last[one["id"]] == n else one | {"id": f"{one['id']}-{n}"} for n, one in enumerate(messages)]


def _input_part(block: Block) -> Part:
    if block["type"] == "text":
        return {"type": "text", "text": block["text"]}
    source = block["source"]
    if file := block.get("file"):
        return ai_sdk_parts.file(FileMade(file.id, block.get("title", file.name), file.media_type, file.size))
    if source["type"] == "url":
        media_type, url = "image/*" if block["type"] == "image" else "application/pdf", source["url"]
    else:
        data = source["data"] if source["type"] == "base64" else base64.b64encode(source["data"].encode()).decode()
        media_type, url = source["media_type"], f"data:{source['media_type']};base64,{data}"
    name = {"filename": block["title"]} if "title" in block else {}
    return {"type": "file", "mediaType": media_type, "url": url, **name}


class _Answer:
    def __init__(self) -> None:
        self.parts: list[Part] = [{"type": "step-start"}]
        self._calls: dict[str, Part] = {}
        self._within_step: set[str] = set()
        """The calls that the model's provider ran, in the middle of a turn."""
        self._prose: Part | None = None
        self._step_is_over = False

    def add(self, block: Block) -> None:
        if self._step_is_over and block["type"] != "tool_result":
            self._step_is_over = False
            self.parts.append({"type": "step-start"})
        match block["type"]:
            case "text" | "thinking":
                self._add_prose("text" if block["type"] == "text" else "reasoning", block)
            case "tool_use":
                self._add_call(block["id"], block["name"], block["input"])
                if block.get("server"):
                    self._within_step.add(block["id"])
            case "tool_result":
                self._calls.pop(block["id"], {}).update(_outcome(block))
                self._step_is_over = block["id"] not in self._within_step
            case "file":
                self.parts.append(ai_sdk_parts.file(msgspec.convert(block, FileMade)))
                self._prose = None
            case "result":
                self.parts.append(ai_sdk_parts.result(block["output"]))

    def leave_open(self, asked: Sequence[PendingCall] | None) -> None:
        """Mark the calls that have no result. With None, they never will."""
        if asked is None:
            for part in self._calls.values():
                part.update(state="output-error", errorText=UNFINISHED)
            return
        if of_sub_agents := [call for call in asked if call.id not in self._calls]:
            self.parts.append({"type": "step-start"})  # As in the stream, they have a step of their own.
            for call in of_sub_agents:
                self._add_call(call.id, call.name, call.input)
        for call in asked:
            part = self._calls[call.id]
            part["providerExecuted"] = not ai_sdk_parts.involves_client(asked)
            if call.needs == "approval":
                part.update(state="approval-requested", approval={"id": call.id})

    def _add_call(self, id: str, name: str, input: dict[str, Any]) -> None:
        call = {"type": f"tool-{name}", "toolCallId": id, "input": input}
        self._calls[id] = call | {"state": "input-available", "providerExecuted": True}
        self.parts.append(self._calls[id])
        self._prose = None

    def _add_prose(self, kind: str, block: Block) -> None:
        """Citations split a text into blocks, but Markdown needs it whole."""
        if not self._prose or self._prose["type"] != kind:
            self._prose = {"type": kind, "text": "", "state": "done"}
            self.parts.append(self._prose)
        self._prose["text"] += block["text"]
        for source in map(ai_sdk_parts.source, block.get("citations", ())):
            if source not in self.parts:
                self.parts.append(source)


def _outcome(block: Block) -> Part:
    if block.get("denied"):
        return {"state": "output-denied", "approval": {"id": block["id"], "approved": False}}
    state, fields = ai_sdk_parts.tool_outcome(block.get("content"), is_error=block["is_error"])
    return {"state": state, **fields}
