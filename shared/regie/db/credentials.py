"""API keys and user tokens. Only the hashes of their secrets are stored."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct
from sqlalchemy import bindparam, delete, select, update

from regie.db import Database, Row, Transaction, tenants
from regie.db.lookups import Lookup
from regie.db.tables import api_keys, tokens
from regie.db.upserts import upsert
from regie.live.records import Owner

Role = Literal["backend", "admin", "monitor"]


class ApiKey(Struct, frozen=True):
    """Its times are in seconds since 1970."""

    id: str
    tenant: str
    role: Role
    hash: str
    created: float
    revoked: float | None = None


class Grant(Struct, frozen=True):
    """What a user token stands for, until `expires`, in seconds since 1970."""

    key: str
    user: str
    claims: dict[str, Any]
    agents: list[str] | None
    expires: float


_KEY = Lookup(select(api_keys).where(api_keys.c.id == bindparam("id")))
_GRANT = Lookup(select(tokens.c.grants).where(tokens.c.hash == bindparam("hash")))


async def add_key(transaction: Transaction, key: ApiKey) -> None:
    times = {"created_at": _us(key.created), "revoked_at": _us(key.revoked) if key.revoked else None}
    row = {"id": key.id, "tenant": key.tenant, "role": key.role, "hash": key.hash, **times}
    await upsert(transaction, api_keys, [row])
    await tenants.add(transaction, key.tenant)


async def get_key(database: Database, id: str) -> ApiKey | None:
    return next(map(_key, await database.look_up(_KEY, id=id)), None)


async def list_keys(database: Database) -> list[ApiKey]:
    return list(map(_key, await database.read(select(api_keys).order_by(api_keys.c.created_at))))


async def revoke_key(transaction: Transaction, id: str, now: float) -> None:
    unrevoked = update(api_keys).where(api_keys.c.id == id, api_keys.c.revoked_at.is_(None))
    await transaction.execute(unrevoked.values(revoked_at=_us(now)))


async def add_token(transaction: Transaction, hash: str, tenant: str, grant: Grant) -> None:
    row = {"hash": hash, "owner": Owner(tenant, grant.user).id, "expires_at": _us(grant.expires)}
    await upsert(transaction, tokens, [row | {"grants": msgspec.json.encode(grant).decode()}])


async def get_grant(database: Database, hash: str) -> Grant | None:
    rows = await database.look_up(_GRANT, hash=hash)
    return msgspec.json.decode(rows[0].grants, type=Grant) if rows else None


async def delete_tokens(transaction: Transaction, owner: Owner) -> Sequence[str]:
    """Delete a user's tokens, and return their hashes."""
    return (await transaction.scalars(delete(tokens).where(tokens.c.owner == owner.id).returning(tokens.c.hash))).all()


async def delete_expired_tokens(transaction: Transaction, now_us: int) -> None:
    await transaction.execute(delete(tokens).where(tokens.c.expires_at < now_us))


def _key(row: Row) -> ApiKey:
    return ApiKey(row.id, row.tenant, row.role, row.hash, row.created_at / 1e6, row.revoked_at and row.revoked_at / 1e6)


def _us(seconds: float) -> int:
    return round(seconds * 1e6)
