"""How many of each batch's items may go to Redis now.

A tenant's batches share one window, of half the runs that it can have running, so the other half stays free for the
rest of its work. A user's batches share a window within that. Economy runs wait without a slot, in a wider window.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from regie.db.batches import PENDING, Batch
from regie.live.records import Limits
from regie.wire.states import Status

ECONOMY = 4000
MAX_WAITING = 2000
"""Runs that wait for an answer take no place in a window, until there are this many."""
_ROUND = 200
"""Items that one round feeds at most. Batches that get none come first in the next."""
_HELD_FOR_MS = 1000


def plan(batches: Sequence[Batch], limits: Mapping[str, Limits], slots: int, now: int) -> dict[str, int]:
    """By batch, how many items to feed. Earlier batches go first. `slots` are those of all workers."""
    groups: defaultdict[tuple[str, str | None, bool], list[Batch]] = defaultdict(list)
    for batch in batches:
        for user in {None, batch.user_name}:
            groups[batch.tenant, user, batch.economy].append(batch)
    windows = {}
    for (tenant, user, economy), sharing in groups.items():
        most = limits[tenant].max_running if user is None else limits[tenant].user_max_running
        windows[tenant, user, economy] = _Window(ECONOMY if economy else max(min(most, slots) // 2, 1), sharing)
    numbers, left = {}, _ROUND
    for batch in batches:
        theirs = [windows[batch.tenant, user, batch.economy] for user in {None, batch.user_name}]
        if (number := min(left, _wanted(batch, now), *(window.room_for(batch) for window in theirs))) > 0:
            numbers[batch.id], left = number, left - number
            for window in theirs:
                window.room -= number
    return numbers


def _wanted(batch: Batch, now: int) -> int:
    """A batch that is held back tries one item now and then."""
    return int(now - batch.fed_at // 1000 >= _HELD_FOR_MS) if batch.held_by else batch.count(PENDING)


class _Window:
    def __init__(self, size: int, sharing: Sequence[Batch]) -> None:
        self._share = -(-size // max(sum(bool(batch.count(PENDING)) for batch in sharing), 1))
        # A batch whose agent is paused holds no more than its share against the others.
        stuck = -(-size // len(sharing))
        self.room = size - sum(one.count(Status.RUNNING) + min(one.count(Status.QUEUED), stuck) for one in sharing)
        if sum(batch.count(Status.WAITING) for batch in sharing) >= MAX_WAITING:
            self.room = 0

    def room_for(self, batch: Batch) -> int:
        return min(self.room, self._share - batch.count(Status.QUEUED, Status.RUNNING))
