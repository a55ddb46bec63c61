"""The stored result of each measure's latest run, with where and when it was taken."""

import datetime
import os
import platform
import re
import subprocess
import time
from pathlib import Path

import msgspec
import psutil
from msgspec import Struct

from bench.report import Report
from bench.rig.meter import CORES
from regie.runtime import local_redis
from tests.support import postgres

FOLDER = Path(__file__).with_name("results")


class Result(Struct):
    report: Report
    command: str
    day: datetime.date
    machine: str
    seconds: float
    foreign_load: float
    """The share of the machine that other programs took meanwhile."""


class Recorder:
    """Made as a measure begins."""

    def __init__(self, command: str) -> None:
        self._command, self._began, self._foreign = command, time.monotonic(), _foreign_cpu()

    def result(self, report: Report) -> Result:
        seconds = time.monotonic() - self._began
        foreign_load = max(_foreign_cpu() - self._foreign, 0) / (seconds * CORES)
        return Result(report, self._command, datetime.date.today(), _machine(), seconds, foreign_load)


def save(name: str, result: Result) -> None:
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{name}.json").write_bytes(msgspec.json.format(msgspec.json.encode(result)) + b"\n")


def load() -> dict[str, Result]:
    return {path.stem: msgspec.json.decode(path.read_bytes(), type=Result) for path in FOLDER.glob("*.json")}


def _foreign_cpu() -> float:
    machine, own = psutil.cpu_times(), os.times()
    return machine.user + machine.nice + machine.system + machine.steal - sum(own[:4])


def _machine() -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = named[1] if named else platform.machine()
    return (
        f"{CORES} cores ({processor}), {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"Python {platform.python_version()}, Redis {_version(local_redis.executable())}, "
        f"Postgres {_version(postgres.program('postgres'))}"
    )


def _version(program: str) -> str:
    return re.findall(r"[0-9]+\.[0-9.]+", subprocess.check_output([program, "--version"], text=True))[0]
