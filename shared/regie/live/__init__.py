"""What is live, in Redis: the queue, leases, viewers, limits, event logs, and the outbox to the database.

`Live` is the connection. Each module beside it holds one subject's operations, and `lua/` has the scripts.
"""

from collections.abc import Iterable
from typing import Any, Self, TypeVar

import structlog
from redis.exceptions import AuthenticationError, OutOfMemoryError, RedisError, ResponseError
from redis.exceptions import ConnectionError as RedisConnectionError
from typing_extensions import TypeForm

from regie.errors import SetupError, UnreachableError
from regie.live import connection, scripts
from regie.live.keys import Keys
from regie.live.scripts import Command
from regie.settings import Settings

T = TypeVar("T")
log = structlog.get_logger()


class Live:
    def __init__(self, settings: Settings, connections: int | None = None) -> None:
        self.settings = settings
        self.keys = Keys(settings.redis_prefix)
        self.redis = connection.connect(settings, connections or settings.redis_connections)
        self.lease_ms = round(settings.lease_seconds * 1000)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.redis.aclose()

    async def script(self, name: str, arg: object, reply: TypeForm[T], *, after: Command | None = None) -> T:
        """Call `lua/<name>.lua`. Every script is safe to repeat, so a dropped connection gets a second try.

        Redis runs it the moment that the blocking command `after` returns, with no round trip in between.
        """
        try:
            return await scripts.call(self.redis, self.keys, name, arg, reply, after)
        except RedisConnectionError:
            return await scripts.call(self.redis, self.keys, name, arg, reply, after)

    async def command(self, *words: object) -> Any:
        return await self.redis.execute_command(*words)

    async def together(self, *commands: Command) -> list[Any]:
        """Several commands in one transaction."""
        try:
            return await self.pipeline(commands, transaction=True)
        except OutOfMemoryError:  # A full Redis 7.0 refuses even a transaction that only reads.
            return await self.pipeline(commands)

    async def pipeline(self, commands: Iterable[Command], *, transaction: bool = False) -> list[Any]:
        """Several commands in one round trip."""
        async with self.redis.pipeline(transaction) as pipeline:
            for words in commands:
                pipeline.execute_command(*words)
            replies: list[Any] = await pipeline.execute()
            return replies

    async def now(self) -> int:
        """Milliseconds on Redis's clock, by which all deadlines and days go."""
        seconds, microseconds = await self.redis.time()
        return int(seconds * 1000 + microseconds // 1000)

    async def check(self) -> None:
        """Raise SetupError unless Redis is there, is recent enough, and runs scripts."""
        where = connection.address(self.settings)
        try:
            version = str((await self.redis.info("server"))["redis_version"])
            if int(version.partition(".")[0]) < 7:
                raise SetupError(f"Régie needs Redis 7.0 or later, and {where} is {version}.")
            await self.script("renew", {"held": (), "lease_ms": 0}, object)
        except AuthenticationError:
            raise SetupError(f"Redis at {where} refused the password, or needs one.") from None
        except ResponseError as error:
            raise SetupError(f"Redis at {where} cannot be used: {error}") from None
        except RedisError as error:
            raise UnreachableError(f"Cannot reach Redis at {where}: {error}") from None

    async def warn_of_risks(self) -> None:
        info = await self.redis.info()
        if info.get("maxmemory") and info.get("maxmemory_policy") != "noeviction":
            log.warning("Redis may evict runs in flight: set maxmemory-policy to noeviction")
        if not info.get("aof_enabled"):
            log.warning("Redis loses the runs in flight when it restarts: set appendonly to yes")
