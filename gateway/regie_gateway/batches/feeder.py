"""Feeds the items of batches to Redis as background runs, a window at a time. Any gateway may take a round.

The database first gives each item its run's id, and a time by which Redis has to admit that run. So once that time has
passed, a run that neither of them has will never come, whatever became of the gateway that was feeding it.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import msgspec
import structlog
from msgspec.structs import replace

from regie.db import batches, files, fleet, items, tenants
from regie.db.batches import Batch, Stage
from regie.db.items import Item
from regie.live import fleet as live_fleet
from regie.live import runs
from regie.live.records import RefusedError
from regie.runtime.retry import OUTAGES, TICK
from regie.store import batches as stored_batches
from regie.store import erasure
from regie.store import files as stored_files
from regie.wire import jsontext
from regie.wire.events import RunStarted
from regie.wire.history import Block
from regie.wire.reasons import Reason
from regie_gateway.batches import windows
from regie_gateway.gateway import Gateway
from regie_gateway.http.context import CallerContext
from regie_gateway.http.problems import Problem
from regie_gateway.http.requests import RunRequest
from regie_gateway.runs import attachments
from regie_gateway.runs.admission import new_run

log = structlog.get_logger()

_ADMIT_WITHIN_MS = 5000
"""Less than Redis keeps an item's ended run, so that a repeated admission finds it."""
_IDLE_SECONDS = 1
_AS_ITEM = RunRequest(input="An item has its own.", mode="background", store=True)


class Feeder:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._store = gateway, gateway.store

    async def feed_forever(self) -> NoReturn:
        await self._gateway.upkeep.joined.wait()
        while True:
            self._gateway.has_batches.clear()
            pause: float = _IDLE_SECONDS
            try:
                if await batches.any_under_way(self._store.db):
                    pause = TICK / 2
                    if await live_fleet.claim_duty(self._store.live, "feed", pause * 0.9):
                        await self._round()
            except OUTAGES:
                pass  # `Presence` and `Upkeep` tell of it.
            except Exception:  # Streams must go on.
                log.exception("feeding batches failed")
            with suppress(TimeoutError):
                await asyncio.wait_for(self._gateway.has_batches.wait(), pause)

    async def _round(self) -> None:
        store = self._store
        await stored_batches.recover(store)
        found = await batches.under_way(store.db)
        for batch in found:
            if batch.stage is Stage.STOPPING:
                await stored_batches.stop_some(store, batch.id)
        if not self._gateway.presence.draining:
            for batch, taken in await self._take([batch for batch in found if batch.stage is Stage.RUNNING]):
                await self._feed(batch, taken)

    async def _take(self, running: Sequence[Batch]) -> list[tuple[Batch, list[Item]]]:
        """The items that there is room for."""
        store, taken = self._store, []
        processes, now = await live_fleet.processes(store.live), await store.live.now()
        limits = await tenants.limits_of(store.db, {batch.tenant for batch in running})
        slots = sum(process.slots for process in processes)
        if not windows.plan(running, limits, slots, now):
            return []
        async with fleet.locked(store.db) as (transaction, row):
            # Another gateway may have fed them meanwhile.
            fresh, now = await batches.load(transaction, [batch.id for batch in running]), await store.live.now()
            running = sorted((one for one in fresh.values() if one.stage is Stage.RUNNING), key=lambda one: one.fed_at)
            for batch_id, number in windows.plan(running, limits, slots, now).items():
                batch = fresh[batch_id]
                batch.fed_at = now * 1000
                taken.append((batch, await items.take(transaction, batch, number, now + _ADMIT_WITHIN_MS, row.epoch)))
        return taken

    async def _feed(self, batch: Batch, taken: Sequence[Item]) -> None:
        context = CallerContext.unattended(self._gateway, batch.owner, batch.key_id)
        held_by, left = None, list(taken)
        try:
            while left:
                await self._start(context, batch, left[0])
                del left[0]
        except RefusedError as refused:
            held_by = refused.refusal.limit
        except Problem as problem:
            held_by = problem.view.code
        if left or batch.held_by:
            await self._hold(batch.id, held_by, left)
        if not await batches.get(self._store.db, batch.id):  # Its erasure may have come before these runs.
            async with fleet.locked(self._store.db) as (transaction, _):
                await erasure.erase_runs(self._store, transaction, [item.run_id or "" for item in taken])

    async def _start(self, context: CallerContext, batch: Batch, item: Item) -> None:
        """Admit an item's run, or fail it if it has become bad. Raises what holds the whole batch back."""
        store = self._store
        if self._gateway.store_is_full:
            raise Problem("store_full")
        agent = await self._gateway.catalogue.choose_served(batch.agent, context.caller)
        if not (stored := await items.content(store.db, item)):
            return None
        blocks = msgspec.json.decode(stored.content, type=list[Block])
        run = replace(new_run(context, _AS_ITEM, agent, blocks), id=item.run_id or "", metadata_json=stored.metadata)
        run = replace(run, batch=batch.id, economy=batch.economy)
        try:
            question, new_files = await attachments.take_in(context, agent, run, blocks, None)
        except Problem as problem:
            return await self._fail(item, problem.view.detail)
        admission = runs.Admission(
            run=run,
            question_json=jsontext.dumps(question),
            first_event=RunStarted(run.id, None, run.agent).encode(),
            least_reservation=max(agent.least_reservation, item.needs),
            admit_by=item.admit_by,
        )
        if new_files:  # The item was within `max_stored_mb` when it came.
            async with store.db.transaction() as transaction:
                await files.add(transaction, new_files, batch.fed_at)
        try:
            await runs.admit(store.live, admission)
        except RefusedError:
            await stored_files.discard(store, new_files)
            raise

    async def _fail(self, item: Item, message: str) -> None:
        async with fleet.locked(self._store.db) as (transaction, _):
            unseen, now = await items.unseen(transaction, [item.run_id or ""]), await self._store.live.now()
            ending = {"error": Reason.INVALID_ITEM.value, "error_message": message}
            await stored_batches.end_unadmitted(self._store, transaction, unseen, now, ending)

    async def _hold(self, batch_id: str, held_by: str | None, left: Sequence[Item]) -> None:
        """Note what holds a batch back, if anything, and have the items that were not admitted wait again."""
        async with fleet.locked(self._store.db) as (transaction, _):
            await items.put_back(transaction, await items.unseen(transaction, [item.run_id or "" for item in left]))
            for batch in (await batches.load(transaction, [batch_id])).values():
                batch.held_by = held_by
                await batches.save(transaction, [batch])
