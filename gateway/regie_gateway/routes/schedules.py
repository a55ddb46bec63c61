"""A backend's schedules."""

import secrets
from collections.abc import Callable
from typing import Annotated

from fastapi import Query, Response

from regie.db import fleet, schedules
from regie.db.cursors import Cursor
from regie.db.schedules import Schedule
from regie.settings import HOUR
from regie.store import threads
from regie.wire.views import Page, ScheduleView
from regie_gateway.http import guard
from regie_gateway.http.context import CurrentContext, RequestContext
from regie_gateway.http.openapi import answers
from regie_gateway.http.paging import Paging
from regie_gateway.http.problems import Problem
from regie_gateway.http.replies import reply
from regie_gateway.runs import attachments
from regie_gateway.schedules.cron import next_tick
from regie_gateway.schedules.requests import ScheduleRequest

router = guard.router("schedules", guard.Access.BACKENDS)

MAX_OF_TENANT, MAX_OF_USER = 1000, 20


@router.post("/v1/schedules", responses=answers(ScheduleView))
async def create_schedule(body: ScheduleRequest, context: CurrentContext) -> Response:
    """Have each tick start a background run. With the same `Idempotency-Key`, it is safe to repeat."""
    new = await _new_schedule(context, body)
    async with fleet.locked(context.store.db) as (transaction, _):
        if earlier := await schedules.lock(transaction, new.id, context.caller.owner):
            if (earlier.request, earlier.cron, earlier.timezone) != (new.request, new.cron, new.timezone):
                raise Problem("idempotency_key_reused")
            return reply(earlier.view())
        of_tenant, of_owner = await schedules.count(transaction, context.caller.owner)
        if of_tenant >= MAX_OF_TENANT or (new.user_name and of_owner >= MAX_OF_USER):
            detail = f"A tenant may have {MAX_OF_TENANT:,} schedules, and a user {MAX_OF_USER}. Delete one first."
            limit = "max_schedules" if of_tenant >= MAX_OF_TENANT else "user_max_schedules"
            raise Problem("limit_exceeded", detail, limit=limit, retry_after=HOUR)
        await schedules.save(transaction, new)
    return reply(new.view())


@router.get("/v1/schedules", responses=answers(Page[ScheduleView]))
async def list_schedules(paging: Annotated[Paging, Query()], context: CurrentContext) -> Response:
    """The tenant's schedules or, with `Regie-User`, that user's. Newest first."""
    found, following = await schedules.page(
        context.store.db, context.caller.owner, paging.limit, Cursor.parse(paging.cursor)
    )
    return reply(Page([schedule.view() for schedule in found], following and str(following)))


@router.get("/v1/schedules/{schedule_id}", responses=answers(ScheduleView))
async def get_schedule(schedule_id: str, context: CurrentContext) -> Response:
    return reply(_found(await schedules.get(context.store.db, schedule_id, context.caller.owner)).view())


@router.post("/v1/schedules/{schedule_id}/pause", responses=answers(ScheduleView))
async def pause_schedule(schedule_id: str, context: CurrentContext) -> Response:
    """Start no more runs. Those that have started go on."""
    return await _change(context, schedule_id, lambda schedule: schedule.paused_for("requested"))


@router.post("/v1/schedules/{schedule_id}/resume", responses=answers(ScheduleView))
async def resume_schedule(schedule_id: str, context: CurrentContext) -> Response:
    """Go on from the next tick. The schedule is then this key's, even if it was not paused."""
    now_us = await context.live.now() * 1000

    def resumed(schedule: Schedule) -> Schedule:
        if schedule.paused_reason:
            schedule = schedule.due_from(next_tick(schedule.cron, schedule.timezone, now_us))
        return schedule._replace(key_id=context.caller.key)

    return await _change(context, schedule_id, resumed)


@router.delete("/v1/schedules/{schedule_id}", status_code=204)
async def delete_schedule(schedule_id: str, context: CurrentContext) -> Response:
    """Its runs stay."""
    async with context.store.db.transaction() as transaction:
        _found(await schedules.lock(transaction, schedule_id, context.caller.owner))
        await schedules.delete_one(transaction, schedule_id)
    return Response(status_code=204)


async def _new_schedule(context: RequestContext, body: ScheduleRequest) -> Schedule:
    """It refuses now what every tick would be refused for."""
    owner, agent = context.caller.owner, await context.gateway.catalogue.choose(body.agent, context.caller)
    wanted, thread = body.run_request(agent.name), owner.name(body.thread_id) if body.thread_id else None
    if thread and await threads.agent_of(context.store, thread) not in (None, agent.name):
        raise Problem("thread_has_other_agent")
    await attachments.referenced_files(context, wanted.blocks)
    timezone, now_us = body.timezone or "UTC", await context.live.now() * 1000
    return Schedule(
        id=f"sch_{owner.name(context.idempotency_key or secrets.token_hex())[:24]}",
        tenant=owner.tenant,
        owner=owner.id,
        user_name=owner.user,
        key_id=context.caller.key,
        thread=thread,
        cron=body.cron,
        timezone=timezone,
        request=wanted.model_dump_json(exclude_none=True),
        created_at=now_us,
    ).due_from(next_tick(body.cron, timezone, now_us))


async def _change(context: RequestContext, schedule_id: str, change: Callable[[Schedule], Schedule]) -> Response:
    async with context.store.db.transaction() as transaction:
        changed = change(_found(await schedules.lock(transaction, schedule_id, context.caller.owner)))
        await schedules.save(transaction, changed)
    return reply(changed.view())


def _found(schedule: Schedule | None) -> Schedule:
    if not schedule:
        raise Problem("schedule_not_found")
    return schedule
