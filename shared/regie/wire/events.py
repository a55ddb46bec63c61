"""The events of a run, and their form on the wire.

A frame is `id: <run>:<number>`, `event: <name>` and `data: <one line of JSON>`. Redis adds the id as it
appends the frame to the run's log; from there to the client it is bytes.
"""

import re
from collections.abc import Iterator
from typing import Any, ClassVar, Literal, NamedTuple, Self

import msgspec
from msgspec import UNSET, Struct, UnsetType

from regie.wire import jsontext
from regie.wire.states import Status


class Event(Struct, frozen=True):
    event: ClassVar[str]

    def encode(self) -> str:
        """The frame, less its id."""
        return f"event: {self.event}\ndata: {jsontext.dumps(self)}\n\n"


class RunStarted(Event, frozen=True):
    """Always first, and written at admission."""

    event = "run"
    run_id: str
    thread_id: str | None
    agent: str


WaitReason = Literal["worker", "limit", "budget", "provider", "thread", "approval", "paused"]


class Queued(Event, frozen=True):
    """The run has to wait, at this place among those that wait for the same reason. It has no id and is not stored."""

    event = "queued"
    position: int
    reason: WaitReason = "worker"


class Turn(Event, frozen=True):
    """A model call starts."""

    event = "turn"
    turn: int


class Thinking(Event, frozen=True):
    """A piece of summarised reasoning, for agents with `show_thinking`."""

    event = "thinking"
    text: str


class Text(Event, frozen=True):
    """A piece of the answer."""

    event = "text"
    text: str


class Citation(Event, frozen=True):
    """A source for `text`, which has just been sent."""

    event = "citation"
    text: str
    citation: dict[str, Any]


class Reset(Event, frozen=True):
    """Drop what came since that `turn` event: the call is being made again, or was refused."""

    event = "reset"
    turn: int
    reason: str


class ToolUse(Event, frozen=True, omit_defaults=True):
    """The model calls a tool. `server` marks one that the model's provider runs."""

    event = "tool_use"
    id: str
    name: str
    input: dict[str, Any]
    server: bool = False


class Progress(Event, frozen=True, omit_defaults=True):
    """From a tool (`id`, `name`, `message`, `data`), or how many `characters` of output are written."""

    event = "progress"
    id: str | None = None
    name: str | None = None
    message: str | None = None
    data: dict[str, Any] | None = None
    characters: int | None = None


class ToolResult(Event, frozen=True):
    """A call has its result. `content` is there only for tools with `show_result`, `input` if that was edited."""

    event = "tool_result"
    id: str
    name: str
    is_error: bool
    content: str | list[dict[str, Any]] | UnsetType = UNSET
    denied: Literal[True] | UnsetType = UNSET
    input: dict[str, Any] | UnsetType = UNSET


class PendingCall(Struct, frozen=True, omit_defaults=True):
    """A call that waits for the caller. With `approver` "backend", only an API key may answer it."""

    id: str
    name: str
    input: dict[str, Any]
    needs: Literal["approval", "result"]
    approver: Literal["user", "backend"] = "user"
    error: str | None = None
    """Why the tool refused the last answer's edit, so that the call waits again."""


class ConfirmRequired(Event, frozen=True):
    """The run pauses until these calls are answered. `done` follows, with status `waiting`."""

    event = "confirm_required"
    calls: list[PendingCall]


class Steer(Event, frozen=True, omit_defaults=True):
    """The model is given a steering message from here on; or not, if the agent has `blocked` it with these words."""

    event = "steer"
    text: str
    blocked: str | None = None


class Omitted(Event, frozen=True, omit_defaults=True):
    """The model is not sent something that the thread has, for a stable `reason`.

    It is the `block` of a run's input, or of the result of its call `call_id`; or all before that run; or as
    `message` says.
    """

    event = "omitted"
    reason: str
    message: str
    run_id: str | None = None
    call_id: str | None = None
    block: int | None = None


class FileMade(Event, frozen=True):
    """The model's code has made a file, which `/v1/files/{id}/content` serves."""

    event = "file"
    id: str
    name: str
    media_type: str
    size: int


class Usage(Event, frozen=True):
    """What one model call cost or, in `done`, the whole run. A call that was cut short is `estimated`."""

    event = "usage"
    input_tokens: int = 0
    output_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0
    cost_usd: float = 0.0
    estimated: bool = False
    model: str | UnsetType = UNSET


class Result(Event, frozen=True):
    """The structured output, validated against the agent's model."""

    event = "result"
    output: Any


class Error(Event, frozen=True):
    """The run failed, for a stable `reason`. `done` follows."""

    event = "error"
    reason: str
    message: str


class Done(Event, frozen=True):
    """The last event of a stream. `next_run_id` answers a steering message that came too late for this run."""

    event = "done"
    status: Status
    stop_reason: str | None
    usage: Usage
    next_run_id: str | UnsetType = UNSET


EVENTS = {kind.event: kind for kind in Event.__subclasses__()}
_DECODERS = {name.encode(): msgspec.json.Decoder(kind) for name, kind in EVENTS.items()}
_FRAME = re.compile(rb"^(?:id: (.*)\n)?event: (.*)\ndata: (.*)\n\n", re.MULTILINE)


class Frame(NamedTuple):
    id: str | None
    event: Event


def decode(frames: bytes) -> Iterator[Frame]:
    """The events in whole frames. Comments, and events that this release does not know, are passed over."""
    for event_id, name, data in _FRAME.findall(frames):
        if decoder := _DECODERS.get(name):
            yield Frame(event_id.decode() or None, decoder.decode(data))


class EventId(NamedTuple):
    run: str
    number: int

    @classmethod
    def parse(cls, text: str) -> Self | None:
        match = re.fullmatch(r"(run_[0-9a-f]+):([0-9]{1,12})", text.strip())
        return cls(match[1], int(match[2])) if match else None
