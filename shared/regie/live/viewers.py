"""Viewers, and the log that they read."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from regie.live import Live
from regie.live.records import Refusal, RefusedError
from regie.runtime.batches import batched
from regie.wire.events import Queued, WaitReason
from regie.wire.states import Status

_AT_ONCE = 50


class ViewerId(Struct, frozen=True, omit_defaults=True):
    gateway: str
    name: str
    rides: bool = False
    """It reads for a thread's stream, which is counted already and stays through a pause."""


class Following(Struct, omit_defaults=True):
    """A viewer of a thread, who has had its runs that were created up to `after_us`."""

    thread: str
    tenant: str
    owner: str
    viewer: ViewerId
    after_us: int
    user: str | None = None


class _Next(Struct):
    run: str | None = None
    created_us: int = 0
    refusal: Refusal | None = None


class LogPage(Struct):
    """Frames up to event `last`. With `lost`, the log cannot continue from where the viewer is."""

    frames: str = ""
    last: int = 0
    more: bool = False
    lost: bool = False


class Position(NamedTuple):
    """A run's place, from 1, among those that wait for the same reason.

    It is 0 if the run waits for nothing, or for `children` that are at work.
    """

    place: int
    reason: WaitReason | Literal["none", "lost", "children"]

    def event(self) -> Queued | None:
        return None if self.reason in ("none", "lost", "children") else Queued(self.place, self.reason)


class _Watching(Struct):
    status: Status | None = None
    refusal: Refusal | None = None


async def watch(live: Live, run_id: str, viewer: ViewerId, after: int) -> Status | None:
    """Add a viewer. Returns the run's status, or None if event `after` was its `done` and the viewer was not added."""
    reply = await live.script("watch", {"run": run_id, "viewer": viewer, "after": after}, _Watching)
    if reply.refusal:
        raise RefusedError(reply.refusal)
    return reply.status


async def follow(live: Live, following: Following) -> tuple[int, str] | None:
    """Add a viewer to a thread. Returns the creation and the id of its next run, of those that Redis has in hand."""
    reply = await live.script("follow_thread", following, _Next)
    if reply.refusal:
        raise RefusedError(reply.refusal)
    return (reply.created_us, reply.run) if reply.run else None


async def sync(
    live: Live, gateway: str, *, left: Sequence[tuple[str, bool]] = (), present: Sequence[tuple[str, str, bool]] = ()
) -> None:
    """Tell Redis who has `left`, and whether to another gateway; and who is `present`, at which run, riding or not."""
    for batch in batched(present, _AT_ONCE):
        await live.script("sync_viewers", {"gateway": gateway, "left": (), "present": batch}, bool)
    for gone in batched(left, _AT_ONCE):
        await live.script("sync_viewers", {"gateway": gateway, "left": gone, "present": ()}, bool)


async def counted(live: Live, gateway: str) -> set[str]:
    """The viewers that Redis counts for this gateway."""
    return {viewer.decode() for viewer in await live.command("HKEYS", live.keys.viewers(gateway))}


async def read(live: Live, run_id: str, after: int) -> LogPage:
    return await live.script("read_log", {"run": run_id, "after": after}, LogPage)


async def positions(live: Live, run_ids: list[str]) -> list[Position]:
    found: list[Position] = []
    while rest := run_ids[len(found) : len(found) + 10 * _AT_ONCE]:
        found += await live.script("positions", rest, list[Position])
    return found


def appends(message: bytes) -> Iterator[tuple[bytes, bytes, bytes, bytes]]:
    """What a gateway's channel carries: run, the number before the frames, their last number, the frames.

    An append of no frames says that the run waits again or, of a thread, that it has a new run.
    """
    parts = iter(message.split(b"\0"))
    return zip(parts, parts, parts, parts, strict=True)
