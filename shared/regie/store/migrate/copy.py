"""Copies all that format 1 had finished into the database. What is there already is passed over, or written anew."""

from typing import TYPE_CHECKING

from regie.db import Transaction, chapters, credentials, files, fleet, runs, tenants, threads, usage
from regie.db.chapters import NewChapter
from regie.db.threads import Thread
from regie.live.outbox import Snapshot
from regie.live.records import Owner, Run
from regie.runtime.batches import batched
from regie.store import Store
from regie.store.content import NewFiles
from regie.store.migrate.format_1 import Format1
from regie.wire import jsontext
from regie.wire.history import Chapter
from regie.wire.states import Status

if TYPE_CHECKING:
    from regie.store.migrate import Progress

_THREADS_AT_ONCE = 50


async def copy_all(store: Store, old: Format1, progress: "Progress") -> None:
    owners = await old.owners()
    await _tenants(store, old, progress)
    await _credentials(store, old, progress)
    await _usage(store, old, owners, progress)
    await _threads(store, old, owners, progress)
    await _runs(store, old, progress)


async def _tenants(store: Store, old: Format1, progress: "Progress") -> None:
    found, paused_agents = await old.tenants(), await old.paused_agents()
    async with store.db.transaction(timeout=None) as transaction:
        await fleet.change(transaction, policy_version=1, paused_agents=jsontext.dumps(paused_agents))
        for tenant in found:
            await tenants.set_limits(transaction, tenant.name, tenant.limits, 1)
            await tenants.set_paused(transaction, tenant.name, tenant.paused, 1)
        await tenants.note_served(transaction, {tenant.name: tenant.served_us for tenant in found})
    progress("tenants", len(found))


async def _credentials(store: Store, old: Format1, progress: "Progress") -> None:
    keys, count = {key.id: key for key in await old.api_keys()}, 0
    async with store.db.transaction(timeout=None) as transaction:
        for key in keys.values():
            await credentials.add_key(transaction, key)
    progress("keys", len(keys))
    async for hashes in old.names("token"):
        grants = await old.grants(hashes)
        async with store.db.transaction() as transaction:
            for hash, grant in grants.items():
                await credentials.add_token(transaction, hash, keys[grant.key].tenant, grant)
        progress("tokens", count := count + len(grants))


async def _usage(store: Store, old: Format1, owners: dict[str, Owner], progress: "Progress") -> None:
    users, count = {id: owner.user for id, owner in owners.items()}, 0
    async with store.db.transaction() as transaction:
        await usage.delete_all(transaction)
    reports = {tuple(name.split(":")) async for names in old.names("usage") for name in names if ":tenant:" in name}
    for day, _, tenant in reports:
        bills = await old.bills(day, tenant)
        async with store.db.transaction(timeout=None) as transaction:
            await usage.add(transaction, bills, users)
        progress("rows of usage", count := count + len(bills))


async def _threads(store: Store, old: Format1, owners: dict[str, Owner], progress: "Progress") -> None:
    count = 0
    async for names in old.names("thread"):
        for batch in batched(names, _THREADS_AT_ONCE):
            async with store.db.transaction(timeout=None) as transaction:
                for name in set(batch) - set(await threads.existing(transaction, batch)):
                    await _thread(transaction, *await old.thread(name, owners))
            progress("threads", count := count + len(batch))


async def _thread(transaction: Transaction, thread: Thread, history: list[Chapter]) -> None:
    new = []
    for chapter in history:
        # The run's own record may have expired long ago.
        whose = {"tenant": thread.tenant, "owner": thread.owner, "thread": thread.thread, "agent": thread.agent}
        run = Run(id=chapter.run, key="", status=Status.COMPLETED, created_us=chapter.created_us, **whose)  # type: ignore[arg-type]
        gathered = NewFiles(run)
        new.append(
            NewChapter.of(run, jsontext.dumps([gathered.shrink(gathered.refer(one)) for one in chapter.entries]))
        )
        await files.add(transaction, gathered.files, chapter.created_us)
    await chapters.save(transaction, new)
    await threads.save(transaction, [thread])


async def _runs(store: Store, old: Format1, progress: "Progress") -> None:
    count = 0
    async for run_ids in old.names("run"):
        ended = [
            Snapshot(run, f"[{','.join(timeline)}]") for run, timeline in await old.runs(run_ids) if run.status.ended
        ]
        async with store.db.transaction() as transaction:
            await runs.save(transaction, ended, known=await runs.statuses(transaction, run_ids))
        progress("runs", count := count + len(ended))
