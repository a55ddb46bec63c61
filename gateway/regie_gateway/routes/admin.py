"""The operator's API, across all tenants. The console is built on it."""

from collections.abc import Awaitable
from typing import Annotated, Self, TypeVar

import structlog
from fastapi import Query, Response
from msgspec import Struct
from pydantic import Field, StrictBool, model_validator

from regie.live import counters
from regie.store import operators, overview, tenants
from regie.store.operators import Kind, NotFoundError, RunReport, Selection
from regie.wire.views import Page, RunView
from regie_gateway.http import guard
from regie_gateway.http.context import CurrentContext, RequestContext
from regie_gateway.http.openapi import answers
from regie_gateway.http.paging import Paging
from regie_gateway.http.problems import Problem
from regie_gateway.http.replies import reply
from regie_gateway.http.requests import MAX_NAME, Body

T = TypeVar("T")
log = structlog.get_logger()

router = guard.router("operators", guard.Access.ADMINS)


class Listing(Paging, Selection):
    pass


class BulkCancelRequest(Body, Selection):
    all: StrictBool = Field(default=False, description="Needed to cancel with no filter at all.")

    @model_validator(mode="after")
    def _everything_is_meant(self) -> Self:
        if self.is_everything and not self.all:
            raise ValueError("give a filter or, to cancel every run of every tenant, all: true")
        return self


class CancelledView(Struct):
    cancelled: int


class PausedView(Struct):
    name: str
    paused: bool


@router.get("/v1/admin/overview", responses=answers(overview.Overview))
async def admin_overview(context: CurrentContext) -> Response:
    """Queues, processes and today's spending."""
    return reply(await overview.read(context.store))


@router.get("/v1/admin/series", responses=answers(Page[counters.Minute]))
async def admin_series(
    context: CurrentContext, minutes: Annotated[int, Query(ge=1, le=counters.MAX_MINUTES)] = 60
) -> Response:
    """Throughput, errors, time to first token and spending by the minute, oldest first."""
    return reply(Page(await counters.recent_minutes(context.live, minutes)))


@router.get("/v1/admin/tenants", responses=answers(tenants.TenantPage))
async def admin_tenants(
    context: CurrentContext,
    search: Annotated[str, Query(max_length=MAX_NAME, description="Part of a name.")] = "",
    limit: Annotated[int, Query(ge=1, le=50)] = 20,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> Response:
    """Tenants against their limits: paused ones first, then the most recently served."""
    return reply(await tenants.page(context.store, limit, offset, search))


@router.get("/v1/admin/runs", responses=answers(Page[RunView]))
async def admin_list_runs(wanted: Annotated[Listing, Query()], context: CurrentContext) -> Response:
    """Every tenant's runs, newest first."""
    return reply(await _found(operators.find(context.store, wanted, wanted.limit, wanted.cursor)))


@router.post("/v1/admin/runs/cancel", responses=answers(CancelledView))
async def admin_cancel_runs(body: BulkCancelRequest, context: CurrentContext) -> Response:
    """Cancel every run that matches and has not ended."""
    count = await _found(operators.cancel_selected(context.store, body))
    log.info("an operator cancelled runs", key=context.caller.key, tenant=body.tenant, agent=body.agent, runs=count)
    return reply(CancelledView(count))


@router.get("/v1/admin/runs/{run_id}", responses=answers(RunReport))
async def admin_get_run(run_id: str, context: CurrentContext) -> Response:
    """A run, with its timeline of turns, tools and takeovers."""
    return reply(await _found(operators.report(context.store, run_id)))


@router.post("/v1/admin/runs/{run_id}/cancel", responses=answers(CancelledView))
async def admin_cancel_run(run_id: str, context: CurrentContext) -> Response:
    """A run that has ended stays as it is, and does not count."""
    count = await _found(operators.cancel(context.store, [run_id]))
    log.info("an operator cancelled runs", key=context.caller.key, run_id=run_id, runs=count)
    return reply(CancelledView(count))


@router.post("/v1/admin/agents/{agent}/pause", responses=answers(PausedView))
async def admin_pause_agent(agent: str, context: CurrentContext) -> Response:
    """Start none of its runs. Those that are running go on, and new ones queue."""
    return await _set_paused(context, "agent", agent, paused=True)


@router.post("/v1/admin/agents/{agent}/resume", responses=answers(PausedView))
async def admin_resume_agent(agent: str, context: CurrentContext) -> Response:
    return await _set_paused(context, "agent", agent, paused=False)


@router.post("/v1/admin/tenants/{tenant}/pause", responses=answers(PausedView))
async def admin_pause_tenant(tenant: str, context: CurrentContext) -> Response:
    """Start none of its runs. Those that are running go on, and new ones queue."""
    return await _set_paused(context, "tenant", tenant, paused=True)


@router.post("/v1/admin/tenants/{tenant}/resume", responses=answers(PausedView))
async def admin_resume_tenant(tenant: str, context: CurrentContext) -> Response:
    return await _set_paused(context, "tenant", tenant, paused=False)


async def _set_paused(context: RequestContext, kind: Kind, name: str, *, paused: bool) -> Response:
    name = await _found(operators.set_paused(context.store, kind, name, paused=paused))
    log.info("an operator paused" if paused else "an operator resumed", key=context.caller.key, kind=kind, name=name)
    return reply(PausedView(name, paused))


async def _found(work: Awaitable[T]) -> T:
    try:
        return await work
    except NotFoundError as error:
        raise Problem(f"{error.kind}_not_found", str(error)) from None
