"""Tenants' limits and pauses, and where each stands against them. The database has them, and Redis a copy."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from regie.db import Transaction, fleet, storage, tenants
from regie.db.fleet import Fleet
from regie.live import standing
from regie.live.records import Limits, Owner
from regie.store import Store, pairing
from regie.wire.views import Standing


class TenantReport(Struct):
    name: str
    paused: bool
    limits: Limits
    now: Standing


class TenantPage(Struct):
    """`total` is how many tenants match, on all pages."""

    data: list[TenantReport]
    total: int


async def limits(store: Store, tenant: str) -> Limits:
    stored = await tenants.get(store.db, tenant)
    return stored.limits if stored else Limits()


async def standings(store: Store, owners: Sequence[Owner]) -> list[Standing]:
    """How much of its limits each is using: a user, or with no user the whole tenant."""
    live, stored = (
        await standing.read(store.live, [one.scope for one in owners]),
        await storage.megabytes(store.db, owners),
    )
    return [replace(one, stored_mb=megabytes) for one, megabytes in zip(live, stored, strict=True)]


async def page(store: Store, limit: int, offset: int = 0, search: str = "") -> TenantPage:
    """Tenants whose name holds `search`: paused ones first, then by when they last had a run started."""
    await store.archiver.catch_up()
    found, total = await tenants.page(store.db, search.strip().lower(), limit, offset)
    now = await standings(store, [Owner(tenant.name) for tenant in found])
    return TenantPage([TenantReport(t.name, t.paused, t.limits, s) for t, s in zip(found, now, strict=True)], total)


async def set_limits(store: Store, tenant: str, changes: Mapping[str, float]) -> None:
    async with changing_policy(store) as (transaction, row):
        await tenants.set_limits(transaction, tenant, changes, row.policy_version)


async def set_tenant_paused(store: Store, tenant: str, paused: bool) -> None:
    async with changing_policy(store) as (transaction, row):
        await tenants.set_paused(transaction, tenant, paused, row.policy_version)


async def set_agent_paused(store: Store, agent: str, paused: bool) -> None:
    async with changing_policy(store) as (transaction, row):
        others = [name for name in msgspec.json.decode(row.paused_agents) if name != agent]
        await fleet.change(
            transaction, paused_agents=msgspec.json.encode([*others, agent] if paused else others).decode()
        )


@asynccontextmanager
async def changing_policy(store: Store) -> AsyncIterator[tuple[Transaction, Fleet]]:
    """A transaction under the policy's next version. Redis gets its copy once that is committed."""
    async with fleet.locked(store.db) as (transaction, row):
        row = row._replace(policy_version=row.policy_version + 1)
        await fleet.change(transaction, policy_version=row.policy_version)
        yield transaction, row
    await pairing.copy_policy(store)
