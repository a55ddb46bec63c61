"""Viewers, and the log that they read."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from regie.store import Store
from regie.store.records import Refusal, RefusedError
from regie.wire.states import Status


class Seat(Struct, frozen=True):
    """A viewer, as the store knows it."""

    gateway: str
    id: str


class LogPage(Struct):
    frames: str = ""
    last: int = 0
    more: bool = False
    lost: bool = False


class _Watching(Struct):
    status: Status | None = None
    refusal: Refusal | None = None


async def watch(store: Store, run_id: str, viewer: Seat, after: int) -> Status | None:
    """The run's status, or None if event `after` was its `done` and the viewer was not added."""
    reply = await store.script("watch", {"run": run_id, "viewer": viewer, "after": after}, _Watching)
    if reply.refusal:
        raise RefusedError(reply.refusal)
    return reply.status


async def attend(
    store: Store,
    gateway: str,
    *,
    left: Sequence[tuple[str, bool]] = (),
    present: Sequence[tuple[str, str]] = (),
) -> None:
    """`left` has viewers and whether each is moving to another gateway; `present` has viewers and their runs."""
    await store.script("attend", {"gateway": gateway, "left": left, "present": present}, bool)


async def seated(store: Store, gateway: str) -> set[str]:
    return {viewer.decode() for viewer in await store.command("HKEYS", store.keys.viewers(gateway))}


async def read(store: Store, run_id: str, after: int) -> LogPage:
    return await store.script("read", {"run": run_id, "after": after}, LogPage)


async def positions(store: Store, run_ids: list[str]) -> list[int]:
    return await store.script("positions", run_ids, list[int])


def appends(message: bytes) -> Iterator[tuple[bytes, bytes, bytes, bytes]]:
    """What a gateway's channel carries: run, the number before the frames, their last number, the frames."""
    parts = iter(message.split(b"\0"))
    return zip(parts, parts, parts, parts, strict=True)
