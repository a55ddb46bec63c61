"""How a model call fails: what the provider's error means, and the one retry policy, before and after HTTP 200."""

import random
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from regie.settings import Settings
from regie.wire.reasons import Reason

_BY_TYPE = {
    "invalid_request_error": Reason.REJECTED,
    "exceed_context_size_error": Reason.REJECTED,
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
# The clouds' own names, in lower case, where they say more than the status does.
_BY_CLOUD_TYPE = {
    "validationexception": Reason.REJECTED,
    "throttlingexception": Reason.RATE_LIMITED,
    "servicequotaexceededexception": Reason.RATE_LIMITED,
    "serviceunavailableexception": Reason.OVERLOADED,
    "modelnotreadyexception": Reason.UNAVAILABLE,
    "modeltimeoutexception": Reason.STALLED,
    "expiredtokenexception": Reason.AUTH,
    "resource_exhausted": Reason.RATE_LIMITED,
    "deadline_exceeded": Reason.STALLED,
    "deploymentnotfound": Reason.NOT_FOUND,
    "unknown_model": Reason.NOT_FOUND,
}
# An empty balance and a limit that the account's owner set come as a plain 400, and are known only by their text.
# So is a model that a cloud does not serve, and the size of a request to Bedrock.
_BY_TEXT = (
    (
        re.compile(r"credit balance|API usage limits?|spend[ _]limit|billing|billable|payment[ _]instrument", re.I),
        Reason.BILLING,
    ),
    (re.compile(r"organization_on_hold|organization has been disabled", re.I), Reason.AUTH),
    (re.compile(r"model identifier is invalid|on-demand throughput isn|is not servable in region"), Reason.NOT_FOUND),
    (re.compile(r"model doesn.t support counting tokens"), Reason.NOT_FOUND),
    (re.compile(r"too many total text bytes|at 'body' failed to satisfy constraint"), Reason.TOO_LARGE),
)
_PLACE = re.compile(r"^(messages|tools|system)[.:]|\b(messages|tools|system)[.\[]\d")
_REQUEST_IDS = ("request-id", "x-amzn-requestid", "apim-request-id")
_WORD = re.compile(r"[\w.:-]{1,80}", re.ASCII)

CROWDED = frozenset({Reason.RATE_LIMITED, Reason.OVERLOADED})
"""The provider wants less traffic, from every worker."""
_PASSING = CROWDED | {Reason.UNAVAILABLE, Reason.STALLED}


@dataclass(eq=False)
class ModelError(Exception):
    """A model call that failed. `text` may quote the provider or a user, and never reaches a caller."""

    reason: Reason
    text: str
    status: int | None = None
    type: str | None = None
    details: dict[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_body(cls, body: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Self:
        """From the API's error, from a cloud's, or from the little of one that a proxy passes on."""
        body, headers = body[0] if isinstance(body, list) and body else body, headers or {}
        error = body.get("error", body) if isinstance(body, dict) else body
        error = error if isinstance(error, dict) else {"message": error}
        names = (*map(error.get, ("type", "status", "code")), headers.get("x-amzn-errortype", "").partition(":")[0])
        kind, details = next((name for name in names if name and isinstance(name, str)), ""), error.get("details")
        details = details if isinstance(details, dict) else {}
        text = str(error.get("message") or error.get("Message") or error.get("detail") or "")
        reason = _BY_CLOUD_TYPE.get(kind.lower()) or _BY_STATUS.get(status) or _BY_TYPE.get(kind, Reason.UNAVAILABLE)
        if status == 413:  # Vertex gives it for too many tokens too.
            reason = Reason.REJECTED if text.lower().startswith("prompt is too long") else Reason.TOO_LARGE
        # A message that names a place in the request is about its content, which it may quote.
        told = f"{details.get('error_code')} {'' if _PLACE.search(text) else without_addresses(text)}"
        reason = next((meaning for pattern, meaning in _BY_TEXT if pattern.search(told)), reason)
        return cls(reason, text, status, kind or None, details, headers)

    def __str__(self) -> str:
        return self.text

    @property
    def code(self) -> str | None:
        return self.details.get("error_code")

    @property
    def is_passing(self) -> bool:
        """Whether the same request is worth another try."""
        advice = self.headers.get("x-should-retry", "").lower() if self.status != 200 else ""
        return advice == "true" or (advice != "false" and self.reason in _PASSING)

    @property
    def retry_after(self) -> float:
        for name, seconds in (("retry-after-ms", 0.001), ("retry-after", 1)):
            if (value := self.headers.get(name, "").strip()).replace(".", "", 1).isdecimal():
                return float(value) * seconds
        return 0

    def facts(self) -> dict[str, object]:
        """What may always be logged. Anything but a short word could be text of a user's, and is left out."""
        words = {
            "error_type": self.type,
            "error_code": self.code,
            "provider_request_id": next(filter(None, map(self.headers.get, _REQUEST_IDS)), None),
        }
        safe = {name: word if _WORD.fullmatch(str(word)) else None for name, word in words.items()}
        return {"reason": self.reason.value, "status": self.status, **safe}


def without_addresses(text: str) -> str:
    """An error's own words. An address that it quotes may hold any, and so may the name of a cloud's resource."""
    return re.sub(r"(https?://|\barn:|\bprojects/)\S+", "", text)


def backoff(error: ModelError, failures: int, settings: Settings) -> float:
    """Seconds to wait after that many failures: exponential with jitter, or as long as the provider asks."""
    longest = min(settings.retry_base_seconds * 2.0 ** min(failures - 1, 30), settings.max_retry_wait)
    return max(random.uniform(longest / 2, longest), error.retry_after)
