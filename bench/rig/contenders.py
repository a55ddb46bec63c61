"""The paced model and the contenders, as running processes."""

import itertools
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import func, select, text

from bench.rig.client import Request, call, stream
from bench.rig.cue import Cue
from bench.rig.processes import ROOT, Group
from regie.db import tables
from regie.live import fleet, outbox
from regie.runtime import children
from regie.runtime.local_redis import LocalRedis
from regie.settings import Settings
from regie.store import Store, credentials, pairing, tenants
from tests.support.ports import free_port
from tests.support.postgres import Postgres
from tests.support.release import COMMIT, released

REGIE, RECIPE, PEER = "Régie", "recipe", "Pydantic AI"
RELEASE = f"Régie at {COMMIT}"
AGENT, TENANT = "shop", "bench"
_AGENTS = ROOT / "bench/servers/agents.py"
_APPS = {RECIPE: "bench.servers.recipe:app", PEER: "bench.servers.peer:app"}
_NO_LIMIT = 1_000_000
_LIMITS = ("runs_per_minute", "max_running", "max_queued", "max_streams", "daily_budget_usd")
_WARM_UP_RUNS = 20


@dataclass
class Model:
    group: Group
    port: int

    @property
    def environment(self) -> dict[str, str]:
        return {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{self.port}", "ANTHROPIC_API_KEY": "paced"}

    async def order(self, path: str) -> Any:
        return (await call(Request.to(self.port, path))).json()


class Server:
    def __init__(self, name: str, model: Model, group: Group, ports: list[int], key: str = "") -> None:
        self.name, self.model, self.group, self.key = name, model, group, key
        self._ports = itertools.cycle(ports)

    def request(self, path: str, body: object = None, key: str = "") -> Request:
        """To each of its processes in turn."""
        return Request.to(next(self._ports), path, body, key or self.key)

    def run(self, cue: Cue, **fields: object) -> Request:
        return self.request("/v1/runs", {"input": str(cue), **fields})

    async def warm_up(self) -> None:
        for _ in range(_WARM_UP_RUNS):
            await self.group.until(lambda: call(self.run(Cue())))
        await stream(self.run(Cue(deltas=3, tool_calls=1)))
        await self.settle()

    async def settle(self) -> None:
        """Wait until it has done the work that it puts off."""


class Regie(Server):
    def __init__(self, model: Model, group: Group, port: int, key: str, store: Store, agents: Path) -> None:
        super().__init__(REGIE, model, group, [port], key)
        self.store, self._agents = store, agents

    async def add_workers(self, count: int, max_runs: int) -> None:
        self.start_workers(count, max_runs)
        await self.await_workers()

    def start_workers(self, count: int, max_runs: int) -> None:
        for _ in range(count):
            self.group.spawn("worker", *children.REGIE, "worker", self._agents, "--max-runs", max_runs)

    async def await_workers(self) -> None:
        await self.group.until(self._all_present)

    async def settle(self) -> None:
        await self.group.until(self._all_archived)

    async def new_key(self, tenant: str, role: str = "backend") -> str:
        return await _unlimited_key(self.store, tenant, role)

    async def redis_connections(self) -> int:
        """Less the one that asks."""
        return (await self.store.live.redis.info("clients"))["connected_clients"] - 1

    async def redis_data_bytes(self, *, lasting: bool = False) -> int:
        """What its keys take, without the buffers that come and go. `lasting` leaves out those that will expire."""
        live = self.store.live
        keys = list({key async for key in live.redis.scan_iter(count=1000)})
        if lasting:
            lives = await live.pipeline(("TTL", key) for key in keys)
            keys = [key for key, life in zip(keys, lives, strict=True) if life == -1]
        return sum(filter(None, await live.pipeline(("MEMORY USAGE", key, "SAMPLES", 0) for key in keys)))

    async def redis_lasting_keys(self) -> int:
        counts = (await self.store.live.redis.info("keyspace"))["db0"]
        return counts["keys"] - counts["expires"]

    async def database_bytes(self) -> int:
        """The tables and their indexes on disk, without the write-ahead log."""
        sizes = text("SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables")
        return int((await self.store.db.read(sizes))[0][0])

    async def database_rows(self) -> int:
        counts = (select(func.count()).select_from(table).scalar_subquery() for table in tables.metadata.sorted_tables)
        return sum((await self.store.db.read(select(*counts)))[0])

    async def _all_present(self) -> bool:
        present = {process.pid for process in await fleet.processes(self.store.live)}
        return present >= {*self.group.pids["gateway"], *self.group.pids["worker"]}

    async def _all_archived(self) -> bool:
        return not (await outbox.backlog(self.store.live)).depth


async def _unlimited_key(store: Store, tenant: str, role: str) -> str:
    await tenants.set_limits(store, tenant, dict.fromkeys(_LIMITS, _NO_LIMIT))
    return await credentials.create_key(store, tenant, role)


def _start_redis(group: Group, **settings: object) -> dict[str, object]:
    """Returns the settings of the group's processes, which are these and its address."""
    redis = LocalRedis(group.folder / "redis", group.folder / "redis.sock")
    redis.start()
    group.callback(redis.stop)
    group.pids["Redis"] = [redis.process.pid]
    settings |= {"redis_url": redis.url, "daily_budget_usd": _NO_LIMIT}
    group.environment |= {f"REGIE_{name.upper()}": str(value) for name, value in settings.items()}
    return settings


@asynccontextmanager
async def paced_model() -> AsyncIterator[Model]:
    with Group() as group:
        model = Model(group, free_port())
        group.spawn("model", sys.executable, "-m", "bench.rig.model", model.port)
        await group.until(lambda: call(Request.to(model.port, "/closed")))
        yield model


@asynccontextmanager
async def regie(
    model: Model,
    max_runs: int = 20_000,
    fill: Callable[[Store], Awaitable[None]] | None = None,
    agents: Path = _AGENTS,
    **settings: object,
) -> AsyncIterator[Regie]:
    """Redis, Postgres, a gateway and a worker. Only the limits, and `settings`, differ from the defaults.

    `fill` has the empty tables to itself, before the servers start.
    """
    with Postgres() as postgres, Group(model.environment) as group:
        settings, port = _start_redis(group, database_url=postgres.create_database(), **settings), free_port()
        group.pids["Postgres"] = [postgres.process.pid]
        async with Store(Settings(**settings)) as store:
            await pairing.check_database(store)
            if fill:
                await fill(store)
            server = Regie(model, group, port, await _unlimited_key(store, TENANT, "backend"), store, agents)
            group.spawn("gateway", *children.REGIE, "gateway", "--port", port)
            await server.add_workers(1, max_runs)
            await server.warm_up()
            yield server


@asynccontextmanager
async def _release(model: Model) -> AsyncIterator[Server]:
    """The last release, which has no database."""
    with Group(model.environment) as group:
        group.environment["PYTHONPATH"] = f"{released(group.folder / 'code')['PYTHONPATH']}{os.pathsep}{ROOT}"
        _start_redis(group)
        key, port = (await group.output_of(*children.REGIE, "keys", "create", "--tenant", TENANT)).strip(), free_port()
        limits = (f"--{name.replace('_', '-')}={_NO_LIMIT}" for name in _LIMITS)
        await group.output_of(*children.REGIE, "tenants", "set", TENANT, *limits)
        group.spawn("gateway", *children.REGIE, "gateway", "--port", port)
        group.spawn("worker", *children.REGIE, "worker", _AGENTS)
        server = Server(RELEASE, model, group, [port], key)
        await server.warm_up()
        yield server


@asynccontextmanager
async def contender(name: str, model: Model, processes: int = 1) -> AsyncIterator[Server]:
    if name in (REGIE, RELEASE):
        async with regie(model) if name == REGIE else _release(model) as server:
            yield server
        return
    with Group(model.environment) as group:
        ports = [free_port() for _ in range(processes)]
        for port in ports:
            options = ("--port", port, "--loop", "uvloop", "--http", "httptools")
            group.spawn("server", sys.executable, "-m", "uvicorn", _APPS[name], *options)
        server = Server(name, model, group, ports)
        await server.warm_up()
        yield server


@asynccontextmanager
async def line_up(names: Iterable[str], model: Model) -> AsyncIterator[list[Server]]:
    """All up at once, so that they can take turns and share the machine's drift."""
    async with AsyncExitStack() as stack:
        yield [await stack.enter_async_context(contender(name, model)) for name in names]
