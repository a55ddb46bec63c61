"""How a model call fails, and what to do about it: the one retry policy, before and after HTTP 200."""

import random
from typing import Any, Self

from regie.settings import Settings
from regie.wire.reasons import Reason

_BY_TYPE = {
    "invalid_request_error": Reason.REJECTED,
    "request_too_large": Reason.TOO_LARGE,
    "authentication_error": Reason.AUTH,
    "permission_error": Reason.AUTH,
    "billing_error": Reason.BILLING,
    "not_found_error": Reason.NOT_FOUND,
    "rate_limit_error": Reason.RATE_LIMITED,
    "overloaded_error": Reason.OVERLOADED,
    "timeout_error": Reason.STALLED,
}
_BY_STATUS = {
    400: Reason.REJECTED,
    401: Reason.AUTH,
    402: Reason.BILLING,
    403: Reason.AUTH,
    404: Reason.NOT_FOUND,
    413: Reason.TOO_LARGE,
    422: Reason.REJECTED,
    429: Reason.RATE_LIMITED,
    529: Reason.OVERLOADED,
}

CROWDED = frozenset({Reason.RATE_LIMITED, Reason.OVERLOADED})
"""The provider wants less traffic, from every worker."""
PASSING = CROWDED | {Reason.UNAVAILABLE, Reason.STALLED}
"""Worth another try."""
UNACCEPTABLE = frozenset({Reason.REJECTED, Reason.TOO_LARGE})
"""The same content would fail again, in this run and in every later one on the thread."""


class ModelError(Exception):
    """Its message may quote the provider, and never reaches a caller."""

    def __init__(self, reason: Reason, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.reason = reason
        self.retry_after = retry_after

    @classmethod
    def from_body(cls, body: Any, status: int = 200, retry_after: str | None = None) -> Self:
        error = body.get("error") if isinstance(body, dict) else None
        error = error if isinstance(error, dict) else {}
        reason = _BY_STATUS.get(status) or _BY_TYPE.get(error.get("type", ""), Reason.UNAVAILABLE)
        if str((error.get("details") or {}).get("error_code")).endswith("spend_limit_reached"):
            reason = Reason.BILLING
        seconds = float(retry_after) if retry_after and retry_after.replace(".", "", 1).isdecimal() else 0
        return cls(reason, f"HTTP {status}: {error.get('type')}: {error.get('message')}", seconds)


def backoff(error: ModelError, failures: int, settings: Settings) -> float:
    """Seconds to wait after that many failures: exponential with jitter, or as long as the provider asks."""
    longest = min(settings.retry_base_seconds * 2.0 ** min(failures - 1, 30), settings.max_retry_wait)
    return max(random.uniform(longest / 2, longest), error.retry_after)
