"""Two workers that are started again when they die, a tenant that chats, and another that may do anything."""

import asyncio
import itertools
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import text

from bench.rig.client import Request, Stream, call
from bench.rig.contenders import AGENT, Model, Regie, regie
from bench.rig.cue import Cue
from bench.rig.load import count_outcomes, repeat
from bench.rig.processes import ROOT
from regie.live import bundle
from regie.store import credentials, tenants

SLOTS, CHATS_A_SECOND, LEAST_SECONDS = 200, 20, 3
_SLOW_MICROSECONDS = 1000


@asynccontextmanager
async def neighbourhood(model: Model) -> AsyncIterator[Regie]:
    async with regie(model, SLOTS, agents=ROOT / "bench/servers/neighbours.py", default_agent=AGENT) as server:
        await server.add_workers(1, SLOTS)
        await tenants.set_agent_paused(server.store, "sleeper", True)
        await repeat(40, lambda _: call(server.run(Cue(), thread_id=secrets.token_hex())))
        supervisor = asyncio.create_task(_supervise(server))
        try:
            yield server
        finally:
            supervisor.cancel()


async def _supervise(server: Regie) -> None:
    while True:
        server.start_workers(server.group.forget_ended("worker"), SLOTS)
        await asyncio.sleep(0.1)


@dataclass
class Harm:
    """What the tenant that chats has suffered. Times are in microseconds."""

    chats: int = 0
    failures: int = 0
    first_deltas: list[int] = field(default_factory=list)
    """Of the chats that did not lose a worker."""
    taken_over: int = 0
    longest_call: tuple[int, str] = (0, "")
    """The script or command that held Redis the longest."""
    bytes_to_redis: int = 0


class Neighbour:
    """A new tenant with the default limits."""

    def __init__(self, server: Regie, tenant: str, key: str) -> None:
        self.server, self.store, self.tenant, self.key, self.harm = server, server.store, tenant, key, Harm()

    @classmethod
    async def move_in(cls, server: Regie) -> "Neighbour":
        tenant = f"neighbour-{secrets.token_hex(4)}"
        return cls(server, tenant, await credentials.create_key(server.store, tenant, "backend"))

    def request(self, path: str, body: object = None, key: str = "") -> Request:
        return self.server.request(path, body, key or self.key)

    def run(self, cue: Cue, key: str = "", **fields: object) -> Request:
        return self.request("/v1/runs", {"input": str(cue), **fields}, key)

    async def submit(self, count: int, cue: Cue, **fields: object) -> list[str]:
        """Background runs. Returns their ids."""
        request = self.run(cue, mode="background", **fields)
        return [exchange.json()["id"] for exchange in await repeat(count, lambda _: call(request))]

    async def token(self, user: str = "user") -> str:
        return (await call(self.request("/v1/tokens", {"user": user}))).json()["token"]

    async def await_rest(self) -> None:
        """Wait until none of its runs is queued or running, and all are archived."""
        async with asyncio.timeout(300):
            while (now := (await call(self.request("/v1/usage?limit=1"))).json()["now"])["running"] or now["queued"]:
                await asyncio.sleep(0.2)
        await self.store.archiver.catch_up()

    async def rows(self, columns: str) -> list[Any]:
        """Those columns of each of its runs, once all are at rest."""
        await self.await_rest()
        query = text(f"SELECT {columns} FROM regie_runs WHERE tenant = :tenant")
        return list(await self.store.db.read(query, {"tenant": self.tenant}))

    @asynccontextmanager
    async def watched(self) -> AsyncIterator[None]:
        """Another tenant chats for as long as the block lasts, and `LEAST_SECONDS` at least. It fills in `harm`."""
        redis, chats, over = self.store.live.redis, [], asyncio.Event()
        await redis.config_set("slowlog-log-slower-than", _SLOW_MICROSECONDS, "slowlog-max-len", 100_000)
        await redis.slowlog_reset()
        await redis.config_resetstat()
        chatting = asyncio.create_task(_chat(self.server, chats, over))
        try:
            yield
        finally:
            over.set()
            await chatting
        await count_outcomes(chats)
        slow = [(entry["duration"], _name(entry["command"])) for entry in await redis.slowlog_get(-1)]
        received = (await redis.info("stats"))["total_net_input_bytes"]
        await self.store.archiver.catch_up()
        lost = {run for (run,) in await self.store.db.read(_TAKEN_OVER)}
        spared = [chat for chat in chats if chat.location.rpartition("/")[2] not in lost]
        self.harm = Harm(
            chats=len(chats),
            failures=sum(not (chat.deltas and b'"completed"' in chat.body) for chat in chats),
            first_deltas=[chat.first_at - chat.sent_at for chat in spared if chat.deltas],
            taken_over=len(chats) - len(spared),
            longest_call=max(slow, default=(0, "")),
            bytes_to_redis=received,
        )


_TAKEN_OVER = text("SELECT id FROM regie_runs WHERE timeline LIKE '%takeover%'")


async def _chat(server: Regie, chats: list[Stream], over: asyncio.Event) -> None:
    """At a steady rate, however slow the answers are, and each on a new thread."""
    for number in itertools.count():
        if over.is_set() and number >= LEAST_SECONDS * CHATS_A_SECOND:
            return
        chats.append(await Stream().send(server.run(Cue(), thread_id=secrets.token_hex())))
        await asyncio.sleep(1 / CHATS_A_SECOND)


def _name(command: bytes) -> str:
    verb, _, rest = command.decode(errors="replace").partition(" ")
    scripts = (file.name.removesuffix(".lua") for file in bundle.LUA.iterdir() if file.is_file())
    return next((name for name in scripts if rest.startswith(bundle.script(name).sha)), verb)
