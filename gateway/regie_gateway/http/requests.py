"""The bodies that callers send, and the limits on each field."""

import operator
from typing import Annotated, Any, Literal, Self

import msgspec
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    StringConstraints,
    Tag,
    model_validator,
)

from regie.settings import DAY, HOUR, AnyCase
from regie.wire.history import Block

MAX_NAME = 256
MAX_BLOCKS = 200
MAX_ATTRIBUTES_BYTES = 16 * 1024
MAX_SYSTEM = 100_000
MAX_IMPORTED = 10_000
_EXPORTED = ("type", "id", "tenant", "created_at", "updated_at")
_MAX_FIELDS = 32


def _not_blank(text: str) -> str:
    if not text or text.isspace():
        raise ValueError("must hold some text")
    return text


def _small(attributes: dict[str, Any]) -> dict[str, Any]:
    if len(msgspec.json.encode(attributes)) > MAX_ATTRIBUTES_BYTES:
        raise ValueError(f"may be {MAX_ATTRIBUTES_BYTES} bytes of JSON at most")
    return attributes


Name = Annotated[str, StringConstraints(min_length=1, max_length=MAX_NAME)]
TrimmedName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_NAME)]
MediaType = Annotated[str, StringConstraints(max_length=MAX_NAME), AnyCase]
Prose = Annotated[str, AfterValidator(_not_blank)]
Prompt = Annotated[str, StringConstraints(min_length=1, max_length=8000), AfterValidator(_not_blank)]
System = Annotated[str, StringConstraints(max_length=MAX_SYSTEM), AfterValidator(_not_blank)]
Attributes = Annotated[dict[str, Any], AfterValidator(_small)]
Mode = Annotated[Literal["stream", "wait", "background"], AnyCase]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _few_fields(cls, value: Any) -> Any:
        """Each unknown field is an error of its own, and thousands of them would hold up the gateway."""
        if isinstance(value, dict) and len(value) > _MAX_FIELDS:
            raise ValueError("has unknown fields")
        return value


class TextBlock(Body):
    type: Literal["text"]
    text: Prose


class UrlSource(Body):
    """The model's provider fetches it, never Régie."""

    type: Literal["url"]
    url: str = Field(pattern=r"^https?://", max_length=8000)


class Base64Source(Body):
    """An image, a PDF or text, in base64 or as a `data:` URL. Its bytes say which."""

    type: Literal["base64"]
    media_type: MediaType = ""
    data: Prose


class TextSource(Body):
    type: Literal["text"]
    media_type: MediaType = "text/plain"
    data: Prose


class FileSource(Body):
    """One of the owner's files."""

    type: Literal["file"]
    file_id: TrimmedName


class ImageBlock(Body):
    type: Literal["image"]
    source: Base64Source | UrlSource | FileSource = Field(discriminator="type")


class Citations(Body):
    enabled: bool


class DocumentBlock(Body):
    type: Literal["document"]
    source: Base64Source | TextSource | UrlSource | FileSource = Field(discriminator="type")
    title: Name | None = None
    context: Prose | None = None
    citations: Citations | None = None


InputBlock = Annotated[TextBlock | ImageBlock | DocumentBlock, Field(discriminator="type")]
Input = Annotated[
    Annotated[Prose, Tag("text")]
    | Annotated[list[InputBlock], Field(min_length=1, max_length=MAX_BLOCKS), Tag("blocks")],
    Discriminator(lambda value: "blocks" if isinstance(value, list) else "text"),
]


def blocks_of(input: Input) -> list[Block]:
    if isinstance(input, str):
        return [{"type": "text", "text": input}]
    return [block.model_dump(exclude_none=True) for block in input]


class RunRequest(Body):
    input: Input
    agent: TrimmedName | None = None
    thread_id: Name | None = None
    mode: Mode = "stream"
    disconnect_grace: float | None = Field(default=None, ge=0)
    if_busy: Annotated[Literal["enqueue", "reject", "interrupt", "steer"], AnyCase] = "enqueue"
    rewind_to: TrimmedName | None = None
    system: System | None = None
    metadata: Attributes | None = None
    # These are left out when unset, so that a request has the same digest for its Idempotency-Key in every release.
    store: bool = Field(default=False, exclude_if=operator.not_, description="Keep the input of a run with no thread.")
    claims: Attributes | None = Field(default=None, exclude_if=operator.not_, description="From an API key only.")
    max_cost_usd: float | None = Field(
        default=None, gt=0, le=1e6, exclude_if=operator.not_, description="It can only lower the agent's own cap."
    )

    @model_validator(mode="after")
    def _rewind_needs_a_thread(self) -> Self:
        if self.rewind_to and not self.thread_id:
            raise ValueError("rewind_to needs a thread_id")
        if self.rewind_to and self.if_busy == "steer":
            raise ValueError("a message cannot both steer a run and take its place: drop rewind_to, or interrupt")
        return self

    @property
    def blocks(self) -> list[Block]:
        return blocks_of(self.input)


class DecisionRequest(Body):
    """`approve` for a call that needs approval; `result` for a client tool, or `approve: false` to decline it."""

    id: Name
    approve: StrictBool | None = None
    reason: str | None = Field(default=None, max_length=4000)
    result: Any = None
    input: dict[str, Any] | None = Field(default=None, description="For an API key: all the arguments to run it with.")
    by: TrimmedName | None = Field(default=None, description="For an API key: who decided.")

    @model_validator(mode="after")
    def _one_answer(self) -> Self:
        if self.input is not None and not self.approve:
            raise ValueError("input goes only with approve: true")
        if "result" not in self.model_fields_set if self.approve is None else self.result is not None:
            raise ValueError("a decision has either approve or result")
        return self


class ConfirmRequest(Body):
    decisions: list[DecisionRequest] = Field(min_length=1, max_length=MAX_BLOCKS)
    mode: Mode = "stream"


class ChatRequest(Body):
    prompt: Prompt
    system: System | None = None


class ThreadChange(Body):
    title: TrimmedName | None = None
    agent: TrimmedName | None = Field(default=None, description="From an API key only.")

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if not (self.title or self.agent):
            raise ValueError("needs a title or an agent")
        return self


class ImportedMessage(BaseModel):
    """Other fields, such as `regie export` writes, are ignored."""

    role: Annotated[Literal["user", "assistant"], AnyCase]
    text: str | None


class ThreadImport(Body):
    agent: TrimmedName
    title: Annotated[str, StringConstraints(strip_whitespace=True, max_length=MAX_NAME)] | None = None
    messages: list[ImportedMessage] = Field(max_length=MAX_IMPORTED, fail_fast=True)
    user: TrimmedName | None = Field(default=None, description="If it is given, `Regie-User` has to be the same.")

    @model_validator(mode="before")
    @classmethod
    def _as_exported(cls, value: Any) -> Any:
        """A line of `regie export` is taken as it is."""
        return {name: one for name, one in value.items() if name not in _EXPORTED} if isinstance(value, dict) else value


class FeedbackRequest(Body):
    score: Annotated[StrictInt | StrictFloat, Field(ge=-1e9, le=1e9)]
    comment: str | None = Field(default=None, max_length=4000)


class RunChange(Body):
    feedback: FeedbackRequest | None = Field(description="It replaces any earlier one. Null removes it.")


class TokenRequest(Body):
    user: TrimmedName
    claims: Attributes = Field(default_factory=dict)
    agents: list[Annotated[TrimmedName, AnyCase]] | None = Field(default=None, max_length=MAX_BLOCKS)
    ttl: float = Field(default=HOUR, gt=0, le=30 * DAY, description="Seconds.")
