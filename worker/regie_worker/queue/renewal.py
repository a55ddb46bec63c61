"""Keeps a worker's leases, and stops the runs whose lease is gone: cancelled, abandoned or taken over."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from redis.exceptions import RedisError

from regie.live import Live, leases
from regie.runtime.retry import TICK
from regie_worker.queue.journal import Journal

_AT_ONCE = 500


class Renewal:
    def __init__(self, live: Live, held: Mapping[str, Journal], can_write: asyncio.Event) -> None:
        self._live, self._held, self._can_write = live, held, can_write
        self._due = asyncio.Event()

    def on_revoked(self, message: bytes) -> None:
        self._lose(leases.revocations(message))

    def check_now(self) -> None:
        self._due.set()

    async def renew_forever(self) -> NoReturn:
        while True:
            await self._can_write.wait()
            self._due.clear()
            pause = self._live.settings.lease_seconds / 4
            held = [(run_id, journal.lease) for run_id, journal in self._held.items()]
            try:
                for start in range(0, len(held), _AT_ONCE):
                    self._lose(await leases.renew(self._live, held[start : start + _AT_ONCE]))
            except RedisError:
                pause = TICK
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._due.wait()

    def _lose(self, lost: Iterable[Sequence[str]]) -> None:
        for run_id, lease in lost:
            if (journal := self._held.get(run_id)) and journal.lease == lease:
                journal.lose()
