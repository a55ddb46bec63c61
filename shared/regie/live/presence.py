"""What every gateway and worker does for as long as it lives: say so, sweep, and listen on its channel."""

import asyncio
import os
import secrets
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, NoReturn

import structlog
from redis.exceptions import RedisError

from regie.live import Live, fleet
from regie.live.connection import in_time
from regie.live.fleet import AgentInfo, Process
from regie.live.scripts import ScriptError
from regie.runtime.retry import TICK

log = structlog.get_logger()


class Presence:
    def __init__(self, live: Live, role: Literal["gateway", "worker"], slots: int = 0) -> None:
        """`live` should have connections of its own, so that no load on the process delays its lease."""
        self.id = f"{role}-{secrets.token_hex(4)}"
        self._live = live
        self.draining = False
        self.reachable = False
        """Whether the last word with Redis went through."""
        self.listening = asyncio.Event()
        self._role, self._slots = role, slots
        self._agents: dict[str, AgentInfo] = {}
        self._served: list[str] = []
        self._heartbeat_every = min(live.settings.lease_seconds / 4, 1)
        self._lags: deque[float] = deque([0], maxlen=40)

    def publish(self, agent: AgentInfo, *, served: bool) -> None:
        """Put an agent in the catalogue, from the next heartbeat on."""
        self._agents[agent.name] = agent
        if served:
            self._served.append(agent.name)

    async def heartbeat(self, used: int) -> bool:
        """Say that this process is alive. Returns whether Redis had forgotten it."""
        served, waiting = list(self._served), [name for name in self._agents if name not in self._served]
        host, lag = socket.gethostname(), round(max(self._lags), 4)
        process = Process(
            self.id, self._role, host, os.getpid(), served, self._slots, used, self.draining, lag, waiting
        )
        return await fleet.heartbeat(self._live, process, list(self._agents.values()))

    async def keep(self, used: Callable[[], int], on_forgotten: Callable[[], None] = lambda: None) -> NoReturn:
        next_heartbeat = 0.0
        while True:
            try:
                if time.monotonic() >= next_heartbeat:
                    if await self.heartbeat(used()):
                        on_forgotten()
                    next_heartbeat = time.monotonic() + self._heartbeat_every
                more = await self._sweep()
            except ScriptError:
                log.exception("a sweep failed")
                more = False
            except RedisError as error:
                if self.reachable:
                    log.warning("Redis is unreachable", error=str(error))
                self.reachable, more, next_heartbeat = False, False, 0
            else:
                if not self.reachable:
                    log.info("connected to Redis")
                self.reachable = True
            if not more:
                due = time.monotonic() + TICK
                await asyncio.sleep(TICK)
                self._lags.append(max(time.monotonic() - due, 0))

    async def listen(self, on_message: Callable[[bytes], None], on_subscribed: Callable[[], None]) -> NoReturn:
        """Pass on what this process's channel carries.

        Messages are lost while the subscription is down, so `on_subscribed` has to make up for them.
        """
        while True:
            with suppress(RedisError):
                await self._subscribe(on_message, on_subscribed)
            await asyncio.sleep(TICK)

    async def depart(self) -> None:
        with suppress(RedisError):  # Then the lease lapses by itself.
            await fleet.depart(self._live, self.id)

    async def _sweep(self) -> bool:
        swept = await fleet.sweep(self._live)
        for run_id in swept.dropped:
            log.error("a run's record is missing, so it is dropped", run_id=run_id)
        return swept.more

    async def _subscribe(self, on_message: Callable[[bytes], None], on_subscribed: Callable[[], None]) -> None:
        """Listen until several heartbeats go without their echo. A former master would still answer a ping."""
        connection = self._live.redis.connection_pool.make_connection()
        silences = 0
        try:
            await in_time(connection.send_command("SUBSCRIBE", self._live.keys.channel(self.id)))
            while silences < 2:  # The first may be this process's own stall.
                reply = await connection.read_response(timeout=2 * self._heartbeat_every)
                silences = 0 if reply else silences + 1
                match reply:
                    case [b"message", _, message] if message:
                        on_message(message)
                    case [b"subscribe", *_]:
                        self.listening.set()
                        on_subscribed()
        finally:
            self.listening.clear()
            await connection.disconnect(nowait=True)
