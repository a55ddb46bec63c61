"""Takes deferred model calls to the provider in batches, and brings the results back to their runs.

Every worker does it for the agents that it serves. Each step is safe to repeat and to do twice at once, except the
submission, which `db/deferred.py` gives to one worker. If that one dies before it has noted the batch's id, nobody can
tell whether the provider has the batch. Its calls then fail, rather than be paid for twice.
"""

import asyncio
import itertools
import time
from collections.abc import Collection
from contextlib import suppress
from typing import NoReturn

import msgspec
import structlog

from regie.db import deferred
from regie.db.deferred import Call, ProviderBatch, State
from regie.live import deferred as live_deferred
from regie.live import fleet
from regie.runtime.retry import OUTAGES, persist
from regie.store import Store
from regie.wire.reasons import Reason
from regie_worker.economy.turns import UNCONFIRMED
from regie_worker.model.definition import with_max_tokens
from regie_worker.model.failures import CROWDED, ModelError
from regie_worker.model.message_batches import MessageBatches, NeverSentError
from regie_worker.model.provider import Anthropic
from regie_worker.model.providers import Providers

log = structlog.get_logger()

_ROUND, _IDLE_ROUNDS = 1.0, 10
"""Seconds between rounds; and while there is no work, the rounds between looks at the database."""
_MOST_CALLS, _MOST_BYTES = 2000, 32_000_000
_RESULTS_AT_ONCE, _RESULT_BYTES = 200, 4_000_000
_SLOWEST_POLL, _TIME_TO_COLLECT, _TIME_TO_STOP = 60, 20, 10
_EXPIRED = b'{"type":"expired"}'


