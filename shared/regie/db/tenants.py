"""Tenants, with their limits and pauses."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import bindparam, func, select

from regie.db import Database, Row, Transaction
from regie.db.lookups import Lookup
from regie.db.tables import tenants
from regie.db.upserts import upsert
from regie.live.records import Limits


class Tenant(NamedTuple):
    name: str
    paused: bool
    limits_json: str
    """The limits that differ from the defaults."""

    @property
    def limits(self) -> Limits:
        return msgspec.json.decode(self.limits_json, type=Limits)


class Webhook(NamedTuple):
    url: str
    secret: str


_WEBHOOKS = select(tenants.c.name, tenants.c.webhook_url, tenants.c.webhook_secret).where(
    tenants.c.webhook_url.is_not(None)
)
_WEBHOOK = Lookup(_WEBHOOKS.where(tenants.c.name == bindparam("name")))
_TENANTS = select(tenants.c.name, tenants.c.paused, tenants.c.limits)


async def get(database: Database, name: str) -> Tenant | None:
    return next(iter(_tenants(await database.read(_TENANTS.where(tenants.c.name == name)))), None)


async def limits_of(database: Database, names: Collection[str]) -> dict[str, Limits]:
    found = _tenants(await database.read(_TENANTS.where(tenants.c.name.in_(names))))
    return dict.fromkeys(names, Limits()) | {tenant.name: tenant.limits for tenant in found}


async def by_name(database: Database) -> list[Tenant]:
    return _tenants(await database.read(_TENANTS.order_by(tenants.c.name)))


async def page(database: Database, search: str, limit: int, offset: int) -> tuple[list[Tenant], int]:
    """Tenants whose name holds `search`, paused ones first and then the last served; and how many there are."""
    matches = tenants.c.name.contains(search, autoescape=True)
    order = tenants.c.paused.desc(), tenants.c.served_at.desc(), tenants.c.name
    found = await database.read(_TENANTS.where(matches).order_by(*order).limit(limit).offset(offset))
    return _tenants(found), (await database.read(select(func.count()).select_from(tenants).where(matches)))[0][0]


async def changed_since(transaction: Transaction, policy_version: int) -> list[Tenant]:
    return _tenants((await transaction.execute(_TENANTS.where(tenants.c.policy_version > policy_version))).all())


async def add(transaction: Transaction, name: str) -> None:
    """Make a tenant, unless it exists."""
    await upsert(transaction, tenants, [{"name": name}])


async def set_limits(transaction: Transaction, name: str, changes: Mapping[str, float], policy_version: int) -> None:
    stored = await transaction.scalar(select(tenants.c.limits).where(tenants.c.name == name))
    limits = msgspec.json.encode(msgspec.json.decode(stored or "{}") | changes).decode()
    row = {"name": name, "limits": limits, "policy_version": policy_version}
    await upsert(transaction, tenants, [row], replace=("limits", "policy_version"))


async def set_paused(transaction: Transaction, name: str, paused: bool, policy_version: int) -> None:
    row = {"name": name, "paused": paused, "policy_version": policy_version}
    await upsert(transaction, tenants, [row], replace=("paused", "policy_version"))


async def webhooks(database: Database, name: str | None = None) -> dict[str, Webhook]:
    """Every tenant's webhook, or only this one's."""
    rows = await (database.look_up(_WEBHOOK, name=name) if name else database.read(_WEBHOOKS))
    return {tenant: Webhook(url, secret) for tenant, url, secret in rows}


async def with_webhook(transaction: Transaction) -> set[str]:
    return set(await transaction.scalars(_WEBHOOKS))


async def webhook(transaction: Transaction, name: str) -> Webhook | None:
    row = (await transaction.execute(_WEBHOOKS.where(tenants.c.name == name))).first()
    return Webhook(*row[1:]) if row else None


async def set_webhook(transaction: Transaction, name: str, webhook: Webhook | None, policy_version: int) -> None:
    url, secret = webhook or (None, None)
    row = {"name": name, "webhook_url": url, "webhook_secret": secret, "policy_version": policy_version}
    await upsert(transaction, tenants, [row], replace=("webhook_url", "webhook_secret", "policy_version"))


async def note_served(transaction: Transaction, served_us: Mapping[str, int]) -> None:
    """Note when tenants last had a run started. It also makes the tenant of an identity provider, which has no key."""
    rows = [{"name": name, "served_at": at} for name, at in sorted(served_us.items())]
    await upsert(transaction, tenants, rows, greater=("served_at",))


def _tenants(rows: Sequence[Row]) -> list[Tenant]:
    return [Tenant(*row) for row in rows]
