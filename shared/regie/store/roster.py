"""Tenants against their limits, a page at a time."""

import asyncio

from msgspec import Struct

from regie.store import Store, overview, tenants
from regie.store.keys import Scope
from regie.store.records import Limits
from regie.store.tenants import Standing


class TenantReport(Struct):
    name: str
    paused: bool
    limits: Limits
    now: Standing


class Roster(Struct):
    """`total` is how many tenants match, on all pages."""

    data: list[TenantReport]
    total: int


async def read(store: Store, limit: int, offset: int = 0, search: str = "") -> Roster:
    """Those whose name holds `search`: paused ones first, then by when they last had a run started."""
    paused = {name.encode() for name in await overview.paused_tenants(store)}
    named, served = await store.together(("SMEMBERS", store.keys.tenants()), ("HGETALL", store.keys.served()))
    wanted = search.strip().lower().encode()
    matching = sorted(name for name in paused.union(named, served) if wanted in name)
    matching.sort(key=lambda name: (name in paused, int(served.get(name, 0))), reverse=True)
    reports = (_report(store, name.decode(), name in paused) for name in matching[offset : offset + limit])
    return Roster(await asyncio.gather(*reports), len(matching))


async def _report(store: Store, name: str, paused: bool) -> TenantReport:
    return TenantReport(
        name, paused, await tenants.limits(store, name), await tenants.standing(store, Scope.tenant(name))
    )
