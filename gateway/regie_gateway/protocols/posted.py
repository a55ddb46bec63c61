"""The little that counts of a posted history: its newest question, or its answers to pending calls."""

import base64
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import unquote_to_bytes

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from regie.wire import media
from regie.wire.history import Block, Question
from regie_gateway.http.problems import Problem
from regie_gateway.http.requests import MAX_NAME, DecisionRequest

Model = TypeVar("Model", bound=BaseModel)

_OPTIONS = ("metadata", "disconnect_grace", "if_busy", "system")


class Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


@dataclass(frozen=True)
class PostedMessage:
    """A user's message. `options` are the fields of a run request that a frontend may set."""

    id: str | None
    blocks: list[Block]
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.blocks:
            raise Problem("invalid_request", "The newest user message has neither text nor a file.")
        if len(self.id or "") > MAX_NAME:
            raise Problem("invalid_request", f"A message's id may be {MAX_NAME} characters at most.")
        if not isinstance(self.options, dict) or self.options.keys() - _OPTIONS:
            raise Problem("invalid_request", f"`regie` is an object with any of: {', '.join(_OPTIONS)}.")


def question_id(question: Question) -> str:
    """The id by which frontends know it. An answer's is that of its run."""
    return question.label or f"{question.run}-question"


def checked(model: type[Model], value: Any, place: str) -> Model:
    """A part of the body, refused as any invalid request is."""
    try:
        return model.model_validate(value)
    except ValidationError as invalid:
        faults = [{**fault, "loc": ("body", place, *fault["loc"])} for fault in invalid.errors()]
        raise RequestValidationError(faults) from None


def verdict(call_id: str, approve: Any, reason: Any = None) -> DecisionRequest:
    return checked(DecisionRequest, {"id": call_id, "approve": approve, "reason": reason}, "approval")


def outcome(call_id: str, result: Any, error: str | None) -> DecisionRequest:
    """A client tool's result. The model is told of a failure, which is not a denial."""
    return checked(DecisionRequest, {"id": call_id, "result": result if error is None else {"error": error}}, "result")


def text_blocks(text: str) -> list[Block]:
    return [{"type": "text", "text": text}] if text.strip() else []


def linked_file(url: str, media_type: str | None, name: str | None = None) -> Block:
    """From a data URL, or from an address that the model's provider will fetch."""
    if url[:5].lower() != "data:":
        kind = "image" if media.essence(media_type).startswith("image") else "document"
        return _file(kind, {"type": "url", "url": url}, name)
    head, _, data = url[5:].partition(",")
    if not head.lower().endswith(";base64"):
        data = base64.b64encode(unquote_to_bytes(data)).decode()
    return inline_file(data, media_type or head, name)


def inline_file(data: str, media_type: str, name: str | None = None) -> Block:
    """From base64."""
    media_type = media.essence(media_type)
    if media_type.startswith("image/") or media_type == media.PDF:
        kind = "image" if media_type.startswith("image/") else "document"
        return _file(kind, {"type": "base64", "media_type": media_type, "data": data}, name)
    if not media.is_text(media_type):
        raise Problem("invalid_request", f"A file must be an image, a PDF or text, not {media_type[:100]!r}.")
    try:
        return _file("document", {"type": "text", "data": base64.b64decode(data).decode("utf-8-sig")}, name)
    except ValueError:
        raise Problem("invalid_request", "A text file must be UTF-8, in valid base64.") from None


def _file(kind: str, source: dict[str, str], name: str | None) -> Block:
    return {"type": kind, "source": source} | ({"title": name[:MAX_NAME]} if name and kind == "document" else {})
