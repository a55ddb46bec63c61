"""What a worker does to the store: claim runs, keep their leases, and write under them.

A write is a list of steps, which `lua/write.lua` applies in order and together.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from regie.store import Store
from regie.store.records import Run, Tokens
from regie.wire.reasons import Reason
from regie.wire.states import Status

LOST, UNWATCHED, BACKOFF = "lost", "unwatched", "backoff"
"""Verdicts on a write. Any other names a budget that is spent, or starts with "error"."""


class Step(Struct, tag_field="step", omit_defaults=True):
    pass


class Events(Step, tag="events"):
    events: list[str]


class Record(Step, tag="record"):
    entry_json: str


class OpenTurn(Step, tag="open_turn"):
    """Reserves a call's worst case. The rest lets the store estimate the call, should it be cut short."""

    number: int
    model: str
    reservation: int
    prompt: Tokens
    output_price: float
    max_tokens: int


class PromptCounted(Step, tag="prompt_counted"):
    prompt: Tokens


class FirstToken(Step, tag="first_token"):
    pass


class CloseTurn(Step, tag="close_turn"):
    tokens: Tokens | None = None
    unbilled: bool = False
    text: str | None = None
    reset: Reason | None = None


class Retry(Step, tag="retry"):
    """`backoff` is how many milliseconds every worker leaves the model alone."""

    reason: Reason
    model: str
    backoff: int


class StartedCall(Struct):
    tool: str
    entry_json: str


class StartCalls(Step, tag="start_calls"):
    calls: list[StartedCall]


class CallEnded(Step, tag="call_ended"):
    tool: str
    outcome: Literal["ok", "error", "denied"]


class Pause(Step, tag="pause"):
    pending_json: str


class Requeue(Step, tag="requeue"):
    why: Literal["handover", "backoff"]


class Finish(Step, tag="finish"):
    status: Status
    stop_reason: str | None = None
    error: Reason | None = None
    detail: str | None = None
    output_json: str | None = None


Write = tuple[str, str, int, Sequence[str], Sequence[Step]]
"""Run, lease, the write's number, and the events that follow the steps."""


class Claim(Struct, kw_only=True):
    worker: str
    lease: str
    models: Mapping[str, str]
    """The worker's agents, each with its model."""
    limit: int
    has_suspect: bool


async def claim(store: Store, wanted: Claim, *, wait: float = 0) -> list[Run]:
    """With `wait`, it first blocks for up to that many seconds, until there may be work or `stop_waiting` is called."""
    wake_up = ("BLPOP", *map(store.keys.wake, [*wanted.models, wanted.worker]), wait)
    return await store.script("claim", wanted, list[Run], after=wake_up if wait else None)


async def stop_waiting(store: Store, worker: str) -> None:
    await store.together(("LPUSH", store.keys.wake(worker), ""), ("EXPIRE", store.keys.wake(worker), 1))


async def renew(store: Store, held: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    """Of these runs and leases, the ones that are lost."""
    return await store.script("renew", held, list[tuple[str, str]])


async def write(store: Store, writes: list[Write]) -> dict[int, str]:
    """The verdicts of the writes that have one, by their place in the list."""
    return dict(await store.script("write", writes, list[tuple[int, str]]))


def revocations(message: bytes) -> Iterator[list[str]]:
    """What a worker's channel carries: runs, each with the lease that has been taken from it."""
    return (pair.split() for pair in message.decode().split("\0"))
