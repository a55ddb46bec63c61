"""What a thread stores: entries, only ever appended or rewound.

The entries are both the conversation and the checkpoints of its runs. They record what happened, raw and
unrepaired. Two pure functions read them: the worker's builds a valid request for the model, and the
gateway's builds what the caller may see. So no crash or cancel can leave a thread that needs mending.

An entry with `stored` is too large to carry its content, which is in the file of that id.
"""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, Self, TypeVar, get_args

import msgspec
from msgspec import Struct

from regie.wire import jsontext
from regie.wire.events import FileMade, Omitted
from regie.wire.frontend import Frontend

Block = dict[str, Any]
"""A content block of the Messages API, exactly as it was sent or received."""

THINKING = frozenset({"thinking", "redacted_thinking"})
PAUSED = frozenset({"pause_turn", "compaction"})
"""Stop reasons after which the answer is sent back as it is, to be continued."""
CUT_SHORT = frozenset({"max_tokens", "model_context_window_exceeded"})
IMPORTED = "imported"
"""The stop reason of an answer that no run made."""
SUPERSEDED = "The user sent a new message instead."
"""The reason of a denial that the server makes itself."""
COMPACTION = frozenset({"compaction"})
SERVER_CALLS = frozenset({"server_tool_use", "mcp_tool_use"})
_TITLE_LENGTH = 80


class _Entry(Struct, tag_field="kind", omit_defaults=True, gc=False):
    run: str


class Question(_Entry, tag="question"):
    """A run's input or, with an id in `steer`, a message that steered it. `label` is a frontend's id for it."""

    content: list[Block]
    label: str | None = None
    stored: str | None = None
    steer: str | None = None
    screened: bool = False
    """Whether it has passed the agent's `on_input`."""
    frontend: Frontend | None = None

    @property
    def text(self) -> str:
        return "\n\n".join(block["text"] for block in self.content if block["type"] == "text")

    @property
    def title(self) -> str:
        """What a thread that begins with it is called."""
        text = next((block["text"] for block in self.content if block["type"] == "text"), "")
        return " ".join(text[: 4 * _TITLE_LENGTH].split())[:_TITLE_LENGTH]


class Setup(_Entry, tag="setup"):
    """What the agent chose by the run's Context. It is chosen once, so that a takeover sends the same request."""

    model: str
    system: str | None = None
    without: list[str] = []
    """The tools that the run is not offered."""
    stored: str | None = None


class Note(_Entry, tag="note"):
    """The text of the agent's `context` and of a page's, or what was wrong with an output. The caller never sees it."""

    text: str
    is_correction: bool = False
    stored: str | None = None


class Answer(_Entry, tag="answer"):
    """A finished model call.

    `definition` and `features` are digests of the agent that made it: of all that thinking blocks are bound
    to, and of the server tools and betas that other blocks depend on. `shows` lists the kinds of prose that
    the caller was sent.
    """

    content: list[Block]
    stop_reason: str
    definition: str
    features: str
    shows: list[Literal["text", "thinking"]]
    container: str | None = None
    container_expires: float | None = None
    output_json: str | None = None
    tokens: int = 0
    """How many the conversation had with this answer, by the API's count."""
    breaks: list[int] = []
    """The text blocks, counted among themselves, before which the caller was sent a blank line."""
    cut_calls: list[str] = []
    """The tools whose calls were cut off and are not in `content`."""
    files: list[FileMade] = []
    fallback: str | None = None
    """The model that gave it, if that was not the run's first."""
    said: dict[Literal["text", "thinking"], str] = {}
    """What the caller was sent in the place of that prose, where `on_output` changed it."""
    stored: str | None = None


class Partial(_Entry, tag="partial"):
    """The text that the caller had been sent when a model call was cut short."""

    text: str


class Withdrawn(_Entry, tag="withdrawn"):
    """The model declined, so what was added since its last answer is not sent again: all, or only this run's part."""

    only_own: bool = False

    @classmethod
    def after(cls, entries: "Sequence[Entry]") -> Self:
        """For a refusal of these entries. What earlier runs left unanswered goes only once it is refused twice."""
        last = next((entry for entry in reversed(entries) if isinstance(entry, Answer | Withdrawn)), None)
        return cls(entries[-1].run, only_own=not isinstance(last, Withdrawn))

    def event(self) -> Omitted:
        what = "what this run added" if self.only_own else "all that was added"
        return Omitted("declined", f"The model declined, so {what} since its last answer is not sent again.")


