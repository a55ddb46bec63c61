"""What the translated streams share: not all can take text back, and their clients take any end for success."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from regie.live.records import DecisionRecord
from regie.wire import jsontext
from regie.wire.events import (
    Citation,
    ConfirmRequired,
    Done,
    Error,
    Event,
    EventId,
    Omitted,
    PendingCall,
    Reset,
    Text,
    Thinking,
    ToolResult,
    ToolUse,
    Turn,
    decode,
)
from regie.wire.states import Status
from regie_gateway.http.openapi import Responses
from regie_gateway.relay.streaming import Dialect

Prose = type[Text] | type[Thinking]
Chunks = Iterator[str]

HIDDEN = {"hidden": True}
"""Stands for the output of a tool without `show_result`."""
FAILED = "The tool failed."
UNFINISHED = "The run ended before this call had a result."

BROKE_OFF = "\n\n[The answer broke off here.]\n\n"
"""Ends the text of a model call that failed or was refused, for clients that go on showing it."""

_ID = re.compile(rb"^id: (.*)$", re.MULTILINE)
_CUT = Error("interrupted", "The server ended this stream before the answer was complete. Resume it.")
_KEEP_ALIVE = b": ping\n\n"


def frame(chunk: dict[str, Any]) -> str:
    return f"data: {jsontext.dumps(chunk)}\n\n"


def responses(description: str) -> Responses:
    """A translated stream, as OpenAPI describes it."""
    item = {"type": "object", "required": ["data"], "properties": {"data": {"type": "string"}}}
    return {200: {"description": description, "content": {"text/event-stream": {"itemSchema": item}}}}


def answerable(pending: Sequence[PendingCall], *, by_backend: bool) -> bool:
    """Pending calls are answered all at once, so one that is the backend's makes them all so."""
    return by_backend or all(call.approver == "user" for call in pending)


