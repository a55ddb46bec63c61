"""Tenants: their limits, where they stand against them, and what they have used."""

import datetime
from collections import defaultdict
from collections.abc import Mapping
from itertools import chain

import msgspec
from msgspec import Struct

from regie.store import Store
from regie.store.records import NANO, Limits, Owner, Tokens
from regie.wire.states import Status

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
    estimates: int = 0
    """Model calls that were cut short, and so were billed by an estimate."""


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
    return [row for day in range(today, today - days, -1) for row in await _usage_on(store, owner, day)]


async def _usage_on(store: Store, owner: Owner, day: int) -> list[UsageRow]:
    """It reads a page at a time, so that a tenant with many users holds up neither Redis nor the gateway."""
    rows: dict[tuple[str, str], dict[str, int]] = defaultdict(lambda: defaultdict(int))
    seen: set[bytes] = set()
    cursor = None
    while cursor != 0:
        cursor, page = await store.command("HSCAN", store.keys.usage(day, owner.scope), cursor or 0, "COUNT", 1000)
        counts = [(*field.decode().split("|"), amount) for field, amount in page.items() if field not in seen]
        seen.update(page)
        users = await _user_names(store, owner.tenant, [owner_id for owner_id, *_ in counts])
        for user, (_, key, name, amount) in zip(users, counts, strict=True):
            rows[user, key][name] += int(amount)
    date = _EPOCH + datetime.timedelta(day)
    return [UsageRow(day=date, user=user or None, key=key, **rows[user, key]) for user, key in sorted(rows)]


async def _user_names(store: Store, tenant: str, owner_ids: list[str]) -> list[str]:
    names = await store.command("HMGET", store.keys.user_names(tenant), *owner_ids) if owner_ids else []
    return [(name or b"").decode() for name in names]


def _day(milliseconds: int) -> int:
    return milliseconds // 86_400_000
