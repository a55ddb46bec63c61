"""A gateway process: start, serve, drain."""

import asyncio
import socket
from collections.abc import Generator
from contextlib import contextmanager, suppress

import structlog
import uvicorn
from redis.exceptions import RedisError

from regie.errors import UnreachableError
from regie.live import Live
from regie.live.presence import Presence
from regie.runtime.background import background_tasks
from regie.settings import Settings
from regie.store import Store
from regie.store.upkeep import Upkeep
from regie_gateway.app import App
from regie_gateway.batches.feeder import Feeder
from regie_gateway.gateway import Gateway
from regie_gateway.http.connection import Connection
from regie_gateway.schedules import ticker
from regie_gateway.webhooks import WebhookCourier

log = structlog.get_logger()

_UNREADY_FOR = 1.0
"""Seconds that a draining gateway still serves, so that a load balancer can see `/readyz` fail first."""
_LAST_WORDS = 2


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Generator[None]:
        """Left to itself, uvicorn would wait for open streams without end."""
        yield


async def serve(settings: Settings, listener: socket.socket, stop: asyncio.Event, *, drain_seconds: float) -> None:
    async with Store(settings) as store, Live(settings, 1) as leasing:
        presence, upkeep = Presence(leasing, "gateway"), Upkeep(store, is_gateway=True)
        try:
            await upkeep.join()
            presence.reachable = True
        except UnreachableError as error:
            log.warning("serving 503 until the store is back", error=str(error))
        gateway = Gateway(store, presence, upkeep)
        hub = gateway.hub
        config = uvicorn.Config(
            App(gateway),
            http=Connection,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            backlog=4096,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=round(drain_seconds) + _LAST_WORDS,
        )
        server = _Server(config)
        async with background_tasks(
            presence.listen(hub.relay, hub.resync),
            presence.keep(lambda: len(hub), hub.resync),
            hub.report_forever(),
            hub.tick_forever(),
            gateway.watch_memory(),
            ticker.tick_forever(gateway),
            Feeder(gateway).feed_forever(),
            *upkeep.tasks(),
            WebhookCourier(store).deliver_forever(),
            _drain(gateway, server, stop, drain_seconds),
        ):
            log.info("gateway ready", gateway=presence.id, port=listener.getsockname()[1])
            await server.serve([listener])
        with suppress(RedisError):  # Then its viewers lapse with its lease.
            await hub.report()
        await presence.depart()
        await upkeep.leave()


async def _drain(gateway: Gateway, server: _Server, stop: asyncio.Event, seconds: float) -> None:
    await stop.wait()
    log.info("draining", viewers=len(gateway.hub))
    gateway.presence.draining = True
    await asyncio.sleep(min(_UNREADY_FOR, seconds))
    for listening in server.servers:  # First, so that no client comes back here.
        listening.close()
    server.should_exit = True
    gateway.hub.send_away()
    await asyncio.sleep(seconds)
    gateway.hub.send_away(everyone=True)