class Why(StrEnum):
    REJECTED = "rejected"
    NOT_FETCHED = "not_fetched"
    TRIMMED = "trimmed"
    COMPACTED = "compacted"
    SCALED = "scaled"
    THINKING = "thinking"
    CONTAINER_EXPIRED = "container_expired"
    FILE_LOST = "file_lost"
    NO_CONTEXT = "no_context"
    UNREADABLE = "unreadable"
    POSTED_TOOL = "posted_tool"


class Omission(_Entry, tag="omission"):
    """Something that the model is not sent from here on.

    It is one `block` of a `part` of the run `of_run`: its "question", a "question <id>" that steered it, its
    "answer 1", or the result of the call with that id.
    Of a text, the first `characters` may stay. With no part, it is all that came before `of_run`.
    """

    why: Why
    of_run: str | None = None
    part: str | None = None
    block: int | None = None
    what: str = ""
    characters: int | None = None
    max_side: int | None = None
    original: str | None = None
    """The JSON of the entry that this stands for, if that is a newer release's and cannot be read."""

    @property
    def trims(self) -> bool:
        return self.of_run is not None and self.part is None

    @property
    def changes_the_past(self) -> bool:
        return self.why not in (Why.CONTAINER_EXPIRED, Why.FILE_LOST, Why.NO_CONTEXT, Why.POSTED_TOOL)

    def event(self) -> Omitted:
        is_answer = (self.part or "").startswith("answer ")
        what = (
            "an answer's details"
            if is_answer
            else f"the end of a {self.what}"
            if self.characters
            else f"one {self.what}"
        )
        message = {
            Why.REJECTED: f"The model's provider refused {what}, so the model goes on without.",
            Why.NOT_FETCHED: f"The model's provider takes no URLs, so the model goes on without {what}. Upload it.",
            Why.TRIMMED: f"The thread is too long, so the model goes on without {what if self.part else 'its start'}.",
            Why.COMPACTED: "The conversation is long, so the model goes on from a summary of it.",
            Why.SCALED: f"The model is sent this conversation's images with at most {self.max_side} pixels a side.",
            Why.THINKING: "The model's provider refused the model's earlier reasoning, so it goes on without.",
            Why.CONTAINER_EXPIRED: "The container in which the model's code ran has expired, with its files.",
            Why.FILE_LOST: "A file that the model's code made is too large, or could not be fetched.",
            Why.NO_CONTEXT: "The agent failed as it prepared for this message, so the model is not sent it.",
            Why.POSTED_TOOL: f"The model is not offered these tools of the page: {self.what}.",
            Why.UNREADABLE: "A newer release of the server recorded something here, which this one cannot send.",
        }[self.why]
        call_id = None if is_answer or (self.part or "").startswith("question") else self.part
        return Omitted(self.why.value, message, self.of_run, call_id, None if is_answer else self.block)


class Asked(_Entry, tag="asked"):
    """A call was put to the caller, while its tool had the schema with this digest."""

    id: str
    schema: str


class Decided(_Entry, tag="decided"):
    """The answer to a call, from outside: an approval, a denial, or the result of a client tool or a sub-agent."""

    id: str
    approve: bool
    reason: str | None = None
    result: str | None = None
    is_error: bool = False
    stored: str | None = None
    input: dict[str, Any] | None = None
    """The arguments that the approver gave in the place of the model's."""

    @property
    def denial(self) -> str:
        return "The call was denied and did not run." + (f" Reason: {self.reason}" if self.reason else "")


class Started(_Entry, tag="started"):
    """A tool is about to run. With no `Returned` after it, its outcome is unknown."""

    id: str
    wrapped: bool = False
    """For a sub-agent: its result has to pass `around_tool` before the model may have it."""


class Returned(_Entry, tag="returned"):
    id: str
    content: str | list[Block]
    is_error: bool = False
    shown: bool = False
    stored: str | None = None


Entry = Question | Setup | Note | Answer | Partial | Withdrawn | Omission | Asked | Decided | Started | Returned
E = TypeVar("E", bound=Entry)
_decode_entry = msgspec.json.Decoder(Entry).decode
_decode_entries = msgspec.json.Decoder(list[Entry]).decode
_ESSENTIAL = {kind.__struct_config__.tag for kind in get_args(Entry) if kind is not Omission}


class _AnyEntry(Struct):
    kind: str
    run: str


def decode_entry(data: str | bytes | bytearray) -> Entry:
    """An entry or, for a kind or an omission that only a newer release knows, an omission in its place."""
    try:
        entry: Entry = _decode_entry(data)
    except msgspec.ValidationError:
        if (unknown := msgspec.json.decode(data, type=_AnyEntry)).kind in _ESSENTIAL:
            raise
        return Omission(unknown.run, Why.UNREADABLE, original=data if isinstance(data, str) else data.decode())
    return entry


