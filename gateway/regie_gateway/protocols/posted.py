"""The little that counts of a posted history: its newest question, or its answers to pending calls."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from regie.wire import media
from regie.wire.history import Block, Question
from regie_gateway.http.problems import Problem
from regie_gateway.http.requests import MAX_NAME, DecisionRequest

Model = TypeVar("Model", bound=BaseModel)

_FETCHED = ("", "application", "application/*", "application/octet-stream", "text/plain", media.PDF)
"""What a document at an address may be said to be."""
_OPTIONS = ("metadata", "disconnect_grace", "if_busy", "system", "max_cost_usd", "claims")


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
        if str(self.options.get("if_busy")).strip().lower() == "steer":
            raise Problem("invalid_request", "This protocol cannot join an answer under way. Steer through /v1/runs.")


def question_id(question: Question) -> str:
    """The id by which frontends know it. An answer's is that of its run."""
    return question.label or question.steer or f"{question.run}-question"


def checked(model: type[Model], value: Any, place: str) -> Model:
    """A part of the body, refused as any invalid request is."""
    try:
        return model.model_validate(value)
    except ValidationError as invalid:
        faults = [{**fault, "loc": ("body", place, *fault["loc"])} for fault in invalid.errors()]
        raise RequestValidationError(faults) from None


def verdict(call_id: str, approve: Any, reason: Any = None, **more: Any) -> DecisionRequest:
    return checked(DecisionRequest, {"id": call_id, "approve": approve, "reason": reason, **more}, "approval")


def outcome(call_id: str, result: Any, error: str | None) -> DecisionRequest:
    """A client tool's result. The model is told of a failure, which is not a denial."""
    return checked(DecisionRequest, {"id": call_id, "result": result if error is None else {"error": error}}, "result")


def text_blocks(text: str) -> list[Block]:
    return [{"type": "text", "text": text}] if text.strip() else []


def linked_file(url: str, media_type: str | None, name: str | None = None) -> Block:
    """From a data URL, or from an address that the model's provider will fetch."""
    if url[:5].lower() == "data:":
        return inline_file(url, media_type or "", name)
    kind = media.essence(media_type)
    if not kind.startswith("image") and kind not in _FETCHED:
        raise Problem("invalid_request", f"An address must lead to an image or a PDF, not to {kind[:100]!r}.")
    return _file("image" if kind.startswith("image") else "document", {"type": "url", "url": url}, name)


def inline_file(data: str, media_type: str, name: str | None = None) -> Block:
    """From base64 or a data URL. The intake gives the block the type that its bytes call for."""
    return _file("document", {"type": "base64", "media_type": media_type, "data": data}, name)


def _file(kind: str, source: dict[str, str], name: str | None) -> Block:
    return {"type": kind, "source": source} | ({"title": name[:MAX_NAME]} if name and kind == "document" else {})
