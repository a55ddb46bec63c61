"""Who used the CPU during a stretch of time."""

import os
import time
from typing import Self

import psutil

from bench.rig.contenders import Server
from bench.rig.processes import cpu_seconds

CORES = len(os.sched_getaffinity(0))
_SATURATED = 0.9


class Meter:
    """After its block it holds seconds: `elapsed`, and the CPU of the server's `roles` and of the `rig`."""

    def __init__(self, server: Server) -> None:
        self._server = server

    def __enter__(self) -> Self:
        self._before = self._read()
        return self

    def __exit__(self, *_: object) -> None:
        used = {name: value - self._before[name] for name, value in self._read().items()}
        self.elapsed, self.idle = used.pop("elapsed"), used.pop("idle")
        self.rig = {name: used.pop(name) for name in ("model", "clients")}
        self.roles = used

    @property
    def total(self) -> float:
        return sum(self.roles.values())

    @property
    def limit(self) -> str:
        """What had no CPU to spare, if anything."""
        each = {role: used / len(self._server.group.pids[role]) for role, used in self.roles.items()} | self.rig
        busiest = max(each, key=each.__getitem__)
        if each[busiest] > _SATURATED * self.elapsed:
            return f"the benchmark's own {busiest}" if busiest in self.rig else f"the {busiest}'s core"
        if self.idle < (1 - _SATURATED) * CORES * self.elapsed:
            share = sum(self.rig.values()) / (CORES * self.elapsed)
            return f"the machine, {share:.0%} of it taken by the benchmark's model and clients"
        return "none"

    def _read(self) -> dict[str, float]:
        own = {"clients": time.process_time(), "elapsed": time.monotonic(), "idle": psutil.cpu_times().idle}
        return self._server.group.by_role(cpu_seconds) | self._server.model.group.by_role(cpu_seconds) | own
