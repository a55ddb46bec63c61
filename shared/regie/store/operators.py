"""What an operator does, across tenants: find, inspect and cancel runs, and pause tenants and agents."""

import dataclasses
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Literal, Self

from msgspec import Struct
from pydantic import Field, StringConstraints, model_validator

from regie.db import runs as db_runs
from regie.db import tenants as db_tenants
from regie.db.runs import Filter
from regie.errors import SetupError
from regie.live import fleet
from regie.live import runs as live_runs
from regie.settings import TENANT_NAME
from regie.store import Store, runs, tenants
from regie.wire.states import TRANSITIONS
from regie.wire.views import Page, RunView, moment

Kind = Literal["tenant", "agent"]
_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_PAGE = 500


class NotFoundError(SetupError):
    def __init__(self, kind: Kind | Literal["run"], name: str) -> None:
        super().__init__(f"There is no {kind} {name!r}.")
        self.kind = kind


class Selection(runs.Criteria):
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
        return all(getattr(self, name) in (None, []) for name in Selection.model_fields)


class MilestoneView(Struct):
    """`what` is a status, `started`, `turn`, `reset`, `tool`, `tool_<outcome>`, `confirmed`, or why it was requeued."""

    at: datetime
    what: str
    detail: str


class RunReport(Struct):
    """`key` is the id of the API key behind the run."""

    run: RunView
    key: str
    retries: int
    timeline: list[MilestoneView]


async def find(store: Store, selection: Selection, limit: int, cursor: str | None = None) -> Page[RunView]:
    return await runs.page(store, await as_filter(store, selection), limit, cursor)


async def report(store: Store, run_id: str) -> RunReport:
    run, timeline = await runs.get_with_timeline(store, run_id.strip().lower())
    if not run:
        raise NotFoundError("run", run_id)
    milestones = [MilestoneView(moment(at), what, detail) for at, what, detail in timeline]
    return RunReport(run.view(), run.key, run.retries, milestones)


async def cancel(store: Store, run_ids: Sequence[str]) -> int:
    """Cancel runs, or none of them if one is unknown. Returns how many had not ended yet."""
    for run_id in run_ids:
        if not await runs.get(store, run_id.strip().lower()):
            raise NotFoundError("run", run_id)
    return await live_runs.cancel(store.live, [run_id.strip().lower() for run_id in run_ids])


async def cancel_selected(store: Store, selection: Selection) -> int:
    """Cancel every match that has not ended, and return how many. Runs that are admitted meanwhile are left alone."""
    wanted, now_us = await as_filter(store, selection), (await store.live.now() + 1) * 1000
    wanted = dataclasses.replace(wanted, until_us=now_us if wanted.until_us is None else min(wanted.until_us, now_us))
    total = 0
    while cancelled := await _cancel_round(store, wanted):  # A run that changes its status can be missed by one round.
        total += cancelled
    return total


async def set_paused(store: Store, kind: Kind, name: str, *, paused: bool) -> str:
    """Have workers start none of its runs, or again. Returns the name as it is stored."""
    if kind == "tenant":
        await tenants.set_tenant_paused(store, name := await _tenant(store, name), paused)
    else:
        await tenants.set_agent_paused(store, name := await _agent(store, name), paused)
    return name


async def _cancel_round(store: Store, wanted: Filter) -> int:
    """Queued runs go first, so that a slot which a cancel frees starts none of the others."""
    await store.archiver.catch_up()
    cancelled = 0
    for status in (status for status in TRANSITIONS if wanted.status in (None, status)):
        async for run_ids in db_runs.all_ids(store.db, dataclasses.replace(wanted, status=status), _PAGE):
            cancelled += await live_runs.cancel(store.live, run_ids)
    return cancelled


async def as_filter(store: Store, selection: Selection) -> Filter:
    tenant = selection.tenant and await _tenant(store, selection.tenant)
    return selection.filter(tenant, selection.user, [await _agent(store, selection.agent)] if selection.agent else None)


async def _tenant(store: Store, given: str) -> str:
    """The tenant of an identity provider's users has no key, and is known once a run of it is archived."""
    await store.archiver.catch_up()
    if not re.fullmatch(TENANT_NAME, name := given.strip().lower()) or not await db_tenants.get(store.db, name):
        raise NotFoundError("tenant", given)
    return name


async def _agent(store: Store, given: str) -> str:
    """An agent that has left the catalogue is known by its runs."""
    if agent := (await fleet.agents(store.live)).get(given.strip().lower()):
        return agent.name
    if not (await db_runs.page(store.db, Filter(agents=[given.strip()]), 1, None))[0]:
        raise NotFoundError("agent", given)
    return given.strip()