class Translation(Dialect, ABC):
    """Keeps track of the open text and the open calls. A subclass has the words."""

    resumable: ClassVar[bool] = False

    def __init__(
        self,
        run_id: str,
        *,
        backend: bool,
        replay_to: int = 0,
        supplied: Sequence[str] = (),
        handed_down: Sequence[DecisionRecord] = (),
    ) -> None:
        """Events up to `replay_to` are in the log already. `supplied` has the calls whose results the client sent.

        `handed_down` has the client's approvals and denials of sub-agents' calls.
        """
        self.run_id, self.backend = run_id, backend
        self.turn = 0
        self.pending: list[PendingCall] = []
        self._replay_to, self._supplied, self._handed_down = replay_to, supplied, handed_down
        self._held: list[Event] = []
        self._open_calls: dict[str, ToolUse] = {}
        self._error: Error | None = None
        self._said: list[Event] = []
        """What the client has of this model call: its calls, its citations, and the first piece of each prose."""
        self._prose: Prose | None = None
        self._parts = 0
        self._delta_head = ""

    @abstractmethod
    def open_prose(self, kind: Prose) -> Chunks: ...

    @abstractmethod
    def delta(self, kind: Prose) -> dict[str, Any]:
        """The chunk for a piece of the open prose, less its `delta`."""

    @abstractmethod
    def close_prose(self, kind: Prose) -> Chunks: ...

    @abstractmethod
    def word(self, event: Event) -> Chunks:
        """Any event that is neither prose nor an ending. One that the protocol has no word for is passed over."""

    @abstractmethod
    def take_back(self) -> Chunks:
        """Make the client drop what came since the turn began, if it can."""

    @abstractmethod
    def finish(self, done: Done) -> Chunks: ...

    @abstractmethod
    def fail(self, error: Error, done: Done | None) -> Chunks:
        """Without `done`, it is only this stream that fails."""

    @property
    def part_id(self) -> str:
        return f"{self.run_id}-{self.turn}-{self._parts}"

    def translate(self, frames: bytes) -> bytes:
        chunks: list[str] = []
        for event in self._standing(frames):
            if type(event) is self._prose:
                chunks.append(self.piece(event.text))
            else:
                chunks += self._say(event)
        return "".join(chunks).encode() or _KEEP_ALIVE

    def interrupted(self) -> bytes:
        return "".join([*self._end_prose(), *self.fail(_CUT, None)]).encode()

    def piece(self, text: str) -> str:
        """The chunk that adds this to the open prose."""
        return f"{self._delta_head}{jsontext.dumps(text)}}}\n\n"

    def _standing(self, frames: bytes) -> list[Event]:
        """The events, less those that a `reset` takes back. A replay holds a turn until it knows its fate."""
        held = self._held
        for _, event in decode(frames):
            if type(event) is Reset:
                begun = max((index + 1 for index, one in enumerate(held) if type(one) is Turn), default=0)
                held[begun:] = [one for one in held[begun:] if type(one) is Omitted]  # What is left out stays so.
            held.append(event)
        if self._replay_to and (ids := _ID.findall(frames)):  # Also those of events that `decode` does not know.
            place = EventId.parse(ids[-1].decode())
            if place and place.number >= self._replay_to:
                self._replay_to = 0
        settled = len(held)
        if self._replay_to and held and type(held[-1]) is not Done:
            settled = max((index for index, event in enumerate(held) if type(event) is Turn), default=0)
        self._held = held[settled:]
        return held[:settled]

    def _say(self, event: Event) -> Chunks:
        if isinstance(event, Text | Thinking | Turn | ToolUse | Done):
            yield from self._end_prose()
        if isinstance(event, Text | Thinking | ToolUse | Citation):
            self._said.append(event)
        match event:
            case Text() | Thinking():
                yield from self._begin_prose(type(event))
                yield self.piece(event.text)
            case Turn(turn) if turn != self.turn:
                self._said = []
                yield from self._settle_handed_down(went_on=True)
                yield from self.word(event)
                self.turn, self._parts = turn, 0
            case Reset() if self._said:
                yield from self._retract()
            case Turn() | Reset():
                pass
            case ToolUse():
                self._open_calls[event.id] = event
                yield from self.word(event)
            case ToolResult():
                self._open_calls.pop(event.id, None)
                yield from () if event.id in self._supplied else self.word(event)
            case ConfirmRequired(calls):
                self.pending = calls  # Only a `done` shows that they have not been answered since.
            case Error():
                self._error = event
            case Done():
                yield from self._end(event)
            case _:
                yield from self.word(event)

    def _begin_prose(self, kind: Prose) -> Chunks:
        self._prose = kind
        self._parts += 1
        self._delta_head = frame(self.delta(kind)).removesuffix("}\n\n") + ',"delta":'
        yield from self.open_prose(kind)

    def _end_prose(self) -> Chunks:
        if kind := self._prose:
            self._prose = None
            yield from self.close_prose(kind)

    def _settle_handed_down(self, *, went_on: bool) -> Chunks:
        """End the sub-agents' calls, whose results are not among this run's events."""
        decisions, self._handed_down = self._handed_down, ()
        for decision in decisions:
            id, name = decision.id, decision.tool or ""
            if not decision.approve:
                yield from self.word(ToolResult(id, name, True, denied=True))
            else:
                yield from self.word(ToolResult(id, name, False) if went_on else ToolResult(id, name, True, UNFINISHED))

    def _end(self, done: Done) -> Chunks:
        yield from self._settle_handed_down(went_on=done.status in (Status.WAITING, Status.COMPLETED))
        if done.status.ended:
            for call in self._open_calls.values():
                yield from self.word(ToolResult(call.id, call.name, True, UNFINISHED))
        yield from self.fail(self._error, done) if self._error else self.finish(done)

    def _retract(self) -> Chunks:
        """End the cut part visibly, even where it is then taken back: a page may only add up the deltas."""
        if any(type(event) is Text for event in self._said):
            yield from [self.piece(BROKE_OFF)] if self._prose is Text else self._say(Text(BROKE_OFF))
        yield from self._end_prose()
        said, self._said = self._said, []
        for call in said:
            if isinstance(call, ToolUse) and call.id in self._open_calls:
                del self._open_calls[call.id]
                yield from self.word(ToolResult(call.id, call.name, True, BROKE_OFF.strip()))
        yield from self.take_back()
