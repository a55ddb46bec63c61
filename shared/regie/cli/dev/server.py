"""Everything at once, for development: Redis, SQLite, a gateway, a worker, and a stand-in for the model if need be."""

import asyncio
import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import watchfiles

from regie.cli.migrate import Progress
from regie.cli.shell import with_unchecked_store
from regie.db import engines
from regie.errors import SetupError
from regie.live import fleet
from regie.live.connection import DEV_URL_FILE
from regie.model_names import ModelName
from regie.runtime import children, environment, launch, local_redis
from regie.runtime.local_redis import LocalRedis
from regie.settings import Settings, load_settings
from regie.store import Store, credentials
from regie.store.migrate import migrate
from regie.testing.keyword_replies import reply_by_keyword
from regie.testing.model import ScriptedModel
from regie.wire.digests import digest

DEV_GATEWAY_FILE = DEV_URL_FILE.with_name("gateway.json")
"""The address and key of the `regie dev` that is running in this folder."""

_HOST = "127.0.0.1"
_DEMO = "regie.demo"


def serve(agents: str, *, port: int, data: Path, offline: bool) -> None:
    cloud = ModelName.of(load_settings().model).cloud
    with launch.listen(_HOST, port) as trial:
        port = trial.getsockname()[1]
    local_redis.executable()  # It may have to be downloaded, which Ctrl-C should still interrupt.
    stop = _stop_on_signal()

    with ExitStack() as stack:
        redis = stack.enter_context(_redis(data))
        database_url = f"sqlite:///{data.resolve() / 'regie.db'}"
        stack.enter_context(_note(engines.DEV_URL_FILE, database_url))
        # Empty, and not absent, so that no child takes the password from `.env` again.
        os.environ.update(REGIE_REDIS_URL=redis.url, REGIE_REDIS_PASSWORD="", REGIE_DATABASE_URL=database_url)
        os.environ.setdefault("REGIE_LOG_FORMAT", "text")
        os.environ.setdefault("REGIE_LOG_ERROR_TEXT", "true")
        with_unchecked_store(lambda store: migrate(store, Progress()))

        work = [*children.REGIE, "worker", agents, "--drain-seconds", "0"]
        real_clouds = [] if offline else environment.clouds_set_up()
        if scripted := offline or not (cloud or "ANTHROPIC_API_KEY" in os.environ):
            work += [f"--real-cloud={name}" for name in real_clouds]
            work += ["--scripted-model-url", stack.enter_context(ScriptedModel(reply_by_keyword, remember=False)).url]
        keyless = {name: value for name, value in os.environ.items() if not name.startswith(environment.OF_PROVIDERS)}
        gateway = children.spawn([*children.REGIE, "gateway", "--port", str(port), "--drain-seconds", "0"], env=keyless)
        stack.callback(children.stop, gateway)
        worker = children.spawn(work)
        stack.callback(lambda: children.stop(worker))
        edits = _edits(agents, stop)
        next(edits, None)  # Watching begins now, so that an edit during the start is not missed.

        url = f"http://{_HOST}:{port}"
        if not (ready := asyncio.run(_await_ready(url, worker, gateway, stop))):
            return
        key, names = ready
        stack.enter_context(_note(DEV_GATEWAY_FILE, json.dumps({"url": url, "key": key})))
        model = _scripted_model(real_clouds) if scripted else _real_model(cloud)
        print(_welcome(url, key, names, model, demo=agents == _DEMO), flush=True)
        for edited in edits:
            for name, process in (("The gateway", gateway), ("Redis", redis.process)):
                if process.poll() is not None:
                    raise SetupError(f"{name} has stopped.")
            if edited:
                print("A file changed: restarting the worker.", flush=True)
                children.stop(worker)
                worker = children.spawn(work)
            elif worker.returncode is None and worker.poll() is not None:
                print("The worker has stopped. Runs wait until you save a file, which starts it again.", flush=True)


