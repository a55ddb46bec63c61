"""The arq worker. All that Régie knows of arq's insides is here, behind an exact pin.

Régie schedules and arq executes. Stock arq polls a queue that still holds its running jobs, and notices a dead worker
only at the job's time-out. Here a job is a run that `lua/claim.lua` has given this worker under a lease, and arq's
`run_job` loads it from that claim and runs it.
"""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, NoReturn, Self, cast

import arq.worker
from arq.connections import ArqRedis
from redis.exceptions import RedisError

from regie.live import Live, leases
from regie.live.leases import Claimed
from regie.runtime.retry import persist
from regie_worker.queue.flusher import Flusher
from regie_worker.queue.journal import Journal

_CLAIM_AT_ONCE = 16
_LONGEST_IDLE, _IDLE_WHEN_NEARLY_FULL = 0.5, 0.05
"""A claim that waits knows nothing of the slots that are freed meanwhile."""
_KEPT_FOR_PEOPLE = 0.1
"""The share of the slots that background runs leave free."""


class ArqWorker(arq.worker.Worker):
    def __init__(
        self,
        live: Live,
        worker_id: str,
        flusher: Flusher,
        execute: Callable[[Claimed, Journal], Awaitable[None]],
        *,
        models: Mapping[str, str],
        slots: int,
    ) -> None:
        """`models` has the agents whose runs to claim. It may gain more at any time."""

        async def run(ctx: dict[str, Any], *_: Any, **__: Any) -> None:
            await execute(self._claimed[ctx["job_id"]], self.held[ctx["job_id"]])

        super().__init__(
            [arq.worker.func(run, name="run")],
            redis_pool=cast(ArqRedis, _JobReader()),
            handle_signals=False,
            max_jobs=slots,
            keep_result=0,
            # Redis keeps the run's deadline and its count of crashes, since it must act with no worker alive.
            job_timeout=cast(float, None),
            job_deserializer=lambda _: {"f": "run", "a": (), "k": {}, "t": None, "et": 0},
        )
        self.held: dict[str, Journal] = {}
        self._claimed: dict[str, Claimed] = {}
        self._live, self._id, self._flusher, self._models = live, worker_id, flusher, models
        self._leases = (f"{worker_id}/{number}" for number in itertools.count())
        self._slot_freed = asyncio.Event()
        self._claiming = asyncio.Lock()
        self._queue_is_empty = False

    async def main(self) -> NoReturn:
        while True:
            await self._poll_iteration()

    async def stop_claiming(self) -> None:
        """Take no more runs. Returns once no claim is under way, so that `held` has all that this worker was given."""
        self.allow_pick_jobs = False
        with suppress(RedisError):
            await leases.stop_waiting(self._live, self._id)
        async with self._claiming:
            pass

    async def _poll_iteration(self) -> None:
        await self._flusher.can_write.wait()
        free = self.max_jobs - len(self.held)
        limit, background_limit = min(free, _CLAIM_AT_ONCE), free - int(self.max_jobs * _KEPT_FOR_PEOPLE)
        if limit <= 0 or not self.allow_pick_jobs:
            self._slot_freed.clear()
            await self._slot_freed.wait()
            return
        wanted = leases.Claim(
            worker=self._id,
            lease=next(self._leases),
            lease_ms=self._live.lease_ms,
            models=self._models,
            limit=limit,
            background_limit=min(limit, background_limit),
        )
        async with self._claiming:
            idle = _LONGEST_IDLE if background_limit > 0 else _IDLE_WHEN_NEARLY_FULL
            wait = idle if self._queue_is_empty else 0
            claimed = await persist(lambda: leases.claim(self._live, wanted, wait=wait))
            for one in claimed:
                await self._start(one)
        self._queue_is_empty = len(claimed) < limit

    async def _start(self, claimed: Claimed) -> None:
        run = claimed.run
        if stale := self.held.get(run.id):  # It came back before its earlier task here had ended.
            stale.lose()
            await asyncio.wait([self.tasks[run.id]])
        self._claimed[run.id] = claimed
        journal = self.held[run.id] = Journal(run, self._flusher)
        journal.task = self.tasks[run.id] = asyncio.create_task(self.run_job(run.id, run.enqueued or 0))
        journal.task.add_done_callback(lambda _: self._release(run.id))

    def _release(self, run_id: str) -> None:
        del self.held[run_id], self._claimed[run_id], self.tasks[run_id]
        self._slot_freed.set()

    async def finish_job(self, *_: Any, **__: Any) -> None:
        """Nothing is left to do: the run's last write has taken it off this worker."""


class _JobReader:
    """What `run_job` takes for Redis, to load a job and count its tries.

    It would do so under keys that no setting can put below `REGIE_REDIS_PREFIX`, and it would cost each run a round
    trip. The claim has brought all that there is to load, so this answers at once: the job exists, on its first try.
    """

    def pipeline(self, transaction: bool) -> Self:
        return self

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    def _queue_command(self, *_: object) -> None:
        pass

    get = incr = expire = _queue_command

    async def execute(self) -> tuple[bytes, int, bool]:
        return b"claimed", 1, True
