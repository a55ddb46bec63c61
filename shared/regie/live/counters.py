"""Reads what `lua/lib/metrics.lua` counts: totals since Redis was set up, and recent minutes for charts."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import accumulate

from msgspec import Struct

from regie.live import Live
from regie.live.records import BUCKETS, NANO
from regie.wire.reasons import Reason
from regie.wire.states import Status
from regie.wire.views import moment

MAX_MINUTES = 360
_MINUTE = 60_000
_BOUNDS = (*BUCKETS, math.inf)


class Histogram(Struct):
    """`buckets` has each upper bound in seconds, with how many observations were no greater."""

    buckets: list[tuple[float, int]]
    sum_seconds: float

    @classmethod
    def of(cls, counts: Mapping[str, int], stem: str) -> "Histogram":
        each = (counts.get(f"{stem}|{bound:g}", 0) for bound in _BOUNDS)
        return cls(list(zip(_BOUNDS, accumulate(each), strict=True)), counts.get(f"{stem}|sum", 0) / 1000)

    def quantile(self, share: float) -> float | None:
        """Interpolated within its bucket, as Prometheus does it. None if nothing was observed."""
        rank, floor, below = share * self.buckets[-1][1], 0.0, 0
        if not rank:
            return None
        for bound, count in self.buckets[:-1]:
            if count >= rank:
                return round(floor + (bound - floor) * (rank - below) / (count - below), 4)
            floor, below = bound, count
        return floor


class Minute(Struct):
    """The runs that ended in one minute, the seconds from admission to first token, and what was spent."""

    at: datetime
    completed: int
    failed: int
    cancelled: int
    first_token_p50: float | None
    first_token_p95: float | None
    cost_usd: float


class Totals:
    def __init__(self, counts: Mapping[str, int]) -> None:
        self._counts = counts
        self._by_name: dict[str, dict[str, int]] = defaultdict(dict)
        for field, count in counts.items():
            name, _, labels = field.partition("|")
            self._by_name[name][labels] = count

    def counter(self, name: str, labels: int) -> dict[tuple[str, ...], int]:
        """Its count for each combination of that many labels."""
        return {tuple(joined.split("|", labels - 1)): count for joined, count in self._by_name[name].items()}

    def histogram(self, name: str, agent: str) -> Histogram:
        return Histogram.of(self._counts, f"{name}|{agent}")


async def totals(live: Live) -> Totals:
    return Totals(_counts(await live.command("HGETALL", live.keys.totals())))


async def count_lost(live: Live, agents: Iterable[str]) -> None:
    """Count a run of each as failed with `data_lost`. No script has seen it end, since Redis no longer has it."""
    fields = (f"runs|{agent}|{Status.FAILED}|{Reason.DATA_LOST.value}" for agent in agents)
    await live.pipeline(("HINCRBY", live.keys.totals(), field, 1) for field in fields)


async def recent_minutes(live: Live, how_many: int) -> list[Minute]:
    """Oldest first. The last one is still under way."""
    current = await live.now() // _MINUTE
    numbers = range(current - how_many + 1, current + 1)
    stored = await live.together(*(("HGETALL", live.keys.minute(number)) for number in numbers))
    return [_minute(number, _counts(fields)) for number, fields in zip(numbers, stored, strict=True)]


def _minute(number: int, counts: Mapping[str, int]) -> Minute:
    first_token = Histogram.of(counts, "first_token")
    return Minute(
        at=moment(number * _MINUTE),
        completed=counts.get(f"runs|{Status.COMPLETED}", 0),
        failed=counts.get(f"runs|{Status.FAILED}", 0),
        cancelled=counts.get(f"runs|{Status.CANCELLED}", 0),
        first_token_p50=first_token.quantile(0.5),
        first_token_p95=first_token.quantile(0.95),
        cost_usd=counts.get("cost", 0) / NANO,
    )


def _counts(fields: Mapping[bytes, bytes]) -> dict[str, int]:
    return {field.decode(): int(count) for field, count in fields.items()}


async def count_notices(live: Live, kind: str, outcomes: Mapping[str, int]) -> None:
    await live.pipeline(("HINCRBY", live.keys.totals(), f"notices|{kind}|{one}", n) for one, n in outcomes.items())