class Courier:
    def __init__(self, store: Store, providers: Providers, worker: str, agents: Collection[str]) -> None:
        """`agents` may gain more at any time."""
        self._live, self._db, self._providers, self._worker, self._agents = (
            store.live,
            store.db,
            providers,
            worker,
            agents,
        )
        self._sending, self._resting_until = asyncio.Lock(), 0.0

    async def carry_forever(self) -> NoReturn:
        busy: set[str] = set()
        for number in itertools.count():
            await asyncio.sleep(_ROUND)
            try:
                has_unsent = await live_deferred.any_unsent(self._live, self._agents)
                for agent in list(self._agents) if has_unsent else ():
                    await self._submit(agent)
                if has_unsent or busy or not number % _IDLE_ROUNDS:
                    busy = await deferred.agents_with_work(self._db) & set(self._agents)
                for agent in busy:
                    await self._collect(agent)
            except OUTAGES:
                pass  # `Presence` and `Upkeep` tell of it.
            except Exception:
                log.exception("a background duty failed", duty="economy")
        raise AssertionError

    async def stop(self) -> None:
        """Let a submission that is under way be confirmed, and begin no other."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._sending.acquire(), _TIME_TO_STOP)

    @property
    def _batches(self) -> MessageBatches:
        provider = self._providers.of("claude")
        assert isinstance(provider, Anthropic)
        return provider.batches

    async def _submit(self, agent: str) -> None:
        if time.monotonic() < self._resting_until or not await fleet.claim_duty(
            self._live, f"submit:{agent}", _ROUND * 0.9
        ):
            return
        if not (unsent := {one.call: one for one in await live_deferred.unsent(self._live, agent, _MOST_CALLS)}):
            return
        calls = await deferred.get(self._db, unsent)
        if chosen := _one_batch([call for call in calls if call.state == State.NEW]):
            async with self._sending:
                await self._send(agent, {call.id: unsent[call.id].max_tokens for call in chosen}, chosen[0].betas)

        calls, alive = await deferred.get(self._db, unsent), {one.id for one in await fleet.processes(self._live)}
        orphans = [
            call.id for call in calls if call.state == State.SENDING and call.holder not in alive - {self._worker}
        ]
        await deferred.answer(self._db, dict.fromkeys(orphans, UNCONFIRMED))
        sent = [(call.run_id, call.id) for call in calls if call.state not in (State.NEW, State.SENDING)]
        await live_deferred.advance(self._live, sent, answered=False)
        gone = unsent.keys() - {call.id for call in calls}
        await live_deferred.advance(self._live, [(unsent[id].run, id) for id in gone], answered=True)

    async def _send(self, agent: str, max_tokens: dict[str, int], betas: str) -> None:
        batches = self._batches
        if not (requests := await deferred.begin_sending(self._db, max_tokens, self._worker)):
            return
        try:
            batch_id = await batches.create(
                {id: with_max_tokens(body, max_tokens[id]) for id, body in requests.items()}, betas
            )
        except ModelError as error:
            log.warning(
                "a batch was not taken", agent=agent, calls=len(requests), **error.facts(), error_text=error.text
            )
            if isinstance(error, NeverSentError) or error.reason in CROWDED:
                await persist(lambda: deferred.give_back(self._db, requests))
                self._resting_until = time.monotonic() + max(error.retry_after, 5 * _ROUND)
            else:
                result = _refusal(error) if error.status and error.status < 500 else UNCONFIRMED
                await persist(lambda: deferred.answer(self._db, dict.fromkeys(requests, result)))
        else:
            log.info("a batch was submitted", agent=agent, calls=len(requests), provider_batch=batch_id)
            await persist(lambda: deferred.note_sent(self._db, requests, agent, batch_id, _in(0)))

    async def _collect(self, agent: str) -> None:
        if not await fleet.claim_duty(self._live, f"collect:{agent}", _ROUND * 0.9):
            return
        for batch in await deferred.due_batches(self._db, agent, _in(0)):
            age = (_in(0) - batch.created_at) / 1e6
            await deferred.poll_at(self._db, batch.id, _in(min(age / 5, _SLOWEST_POLL)))
            try:
                await self._poll(batch)
            except ModelError as error:
                log.warning("a batch cannot be read", provider_batch=batch.id, **error.facts(), error_text=error.text)
                if error.reason is Reason.NOT_FOUND or not (batch.is_wanted or error.is_passing):
                    await deferred.close_batch(self._db, batch.id, UNCONFIRMED)
        while calls := await deferred.answered(self._db, agent, _RESULTS_AT_ONCE):
            await live_deferred.advance(self._live, calls, answered=True)
            await deferred.note_delivered(self._db, [id for _, id in calls])

    async def _poll(self, batch: ProviderBatch) -> None:
        """Store an ended batch's results, and have the provider delete it. One that no run waits for is cancelled."""
        if not await self._batches.has_ended(batch.id):
            return None if batch.is_wanted else await self._batches.cancel(batch.id)
        await deferred.poll_at(self._db, batch.id, _in(_TIME_TO_COLLECT))
        results: dict[str, bytes] = {}
        async for call_id, result in self._batches.results(batch.id):
            results[call_id] = result
            if len(results) >= _RESULTS_AT_ONCE or sum(map(len, results.values())) >= _RESULT_BYTES:
                await deferred.answer(self._db, results)
                results.clear()
        await deferred.answer(self._db, results)
        await deferred.close_batch(self._db, batch.id, _EXPIRED)
        with suppress(ModelError):
            await self._batches.delete(batch.id)
        return None


def _one_batch(calls: list[Call]) -> list[Call]:
    """As many of the calls as may go together: a batch has one set of betas."""
    alike = [call for call in calls if call.betas == calls[0].betas]
    sizes = itertools.accumulate((call.size for call in alike), initial=0)
    return [call for call, before in zip(alike, sizes, strict=False) if before < _MOST_BYTES]


def _refusal(error: ModelError) -> bytes:
    """The result for each call of a batch that the provider has refused whole."""
    refused = {"type": error.type, "message": error.text, "details": error.details}
    return msgspec.json.encode({"type": "errored", "error": {"error": refused}})


def _in(seconds: float) -> int:
    return round((time.time() + seconds) * 1e6)
