"""Moves what was live in format 1 to its new keys: the runs in flight, the logs, and the counters."""

from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from regie.db import files, fleet
from regie.live import Live, policy
from regie.live import runs as live_runs
from regie.live.records import Run
from regie.store import Store, pairing
from regie.store.migrate.copy import without_files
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


class Adoption(Struct, omit_defaults=True):
    """A run for `adopt.lua`. One that has ended needs only its record."""

    run: Run
    entries: list[str] = []
    timeline: list[str] = []
    lease_lapsed: int | None = None


async def adopt_all(store: Store, old: Format1, progress: "Progress") -> None:
    live = store.live
    if not await policy.fleet_settings_json(live):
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
        await _adopt_in_flight(store, old, run_id)
        progress("runs in flight", count)
    count = 0
    async for run_ids in old.names("log"):
        await _adopt_ended(live, old, run_ids)
        progress("logs", count := count + len(run_ids))
    while await store.archiver.archive_batch():
        pass


async def _adopt_in_flight(store: Store, old: Format1, run_id: str) -> None:
    if not await live_runs.missing(store.live, [run_id]):
        return
    ((run, timeline),) = await old.runs([run_id])
    stored = old.entries("history", run.thread or run.id) if run.started else old.entries("input", run.id)
    async with store.db.transaction(timeout=None) as transaction:
        await files.delete_of_runs(transaction, [run.id])  # Those of an attempt that was interrupted.
        entries = [
            jsontext.dumps(await without_files(transaction, run, one)) async for one in stored if one.run == run.id
        ]
    await _move_logs(store.live, old, [run.id])
    await store.live.script("adopt", [Adoption(_at_rest(run), entries, timeline, await old.end_of_lease(run.id))], bool)


async def _adopt_ended(live: Live, old: Format1, run_ids: list[str]) -> None:
    """The logs move last, since a repeat finds the runs by them."""
    ended = [run for run, _ in await old.runs(run_ids)]
    await live.script("adopt", [Adoption(_at_rest(run)) for run in ended], bool)
    await _move_logs(live, old, [run.id for run in ended])


def _at_rest(run: Run) -> Run:
    """A run's record without its place in the queue, its worker and its viewers."""
    return replace(run, **_OF_A_STOPPED_FLEET, text="", deadline=run.deadline if run.status is Status.WAITING else None)


async def _move_logs(live: Live, old: Format1, run_ids: list[str]) -> None:
    await _rename(live, old, [f"{kind}:{run_id}" for run_id in run_ids for kind in ("text", "log")])


async def _rename(live: Live, old: Format1, names: list[str]) -> None:
    """Move keys, given without their prefix, into the partition. They keep their expiry."""
    pairs = []
    for name in names:
        kind, *parts = name.split(":")
        pairs += [old.key(name), getattr(live.keys, kind.replace("-", "_"))(*parts)]
    await live.command("EVAL", _RENAME, len(pairs), *pairs)
