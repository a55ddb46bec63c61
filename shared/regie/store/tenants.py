"""Tenants: their limits, where they stand against them, and what they have used."""

import datetime
from collections import defaultdict
from collections.abc import Mapping
from itertools import chain

import msgspec
from msgspec import Struct

from regie.states import Status
from regie.store import Store
from regie.store.records import NANO, Limits, Owner, Tokens

_EPOCH = datetime.date(1970, 1, 1)


class Standing(Struct):
    """How much of each limit is in use."""

    runs_last_minute: int
    running: int
    queued: int
    streams: int
    spent_usd: float
    reserved_usd: float


class UsageRow(Tokens, frozen=True, kw_only=True):
    day: datetime.date
    user: str | None
    """None for runs without a user, and for users who have been erased."""
    key: str
    runs: int = 0


async def names(store: Store) -> list[str]:
    return sorted(name.decode() for name in await store.command("SMEMBERS", store.keys.tenants()))


async def limits(store: Store, tenant: str) -> Limits:
    stored = await store.command("HGETALL", store.keys.tenant(tenant))
    return msgspec.convert({name.decode(): value.decode() for name, value in stored.items()}, Limits, strict=False)


async def set_limits(store: Store, tenant: str, changes: Mapping[str, float]) -> None:
    await store.command("SADD", store.keys.tenants(), tenant)
    if changes:
        await store.command("HSET", store.keys.tenant(tenant), *chain(*changes.items()))


async def standing(store: Store, scope: str) -> Standing:
    keys, now = store.keys, await store.now()
    recent, running, queued, streams, (spent, reserved) = await store.together(
        ("ZCOUNT", keys.recent(scope), f"({now - 60_000}", "+inf"),
        ("ZCARD", keys.runs(scope, Status.RUNNING)),
        ("ZCARD", keys.runs(scope, Status.QUEUED)),
        ("SCARD", keys.streams(scope)),
        ("HMGET", keys.ledger(_day(now), scope), "spent", "reserved"),
    )
    return Standing(recent, running, queued, streams, int(spent or 0) / NANO, int(reserved or 0) / NANO)


async def usage(store: Store, owner: Owner, days: int) -> list[UsageRow]:
    """A row for each day, user and key within the owner's reach, newest day first."""
    today = _day(await store.now())
    rows: dict[tuple[int, str, str], dict[str, int]] = defaultdict(dict)
    for day in range(today, today - days, -1):
        async for field, amount in store.redis.hscan_iter(store.keys.usage(day, owner.scope), count=1000):
            owner_id, key, name = field.decode().split("|")
            rows[day, owner_id, key][name] = int(amount)
    owners = list({owner_id for _, owner_id, _ in rows})
    found = await store.command("HMGET", store.keys.user_names(owner.tenant), *owners) if owners else []
    users = {owner_id: name and name.decode() for owner_id, name in zip(owners, found, strict=True)}
    return [
        UsageRow(day=_EPOCH + datetime.timedelta(day), user=users[owner_id], key=key, **amounts)
        for (day, owner_id, key), amounts in rows.items()
    ]


def _day(milliseconds: int) -> int:
    return milliseconds // 86_400_000
