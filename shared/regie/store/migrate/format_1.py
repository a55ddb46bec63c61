"""Reads what format 1 stored in Redis, as today's records. Its keys were `<prefix>:<kind>:<parts>`."""

import itertools
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from regie.db.credentials import ApiKey, Grant
from regie.db.threads import Thread
from regie.live import Live
from regie.live.outbox import Bill
from regie.live.records import DecisionRecord, Limits, Owner, Run
from regie.runtime.batches import batched
from regie.wire import jsontext
from regie.wire.history import Entry, decode_entry

_RUN, _DIGEST, _NAME = "run_[0-9a-f]{24}", "[0-9a-f]{32}", r"[\w.-]+"
_SCOPE, _PROCESS = f"(fleet|(tenant|owner|agent):{_NAME})", "(gateway|worker)-[0-9a-f]{8}"
_KEYS = re.compile(
    "|".join([
        "alarms|leases|paused|processes|alive|agents|agents-seen|pulse|calm|api-keys|tenants|served|totals",
        f"(run|input|log|text|timeline|job|tries|audience|history):{_RUN}",
        f"(thread|history|line|thread-runs|offsets|idempotency|parked):{_DIGEST}",
        f"(runs|threads|tokens|recent|streams):{_SCOPE}(:[a-z]+)?",
        rf"(ledger|usage):\d+:{_SCOPE}",
        f"(lane|rota):{_NAME}:(suspect|displaced|interactive|background)(:{_NAME})?",
        f"(backlog|wake|tenant|user-names):{_NAME}",
        rf"(viewers|claimed):{_PROCESS}(/\d+)?",
        r"token:[0-9a-f]{64}|minute:\d+|backoff:.+",
    ])
)  # fmt: skip
"""Every key of format 1, less its prefix. It is exact, since another deployment's prefix may begin with ours."""
_CONTINUED = b"+"
"""Began each piece of a large entry but the first."""
_PIECES_AT_ONCE = 64


class OldTenant(NamedTuple):
    name: str
    limits: dict[str, float]
    paused: bool
    served_us: int


