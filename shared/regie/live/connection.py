"""From a URL to a bounded pool of connections, direct or through Sentinel."""

import asyncio
import functools
from collections.abc import Awaitable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.client import Pipeline
from redis.asyncio.connection import Connection, parse_url
from redis.asyncio.sentinel import Sentinel, SentinelConnectionPool
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import ReadOnlyError
from redis.exceptions import TimeoutError as RedisTimeoutError

from regie.errors import SetupError
from regie.settings import Settings

DEV_URL_FILE = Path(".regie/redis.url")
TIMEOUT = 5.0
_LONGEST_WAIT = 30
T = TypeVar("T")


async def in_time(exchange: Awaitable[T]) -> T:
    """In place of redis-py's `socket_timeout`, which costs a task per command and can swallow a cancellation."""
    try:
        async with asyncio.timeout(TIMEOUT):
            return await exchange
    except TimeoutError:
        raise RedisTimeoutError(f"no answer in {TIMEOUT:.0f} s") from None
    except RuntimeError as error:  # How uvloop refuses a write to a connection that the peer has just reset.
        raise RedisConnectionError(str(error)) from error


class _FairSemaphore(asyncio.Semaphore):
    """Gives out a pool's connections in order. The pool lets latecomers overtake, which starves some in a burst."""

    async def __aenter__(self) -> None:
        if not self.locked():  # Spares most commands a timer.
            await self.acquire()
            return
        try:
            async with asyncio.timeout(_LONGEST_WAIT):
                await self.acquire()
        except TimeoutError:
            raise RedisTimeoutError(f"no free connection in {_LONGEST_WAIT} s") from None


class _MasterOnly:
    async def parse_response(self, connection: Connection, command_name: str | bytes, **options: Any) -> Any:
        try:
            return await super().parse_response(connection, command_name, **options)  # type: ignore[misc]
        except ReadOnlyError as error:  # After a failover, only a new connection reaches the new master.
            raise RedisConnectionError(str(error)) from None


class _Pipeline(_MasterOnly, Pipeline):  # type: ignore[misc]
    in_order: _FairSemaphore

    async def execute(self, raise_on_error: bool = True) -> list[Any]:
        async with self.in_order:
            return await in_time(super().execute(raise_on_error))


class _Redis(_MasterOnly, Redis):  # type: ignore[misc]
    @functools.cached_property
    def _in_order(self) -> _FairSemaphore:
        return _FairSemaphore(self.connection_pool.max_connections)

    async def execute_command(self, *args: Any, **options: Any) -> Any:
        async with self._in_order:
            return await in_time(super().execute_command(*args, **options))  # type: ignore[no-untyped-call]

    def pipeline(self, transaction: bool = True, shard_hint: str | None = None) -> Pipeline:
        pipeline = _Pipeline(self.connection_pool, self.response_callbacks, transaction, shard_hint)
        pipeline.in_order = self._in_order
        return pipeline


class _SentinelPool(SentinelConnectionPool, BlockingConnectionPool):
    """Follows the master, and waits for a free connection instead of failing."""


def redis_url(settings: Settings) -> str:
    if settings.redis_url:
        return settings.redis_url.get_secret_value()
    if DEV_URL_FILE.exists():
        return DEV_URL_FILE.read_text()
    raise SetupError("No Redis to talk to. Set REGIE_REDIS_URL, or run `regie dev` in this folder first.")


def address(settings: Settings) -> str:
    """Where Redis is, without credentials."""
    return redis_url(settings).partition("://")[2].partition("?")[0].rpartition("@")[2]


def connect(settings: Settings, connections: int) -> Redis:
    """A client that connects on first use."""
    try:
        redis = _Redis.from_pool(_pool(redis_url(settings), settings, connections))
        redis.single_connection_client = connections == 1  # Spares each command the pool's check of its connection.
        return redis
    except (ValueError, TypeError):  # Its message could quote the password.
        raise SetupError(
            "REGIE_REDIS_URL is not a redis://, rediss://, unix:// or redis+sentinel:// URL. If the password has "
            "characters such as / ? or #, percent-encode them or give it in REGIE_REDIS_PASSWORD."
        ) from None


def _pool(url: str, settings: Settings, connections: int) -> BlockingConnectionPool:
    parts = urlsplit(url)
    scheme, _, sentinel = parts.scheme.partition("+")
    # An unescaped password ends the host early, and would be taken for a part of the address.
    past_the_host = parts.path + parts.query.partition("=")[0] + parts.fragment
    if sentinel not in ("", "sentinel") or (scheme != "unix" and "@" in past_the_host):
        raise ValueError
    credentials, at, hosts = parts.netloc.rpartition("@")
    if sentinel:
        service, _, database = parts.path.strip("/").partition("/")
        url = f"{scheme}://{credentials}{at}master/{database}?{parts.query}"
    options: dict[str, Any] = {"socket_connect_timeout": TIMEOUT / 2, "lib_name": None, "lib_version": None}
    if scheme == "rediss":
        options["ssl_check_hostname"] = True
    options |= parse_url(f"{scheme}:{url.partition(':')[2]}")
    if settings.redis_password:
        options["password"] = settings.redis_password.get_secret_value()
    pool: BlockingConnectionPool
    if sentinel:
        pool = _sentinel_pool(hosts, service, options, connections)
    else:
        pool = BlockingConnectionPool(max_connections=connections, **options)
    pool.make_connection()  # Opens nothing, but refuses an unknown option now instead of at first use.
    return pool


def _sentinel_pool(hosts: str, service: str, options: dict[str, Any], connections: int) -> _SentinelPool:
    if not service:
        raise ValueError
    del options["host"]
    options["ssl"] = options.pop("connection_class", None) is not None
    own = {name: value for name, value in options.items() if name.startswith("ssl")}
    own |= {"password": options.pop("sentinel_password", None), "socket_timeout": 1, "socket_connect_timeout": 1}
    places = [urlsplit(f"//{host.strip()}") for host in hosts.split(",")]
    sentinels = Sentinel([(place.hostname, place.port or 26379) for place in places], sentinel_kwargs=own)
    return _SentinelPool(service, sentinels, max_connections=connections, **options)  # type: ignore[no-untyped-call]
