"""Runs, as callers and operators see them: admit, read, list, confirm, cancel."""

import secrets
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from regie.store import Store, threads
from regie.store.records import Refusal, RefusedError, Run
from regie.store.viewers import Seat
from regie.wire.history import Question
from regie.wire.states import Status

_UNCLAIMED_FOR = 60


def new_run_id() -> str:
    return f"run_{secrets.token_hex(12)}"


class NewRun(Struct, kw_only=True, omit_defaults=True):
    """The fields that a run's record starts with."""

    id: str
    tenant: str
    owner: str
    user: str | None = None
    key: str
    agent: str
    history: str
    thread_id: str | None = None
    rewind_to: str | None = None
    background: bool = False
    grace: int
    brief_json: str = "{}"
    metadata_json: str = "{}"


class Admission(Struct, kw_only=True):
    run: NewRun
    question_json: str | None = None
    first_event: str
    title: str
    if_busy: Literal["enqueue", "reject", "interrupt"]
    backend: bool
    least_reservation: int
    viewer: Seat | None
    idempotency_key: str | None
    request_digest: str | None


class Ruling(Struct):
    id: str
    approve: bool
    entry_json: str


class Confirmation(Struct, kw_only=True):
    """`seq` and `pending_json` name the pause that the decisions were checked against, if there was one."""

    run: str
    seq: int | None
    pending_json: str | None
    decisions: list[Ruling]
    digest: str
    key: str
    user: str | None
    viewer: Seat | None


class Query(Struct, kw_only=True):
    scopes: list[str]
    status: Status | None = None
    since_us: int | None = None
    before_us: int | None = None
    limit: int = 20


class Found(Struct):
    runs: list[Run]
    cursor: int | None = None
    """The `before_us` of the next page."""


class Milestone(NamedTuple):
    at: int
    what: str
    detail: str


class _Reply(Struct):
    run: str = ""
    after: int = 0
    refusal: Refusal | None = None


async def admit(store: Store, admission: Admission, question: Question) -> str:
    """The id of the new run, or of the earlier one with the same idempotency key."""
    encoded, place = msgspec.json.encode(question), store.keys.input(admission.run.id)
    if len(encoded) <= threads.PIECE_BYTES:
        admission.question_json = encoded.decode()
    while not (reply := await _unless_refused(store, "admit", admission)).run:
        for piece in threads.pieces(encoded):
            await store.together(("RPUSH", place, piece), ("EXPIRE", place, _UNCLAIMED_FOR))
    return reply.run


async def confirm(store: Store, confirmation: Confirmation) -> int:
    """The number of the event after which the run goes on."""
    return (await _unless_refused(store, "confirm", confirmation)).after


async def get(store: Store, run_id: str) -> Run | None:
    return await store.script("get_run", run_id, Run | None)


async def cancel(store: Store, run_id: str) -> Run | None:
    return await store.script("cancel", run_id, Run | None)


async def find(store: Store, query: Query) -> Found:
    return await store.script("list_runs", query, Found)


async def timeline(store: Store, run_id: str) -> list[Milestone]:
    lines = await store.command("LRANGE", store.keys.timeline(run_id), 0, -1)
    return [msgspec.json.decode(line, type=Milestone) for line in lines]


async def _unless_refused(store: Store, script: str, arg: Struct) -> _Reply:
    reply = await store.script(script, arg, _Reply)
    if reply.refusal:
        raise RefusedError(reply.refusal)
    return reply
