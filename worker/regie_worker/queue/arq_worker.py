"""The arq worker. All that Régie knows of arq's insides is here, behind an exact pin.

Stock arq polls a queue that still holds its running jobs, and notices a dead worker only at the job's
time-out. Here jobs are claimed under a lease (`lua/claim.lua`), and the scripts that move a run also make
and remove its job. arq's `run_job` still loads each job, counts its tries and runs it.
"""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, cast

import arq.worker
from arq.connections import ArqRedis
from redis.exceptions import OutOfMemoryError, RedisError

from regie.store import Store, leases
from regie.store.presence import Presence, persist
from regie.store.records import Run
from regie_worker.queue.flusher import Flusher
from regie_worker.queue.journal import Journal

_CLAIM_AT_ONCE = 16
_LONGEST_IDLE = 0.5


class ArqWorker(arq.worker.Worker):
    def __init__(
        self,
        store: Store,
        presence: Presence,
        flusher: Flusher,
        work: Callable[[Journal], Awaitable[None]],
        *,
        models: Mapping[str, str],
        slots: int,
    ) -> None:
        async def run(ctx: dict[str, Any], *_: Any, **__: Any) -> None:
            await work(self.held[ctx["job_id"]])

        # arq has no setting for its keys' prefix.
        vars(arq.worker).update(job_key_prefix=store.keys.job(""), retry_key_prefix=store.keys.tries(""))
        super().__init__(
            [arq.worker.func(run, name="run")],
            redis_pool=cast(ArqRedis, store.redis),
            handle_signals=False,
            max_jobs=slots,
            poll_delay=0,
            keep_result=0,
            # The store keeps the run's deadline and its count of crashes, since it must act with no worker alive.
            job_timeout=cast(float, None),
            max_tries=2**31,
            job_deserializer=_job,
            job_serializer=lambda _: b"",
        )
        self.held: dict[str, Journal] = {}
        self._store, self._presence, self._flusher, self._models = store, presence, flusher, models
        self._work = work
        self._leases = (f"{presence.id}/{number}" for number in itertools.count())
        self._slot_freed = asyncio.Event()
        self._claiming = asyncio.Lock()
        self._queue_is_empty = False

    async def main(self) -> None:
        """arq begins by asking Redis about itself, and would end the process if that failed."""
        await persist(super().main)

    async def stop_claiming(self) -> None:
        """Returns once no claim is under way, so that `held` has all that this worker was given."""
        self.allow_pick_jobs = False
        with suppress(RedisError):
            await leases.stop_waiting(self._store, self._presence.id)
        async with self._claiming:
            pass

    async def _poll_iteration(self) -> None:
        limit = min(self.max_jobs - len(self.held), _CLAIM_AT_ONCE)
        if limit <= 0 or not self.allow_pick_jobs:
            self._slot_freed.clear()
            await self._slot_freed.wait()
            return
        wanted = leases.Claim(
            worker=self._presence.id,
            lease=next(self._leases),
            models=self._models,
            limit=limit,
            has_suspect=any(journal.run.suspect for journal in self.held.values()),
        )
        async with self._claiming:
            wait = _LONGEST_IDLE if self._queue_is_empty else 0
            claimed = await persist(lambda: leases.claim(self._store, wanted, wait=wait))
            for run in claimed:
                await self._start(run)
        self._queue_is_empty = len(claimed) < limit

    async def _start(self, run: Run) -> None:
        if stale := self.held.get(run.id):  # It came back before its earlier task here had ended.
            stale.lose()
            await asyncio.wait([self.tasks[run.id]])
        journal = self.held[run.id] = Journal(run, self._flusher)
        journal.task = self.tasks[run.id] = asyncio.create_task(persist(lambda: self._run(run)))
        journal.task.add_done_callback(lambda _: self._release(run.id))

    async def _run(self, run: Run) -> None:
        """If Redis fails here, arq could not load the job, so nothing has run yet."""
        try:
            await self.run_job(run.id, run.enqueued or 0)
        except OutOfMemoryError:  # arq cannot count the try in a full Redis, but an accepted run goes on.
            await self._work(self.held[run.id])

    def _release(self, run_id: str) -> None:
        del self.held[run_id], self.tasks[run_id]
        self._slot_freed.set()

    async def finish_job(self, *_: Any, **__: Any) -> None:
        """The run's last write has removed its job."""

    async def finish_failed_job(self, job_id: str, result_data: bytes | None) -> None:
        """The run was cancelled between its claim and its start, and arq has counted a try for nothing."""
        await self._store.command("DEL", self._store.keys.tries(job_id))


def _job(stored: bytes) -> dict[str, Any]:
    """A job's id is its run's, so all that is stored is when it was enqueued."""
    return {"f": "run", "a": (), "k": {}, "t": None, "et": int(stored)}
