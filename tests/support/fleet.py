"""Real gateways, workers, Redis and a database as processes on loopback, with the scripted model."""

import asyncio
import itertools
import json
import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx2
import redis
from sqlalchemy import text

from regie.live import fleet
from regie.runtime import children
from regie.runtime.local_redis import LocalRedis
from regie.settings import Settings
from regie.store import Store, credentials, pairing, tenants
from regie.testing import ScriptedModel
from tests.support.api import Api
from tests.support.ports import free_port
from tests.support.postgres import new_database
from tests.support.waiting import eventually

AGENTS = Path(__file__).with_name("agents.py")


def redis_key(*parts):
    return ":".join(("regie:{0}", *parts))


def clean_environment():
    """Without the developer's settings, and with a model's address at which nothing listens."""
    ours = ("REGIE_", "ANTHROPIC_", "OTEL_", "AWS_", "GOOGLE_", "CLOUD_ML_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    # With these, a cloud's library does not go looking for credentials.
    kept |= {"AWS_EC2_METADATA_DISABLED": "true", "GOOGLE_APPLICATION_CREDENTIALS": os.devnull}
    kept |= {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}
    return kept | {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"}


class Node:
    """A gateway or a worker."""

    def __init__(self, arguments, environment, log, port=None):
        self.port, self.url, self._log = port, f"http://127.0.0.1:{port}", log
        with log.open("ab") as output:
            command = [*children.REGIE, *map(str, arguments)]
            self.process = children.spawn(command, env=environment, cwd=log.parent, stdout=output, stderr=output)
        self.pid = self.process.pid

    @property
    def log(self):
        return self._log.read_text()

    @property
    def alive(self):
        return self.process.poll() is None

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """SIGTERM, and wait for its drain."""
        self.process.terminate()
        return self.process.wait(60)


class Fleet:
    """Keyword arguments are settings, such as `lease_seconds=2`. Nothing runs until it is asked for."""

    def __init__(self, *redis_options, responder=lambda _: "OK.", **settings):
        self.folder = Path(tempfile.mkdtemp(prefix="regie-"))
        self.server = LocalRedis(self.folder / "redis", self.folder / "redis.sock", *redis_options)
        self.model = ScriptedModel(responder)
        self.settings = {"redis_url": self.server.url, **settings}
        self.gateways, self.workers = [], []
        self._numbers = itertools.count()

    def __enter__(self):
        self.server.start()
        if "database_url" not in self.settings:
            self.settings["database_url"] = new_database(self.folder)
        self.redis = redis.Redis.from_url(self.server.url)
        self.model.__enter__()
        return self

    def __exit__(self, *_):
        for node in self.gateways + self.workers:
            node.kill()
            print(f"--- {node.process.args[4]} {node.pid}\n{node.log[-1500:]}")
        self.model.__exit__()
        self.redis.close()
        self.server.process.kill()
        self.server.process.wait()
        shutil.rmtree(self.folder)

    def environment(self, env=(), **settings):
        ours = {f"REGIE_{name.upper()}": str(value) for name, value in (self.settings | settings).items()}
        model = {"ANTHROPIC_BASE_URL": self.model.url, "ANTHROPIC_API_KEY": "scripted"}
        return clean_environment() | ours | model | {"FLEET_FOLDER": str(self.folder)} | dict(env)

    def up(self, gateways=1, workers=1, agents=AGENTS, *options):
        """Start them side by side, and wait for all."""
        nodes = [self.gateway(wait=False) for _ in range(gateways)]
        nodes += [self.worker(agents, *options, wait=False) for _ in range(workers)]
        for node in nodes:
            self.await_ready(node)
        return self

    def gateway(self, *options, port=None, wait=True, **settings):
        port = port or free_port()
        self.gateways.append(self._launch(["gateway", "--port", port, *options], port, settings))
        return self.await_ready(self.gateways[-1]) if wait else self.gateways[-1]

    def worker(self, agents=AGENTS, *options, wait=True, **settings):
        self.workers.append(self._launch(["worker", agents, *options], None, settings))
        return self.await_ready(self.workers[-1]) if wait else self.workers[-1]

    def _launch(self, arguments, port, settings):
        return Node(arguments, self.environment(**settings), self.folder / f"{next(self._numbers)}.log", port)

    def await_ready(self, node):
        def ready():
            assert node.alive, node.log
            if not node.port:
                return "connected to Redis" in node.log
            with suppress(httpx2.TransportError), Api(node.url, None) as probe:
                return probe.get("/readyz").is_success

        eventually(ready, timeout=90)
        return node

    def cli(self, *arguments, **settings):
        command, environment = [*children.REGIE, *map(str, arguments)], self.environment(**settings)
        return subprocess.run(command, env=environment, cwd=self.folder, capture_output=True, text=True, timeout=90)

    def in_store(self, work):
        async def run():
            async with Store(Settings(**self.settings)) as store:
                await pairing.check_database(store)
                return await work(store)

        with ThreadPoolExecutor(1) as elsewhere:  # This thread may have an event loop running.
            return elsewhere.submit(asyncio.run, run()).result()

    def sql(self, query, **parameters):
        """The rows of a query, once the database has all that the outbox held."""

        async def read(store):
            await store.archiver.catch_up()
            return await store.db.read(text(query), parameters)

        return self.in_store(read)

    def processes(self):
        return self.in_store(lambda store: fleet.processes(store.live))

    def key(self, tenant, role="backend"):
        return self.in_store(lambda store: credentials.create_key(store, tenant, role))

    def api(self, tenant=None, role="backend", **limits):
        """A backend at the first living gateway, by default of a new tenant."""
        tenant = tenant or f"tenant-{next(self._numbers)}"
        self.in_store(lambda store: tenants.set_limits(store, tenant, limits))
        api = Api(next(gateway.url for gateway in self.gateways if gateway.alive), self.key(tenant, role))
        api.tenant = tenant
        return api

    def holder(self, run_id):
        """The worker that has the run."""
        name = eventually(lambda: self.redis.hget(redis_key("run", run_id), "worker")).decode()
        (pid,) = [process.pid for process in self.processes() if process.id == name]
        return next(worker for worker in self.workers if worker.pid == pid)

    def executions(self, label):
        """What the tools of `agents.py` have noted under that label, in order: started, finished or cancelled."""
        path = self.folder / "executions"
        notes = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
        return [what for noted, what in notes if noted == label]

    def release(self, label):
        """Let a tool of `agents.py` that is holding under that label finish."""
        (self.folder / f"release-{label}").touch()
