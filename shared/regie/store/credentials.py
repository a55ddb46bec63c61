"""Making, checking and revoking API keys and user tokens."""

import hashlib
import hmac
import re
import secrets
import time

from regie.db import credentials, schedules
from regie.db.credentials import ApiKey, Grant, Role
from regie.live import credentials as live_credentials
from regie.store import Store

KEY_PREFIX, TOKEN_PREFIX = "rgk_", "rgt_"


def key_id(secret: str) -> str:
    """The public part of a key, by which it is listed and revoked; empty if it has none."""
    match = re.match(f"(?:{KEY_PREFIX})?([0-9a-f]{{12}})(_|$)", secret)
    return match[1] if match else ""


def hashed(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def matches(key: ApiKey, secret: str) -> bool:
    return hmac.compare_digest(key.hash, hashed(secret))


async def create_key(store: Store, tenant: str, role: Role = "backend") -> str:
    secret = f"{KEY_PREFIX}{secrets.token_hex(6)}_{secrets.token_hex(24)}"
    async with store.db.transaction() as transaction:
        await credentials.add_key(transaction, ApiKey(key_id(secret), tenant, role, hashed(secret), time.time()))
    return secret


async def revoke_key(store: Store, id: str) -> bool:
    """Returns whether there is such a key."""
    async with store.db.transaction() as transaction:
        await credentials.revoke_key(transaction, id, time.time())
        await schedules.pause_of_key(transaction, id)
    await live_credentials.forget(store.live, [id])
    return await credentials.get_key(store.db, id) is not None


async def create_token(store: Store, tenant: str, grant: Grant) -> str:
    token = TOKEN_PREFIX + secrets.token_hex(24)
    async with store.db.transaction() as transaction:
        await credentials.add_token(transaction, hashed(token), tenant, grant)
    return token
