"""What the routes of one gateway share."""

import asyncio
from contextlib import suppress
from typing import NoReturn

from redis.exceptions import RedisError

from regie.live import fleet
from regie.live.presence import Presence
from regie.store import Store
from regie.store.upkeep import Upkeep
from regie_gateway.auth.callers import Authenticator
from regie_gateway.http.shares import Shares
from regie_gateway.http.throttle import Throttle
from regie_gateway.relay.hub import Hub
from regie_gateway.runs.catalogue import Catalogue

_NEARLY_FULL = 0.9


class Gateway:
    def __init__(self, store: Store, presence: Presence, upkeep: Upkeep) -> None:
        self.store, self.settings, self.presence, self.upkeep = store, store.settings, presence, upkeep
        self.auth = Authenticator(store)
        self.catalogue = Catalogue(store)
        self.hub = Hub(store.live, presence)
        self.shares, self.throttle = Shares(), Throttle(store.live)
        self.store_is_full = False
        self.has_batches = asyncio.Event()
        """Wakes the feeder."""

    async def watch_memory(self) -> NoReturn:
        """Note when Redis is nearly full. Admission stops short of its limit, to leave room for accepted runs."""
        while True:
            with suppress(RedisError):
                self.store_is_full = await fleet.memory_used(self.store.live) >= _NEARLY_FULL
            await asyncio.sleep(1)
