"""The usual answers of a route."""

import msgspec
from fastapi import Response

from regie.wire.states import Status
from regie_gateway.http.context import RequestContext
from regie_gateway.http.problems import explain
from regie_gateway.relay.streaming import Dialect, EventStream, WhenDone
from regie_gateway.runs.following import Joined


def reply(view: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(view), status, {"cache-control": "no-store"}, "application/json")


def stream(context: RequestContext, joined: Joined, dialect: Dialect) -> Response:
    """204 tells an `EventSource` that there is nothing more."""
    response = EventStream(context.gateway.hub, joined.viewer, dialect) if joined.viewer else Response(status_code=204)
    return _located(response, joined)


async def in_mode(context: RequestContext, joined: Joined, mode: str) -> Response:
    async def the_run() -> Response:
        try:
            run = await context.run(joined.run_id)
        except Exception as error:  # This can run after the route has returned.
            return explain(error)
        under_way = mode == "background" or run.status in (Status.QUEUED, Status.RUNNING)
        return reply(run.view(), 202 if under_way else 200)

    if mode == "stream" or (mode == "background" and joined.viewer):
        return stream(context, joined, Dialect())
    return _located(WhenDone(context.gateway.hub, joined.viewer, the_run) if joined.viewer else await the_run(), joined)


def _located(response: Response, joined: Joined) -> Response:
    response.raw_headers.append((b"location", f"/v1/runs/{joined.run_id}".encode()))
    return response
