"""Limits the rate of a browser's requests that start no run, for each user and across gateways."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from typing import Any, TypeVar

from redis.exceptions import RedisError

from regie.live import Live, requests
from regie.live.records import Owner
from regie_gateway.http.problems import Problem

Route = TypeVar("Route", bound=Callable[..., Any])

_LIMIT = "user_requests_per_minute"


class Counted(Enum):
    """Which of a route's requests count. The first two have a count each, so that polling never stops a message."""

    ALL = auto()
    REFUSED = auto()
    NONE = auto()


_ROUTES: dict[Callable[..., Any], Counted] = {}


def starts_runs(route: Route) -> Route:
    """Marks a route of which only refusals count, since admission limits the rest."""
    _ROUTES[route] = Counted.REFUSED
    return route


def exempt(route: Route) -> Route:
    """Marks a route that cancels, confirms or resumes, which a user must always be able to do."""
    _ROUTES[route] = Counted.NONE
    return route


def counted(route: Callable[..., Any]) -> Counted:
    return _ROUTES.get(route, Counted.ALL)


class Throttle:
    def __init__(self, live: Live) -> None:
        self._live = live
        self._shut_until: dict[tuple[Owner, Counted], float] = {}
        """Those who have used up their minute. Turning them away costs Redis nothing."""

    async def before(self, owner: Owner, kind: Counted) -> None:
        """Raise a Problem if the user has no requests of this kind left."""
        self._refuse_if_shut(owner, kind)
        if kind is Counted.ALL and not await self._count(owner, kind):
            self._refuse_if_shut(owner, kind)

    async def after(self, owner: Owner, kind: Counted, status: int) -> None:
        if kind is Counted.REFUSED and 400 <= status < 500 and not self._seconds_shut(owner, kind):
            await self._count(owner, kind)

    async def _count(self, owner: Owner, kind: Counted) -> bool:
        """Count a request. Returns whether it is within the limit, as it is if Redis cannot say."""
        limit = self._live.settings.user_requests_per_minute
        with suppress(RedisError):
            count, left_ms = await requests.count(self._live, owner, kind.name.lower())
            if count >= limit:
                now = time.monotonic()
                self._shut_until = {who: until for who, until in self._shut_until.items() if until > now}
                self._shut_until[owner, kind] = now + left_ms / 1000
            return count <= limit
        return True

    def _seconds_shut(self, owner: Owner, kind: Counted) -> int:
        return math.ceil(max(self._shut_until.get((owner, kind), 0) - time.monotonic(), 0))

    def _refuse_if_shut(self, owner: Owner, kind: Counted) -> None:
        if seconds := self._seconds_shut(owner, kind):
            what = "requests that start no run" if kind is Counted.ALL else "refused requests to start a run"
            detail = f"This user has made too many {what}. Retry in {seconds} s."
            raise Problem("limit_exceeded", detail, limit=_LIMIT, retry_after=seconds)
