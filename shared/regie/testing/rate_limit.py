"""An imitation of the API's limit on requests: a bucket that refills steadily, and that every response tells of."""

import math
import time
from datetime import UTC, datetime

from regie.testing.script import Refuse


class RateLimit:
    def __init__(self, requests_per_minute: int) -> None:
        self._limit = requests_per_minute
        self._left, self._at = float(requests_per_minute), time.time()

    def take(self) -> Refuse | None:
        """Count a request, or refuse it."""
        now, rate = time.time(), self._limit / 60
        self._left, self._at = min(self._left + (now - self._at) * rate, self._limit), now
        if self._left < 1:
            wait = {"retry-after": str(math.ceil((1 - self._left) / rate))}
            return Refuse(429, "rate_limit_error", "This request would exceed your rate limit.", self.headers | wait)
        self._left -= 1
        return None

    @property
    def headers(self) -> dict[str, str]:
        full = datetime.fromtimestamp(self._at + 60 * (1 - self._left / self._limit), UTC)
        told = {"limit": self._limit, "remaining": int(self._left), "reset": full.isoformat()}
        return {f"anthropic-ratelimit-requests-{name}": str(value) for name, value in told.items()}
