"""API keys and user tokens. Only their hashes are stored."""

import hashlib
import hmac
import secrets
import time
from typing import Any, Literal

import msgspec
from msgspec import Struct

from regie.store import Store
from regie.store.records import Owner

KEY_PREFIX, TOKEN_PREFIX = "rgk_", "rgt_"
Role = Literal["backend", "admin", "monitor"]


class ApiKey(Struct, frozen=True):
    id: str
    tenant: str
    role: Role
    hash: str
    created: float
    revoked: float | None = None

    def matches(self, secret: str) -> bool:
        return hmac.compare_digest(self.hash, _hash(secret))


class Grant(Struct, frozen=True):
    """What a user token stands for."""

    key: str
    user: str
    claims: dict[str, Any]
    agents: list[str] | None
    expires: float


def key_id(secret: str) -> str:
    """The public part of a key, by which it is listed and revoked."""
    return secret.removeprefix(KEY_PREFIX).partition("_")[0]


async def create_key(store: Store, tenant: str, role: Role = "backend") -> str:
    secret = f"{KEY_PREFIX}{secrets.token_hex(6)}_{secrets.token_hex(24)}"
    await _save(store, ApiKey(key_id(secret), tenant, role, _hash(secret), time.time()))
    return secret


async def get_key(store: Store, id: str) -> ApiKey | None:
    stored = await store.command("HGET", store.keys.api_keys(), id)
    return msgspec.json.decode(stored, type=ApiKey) if stored else None


async def list_keys(store: Store) -> list[ApiKey]:
    keys = [msgspec.json.decode(key, type=ApiKey) for key in await store.command("HVALS", store.keys.api_keys())]
    return sorted(keys, key=lambda key: key.created)


async def revoke_key(store: Store, id: str) -> bool:
    key = await get_key(store, id)
    if key and not key.revoked:
        await _save(store, msgspec.structs.replace(key, revoked=time.time()))
    return key is not None


async def create_token(store: Store, tenant: str, grant: Grant) -> str:
    token = TOKEN_PREFIX + secrets.token_hex(24)
    index, now = store.keys.tokens(Owner(tenant, grant.user).scope), time.time()
    lifetime = max(round((grant.expires - now) * 1000), 1)
    await store.together(
        ("SET", store.keys.token(_hash(token)), msgspec.json.encode(grant), "PX", lifetime),
        ("ZREMRANGEBYSCORE", index, "-inf", now),
        ("ZADD", index, grant.expires, _hash(token)),
        ("PEXPIRE", index, lifetime, "NX"),
        ("PEXPIRE", index, lifetime, "GT"),
    )
    return token


async def get_grant(store: Store, token: str) -> Grant | None:
    stored = await store.command("GET", store.keys.token(_hash(token)))
    return msgspec.json.decode(stored, type=Grant) if stored else None


async def _save(store: Store, key: ApiKey) -> None:
    await store.together(
        ("HSET", store.keys.api_keys(), key.id, msgspec.json.encode(key)),
        ("SADD", store.keys.tenants(), key.tenant),
    )


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
