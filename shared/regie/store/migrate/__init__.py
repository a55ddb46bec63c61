"""`regie migrate`: brings Redis and the database up to date. It can be interrupted at any point, and repeated.

Format 1 kept everything in Redis. A marker there records the stage, and keeps servers of either release away:

1. copying: all that is finished goes into the database, and Redis is only read.
2. adopting: the runs in flight, the logs and the counters move to their new keys.
3. clearing: the old keys are deleted.
"""

import asyncio
from collections.abc import Callable

from regie.db import fleet
from regie.errors import SetupError
from regie.live import policy
from regie.store import Store, pairing
from regie.store.migrate import adopt, copy
from regie.store.migrate.format_1 import Format1

Progress = Callable[[str, int], None]
"""Is told what is being done, and to how many so far."""


async def migrate(store: Store, progress: Progress) -> bool:
    """Returns whether there was older data in Redis."""
    live, old = store.live, Format1(store.live)
    await live.check()
    found, marker = await live.pipeline([("GET", live.keys.format), ("GET", live.keys.migration)])
    policy.refuse_newer(int(found or policy.FORMAT))
    if found != b"1" and not marker:
        await pairing.check(store, upgrade=True)
        return False

    await pairing.check_database(store, upgrade=True)
    database = await fleet.read(store.db)
    if found == b"1":  # Even with a marker: only the new format keeps the earlier release's servers away.
        if database.epoch:
            raise SetupError("This database has been used with another Redis. Migrate into an empty one.")
        await _await_stop(old, progress)
    begun_with, _, stage = (marker or f"{database.id} copying".encode()).decode().partition(" ")
    if begun_with != database.id:
        raise SetupError("This migration was begun with another database. Give it the same REGIE_DATABASE_URL again.")

    stages = {"copying": copy.copy_all, "adopting": adopt.adopt_all, "clearing": _clear}
    for name in list(stages)[list(stages).index(stage) :]:
        await policy.set_marker(live, live.keys.migration, f"{database.id} {name}")
        await policy.set_marker(live, live.keys.format, policy.FORMAT)
        await stages[name](store, old, progress)
    await live.command("DEL", live.keys.migration)
    return True


async def _await_stop(old: Format1, progress: Progress) -> None:
    """A server that was killed counts as alive until its lease lapses, and one that runs renews it."""
    leases = await old.leases_of_servers()
    while now_held := await old.leases_of_servers():
        if not now_held.items() <= leases.items():
            raise SetupError(
                "Gateways or workers of the earlier release are running. Stop them all, and migrate again."
            )
        progress("servers whose lease has yet to lapse", len(now_held))
        await asyncio.sleep(0.25)


async def _clear(store: Store, old: Format1, progress: Progress) -> None:
    count = 0
    async for keys in old.all_keys():
        await store.live.command("UNLINK", *keys)
        progress("old keys deleted", count := count + len(keys))
