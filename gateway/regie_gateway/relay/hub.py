"""All of a gateway's viewers behind its one subscription, and Redis's count of them kept true."""

import asyncio
import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from redis.exceptions import RedisError

from regie.live import Live, viewers
from regie.live.presence import Presence
from regie.live.records import RefusedError
from regie.live.viewers import ViewerId
from regie.runtime.retry import TICK
from regie_gateway.relay.viewer import Viewer

_HEARTBEAT = b": ping\n\n"


class Hub:
    def __init__(self, live: Live, presence: Presence) -> None:
        self._live, self._presence = live, presence
        self._by_run: dict[bytes, list[Viewer]] = {}
        self._heard: dict[Viewer, tuple[int, float]] = {}
        """Every viewer, with its cursor when it last moved or was sent a heartbeat, and when that was."""
        self._numbers = itertools.count()
        self._left: list[tuple[str, bool]] = []
        self._needs_resync = False
        self._to_report = asyncio.Event()
        self._sending_away = False

    def __len__(self) -> int:
        return sum(not viewer.rides for viewer in self._heard)

    @contextmanager
    def adding(self, run_id: str, after: int, kind: type[Viewer] = Viewer) -> Iterator[Viewer]:
        """Add a viewer, which already hears the run while the block asks Redis to count it."""
        gateway = self._presence.id
        viewer = kind(self._live, ViewerId(gateway, f"{gateway}/{next(self._numbers)}", kind.rides), run_id, after)
        self._by_run.setdefault(run_id.encode(), []).append(viewer)
        self._heard[viewer] = after, time.monotonic()
        try:
            yield viewer
        except RefusedError:
            self._forget(viewer)
            raise
        except BaseException:  # It may have been counted, with only the reply lost.
            self.release(viewer)
            self.resync()
            raise
        viewer.counted = True

    def release(self, viewer: Viewer, *, moving: bool = False) -> None:
        if viewer in self._heard:
            self._forget(viewer)
            self._left.append((viewer.id.name, moving))
            self._to_report.set()
            viewer.dismiss()

    def relay(self, message: bytes) -> None:
        for run_id, after, last, frames in viewers.appends(message):
            for viewer in self._by_run.get(run_id, ()):
                if frames:
                    viewer.offer(int(after), int(last), frames)
                else:
                    viewer.nudge()

    def resync(self) -> None:
        """Have every viewer read the log, and Redis count them anew: messages may have been missed."""
        self._needs_resync = True
        self._to_report.set()

    def send_away(self, *, everyone: bool = False) -> None:
        """End the streams that will resume on another gateway. The others go on for as long as they may."""
        self._sending_away = True
        for viewer in list(self._heard):
            # Before its first event a client has no id to resume by, and would start the run again.
            if everyone or (viewer.resumable and viewer.counted and viewer.cursor > 0):
                self.release(viewer, moving=True)

    async def report_forever(self) -> NoReturn:
        while True:
            await self._to_report.wait()
            self._to_report.clear()
            try:
                await self.report()
            except RedisError:
                self.resync()
                await asyncio.sleep(TICK)

    async def report(self) -> None:
        gateway = self._presence.id
        while left := self._left[:]:
            await viewers.sync(self._live, gateway, left=left)
            del self._left[: len(left)]
        if self._needs_resync:
            self._needs_resync = False
            counted = await viewers.counted(self._live, gateway)
            here = {viewer.id.name: viewer for viewer in self._heard}
            ghosts = counted - here.keys() - {name for name, _ in self._left}
            missing = [
                (name, one.run_id, one.rides) for name, one in here.items() if one.counted and name not in counted
            ]
            await viewers.sync(self._live, gateway, left=[(ghost, False) for ghost in ghosts], present=missing)
            self._catch_up()

    async def tick_forever(self) -> NoReturn:
        """Send heartbeats and queue positions for all viewers, on one timer."""
        tick = 0
        while True:
            await asyncio.sleep(TICK)
            tick += 1
            if self._sending_away:
                self.send_away()
            if not self._presence.listening.is_set() and self._presence.reachable:
                self._catch_up()
            quiet = self._keep_alive()
            with suppress(RedisError):
                await self._tell_positions([one for one in quiet if not one.told or tick % 4 == 0])

    def _keep_alive(self) -> list[Viewer]:
        """Send the heartbeats that are due. Returns the viewers that heard nothing in this tick and may be queued."""
        now, every, quiet = time.monotonic(), self._live.settings.heartbeat_seconds, []
        for viewer, (cursor, since) in self._heard.items():
            if viewer.cursor != cursor:
                self._heard[viewer] = viewer.cursor, now
                continue
            if now - since >= every - TICK:
                self._heard[viewer] = cursor, now
                viewer.aside(_HEARTBEAT)
            if viewer.counted and viewer.may_wait:
                quiet.append(viewer)
        return quiet

    async def _tell_positions(self, queued: list[Viewer]) -> None:
        cursors = [viewer.cursor for viewer in queued]
        positions = await viewers.positions(self._live, [viewer.run_id for viewer in queued])
        for viewer, cursor, position in zip(queued, cursors, positions, strict=True):
            if viewer.cursor == cursor:
                viewer.tell_position(position)

    def _catch_up(self) -> None:
        for viewer in self._heard:
            viewer.fall_behind()

    def _forget(self, viewer: Viewer) -> None:
        del self._heard[viewer]
        others = self._by_run[viewer.run_id.encode()]
        others.remove(viewer)
        if not others:
            del self._by_run[viewer.run_id.encode()]
