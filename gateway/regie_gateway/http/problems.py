"""Every refusal, as `application/problem+json` with a stable code."""

from collections.abc import Sequence
from http import HTTPStatus

import msgspec
import structlog
from fastapi import Response
from fastapi.exceptions import RequestValidationError
from redis.exceptions import OutOfMemoryError, RedisError
from starlette.exceptions import HTTPException

from regie.errors import DatabaseAwayError
from regie.live.records import Refusal, RefusedError
from regie.settings import HOUR
from regie.wire.views import ProblemView

log = structlog.get_logger()

MEDIA_TYPE = "application/problem+json"

PROBLEMS = {
    "malformed_json": (400, "The body is not JSON."),
    "unauthorized": (401, "Send an API key or a user token as `Authorization: Bearer <secret>`."),
    "forbidden": (403, "These credentials may not do that."),
    "agent_not_found": (404, "There is no such agent."),
    "run_not_found": (404, "There is no such run."),
    "thread_not_found": (404, "There is no such thread."),
    "file_not_found": (404, "There is no such file."),
    "schedule_not_found": (404, "There is no such schedule."),
    "batch_not_found": (404, "There is no such batch."),
    "tenant_not_found": (404, "There is no such tenant."),
    "rewind_target_not_found": (404, "`rewind_to` is not a run of this thread."),
    "body_stalled": (408, "The rest of a large body did not come."),
    "thread_busy": (409, "The thread has an active run."),
    "thread_exists": (409, "There is a thread with this id already. Delete it first, or choose another id."),
    "thread_has_other_agent": (409, "The thread belongs to another agent."),
    "batch_stopping": (409, "The batch is being cancelled. Try again once it has ended."),
    "run_not_waiting": (409, "The run has no pending calls."),
    "already_answered": (409, "These calls have been answered otherwise."),
    "event_not_found": (409, "`Last-Event-ID` is past the run's last event."),
    "events_expired": (410, "The run's events have expired. Its record may still be there."),
    "run_erased": (410, "This `Idempotency-Key` started a run that has since been erased. Use a new key to run again."),
    "body_too_large": (413, "The body is too large."),
    "invalid_request": (422, "The request is not valid."),
    "idempotency_key_reused": (422, "This `Idempotency-Key` was used with another request."),
    "limit_exceeded": (429, "A limit has been reached."),
    "internal": (500, "The server failed. Its log has the request's id."),
    "store_unavailable": (503, "The server cannot reach its store."),
    "store_full": (503, "The server's store is nearly full, and takes no new runs."),
    "no_agents": (503, "No worker has published an agent yet."),
    "identity_provider_unavailable": (503, "The identity provider's keys cannot be fetched."),
    "draining": (503, "This gateway is stopping."),
}


class Problem(Exception):
    def __init__(
        self, code: str, detail: str | None = None, *, limit: str | None = None, retry_after: int | None = None
    ):
        status, usual = PROBLEMS[code]
        retry_after = retry_after or (1 if status in (429, 503) else None)
        self.view = ProblemView(status, code, HTTPStatus(status).phrase, detail or usual, limit, retry_after)


def explain(error: Exception) -> Response:
    view = view_of(error)
    headers = dict(getattr(error, "headers", None) or {})
    if view.retry_after:
        headers["Retry-After"] = str(view.retry_after)
    if view.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    if view.status in (408, 413):
        headers["Connection"] = "close"
    return Response(msgspec.json.encode(view), view.status, headers, MEDIA_TYPE)


def describe_faults(faults: Sequence[tuple[Sequence[object], str]]) -> str:
    """The first of a body's faults, each given as its path and its message."""
    placed = ((".".join(map(str, path)), text) for path, text in faults[:5])
    return "; ".join(f"{place[:100]}: {text.removeprefix('Value error, ')[:300]}" for place, text in placed)


def view_of(error: Exception) -> ProblemView:
    match error:
        case Problem():
            return error.view
        case RefusedError(refusal=Refusal(limit="max_stored_mb" | "user_max_stored_mb" as limit)):
            advice = f"This does not fit in the limit {limit}. Delete threads or files to make room."
            return Problem("limit_exceeded", advice, limit=limit, retry_after=HOUR).view
        case RefusedError(refusal=refusal):
            detail = refusal.limit and f"The limit {refusal.limit} has been reached. Retry in {refusal.retry_after} s."
            if detail and "budget" in detail:
                detail += (
                    " What is unspent must cover a model call's worst case, which grows with the agent's max_tokens."
                )
            return Problem(refusal.code, detail, limit=refusal.limit, retry_after=refusal.retry_after).view
        case RequestValidationError():
            faults = [(fault["loc"][1:] or fault["loc"], fault["msg"]) for fault in error.errors()]
            return Problem("invalid_request", describe_faults(faults)).view
        case HTTPException(status_code=status):
            phrase = HTTPStatus(status).phrase
            return ProblemView(status, phrase.lower().replace(" ", "_"), phrase, error.detail)
        case OutOfMemoryError():
            return Problem("store_full").view
        case DatabaseAwayError():
            return Problem("store_unavailable", "The server cannot reach its database.").view
        case RedisError():
            log.warning("a request failed in Redis", error=type(error).__name__, error_text=str(error))
            return Problem("store_unavailable").view
    log.error("a request failed", exc_info=error)
    return Problem("internal").view
