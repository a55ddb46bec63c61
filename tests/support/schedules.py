"""Lets a test decide when a schedule is due."""

from datetime import UTC, datetime

from sqlalchemy import update

from regie.db.columns import microseconds
from regie.db.tables import schedules

FAR_OFF = f"0 0 1 {(datetime.now(UTC).month + 5) % 12 + 1} *"
"""Months from now."""


def make_due(fleet, ids, tick=datetime(2020, 1, 1, tzinfo=UTC)):
    """Leave them as they are before that tick has been recorded."""

    async def write(store):
        async with store.db.transaction() as transaction:
            due = {"tick_at": microseconds(tick), "due_at": microseconds(tick), "last_tick": None}
            await transaction.execute(update(schedules).where(schedules.c.id.in_(ids)).values(due))

    fleet.in_store(write)
