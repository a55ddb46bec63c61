"""The archiver: moves the outbox into the database, a batch at a time.

Any process may do it, under the fleet's lock. A batch leaves the outbox only once the database has committed it, so a
crash in between means that it is written twice, which changes nothing: its bills are told apart by their position.
"""

import asyncio

from regie.db import Database, Transaction, archive, fleet, notices, tenants, usage
from regie.db.fleet import Fleet
from regie.live import Live, outbox
from regie.live.outbox import Position
from regie.live.records import Run


class Archiver:
    def __init__(self, live: Live, database: Database) -> None:
        self._live, self._database = live, database
        self._turn = asyncio.Lock()
        self._reached: Position = 0
        self._with_webhook: tuple[int, set[str]] = 0, set()
        """The tenants that have a webhook, as of that version of the policy."""

    async def catch_up(self) -> None:
        """Return once the database has all that was in the outbox at the call."""
        if target := await outbox.newest(self._live):
            async with self._turn:
                while self._reached < target and await self._archive(unless_reached=target):
                    pass

    async def archive_batch(self) -> bool:
        """Archive the oldest items. Returns whether the outbox has more."""
        async with self._turn:
            return await self._archive()

    async def _archive(self, unless_reached: Position | None = None) -> bool:
        async with fleet.locked(self._database) as (transaction, row):
            position = row.outbox_position
            if unless_reached and position >= unless_reached:  # Another process has done it meanwhile.
                self._reached = position
                return False
            items, snapshots = await outbox.read(self._live)
            if not items:
                return False
            changed = await archive.write(transaction, snapshots)
            new = [item for item in items if item.position > position]
            # An earlier batch may have archived a run's end, so its pauses count even if it has not changed.
            runs = {run.id: run for run, *_ in snapshots}
            pauses = [(item.pause.of(runs[item.run]), item.pause.at) for item in new if item.pause and item.run in runs]
            await self._add_notices(transaction, row, pauses + [(run, run.ended) for run in changed if run.ended])
            bills = [bill for item in new for bill in item.bills]
            await usage.add(transaction, bills, {run.owner: run.user for run, *_ in snapshots})
            await fleet.change(transaction, outbox_position=max(position, items[-1].position))
        self._reached = items[-1].position
        return await outbox.acknowledge(self._live, items)

    async def _add_notices(self, transaction: Transaction, row: Fleet, moves: list[tuple[Run, int]]) -> None:
        if self._with_webhook[0] != row.policy_version:
            self._with_webhook = row.policy_version, await tenants.with_webhook(transaction)
        await notices.add(transaction, moves, self._with_webhook[1])
