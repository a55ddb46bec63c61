"""Reads the provider's rate-limit headers."""

import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime

from regie.live.steps import RateLimit


def read(headers: Mapping[str, str]) -> dict[str, RateLimit]:
    """The limits that a response tells of, by the names that `lua/lib/pace.lua` knows."""
    limits: dict[str, RateLimit] = {}
    for kind in ("requests", "input-tokens", "output-tokens", "tokens"):
        stem, full_in = f"anthropic-ratelimit-{kind}", 0.0
        if limit := headers.get(f"{stem}-limit"):
            with suppress(KeyError, ValueError):
                full_in = datetime.fromisoformat(headers[f"{stem}-reset"]).timestamp() - time.time()
            with suppress(KeyError, ValueError):
                told = RateLimit(int(limit), int(headers[f"{stem}-remaining"]), round(full_in * 1000))
                limits |= {kind.replace("-", "_"): told} if told.limit > 0 else {}
    return limits
