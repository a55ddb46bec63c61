"""Starting processes, and reading what they use."""

import asyncio
import ctypes
import os
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import PIPE
from typing import Self

import psutil

from bench.rig.client import PATIENCE, Failure
from regie.runtime import children
from tests.support.fleet import clean_environment

ROOT = Path(__file__).parents[2]
_THIS_CODE = os.pathsep.join(str(ROOT / folder) for folder in ("", "shared", "gateway", "worker"))
_LIBC = ctypes.CDLL(None)


def cpu_seconds(pid: int) -> float:
    """With its children, living or finished: Postgres's backends, and Redis's rewrites of its AOF."""
    while True:
        with suppress(psutil.NoSuchProcess):  # A child has just ended, and its time has gone to the parent.
            family, times = _children(pid), psutil.Process(pid).cpu_times()
            return sum(map(_own_cpu_seconds, (pid, *family))) + times.children_user + times.children_system


def _children(pid: int) -> list[int]:
    """psutil would read every process of the machine, for long enough to delay the streams."""
    return [*map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]


def _own_cpu_seconds(pid: int) -> float:
    """All its threads, to the nanosecond."""
    clock = ctypes.c_int()
    if _LIBC.clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise psutil.NoSuchProcess(pid)
    return time.clock_gettime(clock.value)


def resident_bytes(pid: int) -> int:
    return psutil.Process(pid).memory_info().rss


class Group(ExitStack):
    """Processes by role, with a folder for their logs. They end with the block."""

    def __init__(self, environment: Mapping[str, str] = {}) -> None:
        super().__init__()
        self.pids: dict[str, list[int]] = {}
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="regie-bench-")))
        self.environment = clean_environment() | {"PYTHONPATH": _THIS_CODE, **environment}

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

    def forget_ended(self, role: str) -> int:
        """Returns how many of that role had ended."""
        ended = list(filter(_has_ended, self.pids[role]))
        self.pids[role] = [pid for pid in self.pids[role] if pid not in ended]
        return len(ended)

    async def output_of(self, *command: object) -> str:
        """Run a command, which must succeed."""
        process = await asyncio.create_subprocess_exec(
            *map(str, command), env=self.environment, cwd=self.folder, stdout=PIPE, stderr=PIPE
        )
        output, complaint = await process.communicate()
        if process.returncode:
            raise Failure(f"{command} failed: {complaint.decode()[-400:]}")
        return output.decode()

    def by_role(self, read: Callable[[int], float]) -> dict[str, float]:
        return {role: sum(map(read, pids)) for role, pids in self.pids.items()}

    async def until(self, condition: Callable[[], Awaitable[object]]) -> None:
        """Wait until it is true, and neither fails nor finds its port closed."""
        async with asyncio.timeout(PATIENCE):
            while not await _holds(condition):
                if any(_has_ended(pid) for pids in self.pids.values() for pid in pids):
                    raise Failure("a process has ended")
                await asyncio.sleep(0.05)

    def _show_logs(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind and issubclass(kind, Exception):
            for log in self.folder.glob("*.log"):
                print(f"--- {log.name}\n{log.read_text()[-1500:]}", file=sys.stderr)


def _has_ended(pid: int) -> bool:
    return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


async def _holds(condition: Callable[[], Awaitable[object]]) -> bool:
    try:
        return bool(await condition())
    except (ConnectionError, Failure):
        return False
