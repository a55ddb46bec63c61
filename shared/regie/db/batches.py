"""Batches, each with the counts of its items. Whoever changes a batch or its items holds the fleet's lock."""

import time
from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import Any

import msgspec
from msgspec import Struct, field
from sqlalchemy import ColumnElement, delete, func, select

from regie.db import Database, Row, Transaction, cursors
from regie.db.cursors import Cursor
from regie.db.tables import batches
from regie.db.upserts import upsert
from regie.live.records import Owner, Run, Tokens
from regie.wire.states import TRANSITIONS, Status
from regie.wire.views import BatchView, moment

PENDING = "pending"
"""The status of an item that has no run yet. Any other item has its run's."""


class Stage(StrEnum):
    DRAFT = "draft"
    RUNNING = "running"
    STOPPING = "stopping"
    ENDED = "ended"
    ERASING = "erasing"


class Batch(Struct, kw_only=True):
    id: str
    tenant: str
    user_name: str | None
    key_id: str
    agent: str
    economy: bool
    once: str | None
    request: str
    """Digests of its idempotency key, and of the request that came with that."""
    stage: Stage
    held_by: str | None = None
    created_at: int
    changed_at: int = 0
    fed_at: int = 0
    endings: int = 0
    """How many results it has had, which numbers them."""
    counts: dict[str, int] = field(default_factory=dict)
    spent: Tokens = Tokens()
    estimated: bool = False

    @property
    def owner(self) -> Owner:
        return Owner(self.tenant, self.user_name)

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    def count(self, *statuses: str) -> int:
        return sum(self.counts.get(status, 0) for status in statuses)

    def shift(self, number: int, old: str | None, new: str) -> None:
        """Count so many items under another status."""
        if old:
            self.counts[old] = self.count(old) - number
        self.counts[new] = self.count(new) + number

    def new_run(self, run_id: str, metadata_json: str) -> Run:
        return Run(
            id=run_id,
            tenant=self.tenant,
            owner=self.owner.id,
            user=self.user_name,
            key=self.key_id,
            agent=self.agent,
            batch=self.id,
            background=True,
            metadata_json=metadata_json,
            status=Status.QUEUED,
        )

    def view(self) -> BatchView:
        counts = {status: self.count(status) for status in Status} | {Status.QUEUED: self.count(PENDING, Status.QUEUED)}
        return BatchView(
            id=self.id,
            agent=self.agent,
            user=self.user_name,
            economy=self.economy,
            status="draft" if self.stage is Stage.DRAFT else "ended" if self.stage is Stage.ENDED else "running",
            held_by=self.held_by,
            total=self.total,
            counts=counts,
            usage=self.spent.as_usage(estimated=self.estimated),
            created_at=moment(self.created_at / 1000),
            ended_at=moment(self.changed_at / 1000) if self.stage is Stage.ENDED else None,
        )


_FIELDS = Batch.__struct_fields__
_AS_JSON = ("counts", "spent")
_BATCHES = select(*(batches.c[name] for name in _FIELDS))
_UNDER_WAY = (Stage.RUNNING, Stage.STOPPING)


async def get(database: Database, batch_id: str) -> Batch | None:
    """A batch, unless it is being erased."""
    rows = await database.read(_BATCHES.where(batches.c.id == batch_id, batches.c.stage != Stage.ERASING))
    return _batch(rows[0]) if rows else None


async def load(transaction: Transaction, ids: Collection[str]) -> dict[str, Batch]:
    """Those of these batches that exist, by id, to be changed and saved."""
    return {row.id: _batch(row) for row in await transaction.execute(_BATCHES.where(batches.c.id.in_(ids)))}


async def made_with(transaction: Transaction, once: str | None) -> Batch | None:
    """The batch that has this idempotency key."""
    query = _BATCHES.where(batches.c.once == once, batches.c.stage != Stage.ERASING)
    return _batch(row) if once and (row := (await transaction.execute(query)).first()) else None


async def save(transaction: Transaction, changed: Collection[Batch]) -> None:
    """Store batches. One whose items have all ended ends with them."""
    rows: list[dict[str, Any]] = []
    for batch in changed:
        batch.changed_at = time.time_ns() // 1000
        if not batch.count(PENDING):
            batch.held_by = None
        if batch.stage in _UNDER_WAY and not batch.count(PENDING, *TRANSITIONS):
            batch.stage = Stage.ENDED
        encoded = {name: msgspec.json.encode(getattr(batch, name)).decode() for name in _AS_JSON}
        rows.append(msgspec.structs.asdict(batch) | encoded | {"owner": batch.owner.id})
    await upsert(transaction, batches, rows, replace=_FIELDS[1:])


async def page(
    database: Database, owner: Owner, limit: int, cursor: Cursor | None
) -> tuple[list[Batch], Cursor | None]:
    """A user's batches or, with no user, all of the tenant's. Newest first."""
    theirs = batches.c.tenant == owner.tenant if owner.user is None else batches.c.owner == owner.id
    query = _BATCHES.where(theirs, batches.c.stage != Stage.ERASING)
    rows, following = await cursors.page(database, query, batches.c.created_at, batches.c.id, limit, cursor)
    return list(map(_batch, rows)), following


async def any_under_way(database: Database) -> bool:
    return bool(await database.read(select(batches.c.id).where(batches.c.stage.in_(_UNDER_WAY)).limit(1)))


async def under_way(database: Database) -> list[Batch]:
    """Every tenant's, the one that has waited longest to be fed first."""
    query = _BATCHES.where(batches.c.stage.in_(_UNDER_WAY)).order_by(batches.c.fed_at, batches.c.created_at)
    return list(map(_batch, await database.read(query)))


async def count_unended(transaction: Transaction, tenant: str) -> int:
    unended = batches.c.stage.in_((Stage.DRAFT, *_UNDER_WAY)), batches.c.tenant == tenant
    return await transaction.scalar(select(func.count()).select_from(batches).where(*unended)) or 0


async def id_of_owner(transaction: Transaction, owner: str) -> str | None:
    """Any one of an owner's batches."""
    return await _any_id(transaction, batches.c.owner == owner)


async def id_to_erase(transaction: Transaction, ended_before_us: int, drafted_before_us: int) -> str | None:
    """Any one that is past its time, or whose erasure was cut short."""
    stage, changed = batches.c.stage, batches.c.changed_at
    is_old = (stage == Stage.ENDED) & (changed < ended_before_us)
    is_abandoned = (stage == Stage.DRAFT) & (changed < drafted_before_us)
    return await _any_id(transaction, is_old | is_abandoned | (stage == Stage.ERASING))


async def delete_one(transaction: Transaction, batch_id: str) -> None:
    await transaction.execute(delete(batches).where(batches.c.id == batch_id))


async def _any_id(transaction: Transaction, which: ColumnElement[bool]) -> str | None:
    found: Sequence[str] = (await transaction.scalars(select(batches.c.id).where(which).limit(1))).all()
    return found[0] if found else None


def _batch(row: Row) -> Batch:
    fields = dict(zip(_FIELDS, row, strict=False))
    return msgspec.convert(fields | {name: msgspec.json.decode(fields[name]) for name in _AS_JSON}, Batch)
