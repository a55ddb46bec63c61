"""Counts a user's requests that start no run."""

from regie.live import Live
from regie.live.records import Owner


async def count(live: Live, owner: Owner, kind: str) -> tuple[int, int]:
    """Count one more. Returns how many of this kind the user's minute has had, and its milliseconds left."""
    return await live.script("count_request", {"owner": owner.id, "kind": kind}, tuple[int, int])
