"""The FastAPI application."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from regie_gateway.console import routes as console
from regie_gateway.gateway import Gateway
from regie_gateway.http import openapi
from regie_gateway.http.problems import explain
from regie_gateway.relay.streaming import DIRECT_SEND
from regie_gateway.routes import (
    account,
    admin,
    ag_ui,
    ai_sdk,
    batches,
    files,
    health,
    memories,
    metrics,
    notices,
    runs,
    schedules,
    short,
    threads,
)

_ROUTERS = (
    runs.router,
    runs.event_source,
    short.router,
    short.event_source,
    threads.event_source,
    threads.router,
    threads.backends,
    files.router,
    batches.router,
    memories.router,
    account.router,
    account.backends,
    schedules.router,
    ai_sdk.router,
    ag_ui.router,
    admin.router,
    notices.router,
    metrics.router,
    console.router,
    health.router,
)


class App(FastAPI):
    def __init__(self, gateway: Gateway) -> None:
        super().__init__(
            title="Régie",
            summary="Claude agents as authenticated, metered, resumable streams.",
            version=version("regie"),
            redirect_slashes=False,
            redoc_url=None,
            exception_handlers={HTTPException: _no_such_route},
            # FastAPI's own telemetry records URLs and rejected input; the guard's span does not.
            telemetry={"tracing": False, "metrics": False, "logs": False},
        )
        self.state.gateway = gateway
        for router in _ROUTERS:
            self.include_router(router)
        if origins := gateway.settings.cors_origins:
            self.add_middleware(
                CORSMiddleware,
                allow_origins=origins,
                allow_credentials=True,
                allow_methods=["*"],
                allow_headers=["*"],
                expose_headers=["Location", "Retry-After", "X-Request-Id"],
            )

    def openapi(self) -> dict[str, Any]:
        return openapi.describe(self)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[DIRECT_SEND] = send
        await super().__call__(scope, receive, send)


async def _no_such_route(_: Request, error: Exception) -> Response:
    return explain(error)
