"""Moves what was live in format 1 to its new keys: the runs in flight, the logs, and the counters."""

import time
from typing import TYPE_CHECKING

from msgspec.structs import replace

from regie.db import files, fleet
from regie.live import Live
from regie.live import runs as live_runs
from regie.live.records import Run
from regie.store import Store, pairing
from regie.store.content import NewFiles
from regie.store.migrate.format_1 import Format1
from regie.wire import jsontext
from regie.wire.states import TRANSITIONS, Status

if TYPE_CHECKING:
    from regie.store.migrate import Progress

_UNCHANGED = ("idempotency:*", "recent:*", "minute:*", "totals", "agents", "agents-seen", "served")
"""The keys whose content means the same in both formats."""
_RENAME = """#!lua flags=allow-oom
for i = 1, #KEYS, 2 do
  if redis.call('EXISTS', KEYS[i]) == 1 then redis.call('RENAME', KEYS[i], KEYS[i + 1]) end
end"""
_OF_A_STOPPED_FLEET = dict.fromkeys(
    ("priority", "worker", "lease", "claimed", "verdict", "gateways", "cancel_at", "hold_until")
)


async def adopt_all(store: Store, old: Format1, progress: "Progress") -> None:
    live = store.live
    if not await live.command("EXISTS", live.keys.fleet()):
        async with fleet.locked(store.db) as (transaction, _):
            await pairing.begin_epoch(transaction)
        async with fleet.locked(store.db) as (transaction, row):
            await pairing.load(store, transaction, row)
    for pattern in _UNCHANGED:
        async for keys in old.all_keys(pattern):
            await _rename(live, old, [key.removeprefix(old.key("")) for key in keys])

    in_flight = [
        (created, run_id.decode())
        for status in TRANSITIONS
        async for run_id, created in live.redis.zscan_iter(old.key("runs", "fleet", status), count=1000)
    ]
    for count, (_, run_id) in enumerate(sorted(in_flight), 1):
        await _adopt(store, old, [run_id])
        progress("runs in flight", count)
    count = 0
    async for run_ids in old.names("log"):
        await _adopt(store, old, run_ids)
        progress("logs", count := count + len(run_ids))
    await store.archiver.catch_up()


async def _adopt(store: Store, old: Format1, run_ids: list[str]) -> None:
    """The log of an ended run moves last, since a repeat finds the run by it."""
    for run, timeline in await old.runs(run_ids):
        keys = [f"text:{run.id}", f"log:{run.id}"]
        if not run.status.ended:
            await _rename(store.live, old, keys)
        if await live_runs.missing(store.live, [run.id]):
            entries = [] if run.status.ended else await _entries(store, old, run)
            deadline = run.deadline if run.status is Status.WAITING else None
            adopted = replace(run, **_OF_A_STOPPED_FLEET, text="", deadline=deadline)
            await store.live.script("adopt", {"run": adopted, "entries": entries, "timeline": timeline}, bool)
        await _rename(store.live, old, keys)


async def _entries(store: Store, old: Format1, run: Run) -> list[str]:
    gathered = NewFiles(run)
    entries = [jsontext.dumps(gathered.shrink(gathered.refer(entry))) for entry in await old.entries_of(run)]
    if gathered.files:
        async with store.db.transaction(timeout=None) as transaction:
            await files.delete_of_runs(transaction, [run.id])  # Those of an attempt that was interrupted.
            await files.add(transaction, gathered.files, time.time_ns() // 1000)
    return entries


async def _rename(live: Live, old: Format1, names: list[str]) -> None:
    """Move keys, given without their prefix, into the partition. They keep their expiry."""
    pairs = []
    for name in names:
        kind, *parts = name.split(":")
        pairs += [old.key(name), getattr(live.keys, kind.replace("-", "_"))(*parts)]
    await live.command("EVAL", _RENAME, len(pairs), *pairs)
