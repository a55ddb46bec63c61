"""Reading and acknowledging the outbox, which `lua/lib/outbox.lua` writes."""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import asdict, replace

from regie.live import Live
from regie.live.records import Run, Tokens
from regie.live.scripts import Command
from regie.wire.states import Status

Position = int
"""An item's place in the outbox. Later items have greater ones."""


class Bill(Tokens, frozen=True, kw_only=True):
    """What to add to one day's usage of an owner and a key."""

    day: int
    tenant: str
    owner: str
    key: str
    runs: int = 0
    estimates: int = 0


class Pause(Tokens, frozen=True, kw_only=True):
    """How a run stood when it paused."""

    at: int
    text_bytes: int
    seq: int
    pending_json: str
    decisions_json: str = "[]"

    def of(self, run: Run) -> Run:
        """The run as it was then."""
        then = {name: value for name, value in asdict(self).items() if name not in ("at", "text_bytes")}
        unended = dict.fromkeys(("ended", "error", "error_message", "next_run"))
        text = run.text.encode()[: self.text_bytes].decode(errors="ignore")
        then |= {**unended, "status": Status.WAITING, "stop_reason": "tool_use", "output_json": "null", "text": text}
        return replace(run, **then)


class Item(Struct):
    id: str
    run: str
    bills: list[Bill]
    pause: Pause | None = None

    @property
    def position(self) -> Position:
        return _position(self.id)


class Snapshot(NamedTuple):
    """A run as it stands. `entries_json` is set if its chapter is to be kept, now that it has paused or ended."""

    run: Run
    timeline_json: str
    entries_json: str | None = None


class Batch(Struct):
    items: list[Item]
    runs: list[Run]


class Backlog(Struct):
    """How many items wait for the database, and how long the oldest has."""

    depth: int
    oldest_seconds: float


async def read(live: Live) -> tuple[list[Item], list[Snapshot]]:
    """The oldest items, and the runs that they name, less those that have been erased."""
    batch, keys = await live.script("read_outbox", None, Batch), live.keys
    if not batch.items:
        return [], []
    commands: list[Command] = [
        command
        for run in batch.runs
        for command in (
            ("GET", keys.text(run.id)),
            ("LRANGE", keys.timeline(run.id), 0, -1),
            ("LRANGE", keys.entries(run.id), *((0, -1) if keeps_chapter(run) else (1, 0))),
        )
    ]
    last = batch.items[-1].id
    *found, is_still_there = await live.pipeline([*commands, ("XRANGE", keys.outbox(), last, last)])
    if not is_still_there:  # Redis was wiped or the batch acknowledged meanwhile, so its runs may have read as empty.
        return await read(live)
    replies = iter(found)
    return batch.items, [
        Snapshot(replace(run, text=(text or b"").decode()), _array(timeline), _array(entries) if entries else None)
        for run, text, timeline, entries in zip(batch.runs, replies, replies, replies, strict=True)
    ]


def keeps_chapter(run: Run) -> bool:
    """Whether the database should have the run's entries by now."""
    is_at_rest = run.status.ended or run.status is Status.WAITING
    return is_at_rest and (bool(run.started) if run.thread else run.store)


async def acknowledge(live: Live, items: list[Item]) -> bool:
    """Remove items that the database has committed. Returns whether there are more."""
    done = [{"id": item.id, "run": item.run, "is_pause": bool(item.pause)} for item in items]
    return await live.script("ack_outbox", done, bool)


async def newest(live: Live) -> Position | None:
    """The position of the newest item, if there is any."""
    items = await live.command("XREVRANGE", live.keys.outbox(), "+", "-", "COUNT", 1)
    return _position(items[0][0].decode()) if items else None


async def backlog(live: Live) -> Backlog:
    name = live.keys.outbox()
    depth, oldest, (now, micros) = await live.pipeline(
        [("XLEN", name), ("XRANGE", name, "-", "+", "COUNT", 1), ("TIME",)]
    )
    return Backlog(depth, max(now + micros / 1e6 - int(oldest[0][0].split(b"-")[0]) / 1000, 0) if oldest else 0)


def _position(item_id: str) -> Position:
    milliseconds, _, number = item_id.partition("-")
    return int(milliseconds) * 1_000_000 + int(number)


def _array(elements: list[bytes]) -> str:
    return f"[{b','.join(elements).decode()}]"