class Format1:
    def __init__(self, live: Live) -> None:
        self._live, self._prefix = live, f"{live.settings.redis_prefix}:"

    def key(self, *parts: str) -> str:
        return self._prefix + ":".join(parts)

    async def all_keys(self, pattern: str = "*") -> AsyncIterator[list[str]]:
        """Batches of the keys that match, in which one may come twice."""
        cursor = None
        while cursor != 0:
            cursor, found = await self._live.command("SCAN", cursor or 0, "MATCH", self.key(pattern), "COUNT", 1000)
            names = {key.decode(errors="replace") for key in found}
            if ours := [key for key in names if _KEYS.fullmatch(key.removeprefix(self._prefix))]:
                yield ours

    async def names(self, kind: str) -> AsyncIterator[list[str]]:
        """Batches of what follows the kind in each key of that kind."""
        async for keys in self.all_keys(f"{kind}:*"):
            yield [key.removeprefix(self.key(kind, "")) for key in keys]

    async def leases_of_servers(self) -> dict[bytes, float]:
        return dict(
            await self._live.redis.zrangebyscore(self.key("alive"), await self._live.now(), "+inf", withscores=True)
        )

    async def tenants(self) -> list[OldTenant]:
        served, paused = await self._hash("served"), await self._paused("tenant")
        names = {name.decode() for name in await self._live.command("SMEMBERS", self.key("tenants"))}
        names |= {*served, *paused}
        names |= {name async for batch in self.names("runs:tenant") for name in batch if ":" not in name}
        return [
            OldTenant(name, await self._limits(name), name in paused, int(served.get(name, 0)))
            for name in sorted(names)
        ]

    async def paused_agents(self) -> list[str]:
        return await self._paused("agent")

    async def owners(self, tenants: Sequence[str]) -> dict[str, Owner]:
        """These tenants and their users, by the digest that stood for them in threads and in usage."""
        found = [Owner(tenant) for tenant in tenants]
        for tenant in tenants:
            found += [Owner(tenant, user) for user in (await self._hash("user-names", tenant)).values()]
        return {owner.id: owner for owner in found}

    async def api_keys(self) -> list[ApiKey]:
        return [msgspec.json.decode(key, type=ApiKey) for key in (await self._hash("api-keys")).values()]

    async def grants(self, hashes: Sequence[str]) -> dict[str, Grant]:
        stored = await self._live.command("MGET", *(self.key("token", hash) for hash in hashes))
        return {
            hash: msgspec.json.decode(grant, type=Grant) for hash, grant in zip(hashes, stored, strict=True) if grant
        }

    async def bills(self, day: str, tenant: str) -> list[Bill]:
        amounts: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
        for field, amount in (await self._hash("usage", day, "tenant", tenant)).items():
            owner, key, name = field.split("|")
            amounts[owner, key][name] = int(amount)
        return [Bill(day=int(day), tenant=tenant, owner=owner, key=key, **of) for (owner, key), of in amounts.items()]

    async def runs(self, run_ids: Sequence[str]) -> list[tuple[Run, list[str]]]:
        """Runs, each with the lines of its timeline."""
        reads = (("HGETALL", "run"), ("GET", "text"), ("LRANGE", "timeline", 0, -1))
        return [
            (await self._run(_texts(fields), (text or b"").decode()), [line.decode() for line in timeline])
            for fields, text, timeline in await self._read_each(run_ids, reads)
            if b"id" in fields
        ]

    async def threads(self, names: Sequence[str], owners: dict[str, Owner]) -> list[tuple[Thread, dict[str, int]]]:
        """Threads, each with its ended runs and when those were created."""
        reads = (("HGETALL", "thread"), ("ZRANGE", "thread-runs", 0, -1, "WITHSCORES"), ("LRANGE", "line", 0, -1))
        found = []
        for name, (fields, runs, line) in zip(names, await self._read_each(names, reads), strict=True):
            about = _texts(fields)
            owner = owners.get(about["owner"], Owner(""))  # With no name, its digest still lets its owner reach it.
            times = int(about["created_us"]), int(about["updated_us"])
            thread = Thread(
                name, owner.tenant, about["owner"], owner.user, about["id"], about["agent"], about["title"], *times
            )
            ended = {run.decode(): int(float(at)) for run, at in batched(runs, 2) if run not in line}
            found.append((thread, ended))
        return found

    async def entries(self, kind: Literal["history", "input"], name: str) -> AsyncIterator[Entry]:
        """A history, or the question of a run that has not started. Only one large entry is in memory at a time."""
        entry = bytearray()
        for start in itertools.count(0, _PIECES_AT_ONCE):
            pieces = await self._live.command("LRANGE", self.key(kind, name), start, start + _PIECES_AT_ONCE - 1)
            for piece in pieces:
                if entry and not piece.startswith(_CONTINUED):
                    yield decode_entry(entry)
                    entry.clear()
                entry += piece.removeprefix(_CONTINUED)
            if len(pieces) < _PIECES_AT_ONCE:
                break
        if entry:
            yield decode_entry(entry)

    async def end_of_lease(self, run_id: str) -> int | None:
        lapses = await self._live.redis.zscore(self.key("leases"), run_id)
        return lapses and int(lapses)

    async def _read_each(self, names: Sequence[str], reads: Sequence[tuple[Any, ...]]) -> Iterator[Sequence[Any]]:
        """For each name, the replies to `reads`. A read is a command, with a kind in the place of its key."""
        commands = [(verb, self.key(kind, name), *rest) for name in names for verb, kind, *rest in reads]
        return batched(await self._live.pipeline(commands), len(reads))

    async def _run(self, fields: dict[str, str], text: str) -> Run:
        run = msgspec.convert(fields, Run, strict=False)
        thread, rewind_us = fields["history"] if run.thread_id is not None else None, None
        if thread and "rewind_to" in fields and not run.started:
            rewind_us = await self._live.redis.zscore(self.key("thread-runs", thread), fields["rewind_to"])
        # Each answer to a pause was a field of its own. Any of the run's decisions can carry it.
        answers = [
            (name.removeprefix("answer "), int(seq)) for name, seq in fields.items() if name.startswith("answer ")
        ]
        decisions: list[DecisionRecord] = run.decisions
        for place, (answer, after) in enumerate(sorted(answers, key=lambda pair: pair[1])):
            decisions[place] = replace(decisions[place], answer=answer, after=after)
        return replace(
            run,
            thread=thread,
            text=text,
            rewind_us=rewind_us and int(rewind_us),
            decisions_json=jsontext.dumps(decisions),
        )

    async def _limits(self, tenant: str) -> dict[str, float]:
        stored = await self._hash("tenant", tenant)
        limits = msgspec.convert(stored, Limits, strict=False)
        return {name: getattr(limits, name) for name in stored}

    async def _paused(self, kind: str) -> list[str]:
        scopes = (scope.decode() for scope in await self._live.command("SMEMBERS", self.key("paused")))
        return [scope.partition(":")[2] for scope in scopes if scope.startswith(f"{kind}:")]

    async def _hash(self, *parts: str) -> dict[str, str]:
        return {
            name.decode(): value.decode()
            async for name, value in self._live.redis.hscan_iter(self.key(*parts), count=1000)
        }


def _texts(fields: dict[bytes, bytes]) -> dict[str, str]:
    return {name.decode(): value.decode() for name, value in fields.items()}
