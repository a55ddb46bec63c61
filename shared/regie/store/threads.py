"""Threads: their records, their histories, and the runs in line for them."""

from collections.abc import Iterator

import msgspec

from regie.store import Store
from regie.store.keys import Scope
from regie.store.records import Owner, Thread
from regie.wire.history import Entry, decode_entry

PIECE_BYTES = 256 * 1024
"""Redis serves nobody else while it copies a value, so a larger question is stored as several elements."""
_CONTINUED = b"+"
"""Begins each of them but the first."""


def pieces(entry_json: bytes) -> Iterator[bytes]:
    for start in range(0, len(entry_json), PIECE_BYTES):
        yield (_CONTINUED if start else b"") + entry_json[start : start + PIECE_BYTES]


def _entries(elements: list[bytes]) -> list[Entry]:
    joined: list[list[bytes | memoryview]] = []
    for element in elements:
        if element.startswith(_CONTINUED):
            joined[-1].append(memoryview(element)[1:])
        else:
            joined.append([element])
    return [decode_entry(b"".join(parts)) for parts in joined]


async def history(store: Store, name: str) -> list[Entry]:
    return _entries(await store.command("LRANGE", store.keys.history(name), 0, -1))


async def get(store: Store, owner: Owner, thread_id: str) -> Thread | None:
    fields = await store.command("HGETALL", store.keys.thread(owner.name(thread_id)))
    return _thread(fields) if fields else None


async def line(store: Store, owner: Owner, thread_id: str) -> list[str]:
    """The thread's runs that have not ended, oldest first."""
    return [run_id.decode() for run_id in await store.command("LRANGE", store.keys.line(owner.name(thread_id)), 0, -1)]


async def unasked(store: Store, run_ids: list[str]) -> list[Entry]:
    """The questions of those runs that have yet to start, and so are not in the history."""
    inputs = (
        await store.together(*(("LRANGE", store.keys.input(run_id), 0, -1) for run_id in run_ids)) if run_ids else ()
    )
    return [entry for stored in inputs for entry in _entries(stored)]


async def conversation(store: Store, owner: Owner, thread_id: str) -> tuple[list[Entry], str | None]:
    """The thread's entries and its active run, at one moment."""
    name, keys = owner.name(thread_id), store.keys
    entries, active = await store.together(("LRANGE", keys.history(name), 0, -1), ("LINDEX", keys.line(name), 0))
    return _entries(entries), active.decode() if active else None


async def find(store: Store, owner: Owner, *, before_us: int | None, limit: int) -> tuple[list[Thread], int | None]:
    """A page of the owner's threads, most recently used first, and the `before_us` of the next."""
    before = "+inf" if before_us is None else f"({before_us}"
    index = store.keys.threads(Scope.owner(owner.id))
    page = await store.redis.zrevrangebyscore(index, before, "-inf", 0, limit + 1, withscores=True)
    found = await store.together(*(("HGETALL", store.keys.thread(name.decode())) for name, _ in page[:limit]))
    return [_thread(fields) for fields in found if fields], int(page[-2][1]) if len(page) > limit else None


async def rename(store: Store, owner: Owner, thread_id: str, title: str) -> None:
    await store.script("rename_thread", {"thread": owner.name(thread_id), "title": title}, bool)


async def erase(store: Store, owner: Owner, thread_id: str) -> None:
    await _erase(store, thread=owner.name(thread_id))


async def erase_user(store: Store, owner: Owner) -> None:
    await _erase(store, tenant=owner.tenant, owner=owner.id)


async def _erase(store: Store, **what: str) -> None:
    while await store.script("erase", what, bool):
        pass


def _thread(fields: dict[bytes, bytes]) -> Thread:
    return msgspec.convert({name.decode(): value.decode() for name, value in fields.items()}, Thread, strict=False)
