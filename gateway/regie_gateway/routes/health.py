"""The two probes, which need no credentials."""

from fastapi import APIRouter, Request, Response

from regie_gateway.gateway import Gateway
from regie_gateway.http.problems import Problem, explain
from regie_gateway.http.replies import reply

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def healthz() -> Response:
    """The process is alive."""
    return reply({"status": "ok"})


@router.get(
    "/readyz",
    responses={503: {"description": "It is draining, cannot reach Redis, or has never reached the database."}},
)
async def readyz(request: Request) -> Response:
    """It should be sent traffic. That holds while the database is away, since streams can still resume."""
    gateway: Gateway = request.app.state.gateway
    if gateway.presence.draining:
        return explain(Problem("draining"))
    if not (gateway.presence.reachable and gateway.presence.listening.is_set() and gateway.upkeep.joined.is_set()):
        return explain(Problem("store_unavailable"))
    return reply({"status": "ok", "database": "ok" if gateway.store.db.reachable else "unreachable"})
