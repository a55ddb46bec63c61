"""Starting, following, answering and stopping runs."""

from typing import Annotated

from fastapi import Query, Response

from regie.store import runs
from regie.wire.views import Page, RunView
from regie_gateway.http import guard
from regie_gateway.http.context import CurrentContext
from regie_gateway.http.openapi import IN_MODE, RESUMES, STARTS, STREAM, answers
from regie_gateway.http.paging import RunFilter
from regie_gateway.http.problems import Problem
from regie_gateway.http.replies import in_mode, reply, stream
from regie_gateway.http.requests import ConfirmRequest, RunRequest
from regie_gateway.relay.streaming import Dialect

router = guard.router("runs")
event_source = guard.router("runs", cookie=True)


@router.post("/v1/runs", responses=IN_MODE, openapi_extra=STARTS)
async def start_run(body: RunRequest, context: CurrentContext) -> Response:
    """Start a run, and stream it, wait for it, or leave it to go on in the background."""
    return await in_mode(context, await context.start(body), body.mode)


@router.get("/v1/runs", responses=answers(Page[RunView]))
async def list_runs(wanted: Annotated[RunFilter, Query()], context: CurrentContext) -> Response:
    """The runs within the caller's reach, newest first."""
    page = await wanted.page(context.store, context.caller.owner)
    page.data = [run for run in page.data if context.caller.may_use(run.agent)]
    return reply(page)


@router.get("/v1/runs/{run_id}", responses=answers(RunView))
async def get_run(run_id: str, context: CurrentContext) -> Response:
    return reply(RunView.of(await context.run(run_id)))


@event_source.get("/v1/runs/{run_id}/events", responses=STREAM, response_class=Response, openapi_extra=RESUMES)
async def get_events(run_id: str, context: CurrentContext) -> Response:
    """Replay the run from its start or after `Last-Event-ID`, then follow it live."""
    last = context.last_event
    if last and last.run != run_id:
        raise Problem("invalid_request", "Last-Event-ID is from another run.")
    return stream(context, await context.watch(run_id, last.number if last else 0), Dialect())


@router.post("/v1/runs/{run_id}/cancel", responses=answers(RunView))
async def cancel_run(run_id: str, context: CurrentContext) -> Response:
    """Stop the run for good. A run that has ended stays as it is."""
    run = await context.run(run_id)
    return reply(RunView.of(await runs.cancel(context.store, run.id) or run))


@router.post("/agent/{run_id}/confirm", responses=IN_MODE, openapi_extra=RESUMES, name="confirm_run_short")
@router.post("/v1/runs/{run_id}/confirm", responses=IN_MODE, openapi_extra=RESUMES)
async def confirm_run(run_id: str, body: ConfirmRequest, context: CurrentContext) -> Response:
    """Answer exactly the pending calls, and get the rest of the run. The same answer again joins it."""
    joined = await context.confirm(await context.run(run_id), body.decisions, mode=body.mode)
    return await in_mode(context, joined, body.mode)
