"""A thread's line: its runs that have not ended, oldest first."""

from regie.history import Entry, decode_entry
from regie.store import Store
from regie.store.records import Owner


async def run_ids(store: Store, owner: Owner, thread_id: str) -> list[str]:
    return [run_id.decode() for run_id in await store.command("LRANGE", store.keys.line(owner.name(thread_id)), 0, -1)]


async def unasked(store: Store, line: list[str]) -> list[Entry]:
    """The questions of those runs that have yet to start, and so are not in the history."""
    inputs = await store.together(*(("LINDEX", store.keys.input(run_id), 0) for run_id in line)) if line else ()
    return [decode_entry(entry) for entry in inputs if entry]
