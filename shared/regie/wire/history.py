"""What a thread stores: entries, only ever appended or rewound.

The entries are both the conversation and the checkpoints of its runs. They record what happened, raw and
unrepaired. Two pure functions read them: the worker's builds a valid request for the model, and the
gateway's builds what the caller may see. So no crash or cancel can leave a thread that needs mending.

An entry with `stored` is too large to carry its content, which is in the file of that id.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

Block = dict[str, Any]
"""A content block of the Messages API, exactly as it was sent or received."""

THINKING = frozenset({"thinking", "redacted_thinking"})
PAUSED = frozenset({"pause_turn", "compaction"})
"""Stop reasons after which the answer is sent back as it is, to be continued."""
SERVER_CALLS = frozenset({"server_tool_use", "mcp_tool_use"})


class _Entry(Struct, tag_field="kind", omit_defaults=True, gc=False):
    run: str


class Question(_Entry, tag="question"):
    """A run's input. `label` is the id that a frontend gave the message."""

    content: list[Block]
    label: str | None = None
    stored: str | None = None


class Note(_Entry, tag="note"):
    """The text of the agent's `context`. The caller never sees it."""

    text: str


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
    output_json: str | None = None


class Partial(_Entry, tag="partial"):
    """The text that the caller had been sent when a model call was cut short."""

    text: str


class Withdrawn(_Entry, tag="withdrawn"):
    """The model would not take what was added since its last answer, so that is not sent again."""


class Asked(_Entry, tag="asked"):
    """A call was put to the caller, while its tool had the schema with this digest."""

    id: str
    schema: str


class Decided(_Entry, tag="decided"):
    """The caller's answer to a call: an approval, a denial, or the result of a client tool."""

    id: str
    approve: bool
    reason: str | None = None
    result: str | None = None
    stored: str | None = None

    @property
    def denial(self) -> str:
        return "The call was denied and did not run." + (f" Reason: {self.reason}" if self.reason else "")


class Started(_Entry, tag="started"):
    """A tool is about to run. With no `Returned` after it, its outcome is unknown."""

    id: str


class Returned(_Entry, tag="returned"):
    id: str
    content: str | list[Block]
    is_error: bool = False
    shown: bool = False
    stored: str | None = None


Entry = Question | Note | Answer | Partial | Withdrawn | Asked | Decided | Started | Returned
decode_entry = msgspec.json.Decoder(Entry).decode
decode_entries = msgspec.json.Decoder(list[Entry]).decode


class Chapter(NamedTuple):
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
    started: bool = False
    returned: Returned | None = None


@dataclass(slots=True)
class Exchange:
    """An answer with the calls that it made."""

    answer: Answer
    calls: dict[str, ToolCall] = field(default_factory=dict)


Moment = Question | Note | Exchange | Partial | Withdrawn


def moments(entries: Iterable[Entry]) -> Iterator[Moment]:
    """Fold each call's entries into the answer that made it. An exchange is whole once the next is yielded."""
    calls: dict[str, ToolCall] = {}
    for entry in entries:
        match entry:
            case Answer():
                blocks = entry.content if entry.stop_reason == "tool_use" else ()
                calls = {b["id"]: ToolCall(b["id"], b["name"], b["input"]) for b in blocks if b["type"] == "tool_use"}
                yield Exchange(entry, calls)
            case Question() | Note() | Partial() | Withdrawn():
                yield entry
            case Asked():
                calls[entry.id].asked = entry
            case Decided():
                calls[entry.id].decided = entry
            case Started():
                calls[entry.id].started = True
            case Returned():
                calls[entry.id].returned = entry


def server_call_failed(result: Block) -> bool:
    content = result.get("content")
    return bool(result.get("is_error")) or (isinstance(content, dict) and content["type"].endswith("_error"))


def public_citation(citation: Block) -> Block:
    return {name: value for name, value in citation.items() if not name.startswith("encrypted_")}
