"""Ties one Redis to one database, and sets an empty Redis up again from it.

Redis carries a stamp: the database's id, and the epoch that began when it was set up. By these a process notices a
Redis that is empty, one that belongs to another database, and one that another Redis has replaced.
"""

import asyncio
import secrets
import time

import msgspec
import structlog

from regie.db import Transaction, engines, fleet, schema, tenants, usage
from regie.db.fleet import Fleet
from regie.errors import DatabaseAwayError, SetupError, UnreachableError
from regie.live import policy
from regie.live.keys import Scope
from regie.live.policy import FleetSettings, Stamp, Update
from regie.live.records import DAY_MS
from regie.runtime.batches import batched
from regie.store import Store, lost

log = structlog.get_logger()

_AT_ONCE = 500
_SILENT_FOR = 3
"""Seconds without a heartbeat in the database, after which no server is taken to be using it."""


async def check(store: Store, *, upgrade: bool = False) -> None:
    """Raise SetupError unless Redis and the database are there, up to date, and each other's. Redis may be empty."""
    await store.live.check()
    stamp = await policy.stamp(store.live)
    await check_database(store, upgrade=upgrade)
    if not stamp:
        await _refuse_rival(store)
    elif not _agree(stamp, await fleet.read(store.db)):
        await copy_policy(store)


async def check_database(store: Store, *, upgrade: bool = False) -> None:
    """Raise SetupError unless the database is there and up to date. An empty one is set up."""
    try:
        await schema.ensure(store.db, upgrade=upgrade)
    except engines.MisconfiguredError as error:
        raise SetupError(str(error)) from None
    except DatabaseAwayError as error:
        raise UnreachableError(f"Cannot reach the database at {engines.address(store.settings)}: {error}") from None


async def join(store: Store) -> None:
    """Start a server: check, make its settings the fleet's, and set Redis up if that is empty."""
    await check(store)
    await store.live.warn_of_risks()
    is_empty = not await policy.stamp(store.live)
    ours = FleetSettings.of(store.settings)
    async with fleet.locked(store.db) as (transaction, row):
        if (settings := msgspec.json.encode(ours).decode()) != row.settings:
            _warn_of_changes(row, ours)
            await fleet.change(transaction, settings=settings, policy_version=row.policy_version + 1)
    await (restore if is_empty else copy_policy)(store)


async def maintain(store: Store) -> None:
    """Probe the database, and mend whatever Redis has lost of what it copies from there."""
    row, stamp = await fleet.probe(store.db), await policy.stamp(store.live)
    store.policy_version = row.policy_version
    if not stamp:
        log.warning("Redis is empty: setting it up again from the database")
        await restore(store)
    elif not _agree(stamp, row):
        await copy_policy(store)


async def restore(store: Store) -> None:
    """Set up an empty Redis. The runs that the database knows as unended are lost with it."""
    await lost.end_lost_runs(store)
    # The epoch is committed first. A Redis stamped with one that the database never got would be refused for good.
    async with fleet.locked(store.db) as (transaction, _):
        if not await policy.stamp(store.live):
            await begin_epoch(transaction)
    async with fleet.locked(store.db) as (transaction, row):
        if not await policy.stamp(store.live):
            await load(store, transaction, row)


async def begin_epoch(transaction: Transaction) -> None:
    await fleet.change(transaction, epoch=secrets.token_hex(8), outbox_position=0)


async def load(store: Store, transaction: Transaction, row: Fleet) -> None:
    """Give an empty Redis today's spending, the policy and its stamp. If it is wiped meanwhile, it stays empty."""
    assert row.epoch
    await policy.update(store.live, Update(fleet={"epoch": row.epoch}))
    spent = list((await usage.spent_on(transaction, await store.live.now() // DAY_MS)).items())
    for part in batched(spent, _AT_ONCE):
        await policy.update(store.live, Update(epoch=row.epoch, spent_today=dict(part)))
    await policy.set_marker(store.live, store.live.keys.format, policy.FORMAT)
    await _copy_since(store, transaction, row, 0)


async def copy_policy(store: Store) -> None:
    """Bring Redis's copy of the settings, limits and pauses up to date, unless Redis is empty."""
    async with fleet.locked(store.db) as (transaction, row):
        if not (stamp := await policy.stamp(store.live)) or _agree(stamp, row):
            return
        _refuse_stranger(stamp, row)
        await _copy_since(store, transaction, row, stamp.version if stamp.version < row.policy_version else -1)


async def _copy_since(store: Store, transaction: Transaction, row: Fleet, version: int) -> None:
    assert row.epoch
    changed = await tenants.changed_since(transaction, version)
    for batch in batched(changed, _AT_ONCE):
        limits = {tenant.name: tenant.limits_json for tenant in batch}
        paused = {Scope.tenant(tenant.name): tenant.paused for tenant in batch}
        await policy.update(store.live, Update(epoch=row.epoch, limits_json=limits, paused=paused))
    agents = {scope: False for scope in await policy.paused_scopes(store.live) if scope.startswith(Scope.agent(""))}
    agents |= {Scope.agent(name): True for name in msgspec.json.decode(row.paused_agents)}
    settings = row.settings or msgspec.json.encode(FleetSettings.of(store.settings)).decode()
    fields = {"database": row.id, "epoch": row.epoch, "version": str(row.policy_version), "settings": settings}
    await policy.update(store.live, Update(epoch=row.epoch, paused=agents, fleet=fields))


def _agree(stamp: Stamp, row: Fleet) -> bool:
    return (stamp.database, stamp.epoch, stamp.version) == (row.id, row.epoch, row.policy_version)


def _refuse_stranger(stamp: Stamp, row: Fleet) -> None:
    if stamp.database != row.id:
        raise SetupError(
            "This Redis is used with another database. Give every process the same REGIE_DATABASE_URL or, for a "
            "separate deployment, another REGIE_REDIS_PREFIX."
        )
    if stamp.epoch != row.epoch:
        raise SetupError(
            "The database was last used with another Redis, or with this one at another time. Mend REGIE_REDIS_URL "
            "or, to go on from what the database has, empty this Redis."
        )


async def _refuse_rival(store: Store) -> None:
    """Raise SetupError if this empty Redis is not the one in use.

    A server would set it up, which ends the other's runs. A command would take those runs for lost.
    """
    before, give_up = await fleet.read(store.db), time.monotonic() + _SILENT_FOR
    while before.epoch and time.monotonic() < give_up:
        await asyncio.sleep(0.05)
        if await policy.stamp(store.live):
            return
    if before.epoch and (await fleet.read(store.db)).heartbeats != before.heartbeats:
        raise SetupError(
            "Running servers use this database with another Redis, or another prefix. Give every process the same "
            "REGIE_REDIS_URL and REGIE_REDIS_PREFIX or, for a separate deployment, another database."
        )


def _warn_of_changes(row: Fleet, ours: FleetSettings) -> None:
    if row.settings:
        theirs = msgspec.json.decode(row.settings, type=FleetSettings)
        changed = [name for name in ours.__struct_fields__ if getattr(ours, name) != getattr(theirs, name)]
        log.warning("this server changes settings for the whole fleet", settings=changed)
