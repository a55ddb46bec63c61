"""A real Postgres of the tests' own, on loopback."""

import atexit
import functools
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.ports import free_port
from tests.support.waiting import eventually

# Postgres refuses to run as root.
UNPRIVILEGED = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.geteuid() == 0 else {}


def program(name):
    """Debian keeps the server's programs off PATH."""
    installed = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), key=lambda path: float(path.parts[-3]))
    found = str(installed[-1]) if installed else shutil.which(name)
    assert found, f"These tests need Postgres, and there is no {name}."
    return found


class Postgres:
    """`options` are settings such as "fsync=off"."""

    def __init__(self, *options):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="regie-postgres-")), free_port()
        self._options = ["listen_addresses=127.0.0.1", "unix_socket_directories=", f"port={self.port}", *options]
        self._numbers = itertools.count()

    def __enter__(self):
        if UNPRIVILEGED:
            shutil.chown(self.folder, "nobody")
        command = [program("initdb"), "-D", "data", "-U", "regie", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run([*command, "--locale=C"], cwd=self.folder, check=True, capture_output=True, **UNPRIVILEGED)
        self.start()
        return self

    def __exit__(self, *_):
        self.thaw()
        self.stop(signal.SIGQUIT)
        shutil.rmtree(self.folder)

    def start(self):
        command = [program("postgres"), "-D", "data", *(f"--{option}" for option in self._options)]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, **UNPRIVILEGED)
        eventually(self._is_ready, timeout=90)

    def stop(self, how=signal.SIGINT):
        """SIGINT is a fast shutdown. SIGQUIT is as good as a crash: the next start has to recover."""
        self.process.send_signal(how)
        self.process.wait(60)

    def freeze(self):
        self._signal_all(signal.SIGSTOP)

    def thaw(self):
        self._signal_all(signal.SIGCONT)

    def cut(self):
        """End every client's connection."""
        others = "backend_type = 'client backend' AND pid <> pg_backend_pid()"
        self.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")

    def execute(self, statement):
        """The lines that psql prints for it."""
        command = [program("psql"), *self._address, "-XAtq", "-d", "postgres", "-c", statement]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()

    def create_user(self, name, password):
        """A user who has to give a password."""
        rules = self.folder / "data" / "pg_hba.conf"
        rules.write_text(f"host all {name} 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")
        self.execute(f"CREATE USER {name} PASSWORD $quoted${password}$quoted$")
        self.execute("SELECT pg_reload_conf()")

    def create_database(self, *options):
        """The URL of a new, empty database."""
        name = f"regie_{next(self._numbers)}"
        subprocess.run([program("createdb"), *self._address, *options, name], check=True)
        return f"postgresql://regie@127.0.0.1:{self.port}/{name}"

    @property
    def _address(self):
        return ["-h", "127.0.0.1", "-p", str(self.port), "-U", "regie"]

    def _is_ready(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        return subprocess.run([program("pg_isready"), "-q", *self._address, "-d", "postgres"]).returncode == 0

    def _signal_all(self, number):
        if self.process.poll() is None:
            self.process.send_signal(number)
            for child in psutil.Process(self.process.pid).children():
                with suppress(psutil.NoSuchProcess):
                    child.send_signal(number)


@functools.cache
def shared_postgres():
    """One server for all of this process's tests that do not break it."""
    server = Postgres("fsync=off", "max_connections=300").__enter__()
    atexit.register(server.__exit__)
    return server


def new_database(folder):
    """The URL of an empty database: SQLite in that folder or, with TEST_DATABASE=postgres, Postgres."""
    if os.getenv("TEST_DATABASE") == "postgres":
        return shared_postgres().create_database()
    return f"sqlite:///{folder}/regie.db"
