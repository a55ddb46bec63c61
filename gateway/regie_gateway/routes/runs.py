"""Starting, following, answering and stopping runs."""

import dataclasses
from typing import Annotated

from fastapi import Query, Response
from msgspec import UNSET

from regie.live import runs as live_runs
from regie.live import viewers
from regie.store import content, runs
from regie.wire.states import Status
from regie.wire.views import Feedback, Page, RunView
from regie_gateway.http import guard, throttle
from regie_gateway.http.context import CurrentContext
from regie_gateway.http.openapi import IN_MODE, RESUMES, STARTS, STREAM, answers
from regie_gateway.http.paging import Paging
from regie_gateway.http.problems import Problem
from regie_gateway.http.replies import in_mode, reply, stream
from regie_gateway.http.requests import ConfirmRequest, RunChange, RunRequest, TrimmedName
from regie_gateway.relay.streaming import Dialect
from regie_gateway.runs import reading
from regie_gateway.runs.admission import start
from regie_gateway.runs.confirmation import confirm
from regie_gateway.runs.following import watch

router = guard.router("runs")
event_source = guard.router("runs", cookie=True)


class RunFilter(Paging, runs.Criteria):
    agent: TrimmedName | None = None
    user: TrimmedName | None = None


@router.post("/v1/runs", responses=IN_MODE, openapi_extra=STARTS)
@throttle.starts_runs
async def start_run(body: RunRequest, context: CurrentContext) -> Response:
    """Start a run, and stream it, wait for it, or leave it to go on in the background."""
    return await in_mode(context, await start(context, body), body.mode)


@router.get("/v1/runs", responses=answers(Page[RunView]))
async def list_runs(wanted: Annotated[RunFilter, Query()], context: CurrentContext) -> Response:
    """The runs within the caller's reach, newest first."""
    caller, store = context.caller, context.store
    if not caller.may_list(wanted.user):
        return reply(Page([]))
    agents = caller.agents_among(wanted.agent)
    names = agents and await runs.agent_names(store, [wanted.agent] if wanted.agent else agents)
    matching = wanted.filter(caller.owner.tenant, wanted.user or caller.owner.user, names)
    async with context.share.turn():
        matching = dataclasses.replace(matching, roots_only=not caller.is_backend)
    return reply(await runs.page(store, matching, wanted.limit, wanted.cursor))


@router.get("/v1/runs/{run_id}", responses=answers(RunView))
async def get_run(run_id: str, context: CurrentContext) -> Response:
    run = await context.run(run_id)
    view = run.view()
    if run.store:
        question = await runs.get_question(context.store, run)
        await reading.reserve(context, question)
        async with context.share.turn(needed=bool(context.share.reserved)):
            for whole in await content.expand(context.store.db, run.owner, question):
                view.input = whole.content
    if run.status is Status.QUEUED or run.children:
        view.queued = (await viewers.positions(context.live, [run.id]))[0].event() or UNSET
    return reply(view)


@router.patch("/v1/runs/{run_id}", responses=answers(RunView))
async def set_feedback(run_id: str, body: RunChange, context: CurrentContext) -> Response:
    feedback = Feedback(body.feedback.score, body.feedback.comment) if body.feedback else None
    return reply((await runs.set_feedback(context.store, await context.run(run_id), feedback)).view())


@event_source.get("/v1/runs/{run_id}/events", responses=STREAM, response_class=Response, openapi_extra=RESUMES)
@throttle.exempt
async def get_events(run_id: str, context: CurrentContext) -> Response:
    """Replay the run from its start or after `Last-Event-ID`, then follow it live."""
    last = context.last_event
    if last and last.run != run_id:
        raise Problem("invalid_request", "Last-Event-ID is from another run.")
    return stream(context, await watch(context, run_id, last.number if last else 0), Dialect())


@router.post("/v1/runs/{run_id}/cancel", responses=answers(RunView))
@throttle.exempt
async def cancel_run(run_id: str, context: CurrentContext) -> Response:
    """Stop the run for good. A run that has ended stays as it is."""
    run = await context.run(run_id)
    await live_runs.cancel(context.live, [run.id])
    return reply((await live_runs.get(context.live, run.id) or run).view())


@router.post("/agent/{run_id}/confirm", responses=IN_MODE, openapi_extra=RESUMES, name="confirm_run_short")
@router.post("/v1/runs/{run_id}/confirm", responses=IN_MODE, openapi_extra=RESUMES)
@throttle.exempt
async def confirm_run(run_id: str, body: ConfirmRequest, context: CurrentContext) -> Response:
    """Answer exactly the pending calls, and get the rest of the run. The same answer again joins it."""
    joined = await confirm(context, await context.run(run_id), body.decisions, mode=body.mode)
    return await in_mode(context, joined, body.mode)
