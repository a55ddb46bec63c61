"""Delivers notices at least once: leases those that are due, tries each, and records how it went.

Every receiver has its own share of the attempts under way, so a slow one delays no other. A lease is the notice's
`due_at`, moved on while the attempt lasts. An attempt counts from its start, so one that kills its process backs off.
"""

import asyncio
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import ClassVar, NoReturn

import structlog

from regie.db import notices
from regie.db.notices import Kind, Notice, Outcome
from regie.live import counters
from regie.runtime.retry import OUTAGES, TICK
from regie.store import Store

log = structlog.get_logger()

RETRY_SECONDS = (*(2**n for n in range(12)), *[3600] * 23)
"""The waits after each failure, which add up to a day."""
_PER_RECEIVER, _PER_ROUND = 32, 500
_GATHER = 0.01
"""Seconds that a round waits for more attempts to end, which then share its transaction."""
_UNFINISHED = "The attempt did not finish."


class DeliveryError(Exception):
    """Says why a receiver did not take a notice, in words that hold nothing of the run."""


class Courier(ABC):
    kind: ClassVar[Kind]
    timeout: ClassVar[float]

    def __init__(self, store: Store) -> None:
        self._store = store
        self._held: dict[str, tuple[Notice, asyncio.Task[str | None]]] = {}
        self._renewed_us = 0
        self._ended = asyncio.Event()

    @abstractmethod
    async def receivers(self) -> Iterable[str]:
        """Those for whom something may be due."""

    @abstractmethod
    async def deliver(self, notice: Notice) -> None:
        """Return once the receiver has it, or raise DeliveryError."""

    async def deliver_forever(self) -> NoReturn:
        try:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(TICK):
                        await self._ended.wait()
                        await asyncio.sleep(_GATHER)
                self._ended.clear()
                try:
                    with suppress(*OUTAGES):  # The store's upkeep tells of those.
                        await self._round()
                except Exception:  # Runs must go on.
                    log.exception("a background duty failed", duty="deliver")
                    await asyncio.sleep(5)
        finally:
            for _, attempt in self._held.values():
                attempt.cancel()

    async def _round(self) -> None:
        receivers, store = list(await self.receivers()), self._store
        if not receivers and not self._held:
            return
        now_us, lease_us = await store.live.now() * 1000, store.live.lease_ms * 1000
        ended = [(notice, attempt.result()) for notice, attempt in self._held.values() if attempt.done()]
        under_way = [notice for notice, attempt in self._held.values() if not attempt.done()]
        renewing = under_way if now_us - self._renewed_us > lease_us / 3 else []
        due = await self._due(receivers, under_way, now_us)
        if not (ended or renewing or due):
            return
        async with store.db.transaction() as transaction:
            await notices.delete_by_id(transaction, [notice.id for notice, error in ended if not error])
            taken = await notices.take(transaction, due, now_us) if due else []
            outcomes = [Outcome(notice.id, _retry_at(notice, now_us), error) for notice, error in ended if error]
            outcomes += [_leased(notice, now_us + lease_us) for notice in (*renewing, *taken)]
            await notices.postpone(transaction, outcomes)
        if renewing:
            self._renewed_us = now_us
        for notice, _ in ended:
            del self._held[notice.id]
        for notice in taken:
            self._held[notice.id] = notice, asyncio.create_task(self._attempt(notice))
        if ended:
            self._ended.set()  # What waited behind them is due now.
            await counters.count_notices(store.live, self.kind, Counter(_outcome(*one) for one in ended))

    async def _due(self, receivers: list[str], under_way: list[Notice], now_us: int) -> list[str]:
        busy = Counter(notice.receiver for notice in under_way)
        due: list[str] = []
        for receiver in sorted(receivers, key=busy.__getitem__):
            if len(due) < _PER_ROUND and (room := _PER_RECEIVER - busy[receiver]) > 0:
                due += await notices.ids_due(self._store.db, self.kind, receiver, now_us, room)
        return [id for id in due if id not in self._held]

    async def _attempt(self, notice: Notice) -> str | None:
        """Why it failed, if it did."""
        try:
            async with asyncio.timeout(self.timeout):
                await self.deliver(notice)
        except TimeoutError:
            why = f"No answer in {self.timeout:g} s."
        except Exception as error:
            why = str(error) if isinstance(error, DeliveryError) else f"It failed with {type(error).__name__}."
        else:
            return None
        finally:
            self._ended.set()
        log.warning("a notice was not taken", kind=self.kind, run_id=notice.run_id, attempt=notice.attempts, why=why)
        return why


def _retry_at(notice: Notice, failed_us: int) -> int | None:
    return None if _is_last(notice) else failed_us + RETRY_SECONDS[notice.attempts - 1] * 10**6


def _leased(notice: Notice, until_us: int) -> Outcome:
    """What stands if nothing more is heard of this attempt."""
    return Outcome(
        notice.id, _retry_at(notice, until_us), _UNFINISHED if notice.attempts > 1 and not notice.error else None
    )


def _is_last(notice: Notice) -> bool:
    return notice.attempts > len(RETRY_SECONDS)


def _outcome(notice: Notice, error: str | None) -> str:
    return "delivered" if not error else "given_up" if _is_last(notice) else "failed"
