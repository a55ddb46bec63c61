"""Copies all that format 1 had finished into the database. What is there already is passed over, or written anew."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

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
from regie.wire.history import Entry
from regie.wire.states import Status

if TYPE_CHECKING:
    from regie.store.migrate import Progress

_THREADS_AT_ONCE, _CHAPTERS_AT_ONCE = 200, 200


async def copy_all(store: Store, old: Format1, progress: "Progress") -> None:
    owners = await old.owners(await _tenants(store, old, progress))
    await _credentials(store, old, progress)
    await _usage(store, old, owners, progress)
    await _threads(store, old, owners, progress)
    await _runs(store, old, progress)


async def _tenants(store: Store, old: Format1, progress: "Progress") -> list[str]:
    """Returns their names."""
    found, paused_agents = await old.tenants(), await old.paused_agents()
    async with store.db.transaction(timeout=None) as transaction:
        await fleet.change(transaction, policy_version=1, paused_agents=jsontext.dumps(paused_agents))
        for tenant in found:
            await tenants.set_limits(transaction, tenant.name, tenant.limits, 1)
            await tenants.set_paused(transaction, tenant.name, tenant.paused, 1)
        await tenants.note_served(transaction, {tenant.name: tenant.served_us for tenant in found})
    progress("tenants", len(found))
    return [tenant.name for tenant in found]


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
                copied = set(await threads.existing(transaction, batch))
                found = await old.threads([name for name in batch if name not in copied], owners)
                await threads.save(transaction, [thread for thread, _ in found])
                unsaved: list[NewChapter] = []
                for place, (thread, ended) in enumerate(found, 1):
                    unsaved += await _chapters(transaction, old, thread, ended)
                    if len(unsaved) >= _CHAPTERS_AT_ONCE or place == len(found):
                        for part in batched(unsaved, _CHAPTERS_AT_ONCE):
                            await chapters.save(transaction, part)
                        unsaved = []
            progress("threads", count := count + len(batch))


async def _chapters(transaction: Transaction, old: Format1, thread: Thread, ended: dict[str, int]) -> list[NewChapter]:
    """A chapter for each ended run, which is empty if the run is not in the history. Their files are stored at once."""
    # The runs' own records may have expired long ago.
    whose = Run(
        id="", key="", status=Status.COMPLETED,
        tenant=thread.tenant, owner=thread.owner, thread=thread.thread, agent=thread.agent,
    )  # fmt: skip
    by_id = {id: replace(whose, id=id, created_us=created_us) for id, created_us in ended.items()}
    entries: dict[str, list[Entry]] = {id: [] for id in ended}
    async for entry in old.entries("history", thread.thread):
        if run := by_id.get(entry.run):
            entries[run.id].append(await without_files(transaction, run, entry))
    return [NewChapter.of(run, jsontext.dumps(entries[run.id])) for run in by_id.values()]


async def without_files(transaction: Transaction, run: Run, entry: Entry) -> Entry:
    """Store an entry's large content as files, and return the entry that refers to them."""
    gathered = NewFiles(run)
    entry = gathered.shrink(gathered.refer(entry))
    await files.add(transaction, gathered.files, run.created_us)
    return entry


async def _runs(store: Store, old: Format1, progress: "Progress") -> None:
    count = 0
    async for run_ids in old.names("run"):
        ended = [
            Snapshot(run, f"[{','.join(timeline)}]") for run, timeline in await old.runs(run_ids) if run.status.ended
        ]
        async with store.db.transaction() as transaction:
            await runs.save(transaction, ended, known=await runs.statuses(transaction, run_ids))
        progress("runs", count := count + len(ended))
