"""Redis and the database together: whatever has to read or change both.

A run is written in Redis, and the archiver copies it to the database a moment later. So a read of one run or one
history asks Redis first and the database second, and a listing lets the archiver catch up and then asks the database.
"""

from typing import Self

from regie.db import Database
from regie.live import Live
from regie.settings import Settings
from regie.store.archiver import Archiver


class Store:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.live = Live(settings)
        self.db = Database(settings)
        self.archiver = Archiver(self.live, self.db)
        self.policy_version = 0
        """As the database gave it at a server's last probe."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.live.__aexit__()
        await self.db.__aexit__()
