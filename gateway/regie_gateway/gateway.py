"""What the routes of one gateway share."""

import asyncio
from contextlib import suppress
from typing import NoReturn

from redis.exceptions import RedisError

from regie.store import Store, fleet
from regie.store.presence import Presence
from regie_gateway.auth.callers import Authenticator
from regie_gateway.relay.hub import Hub
from regie_gateway.runs.catalogue import Catalogue

_NEARLY_FULL = 0.9


class Gateway:
    def __init__(self, store: Store, presence: Presence) -> None:
        self.store, self.settings, self.presence = store, store.settings, presence
        self.auth = Authenticator(store)
        self.catalogue = Catalogue(store)
        self.hub = Hub(store, presence)
        self.store_is_full = False

    async def watch_memory(self) -> NoReturn:
        """Admission stops short of Redis's limit, which leaves room for the runs that were accepted."""
        while True:
            with suppress(RedisError):
                self.store_is_full = await fleet.memory_used(self.store) >= _NEARLY_FULL
            await asyncio.sleep(1)
