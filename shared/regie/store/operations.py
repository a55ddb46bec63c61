"""What an operator does, across tenants: find, inspect and cancel runs, and pause tenants and agents."""

import re
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import Annotated, Literal, Self

from msgspec import Struct
from msgspec.structs import replace
from pydantic import Field, StringConstraints, model_validator

from regie.errors import SetupError
from regie.settings import TENANT_NAME
from regie.store import Store, lookup, runs
from regie.store.keys import Scope
from regie.store.records import Owner, Run
from regie.wire.states import TRANSITIONS
from regie.wire.views import Page, RunView, moment

Kind = Literal["tenant", "agent"]
_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_BATCH = 50
"""Runs cancelled in one script call, during which Redis serves nobody else."""


class NotFoundError(SetupError):
    def __init__(self, kind: Kind | Literal["run"], name: str) -> None:
        super().__init__(f"There is no {kind} {name!r}.")
        self.kind = kind


class Selection(lookup.Criteria):
    """The runs that meet all the conditions given."""

    tenant: _Name | None = None
    agent: _Name | None = None
    user: _Name | None = Field(default=None, description="Needs `tenant`.")

    @model_validator(mode="after")
    def _a_user_has_a_tenant(self) -> Self:
        if self.user and not self.tenant:
            raise ValueError("a user is known only within a tenant: name the tenant too")
        return self

    @property
    def is_everything(self) -> bool:
        return not any(getattr(self, name) for name in Selection.model_fields)


class Step(Struct):
    """`what` is a status, `started`, `turn`, `reset`, `tool`, `tool_<outcome>`, `confirmed`, or why it was requeued."""

    at: datetime
    what: str
    detail: str


class RunReport(Struct):
    """`key` is the id of the API key behind the run."""

    run: RunView
    key: str
    retries: int
    timeline: list[Step]


async def find(store: Store, selection: Selection, limit: int, before_us: int | None = None) -> Page[RunView]:
    return await lookup.page(store, await _query(store, selection, limit, before_us))


async def report(store: Store, run_id: str) -> RunReport:
    run = await _run(store, run_id)
    steps = [Step(moment(at), what, detail) for at, what, detail in await runs.timeline(store, run.id)]
    return RunReport(RunView.of(run), run.key, run.retries, steps)


async def cancel(store: Store, run_ids: Sequence[str]) -> int:
    """How many of them had not ended yet. If one is unknown, none is cancelled."""
    return await store.script("cancel_runs", [(await _run(store, run_id)).id for run_id in run_ids], int)


async def cancel_selected(store: Store, selection: Selection) -> int:
    """How many were cancelled. Runs that are admitted meanwhile are left alone."""
    query, total = await _query(store, selection, _BATCH, (await store.now() + 1) * 1000), 0
    while True:  # A run can change its status between two walks, and so be missed by both.
        counts = [await store.script("cancel_runs", ids, int) async for ids in _unended(store, query)]
        if not any(counts):
            return total
        total += sum(counts)


async def set_paused(store: Store, kind: Kind, name: str, *, paused: bool) -> str:
    """Returns the name as it is stored. Workers start none of its runs while it is paused."""
    name = await (_tenant if kind == "tenant" else _agent)(store, name)
    await store.command("SADD" if paused else "SREM", store.keys.paused(), getattr(Scope, kind)(name))
    return name


async def _unended(store: Store, query: runs.Query) -> AsyncIterator[list[str]]:
    """Queued ones first, so that a slot which a cancel frees starts none of the others."""
    for status in (status for status in TRANSITIONS if query.status in (None, status)):
        cursor = query.before_us
        while cursor:
            page = await runs.find(store, replace(query, status=status, before_us=cursor))
            yield [run.id for run in page.runs]
            cursor = page.cursor


async def _query(store: Store, selection: Selection, limit: int, before_us: int | None) -> runs.Query:
    scopes = [Owner(await _tenant(store, selection.tenant), selection.user).scope] if selection.tenant else []
    scopes += [Scope.agent(await _agent(store, selection.agent))] if selection.agent else []
    return selection.query(scopes or [Scope.fleet()], limit, before_us)


async def _run(store: Store, run_id: str) -> Run:
    if not (run := await runs.get(store, run_id.strip().lower())):
        raise NotFoundError("run", run_id)
    return run


async def _tenant(store: Store, given: str) -> str:
    """The tenant of an identity provider's users has no key, and is known by its runs."""
    name, keys = given.strip().lower(), store.keys
    scope = Scope.tenant(name)
    signs = ("SISMEMBER", keys.tenants(), name), ("SISMEMBER", keys.paused(), scope), ("EXISTS", keys.runs(scope))
    if not re.fullmatch(TENANT_NAME, name) or not any(await store.together(*signs)):
        raise NotFoundError("tenant", given)
    return name


async def _agent(store: Store, given: str) -> str:
    if not (agent := (await lookup.agents(store)).get(given.strip().lower())):
        raise NotFoundError("agent", given)
    return agent.name