def _stop_on_signal() -> threading.Event:
    """A flag, since an exception could strike between a child's start and the promise to stop it."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stop.set())
    return stop


@contextmanager
def _redis(data: Path) -> Iterator[LocalRedis]:
    with _claim(data):
        # A socket's path may be only about 100 bytes long, which rules out the data folder.
        private = Path(tempfile.gettempdir(), f"regie-{digest(os.getuid(), str(data.resolve()))[:16]}")
        private.mkdir(mode=0o700, exist_ok=True)
        if private.lstat().st_uid != os.getuid():
            raise SetupError(f"{private} belongs to another user.")
        redis = LocalRedis(data, private / "redis.sock")
        redis.stop_leftover()
        redis.start()
        try:
            with _note(DEV_URL_FILE, redis.url):
                yield redis
        finally:
            redis.stop()
            shutil.rmtree(private, ignore_errors=True)


@contextmanager
def _note(path: Path, text: str) -> Iterator[None]:
    """Tell this user's other commands where something is, for as long as it is there."""
    path.touch(mode=0o600)
    path.write_text(text)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


def _claim(data: Path) -> IO[str]:
    """The data folder is this process's until the file that is returned is closed."""
    try:
        for folder in (data, DEV_URL_FILE.parent):
            if not folder.exists():
                folder.mkdir(mode=0o700, parents=True)
                (folder / ".gitignore").write_text("*\n")
        lock = (data / "lock").open("w")
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise SetupError(f"Another `regie dev` is using {data}. Stop it, or pass another --data.") from None
    except OSError as error:
        raise SetupError(f"Cannot write {error.filename}: {error.strerror}.") from None
    return lock


async def _await_ready(
    url: str, worker: "subprocess.Popen[bytes]", gateway: "subprocess.Popen[bytes]", stop: threading.Event
) -> tuple[str, list[str]] | None:
    """A new key, and the worker's agents."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    async with Store(Settings()) as store:
        while not stop.is_set():
            if worker.poll() is not None or gateway.poll() is not None:
                sys.exit(1)  # The process that failed has said why.
            processes = await fleet.processes(store.live)
            if served := [one.agents + one.waiting_agents for one in processes if one.pid == worker.pid]:
                with suppress(OSError), direct.open(f"{url}/readyz", timeout=5):
                    await fleet.retire_all_but(store.live, served[0])
                    return await credentials.create_key(store, "dev", "admin"), served[0]
            time.sleep(0.05)
    return None


def _edits(agents: str, stop: threading.Event) -> Iterator[bool]:
    """About twice a second, whether a Python file beside the agents has changed, other than a test."""
    folder = Path(agents).parent if Path(agents).is_file() else Path.cwd()
    is_python = watchfiles.PythonFilter()
    # Given the filter, `watch` would yield nothing for as long as Redis kept writing to its own files.
    for changes in watchfiles.watch(
        folder,
        watch_filter=None,
        debounce=500,
        rust_timeout=500,
        yield_on_timeout=True,
        stop_event=stop,
        recursive=agents != _DEMO,
        ignore_permission_denied=True,
    ):
        changed = [(change, os.path.relpath(path, folder)) for change, path in changes]
        if any(path == ".env" for _, path in changed):
            print("The .env file changed: restart `regie dev` to apply it.", flush=True)
        yield agents != _DEMO and any(is_python(*one) and not Path(one[1]).match("test_*") for one in changed)


def _real_model(cloud: str) -> str:
    if cloud:
        return f"Claude, on {cloud.title()}"
    return "Claude, through ANTHROPIC_BASE_URL" if "ANTHROPIC_BASE_URL" in os.environ else "Claude"


def _scripted_model(real_clouds: list[str]) -> str:
    but = "".join(f"\n           A `{cloud}:` model is the real one." for cloud in real_clouds)
    return f"scripted, NOT Claude. Set ANTHROPIC_API_KEY, and drop --offline, for the real one.{but}"


def _welcome(url: str, key: str, agents: list[str], model: str, *, demo: bool) -> str:
    body = json.dumps({"agent": agents[0], "input": "What is the weather in Paris?" if demo else "Hello!"})
    regie = "regie" if shutil.which("regie") else os.path.relpath(Path(sys.executable).with_name("regie"))
    return f"""
Régie is running. Ctrl-C stops it.

  Agents   {", ".join(agents)}
  Model    {model}
  API key  {key}
  Console  {url}/console#key={key}
  Chat     {regie} chat, in this folder

  curl -N {url}/v1/runs -H 'Authorization: Bearer {key}' -H 'Content-Type: application/json' -d '{body}'
"""
