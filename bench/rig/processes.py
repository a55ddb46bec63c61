"""Starting processes, and reading what they use."""

import asyncio
import ctypes
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import psutil

from bench.rig.client import PATIENCE, Failure
from bench.rig.cue import microseconds
from regie.runtime import children
from tests.support.fleet import clean_environment

ROOT = Path(__file__).parents[2]
_LIBC = ctypes.CDLL(None)


def cpu_seconds(pid: int) -> float:
    """All its threads, to the nanosecond, and its finished children, such as Redis's rewrites of its AOF."""
    clock = ctypes.c_int()
    if _LIBC.clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise Failure(f"process {pid} has ended")
    times = psutil.Process(pid).cpu_times()
    return time.clock_gettime(clock.value) + times.children_user + times.children_system


def resident_bytes(pid: int) -> int:
    return psutil.Process(pid).memory_info().rss


class Group(ExitStack):
    """Processes by role, with a folder for their logs. They end with the block."""

    def __init__(self, environment: Mapping[str, str] = {}) -> None:
        super().__init__()
        self.pids: dict[str, list[int]] = {}
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="regie-bench-")))
        self.environment = clean_environment() | {"PYTHONPATH": str(ROOT), **environment}

    def __enter__(self) -> Self:
        self.push(self._show_logs)
        return self

    def spawn(self, role: str, *command: object) -> None:
        with (self.folder / f"{role}.log").open("ab") as log:
            process = children.spawn(
                [*map(str, command)], env=self.environment, cwd=self.folder, stdout=log, stderr=log
            )
        self.callback(process.wait)
        self.callback(process.kill)
        self.pids.setdefault(role, []).append(process.pid)

    async def time_command(self, *command: str) -> int:
        """Microseconds from its start to its successful end."""
        started, quiet = microseconds(), asyncio.subprocess.DEVNULL
        process = await asyncio.create_subprocess_exec(*command, env=self.environment, cwd=self.folder, stdout=quiet)
        if await process.wait():
            raise Failure(f"{command} failed")
        return microseconds() - started

    def by_role(self, read: Callable[[int], float]) -> dict[str, float]:
        return {role: sum(map(read, pids)) for role, pids in self.pids.items()}

    async def until(self, condition: Callable[[], Awaitable[object]]) -> None:
        """Wait until it is true, and neither fails nor finds its port closed."""
        async with asyncio.timeout(PATIENCE):
            while not await _holds(condition):
                if psutil.STATUS_ZOMBIE in (psutil.Process(p).status() for pids in self.pids.values() for p in pids):
                    raise Failure("a process has ended")
                await asyncio.sleep(0.05)

    def _show_logs(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind and issubclass(kind, Exception):
            for log in self.folder.glob("*.log"):
                print(f"--- {log.name}\n{log.read_text()[-1500:]}", file=sys.stderr)


async def _holds(condition: Callable[[], Awaitable[object]]) -> bool:
    try:
        return bool(await condition())
    except (ConnectionError, Failure):
        return False
