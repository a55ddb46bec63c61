"""Admitting, reading, confirming, cancelling and erasing the runs that Redis has."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from regie.live import Live
from regie.live.keys import Scope
from regie.live.records import DecisionRecord, Milestone, NewRun, Refusal, RefusedError, Run
from regie.live.viewers import ViewerId
from regie.runtime.batches import batched
from regie.wire.history import Question
from regie.wire.states import TRANSITIONS

_AT_ONCE = 25
"""About as many runs as one call of a script has the time to cancel or erase."""


class Once(Struct, frozen=True):
    """An idempotency key, and a digest of the request that it came with."""

    key: str
    request: str


class Admission(NewRun, kw_only=True):
    if_busy: Literal["enqueue", "reject", "interrupt", "steer"] = "enqueue"
    backend: bool = True
    least_reservation: int = 0
    after_us: int = 0
    """When the database last saw its thread in use."""
    viewer: ViewerId | None = None
    once: Once | None = None
    admit_by: int | None = None
    """It is refused after this, when its batch may have given the item another run."""
    is_trial: bool = False
    """Only ask what the answer would be."""


class Ruling(Struct):
    """The answer to one pending call, for the run's record and for its history."""

    decision: DecisionRecord
    run: str
    """The run that made the call, which may be a sub-agent's."""
    entry_json: str


class Confirmation(Struct, kw_only=True):
    """`seq` and `pending_json` name the pause that the rulings were checked against."""

    run: str
    seq: int
    pending_json: str
    rulings: list[Ruling]
    detached: bool = False
    viewer: ViewerId | None = None


class _Reply(Struct):
    run: str = ""
    refusal: Refusal | None = None


async def admit(live: Live, admission: Admission) -> str:
    """Admit a run. Returns its id, or that of the earlier run with the same idempotency key."""
    return await _unless_refused(live, "admit", admission)


async def admitted_before(live: Live, once: Once) -> str | None:
    """The run that this very request started."""
    run_id, _, request = (await live.command("GET", live.keys.idempotency(once.key)) or b"").decode().partition(" ")
    return run_id if request == once.request else None


async def confirm(live: Live, confirmation: Confirmation) -> None:
    """Answer a pause. It is refused with `run_not_waiting` if that pause is over."""
    await _unless_refused(live, "confirm", confirmation)


async def get(live: Live, run_id: str) -> Run | None:
    return await live.script("get_run", run_id, Run | None)


async def missing(live: Live, run_ids: Sequence[str]) -> list[str]:
    """Those of these runs that Redis does not have."""
    found = await live.pipeline(("EXISTS", live.keys.run(run_id)) for run_id in run_ids)
    return [run_id for run_id, exists in zip(run_ids, found, strict=True) if not exists]


async def next_message(live: Live, run_id: str) -> Question | None:
    """The oldest steering message that waits for this run, as its sender's own run would have it."""
    if not (packed := await live.command("LINDEX", live.keys.inbox(run_id), 0)):
        return None
    return msgspec.json.decode(msgspec.msgpack.decode(packed)["question_json"], type=Question)


async def timeline(live: Live, run_id: str) -> list[Milestone]:
    lines = await live.command("LRANGE", live.keys.timeline(run_id), 0, -1)
    return [msgspec.json.decode(line, type=Milestone) for line in lines]


async def cancel(live: Live, run_ids: Sequence[str]) -> int:
    """Cancel runs in the order given. Returns how many of them had not ended yet."""
    total = done = 0
    while done < len(run_ids):
        cancelled, seen = await live.script("cancel", run_ids[done : done + _AT_ONCE], tuple[int, int])
        total, done = total + cancelled, done + seen
    return total


async def set_feedback(live: Live, run_id: str, feedback_json: str | None) -> None:
    await live.script(
        "set_feedback", {"run": run_id} | ({"feedback_json": feedback_json} if feedback_json else {}), bool
    )


async def forget(live: Live, lost: Sequence[Run]) -> None:
    """Have runs whose records are gone count against no limit."""
    await live.pipeline(
        ("SREM", live.keys.active(scope, status), run.id)
        for run in lost
        for scope in (Scope.tenant(run.tenant), Scope.owner(run.owner), Scope.agent(run.agent))
        for status in (*TRANSITIONS, "delegated")
    )
    await live.pipeline(("ZREM", live.keys.backlog(run.agent), run.id) for run in lost)


async def erase(live: Live, run_ids: Sequence[str]) -> None:
    """Cancel and erase runs."""
    for batch in batched(run_ids, _AT_ONCE):
        while await live.script("erase", {"runs": batch}, bool):
            pass


async def erase_thread(live: Live, thread: str) -> None:
    """Cancel and erase all that Redis has of a thread, but for the logs of its archived runs."""
    while await live.script("erase", {"thread": thread}, bool):
        pass


async def _unless_refused(live: Live, script: str, arg: Struct) -> str:
    reply = await live.script(script, arg, _Reply)
    if reply.refusal:
        raise RefusedError(reply.refusal)
    return reply.run
