"""One authenticated request, as routes get it; and work that a gateway does for a caller who is not there."""

from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Annotated

import structlog
from fastapi import Depends, Request

from regie.live import Live
from regie.live.records import Owner, Run
from regie.store import Store, runs
from regie.wire.events import EventId
from regie_gateway.auth.callers import Caller
from regie_gateway.gateway import Gateway
from regie_gateway.http.problems import Problem
from regie_gateway.http.requests import MAX_NAME
from regie_gateway.http.shares import Share


@dataclass(frozen=True)
class CallerContext:
    gateway: Gateway
    caller: Caller
    request_id: str | None
    share: Share

    @staticmethod
    def unattended(gateway: Gateway, owner: Owner, key_id: str) -> "CallerContext":
        """For work that an API key has left behind. It has no body or reply, and so reserves no memory."""
        share = Share(gateway.shares, owner, AsyncExitStack())
        return CallerContext(gateway, Caller(owner, "backend", key_id), None, share)

    @property
    def store(self) -> Store:
        return self.gateway.store

    @property
    def live(self) -> Live:
        return self.gateway.store.live


@dataclass(frozen=True)
class RequestContext(CallerContext):
    request_id: str
    request: Request

    @property
    def last_event(self) -> EventId | None:
        if not (header := self.request.headers.get("last-event-id", "").strip()):
            return None
        if not (event_id := EventId.parse(header)):
            raise Problem("invalid_request", "Last-Event-ID is not the id of an event.")
        return event_id

    @property
    def idempotency_key(self) -> str:
        if len(key := self.request.headers.get("idempotency-key", "").strip()) > MAX_NAME:
            raise Problem("invalid_request", f"Idempotency-Key may be {MAX_NAME} characters at most.")
        return key

    async def run(self, run_id: str) -> Run:
        """One of the caller's runs. Someone else's is the same as none."""
        run = await runs.get(self.store, run_id)
        if not run or not self.caller.reaches(run):
            raise Problem("run_not_found")
        structlog.contextvars.bind_contextvars(run_id=run.id)
        return run

    def require_backend_for(self, mode: str) -> None:
        if mode == "background" and not self.caller.is_backend:
            raise Problem("forbidden", "Only an API key may use background mode.")


async def _current(request: Request) -> RequestContext:
    context: RequestContext = request.state.context
    return context


CurrentContext = Annotated[RequestContext, Depends(_current)]
