"""The steps of a worker's write. `lua/lib/steps.lua` applies them in order and together."""

from typing import Literal

from msgspec import Struct

from regie.live.records import NewRun, Tokens
from regie.wire.reasons import Reason
from regie.wire.states import Status


class Step(Struct, tag_field="step", omit_defaults=True):
    @property
    def effort(self) -> int:
        """Roughly what it costs Redis, in writes of one delta."""
        return 2


class Events(Step, tag="events"):
    events: list[str]


class Record(Step, tag="record"):
    entry_json: str


class OpenTurn(Step, tag="open_turn"):
    """Reserves a model call's worst case. The rest lets Redis estimate the call, should it be cut short."""

    number: int
    model: str
    reservation: int
    prompt: Tokens
    output_price: float
    max_tokens: int
    least_max_tokens: int | None = None
    """How far a budget that is nearly spent may lower `max_tokens`, and with it the reservation."""
    max_cost: int | None = None
    """What the whole run may cost."""
    again: bool = False
    """It follows a failed call, after which the run has waited by itself."""
    has_fallback: bool = False
    """Whether the run would rather try another model than wait out a pause."""
    deferred: str | None = None
    """The id of a call that is stored for a provider's batch. The run leaves its worker until that has answered."""
    takes_messages: bool = False
    """Whether steering messages may come before it. If any waits, it does not open."""


class RateLimit(Struct):
    """One of the provider's limits for a minute, which is full again in so many milliseconds."""

    limit: int
    remaining: int
    full_in: int


class Accepted(Step, tag="accepted"):
    """The provider has taken the call, counted its prompt, and told what is left of its limits."""

    prompt: Tokens
    limits: dict[str, RateLimit]


class Draft(Step, tag="draft"):
    """The open turn's text since its last draft."""

    text: str


class FirstToken(Step, tag="first_token"):
    pass


class CloseTurn(Step, tag="close_turn"):
    """Settles a model call. With neither `text` nor `reset`, the text that was sent stays, as a partial answer."""

    tokens: Tokens | None = None
    """What the call used. Without it the call was cut short, and is estimated unless it is `unbilled`."""
    unbilled: bool = False
    text: str | None = None
    """The text of a whole answer."""
    reset: Reason | None = None
    """The reason to take the call's text back."""


class Retry(Step, tag="retry"):
    """Counts a failed model call. `backoff` is how many milliseconds the provider wants less traffic for."""

    reason: Reason
    model: str
    backoff: int


class StartedCall(Struct):
    tool: str
    entry_json: str


class StartCalls(Step, tag="start_calls"):
    calls: list[StartedCall]
    charges: str = ""

    def __post_init__(self) -> None:
        self.charges = " ".join(sorted({f"tool:{call.tool}" for call in self.calls}))


class CallEnded(Step, tag="call_ended"):
    tool: str
    outcome: Literal["ok", "error", "denied"]


class Screened(Step, tag="screened"):
    """Puts the message that has passed `on_input` in the place of the one that was sent. Without one, none is kept."""

    question_json: str | None = None
    title: str | None = None


class MessageTaken(Step, tag="message_taken"):
    """Takes the oldest steering message out of the inbox."""


class Relay(Step, tag="relay"):
    """Sends a sub-agent's event to the viewers of its root."""

    event: str


class Delegate(Step, tag="delegate"):
    """Starts children, and gives the run up until they are at rest."""

    children: list[NewRun]
    max_cost: int | None = None
    wrapped: bool = False

    @property
    def effort(self) -> int:
        return 10 * len(self.children)


class Pause(Step, tag="pause"):
    pending_json: str


class Requeue(Step, tag="requeue"):
    """Gives the run back, to be claimed again after `rest` milliseconds."""

    why: Literal["handover", "backoff"]
    rest: int | None = None


class Confined(Step, tag="confined"):
    """The run waits for its trial, and its clock stands still."""


class OnTrial(Step, tag="on_trial"):
    charges: str
    crowd: int


class Cleared(Step, tag="cleared"):
    """The run has come through what it had lost workers in."""

    charges: str


class Finish(Step, tag="finish"):
    """Ends the run. `detail` is added to the usual message of its `error`, and `message` takes its place."""

    status: Status
    stop_reason: str | None = None
    error: Reason | None = None
    detail: str | None = None
    message: str | None = None
    output_json: str | None = None
    result: str | None = None
    """What a sub-agent's parent is given."""
