"""A worker process: start, serve, drain."""

import asyncio
import socket
from collections.abc import Sequence
from contextlib import AsyncExitStack, aclosing, suppress

import structlog
from aiohttp import web

from regie import Agent
from regie.runtime.background import background_tasks
from regie.settings import Settings
from regie.store import Store
from regie.store.leases import Requeue
from regie.store.presence import Presence
from regie_worker.loop.runner import Runner
from regie_worker.loop.turns import Turns
from regie_worker.model.definition import prepare
from regie_worker.model.prices import Prices
from regie_worker.model.provider import Provider
from regie_worker.queue.arq_worker import ArqWorker
from regie_worker.queue.flusher import Flusher
from regie_worker.queue.journal import Journal, LeaseLostError
from regie_worker.queue.renewal import Renewal
from regie_worker.watchdog import watch_loop

log = structlog.get_logger()

_LAST_WRITES = 3
"""Seconds that a stopping worker gives Redis, after its drain."""


async def serve(
    settings: Settings,
    agents: Sequence[Agent],
    stop: asyncio.Event,
    *,
    max_runs: int,
    drain_seconds: float,
    probe: socket.socket | None,
    scripted_model_url: str | None,
) -> None:
    async with AsyncExitStack() as stack:
        provider = Provider(slots=max_runs, stall_timeout=settings.stall_timeout, scripted_model_url=scripted_model_url)
        await stack.enter_async_context(aclosing(provider))
        prices = Prices(settings.prices)
        definitions = {agent.name: await prepare(agent, settings.model, prices, stack) for agent in agents}

        # Writes and leases have connections of their own, so that they never wait behind a large history.
        store, writing, leasing = [await stack.enter_async_context(Store(settings, size)) for size in (None, 1, 1)]
        await store.check()
        await store.warn_of_risks()
        catalogue = [one.info(prices, scripted=bool(scripted_model_url)) for one in definitions.values()]
        presence, flusher = Presence(leasing, "worker", catalogue, max_runs), Flusher(writing)
        work = Runner(store, definitions, Turns(provider, prices, settings), stop)
        models = {name: definition.model for name, definition in definitions.items()}
        jobs = ArqWorker(store, presence, flusher, work, models=models, slots=max_runs)
        renewal = Renewal(leasing, jobs.held)
        if probe:
            await _answer_probes(probe, stack)

        async with background_tasks(
            flusher.flush_forever(),
            renewal.renew_forever(),
            presence.listen(renewal.on_revoked, renewal.check_now),
            presence.keep(lambda: len(jobs.held)),
            watch_loop(tool for definition in definitions.values() for tool in definition.tools.values()),
            jobs.async_run(),
        ):
            log.info("worker ready", worker=presence.id, agents=list(definitions), slots=max_runs)
            await stop.wait()
            presence.draining = True
            await _drain(jobs, drain_seconds)
        await presence.depart()


async def _drain(jobs: ArqWorker, seconds: float) -> None:
    """Each run hands itself over at its next gate. What is still in a call after `seconds` is cut short."""
    log.info("draining", runs=len(jobs.held))
    with suppress(TimeoutError):
        async with asyncio.timeout(max(seconds, _LAST_WRITES)) as drain:
            deadline = asyncio.get_running_loop().time() + seconds
            await jobs.stop_claiming()
            drain.reschedule(deadline)
            if jobs.tasks:
                await asyncio.wait(list(jobs.tasks.values()))
    with suppress(TimeoutError):
        async with asyncio.timeout(_LAST_WRITES):
            await asyncio.gather(*map(_cut_short, list(jobs.held.values())))


async def _cut_short(journal: Journal) -> None:
    assert journal.task
    journal.task.cancel()
    with suppress(LeaseLostError):
        await journal.close(Requeue("handover"))


async def _answer_probes(listener: socket.socket, stack: AsyncExitStack) -> None:
    """Any answer shows that the event loop turns. It ignores Redis, whose outage no restart would mend."""

    async def alive(_: web.BaseRequest) -> web.Response:
        return web.json_response({"status": "ok"})

    runner = web.ServerRunner(web.Server(alive, access_log=None))
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.SockSite(runner, listener).start()
