"""How much each owner and tenant keeps, and the limit on that."""

from collections import Counter
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any

import msgspec
from sqlalchemy import bindparam, delete, select

from regie.db import Database, Row, Transaction
from regie.db.tables import storage, tenants
from regie.db.upserts import upsert
from regie.live.records import Limits, Owner, Refusal, RefusedError

MB = 2**20
_WHOLE_TENANT = ""


def _bytes_of(owner: object) -> Any:
    mine = storage.c.tenant == bindparam("tenant"), storage.c.owner == owner
    return select(storage.c.bytes).where(*mine).scalar_subquery()


QUOTA = select(
    select(tenants.c.limits).where(tenants.c.name == bindparam("tenant")).scalar_subquery().label("limits"),
    _bytes_of(_WHOLE_TENANT).label("tenant_bytes"),
    _bytes_of(bindparam("owner")).label("owner_bytes"),
)
"""The one row that `check` judges by, for the parameters that `quota_of` gives."""


_DELETE_EMPTY = delete(storage).where(
    storage.c.tenant == bindparam("tenant"), storage.c.owner == bindparam("owner"), storage.c.bytes == 0
)


def quota_of(owner: Owner) -> dict[str, str]:
    return {"tenant": owner.tenant, "owner": owner.id}


def check(quota: Row, owner: Owner, more: int) -> None:
    """Raise RefusedError if so many more bytes would take the owner or its tenant past `max_stored_mb`."""
    limits = msgspec.json.decode(quota.limits or "{}", type=Limits)
    if owner.user is not None and (quota.owner_bytes or 0) + more > limits.user_max_stored_mb * MB:
        raise RefusedError(Refusal("limit_exceeded", "user_max_stored_mb"))
    if (quota.tenant_bytes or 0) + more > limits.max_stored_mb * MB:
        raise RefusedError(Refusal("limit_exceeded", "max_stored_mb"))


async def megabytes(database: Database, owners: Sequence[Owner]) -> list[float]:
    """What each keeps: a user, or with no user the whole tenant."""
    keys = [(owner.tenant, _WHOLE_TENANT if owner.user is None else owner.id) for owner in owners]
    wanted = storage.c.tenant.in_({tenant for tenant, _ in keys}), storage.c.owner.in_({owner for _, owner in keys})
    found = {(row.tenant, row.owner): row.bytes for row in await database.read(select(storage).where(*wanted))}
    return [found.get(key, 0) / MB for key in keys]


@asynccontextmanager
async def locked(transaction: Transaction, tenant: str) -> AsyncIterator[None]:
    """Shut out all else that changes what a tenant keeps, from here until the transaction ends."""
    row = {"tenant": tenant, "owner": _WHOLE_TENANT}
    await upsert(transaction, storage, [{**row, "bytes": 0}], add=("bytes",))
    yield
    await transaction.execute(_DELETE_EMPTY, row)


async def count(transaction: Transaction, changes: Iterable[Sequence[Any]], sign: int = 1) -> None:
    """Add to the sums, or with a `sign` of -1 take from them. Each change is a tenant, an owner and bytes."""
    sums: Counter[tuple[str, str]] = Counter()
    for tenant, owner, size in changes:
        sums.update({(tenant, owner): sign * size, (tenant, _WHOLE_TENANT): sign * size})
    # In one order for all, so that two transactions never wait for each other's rows.
    rows: list[dict[str, Any]] = [
        {"tenant": tenant, "owner": owner, "bytes": size} for (tenant, owner), size in sorted(sums.items()) if size
    ]
    await upsert(transaction, storage, rows, add=("bytes",))
    if shrunk := [row for row in rows if row["bytes"] < 0]:
        await transaction.execute(_DELETE_EMPTY, [{"tenant": row["tenant"], "owner": row["owner"]} for row in shrunk])
