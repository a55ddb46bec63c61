"""Viewers, and the log that they read."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from regie.live import Live
from regie.live.records import Refusal, RefusedError
from regie.wire.states import Status


class ViewerId(Struct, frozen=True):
    gateway: str
    name: str


class LogPage(Struct):
    """Frames up to event `last`. With `lost`, the log cannot continue from where the viewer is."""

    frames: str = ""
    last: int = 0
    more: bool = False
    lost: bool = False


class _Watching(Struct):
    status: Status | None = None
    refusal: Refusal | None = None


async def watch(live: Live, run_id: str, viewer: ViewerId, after: int) -> Status | None:
    """Add a viewer. Returns the run's status, or None if event `after` was its `done` and the viewer was not added."""
    reply = await live.script("watch", {"run": run_id, "viewer": viewer, "after": after}, _Watching)
    if reply.refusal:
        raise RefusedError(reply.refusal)
    return reply.status


async def sync(
    live: Live, gateway: str, *, left: Sequence[tuple[str, bool]] = (), present: Sequence[tuple[str, str]] = ()
) -> None:
    """Tell Redis who has `left`, and whether to another gateway; and who is `present`, and at which run."""
    await live.script("sync_viewers", {"gateway": gateway, "left": left, "present": present}, bool)


async def counted(live: Live, gateway: str) -> set[str]:
    """The viewers that Redis counts for this gateway."""
    return {viewer.decode() for viewer in await live.command("HKEYS", live.keys.viewers(gateway))}


async def read(live: Live, run_id: str, after: int) -> LogPage:
    return await live.script("read_log", {"run": run_id, "after": after}, LogPage)


async def positions(live: Live, run_ids: list[str]) -> list[int]:
    return await live.script("positions", run_ids, list[int])


def appends(message: bytes) -> Iterator[tuple[bytes, bytes, bytes, bytes]]:
    """What a gateway's channel carries: run, the number before the frames, their last number, the frames."""
    parts = iter(message.split(b"\0"))
    return zip(parts, parts, parts, parts, strict=True)
