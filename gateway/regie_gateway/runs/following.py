"""Following a run: giving the caller a viewer of it."""

from dataclasses import dataclass

from regie.live import viewers
from regie.live.records import LOST_EVENTS, RefusedError, Run
from regie.wire.reasons import Reason
from regie.wire.states import Status
from regie_gateway.http.context import RequestContext
from regie_gateway.http.problems import Problem
from regie_gateway.relay.viewer import Viewer


@dataclass(frozen=True)
class Joined:
    """A run, and the caller's viewer of it: None in background mode, or if the caller has seen its `done`."""

    run_id: str
    viewer: Viewer | None


async def watch(context: RequestContext, run_id: str, after: int | None, kind: type[Viewer] = Viewer) -> Joined:
    """Follow a run from after that event, or from now."""
    run, hub = await context.run(run_id), context.gateway.hub
    after = run.seq if after is None else after
    try:
        with hub.adding(run.id, after, kind) as viewer:
            status = await viewers.watch(context.live, run.id, viewer.id, after)
    except RefusedError as refused:
        if refused.refusal.code != "events_expired":
            raise
        return _without_log(context, run, after)
    if status is None:
        hub.release(viewer)
        return Joined(run.id, None)
    viewer.behind, viewer.may_wait = True, status is Status.QUEUED
    return Joined(run.id, viewer)


def _without_log(context: RequestContext, run: Run, after: int) -> Joined:
    """A client that comes back to a run which Redis has lost is told so, as its stream would have been."""
    is_lost = run.error == Reason.DATA_LOST
    if after == run.seq or (is_lost and after >= LOST_EVENTS):
        return Joined(run.id, None)
    if not is_lost:
        raise Problem("event_not_found" if after > run.seq else "events_expired")
    with context.gateway.hub.adding(run.id, after) as viewer:
        viewer.end_as_lost()
    return Joined(run.id, viewer)
