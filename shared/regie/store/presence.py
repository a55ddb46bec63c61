"""What every gateway and worker does for as long as it lives: say so, sweep, and listen on its channel."""

import asyncio
import os
import secrets
import socket
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Literal, NoReturn, TypeVar

import structlog
from redis.exceptions import RedisError

from regie.store import Store, fleet
from regie.store.connection import in_time
from regie.store.records import AgentInfo, Process

T = TypeVar("T")
log = structlog.get_logger()

TICK = 0.25
"""Seconds between sweeps, and between attempts to reach a Redis that is away."""


async def persist(operation: Callable[[], Awaitable[T]]) -> T:
    """Try an operation that is safe to repeat until Redis takes it."""
    while True:
        try:
            return await operation()
        except RedisError:
            await asyncio.sleep(TICK)


class Presence:
    def __init__(
        self, store: Store, role: Literal["gateway", "worker"], agents: Sequence[AgentInfo] = (), slots: int = 0
    ) -> None:
        """`store` should have connections of its own, so that no load on the process delays its lease."""
        self.id = f"{role}-{secrets.token_hex(4)}"
        self.store = store
        self.draining = False
        self.reachable = False
        """Whether the last word with Redis went through."""
        self.listening = asyncio.Event()
        self._role, self._agents, self._slots = role, agents, slots
        self._beat_every = min(store.settings.lease_seconds / 4, 1)
        self._lags: deque[float] = deque([0], maxlen=40)

    async def beat(self, used: int) -> bool:
        """Whether the store had forgotten this process."""
        names = [agent.name for agent in self._agents]
        host, lag = socket.gethostname(), round(max(self._lags), 4)
        process = Process(self.id, self._role, host, os.getpid(), names, self._slots, used, self.draining, lag)
        return await fleet.beat(self.store, process, self._agents)

    async def keep(self, used: Callable[[], int], on_forgotten: Callable[[], None] = lambda: None) -> NoReturn:
        next_beat = 0.0
        while True:
            try:
                if time.monotonic() >= next_beat:
                    if await self.beat(used()):
                        on_forgotten()
                    next_beat = time.monotonic() + self._beat_every
                more = await fleet.sweep(self.store)
            except RedisError as error:
                if self.reachable:
                    log.warning("Redis is unreachable", error=str(error))
                self.reachable, more, next_beat = False, False, 0
            else:
                if not self.reachable:
                    log.info("connected to Redis")
                self.reachable = True
            if not more:
                due = time.monotonic() + TICK
                await asyncio.sleep(TICK)
                self._lags.append(max(time.monotonic() - due, 0))

    async def listen(self, on_message: Callable[[bytes], None], on_subscribed: Callable[[], None]) -> NoReturn:
        """Messages are lost while the subscription is down, so `on_subscribed` has to make up for them."""
        while True:
            with suppress(RedisError):
                await self._subscribe(on_message, on_subscribed)
            await asyncio.sleep(TICK)

    async def depart(self) -> None:
        with suppress(RedisError):  # Then the lease lapses by itself.
            await fleet.depart(self.store, self.id)

    async def _subscribe(self, on_message: Callable[[bytes], None], on_subscribed: Callable[[], None]) -> None:
        """Returns when it misses the echo of several beats. A ping would not tell a former master from the new one."""
        connection = self.store.redis.connection_pool.make_connection()
        silences = 0
        try:
            await in_time(connection.send_command("SUBSCRIBE", self.store.keys.channel(self.id)))
            while silences < 2:  # The first may be this process's own stall.
                reply = await connection.read_response(timeout=2 * self._beat_every)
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
