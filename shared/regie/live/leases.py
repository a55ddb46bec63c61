"""What a worker does in Redis: claim runs, keep their leases, and write under them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from regie.live import Live, bundle
from regie.live.records import Run
from regie.live.steps import Step


class Claim(Struct, kw_only=True):
    worker: str
    lease: str
    lease_ms: int
    models: Mapping[str, str]
    """The worker's agents, each with its model; or with "", if that is known only once the run has begun."""
    limit: int
    background_limit: int
    """No background run is taken once the claim has so many of any kind."""


class Unarchived(Struct):
    run: Run
    entries_json: list[str] = []


class Claimed(Struct):
    """If Redis has little of a run's history, all of that comes with it, which spares the worker two reads."""

    run: Run
    question_json: str | None = None
    earlier: list[Unarchived] = []


class Write(NamedTuple):
    run: str
    lease: str
    number: int
    """One more than the run's write before. By it, Redis tells a repeat, and writes that it has forgotten."""
    events: Sequence[str]
    """They follow the steps."""
    steps: Sequence[Step]


class Verdict(Struct, frozen=True):
    """Why a write, or one step of it, was not applied.

    `lost`: the lease is gone, also when the run is held back in the queue. `unwatched`: the run has no viewer.
    `steered`: a message waits in its inbox. `resting`: the model is under a pause.
    `over_budget`: `detail` names the budget, and a daily one's size. `error`: `detail` names the script's fault.
    `lowered` by a budget and `capped` by `max_cost` are no refusals: the turn is open, with `detail` as `max_tokens`.
    """

    kind: Literal["lost", "unwatched", "steered", "resting", "over_budget", "lowered", "capped", "error"]
    detail: str = ""
    place: int = 0


async def claim(live: Live, wanted: Claim, *, wait: float = 0) -> list[Claimed]:
    """Take runs from the queue. With `wait`, first block for up to that many seconds, until there may be some."""
    wake_up = ("BLPOP", *map(live.keys.wake, [*wanted.models, wanted.worker]), wait)
    return await live.script("claim", wanted, list[Claimed], after=wake_up if wait else None)


async def stop_waiting(live: Live, worker: str) -> None:
    """End the wait of a worker's `claim`."""
    await live.together(("LPUSH", live.keys.wake(worker), ""), ("EXPIRE", live.keys.wake(worker), 1))


async def renew(live: Live, held: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    """Renew these runs' leases. Returns the ones that are lost."""
    return await live.script("renew", {"held": held, "lease_ms": live.lease_ms}, list[tuple[str, str]])


async def write(live: Live, writes: list[Write]) -> dict[int, Verdict]:
    """Apply writes. Returns the verdicts of those that have one, by their place in the list."""
    verdicts: dict[int, Verdict] = {}
    done = 0
    while done < len(writes):
        found, seen = await live.script("write", writes[done:], tuple[list[Verdict], int])
        verdicts |= {done + verdict.place: _explained(verdict) for verdict in found}
        done += seen
    return verdicts


def _explained(verdict: Verdict) -> Verdict:
    is_fault = verdict.kind == "error"
    return replace(verdict, detail=bundle.script("write").explain(verdict.detail)) if is_fault else verdict


def revocations(message: bytes) -> Iterator[list[str]]:
    """What a worker's channel carries: runs, each with the lease that has been taken from it."""
    return (pair.split() for pair in message.decode().split("\0"))
