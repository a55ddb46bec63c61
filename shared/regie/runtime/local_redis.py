"""A real Redis of one's own, for `regie dev` and for tests."""

import asyncio
import fcntl
import os
import shutil
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from regie.errors import SetupError
from regie.runtime import children

_START_TIMEOUT = 120


def executable() -> str:
    """`redis-server` from PATH, or else conda-forge's, installed once into the user's cache."""
    if found := shutil.which("redis-server"):
        return found
    cache = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache") / "regie"
    cache.mkdir(parents=True, exist_ok=True)
    prefix, complete = cache / "redis", cache / "redis" / "complete"
    with (cache / "redis.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            print(f"No redis-server on PATH: installing conda-forge's into {prefix}", file=sys.stderr)
            with ThreadPoolExecutor() as elsewhere:  # The caller's thread may have an event loop running.
                elsewhere.submit(asyncio.run, _install(prefix)).result()
            complete.touch()
    return str(prefix / "bin" / "redis-server")


async def _install(prefix: Path) -> None:
    try:
        import rattler

        packages = await rattler.solve(
            ["conda-forge"], ["redis-server >=7"], virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(packages, prefix, show_progress=False)
    except Exception as error:
        raise SetupError(f"Cannot install Redis ({error}). Put redis-server 7.0 or later on PATH.") from None


class LocalRedis:
    """Keeps its data in `folder`, and listens only on the unix socket `path`."""

    def __init__(self, folder: Path, path: Path, *options: str) -> None:
        self.url = f"unix://{path}"
        self._folder, self._path, self._options = folder, path, options

    def start(self) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        log = self._folder.resolve() / "redis.log"
        self.process = children.spawn([
            executable(),
            *("--port", "0", "--unixsocket", str(self._path), "--unixsocketperm", "700"),
            *("--dir", str(self._folder.resolve()), "--logfile", str(log)),
            # With no RDB preamble, any version of Redis opens the data.
            *("--appendonly", "yes", "--aof-use-rdb-preamble", "no", "--save", ""),
            *("--maxmemory-policy", "noeviction", *self._options),
        ])  # fmt: skip
        give_up = time.monotonic() + _START_TIMEOUT
        with ExitStack() as unless_started:
            unless_started.callback(self.stop)
            while self._ask(b"PING") != b"+PONG\r\n":
                if self.process.poll() is not None or time.monotonic() > give_up:
                    raise SetupError(f"Redis did not start. See {log}.")
                time.sleep(0.005)
            unless_started.pop_all()

    def stop(self) -> None:
        children.stop(self.process)

    def stop_leftover(self) -> None:
        """End the server of an owner that was killed, where the system has not done so."""
        self._ask(b"SHUTDOWN")

    def _ask(self, command: bytes) -> bytes | None:
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect(str(self._path))
                connection.sendall(command + b"\r\n")
                return connection.recv(64)
        except OSError:
            return None