def decode_entries(data: str) -> list[Entry]:
    try:
        return _decode_entries(data)
    except msgspec.ValidationError:
        return [decode_entry(bytes(one)) for one in msgspec.json.decode(data, type=list[msgspec.Raw])]


def encode_entries(entries: Iterable[Entry]) -> str:
    """The entries as they are stored, with those that could not be read as they were."""
    return jsontext.dumps([msgspec.Raw(raw) if (raw := getattr(one, "original", None)) else one for one in entries])


def of_kind(kind: type[E], entries: Iterable[Entry]) -> list[E]:
    """The entries of one kind. Over a long history, `isinstance` takes several times as long."""
    return [entry for entry in entries if type(entry) is kind]


class Chapter(Struct, frozen=True, gc=False):
    """One run's part of a history. With `rewind_us`, it takes the place of the chapters created from then on."""

    run: str
    created_us: int
    rewind_us: int | None
    entries: list[Entry]


def assemble(chapters: Iterable[Chapter]) -> list[Chapter]:
    """A thread's chapters in order, less those that were rewound. Of two copies of one, the longer stands."""
    in_order = sorted(chapters, key=lambda chapter: (chapter.created_us, len(chapter.entries)))
    standing: list[Chapter] = []
    for chapter in {chapter.run: chapter for chapter in in_order}.values():
        while chapter.rewind_us and standing and standing[-1].created_us >= chapter.rewind_us:
            standing.pop()
        standing.append(chapter)
    return standing


@dataclass(slots=True)
class ToolCall:
    """A `tool_use` block, and how far it has come."""

    id: str
    name: str
    input: dict[str, Any]
    asked: Asked | None = None
    decided: Decided | None = None
    started: Started | None = None
    returned: Returned | None = None
    edited: dict[str, Any] | None = None


@dataclass(slots=True)
class Exchange:
    """An answer with the calls that it made."""

    answer: Answer
    calls: dict[str, ToolCall] = field(default_factory=dict)


Moment = Question | Note | Exchange | Partial | Withdrawn | Omission


def moments(entries: Iterable[Entry]) -> Iterator[Moment]:
    """Fold each call's entries into the answer that made it. An exchange is whole once the next is yielded."""
    calls: dict[str, ToolCall] = {}
    for entry in entries:
        if type(entry) is Answer:
            calls = _calls_of(entry) if entry.stop_reason == "tool_use" else {}
            yield Exchange(entry, calls)
        elif isinstance(entry, (Question, Note, Partial, Withdrawn, Omission)):
            yield entry
        elif isinstance(entry, Returned):
            calls[entry.id].returned = entry
        elif isinstance(entry, Started):
            calls[entry.id].started = entry
        elif isinstance(entry, Asked):
            calls[entry.id].asked = entry
        elif isinstance(entry, Decided):
            calls[entry.id].decided = entry
            if entry.result is None:  # A sub-agent's result follows the approval of its call.
                calls[entry.id].edited = entry.input


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def _calls_of(answer: Answer) -> dict[str, ToolCall]:
    return {b["id"]: ToolCall(b["id"], b["name"], b["input"]) for b in answer.content if b["type"] == "tool_use"}


def is_summary(block: Block) -> bool:
    """Whether the block stands for all that came before it. One with no content is a compaction that failed."""
    return block["type"] == "compaction" and bool(block.get("content"))


def summary_of(answer: Answer) -> int | None:
    """The place of the answer's last summary, if it has one."""
    last = None
    for place, block in enumerate(answer.content):
        if is_summary(block):
            last = place
    return last


def runs_with(kinds: Container[str], answers: Iterable[Answer]) -> set[str]:
    """The runs whose answers have a block of one of these types."""
    return {answer.run for answer in answers for block in answer.content if block["type"] in kinds}


def files_made(content: list[Block]) -> list[str]:
    """The provider's ids of the files that the model's code made."""
    results = (block.get("content") for block in content if block["type"].endswith("code_execution_tool_result"))
    outputs = (output for result in results if isinstance(result, dict) for output in _as_list(result.get("content")))
    return list(dict.fromkeys(output["file_id"] for output in outputs if "file_id" in output))


def _as_list(value: object) -> list[Block]:
    return value if isinstance(value, list) else []


def server_call_failed(result: Block) -> bool:
    content = result.get("content")
    return bool(result.get("is_error")) or (isinstance(content, dict) and content["type"].endswith("_error"))


def public_citation(citation: Block) -> Block:
    return {name: value for name, value in citation.items() if not name.startswith("encrypted_")}
