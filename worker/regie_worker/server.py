"""A worker process: start, serve, drain."""

import asyncio
import socket
from collections.abc import Sequence
from contextlib import AsyncExitStack, aclosing, suppress

import structlog
from aiohttp import web

from regie import Agent
from regie.live import Live
from regie.live.presence import Presence
from regie.live.steps import Requeue
from regie.runtime.background import background_tasks
from regie.settings import Settings
from regie.store import Store
from regie.store.upkeep import Upkeep
from regie_worker.loop.runner import Runner
from regie_worker.loop.turns import Turns
from regie_worker.model.prices import Prices
from regie_worker.model.providers import Providers
from regie_worker.model.served import ServedAgent, with_fallbacks
from regie_worker.notices import HookCourier
from regie_worker.queue.arq_worker import ArqWorker
from regie_worker.queue.flusher import Flusher
from regie_worker.queue.journal import Journal, LeaseLostError
from regie_worker.queue.renewal import Renewal
from regie_worker.startup import Prepared, prepare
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
    real_clouds: Sequence[str],
) -> None:
    async with AsyncExitStack() as stack:
        providers = Providers(
            slots=max_runs,
            stall_timeout=settings.stall_timeout,
            scripted_model_url=scripted_model_url,
            real_clouds=real_clouds,
        )
        await stack.enter_async_context(aclosing(providers))
        prices = Prices(settings.prices)
        prepared = await prepare(agents, settings.model, prices, providers, stack)

        # Writes and leases have connections of their own, so that they never wait behind a large history.
        writing, leasing = [await stack.enter_async_context(Live(settings, 1)) for _ in range(2)]
        store = await stack.enter_async_context(Store(settings))
        upkeep = Upkeep(store, is_gateway=False)
        await upkeep.join()
        served: dict[str, ServedAgent] = {}
        models: dict[str, str] = {}
        presence, flusher = Presence(leasing, "worker", max_runs), Flusher(writing)
        runner = Runner(store, served, Turns(providers, prices, settings), stop)
        arq = ArqWorker(store.live, presence.id, flusher, runner, models=models, slots=max_runs)
        renewal = Renewal(leasing, arq.held, flusher.can_write)
        if probe:
            await _answer_probes(probe, stack)

        async def take_on(agent: Prepared) -> None:
            """List an agent at once, so that its runs are queued, and claim them once it has all its tools."""
            scripted = providers.is_scripted(agent.own.model)
            presence.publish(agent.own.info(prices, scripted=scripted), served=False)
            whole = await agent.whole
            served[whole.agent.name] = ServedAgent(await with_fallbacks(whole, prices, providers), prices, providers)
            models[whole.agent.name] = "" if callable(whole.agent.model) or whole.agent.fallback else whole.model
            presence.publish(whole.info(prices, scripted=scripted), served=True)

        async with background_tasks(
            *map(take_on, prepared),
            flusher.flush_forever(),
            renewal.renew_forever(),
            presence.listen(renewal.on_revoked, renewal.check_now),
            presence.keep(lambda: len(arq.held)),
            watch_loop(tool for agent in prepared for tool in agent.own.tools.values()),
            *upkeep.tasks(),
            HookCourier(store, (agent.own for agent in prepared)).deliver_forever(),
            arq.async_run(),
        ):
            log.info("worker ready", worker=presence.id, agents=[agent.name for agent in agents], slots=max_runs)
            await stop.wait()
            presence.draining = True
            await _drain(arq, drain_seconds)
        await presence.depart()
        await upkeep.leave()


async def _drain(arq: ArqWorker, seconds: float) -> None:
    """Let each run hand itself over at its next gate. What is still in a call after `seconds` is cut short."""
    log.info("draining", runs=len(arq.held))
    with suppress(TimeoutError):
        async with asyncio.timeout(max(seconds, _LAST_WRITES)) as drain:
            deadline = asyncio.get_running_loop().time() + seconds
            await arq.stop_claiming()
            drain.reschedule(deadline)
            if arq.tasks:
                await asyncio.wait(list(arq.tasks.values()))
    with suppress(TimeoutError):
        async with asyncio.timeout(_LAST_WRITES):
            await asyncio.gather(*map(_cut_short, list(arq.held.values())))


async def _cut_short(journal: Journal) -> None:
    assert journal.task
    journal.task.cancel()
    with suppress(LeaseLostError):
        await journal.close(Requeue("handover"))


async def _answer_probes(listener: socket.socket, stack: AsyncExitStack) -> None:
    """Answer liveness probes, which shows that the event loop turns. No restart would mend an outage of the store."""

    async def alive(_: web.BaseRequest) -> web.Response:
        return web.json_response({"status": "ok"})

    runner = web.ServerRunner(web.Server(alive, access_log=None))
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.SockSite(runner, listener).start()
