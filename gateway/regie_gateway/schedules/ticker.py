"""Starts the runs of schedules that are due. Every gateway may, and each tick still starts one run.

A tick is admitted while its schedule's row is locked, so none starts after a pause, a deletion or an erasure has
returned. If the gateway dies before the commit, the tick stays due, and its idempotency key leads to the same run.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import structlog

from regie.db import credentials, schedules
from regie.db.schedules import Schedule
from regie.live import fleet
from regie.live.records import Owner
from regie.runtime.retry import OUTAGES
from regie.wire import jsontext
from regie.wire.views import ProblemView, TickView, moment
from regie_gateway.gateway import Gateway
from regie_gateway.http import problems
from regie_gateway.http.requests import RunRequest
from regie_gateway.runs.admission import start_unattended
from regie_gateway.schedules.cron import next_tick

log = structlog.get_logger()

_EVERY, _AT_ONCE = 1, 100
_LEAST_WAIT, _MOST_WAIT = 5, 60
"""Seconds until a refused tick is tried again. One that would have to wait longer is given up."""


async def tick_forever(gateway: Gateway) -> NoReturn:
    store = gateway.store
    await gateway.upkeep.joined.wait()
    while True:
        await asyncio.sleep(_EVERY)
        with _surviving():
            if await fleet.claim_duty(store.live, "schedules", _EVERY * 0.9):
                for schedule_id in await schedules.due(store.db, await _now_us(gateway), _AT_ONCE):
                    with _surviving():
                        await _tick(gateway, schedule_id)


@contextmanager
def _surviving() -> Iterator[None]:
    """Streams and other schedules go on after a failure, and what is due stays so."""
    try:
        yield
    except OUTAGES:
        pass
    except Exception:
        log.exception("a background duty failed", duty="schedules")


async def _tick(gateway: Gateway, schedule_id: str) -> None:
    now_us = await _now_us(gateway)
    async with gateway.store.db.transaction() as transaction:
        if schedule := await schedules.lock_if_due(transaction, schedule_id, now_us):
            with structlog.contextvars.bound_contextvars(schedule_id=schedule.id, tenant=schedule.tenant, run_id=None):
                await schedules.save(transaction, await _after_tick(gateway, schedule, now_us))


async def _after_tick(gateway: Gateway, schedule: Schedule, now_us: int) -> Schedule:
    """Start the run. The next tick is counted from now, so all that were missed make one run."""
    key = await credentials.get_key(gateway.store.db, schedule.key_id)
    if not key or key.revoked:  # It was made in the second for which a gateway still honours a revoked key.
        return schedule.paused_for("key_revoked")
    assert schedule.tick_at is not None
    tick = TickView(moment(schedule.tick_at / 1000))
    following = schedule.due_from(next_tick(schedule.cron, schedule.timezone, now_us))
    try:
        tick.run_id = await _start(gateway, schedule, tick)
    except OUTAGES:
        raise
    except Exception as error:
        tick.error = problems.view_of(error)
        log.warning("a schedule's tick was refused", code=tick.error.code, limit=tick.error.limit)
        if (wait := _wait(tick.error)) and (retry_us := now_us + wait * 10**6) < (following.due_at or 0):
            following = schedule._replace(due_at=retry_us)
        else:
            following = following._replace(refused_ticks=schedule.refused_ticks + 1)
    return following._replace(last_tick=jsontext.dumps(tick))


async def _start(gateway: Gateway, schedule: Schedule, tick: TickView) -> str:
    wanted = RunRequest.model_validate_json(schedule.request)
    wanted.metadata = {**(wanted.metadata or {}), "schedule_id": schedule.id, "scheduled_at": f"{tick.at:%FT%TZ}"}
    owner, once = Owner(schedule.tenant, schedule.user_name), f"{schedule.id} {schedule.tick_at}"
    return await start_unattended(gateway, owner, schedule.key_id, wanted, once)


def _wait(refusal: ProblemView) -> int | None:
    """For a refusal that passes. An agent is unknown for a moment after Redis is wiped."""
    seconds = _MOST_WAIT // 2 if refusal.code == "agent_not_found" else refusal.retry_after
    return max(seconds, _LEAST_WAIT) if seconds and seconds <= _MOST_WAIT else None


async def _now_us(gateway: Gateway) -> int:
    return await gateway.store.live.now() * 1000
