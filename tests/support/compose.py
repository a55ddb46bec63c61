"""docker-compose.yml and the Dockerfile, acted out as local processes where there is no Docker engine.

Commands, variables, health checks and the nginx configuration all come from the real files. Only addresses and
paths change: each container gets a loopback address of its own, and `Names` stands in for Docker's DNS.
"""

import itertools
import json
import os
import shlex
import shutil
import signal
import socketserver
import struct
import subprocess
import sys
import tempfile
import threading
from fnmatch import fnmatch
from pathlib import Path
from socket import inet_aton

from regie.runtime import children, local_redis
from tests.support import postgres
from tests.support.docs import snippets
from tests.support.fleet import clean_environment
from tests.support.ports import free_port
from tests.support.project import ROOT
from tests.support.waiting import eventually


def instructions():
    lines = (ROOT / "Dockerfile").read_text().replace("\\\n", "").splitlines()
    return [tuple(line.split(maxsplit=1)) for line in lines if line and not line.startswith("#")]


def build_image(folder):
    """Run the Dockerfile's first stage, and return the folder of the programs that it installs."""
    source, target = folder / "src", folder / "opt"
    source.mkdir()
    context = [line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")]
    environment = clean_environment() | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for verb, rest in itertools.takewhile(lambda step: step[0] != "FROM", instructions()[1:]):
        if verb == "RUN":
            subprocess.run(rest.replace("/opt/regie", str(target)), shell=True, cwd=source, env=environment, check=True)
        elif verb == "COPY":
            *names, destination = rest.split()
            for name in names:
                assert any(fnmatch(name, allowed) for allowed in context), f".dockerignore leaves out {name}"
                (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / destination)
    return target / "bin"


def config(folder, **filled_in):
    """What compose makes of the file, for a user who has copied .env.example and filled in these."""
    lines = "".join(f"{name}='{value}'\n" for name, value in filled_in.items())
    (folder / ".env").write_text((ROOT / ".env.example").read_text() + lines)
    shutil.copy(ROOT / "docker-compose.yml", folder)
    shutil.copytree(ROOT / "deploy", folder / "deploy", dirs_exist_ok=True)
    command = ["docker-compose", "config", "--format", "json"]
    done = subprocess.run(command, cwd=folder, env=clean_environment(), capture_output=True, text=True)
    if done.returncode or done.stderr:
        raise ValueError(done.stderr)
    return json.loads(done.stdout.replace("$$", "$"))["services"]


def from_manual(words):
    """The one shell snippet of docs/deploying.md that has these words."""
    (snippet,) = [snippet for snippet in snippets("docs/deploying.md", "sh") if words in snippet]
    return snippet


def swap(text, changes):
    for old, new in changes.items():
        assert old in text, f"{old!r} is gone"
        text = text.replace(old, new)
    return text


class Container:
    def __init__(self, stack, name):
        self.service, self.address = stack.services[name], next(stack.addresses)
        self._user = {}
        self._stack, self._log = stack, stack.folder / f"{name}-{self.address}.log"
        self._mounts = {
            volume["target"]: stack.volume(volume, self.address) for volume in self.service.get("volumes", ())
        }
        self._workdir = self._mounts.get(self.service.get("working_dir", "/data"), stack.folder / "empty")
        self._workdir.mkdir(exist_ok=True)
        given = {name: value for name, value in self.service.get("environment", {}).items() if value is not None}
        self.environment = {name: self._localise(value) for name, value in given.items()} | {"PATH": stack.path}

    def start(self):
        with self._log.open("ab") as log:
            self.process = children.spawn(**self._options(self.service["command"]), stdout=log, stderr=log)
        return self

    def exec(self, *command, **streams):
        options = self._options(command) | {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        return subprocess.run(options.pop("command"), **options, text=True)

    def healthy(self):
        assert self.process.poll() is None, self.log
        return self.exec(*self.service["healthcheck"]["test"][1:]).returncode == 0

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(60)

    def remove(self):
        children.stop(self.process, patience=5)

    @property
    def log(self):
        return self._log.read_text()

    def _options(self, command):
        program, *arguments = map(self._localise, command)
        # Servers and a worker's probe listen where they do by default, which here has to be said.
        address = {
            "postgres": [*arguments, "-h", self.address, "-k", str(self._workdir)],
            "redis-server": [*arguments, "--bind", self.address, "--port", self._stack.ports["6379"]],
            "redis-cli": ["-h", self.address, "-p", self._stack.ports["6379"], *arguments],
        }.get(program, [*arguments, "--probe-host", self.address] if "--probe-port" in arguments else arguments)
        return {"command": [program, *address], "env": self.environment, "cwd": self._workdir, **self._user}

    def _localise(self, word):
        ports = self._stack.ports
        changes = {f"//127.0.0.1:{port}/": f"//{self.address}:{ours}/" for port, ours in ports.items()}
        for name, port in (("postgres", "5432"), ("redis", "6379")):
            for server in self._stack.containers[name]:
                changes[f"{name}:{port}"] = f"{server.address}:{ports[port]}"
        for old, new in changes.items():
            word = word.replace(old, new)
        return str({"0.0.0.0": self.address, "127.0.0.1": self.address, **ports, **self._mounts}.get(word, word))


class PostgresContainer(Container):
    """Sets up its volume as Postgres's image does: a user with a password, and a database of the same name."""

    def __init__(self, stack, name):
        super().__init__(stack, name)
        assert "/var/lib/postgresql/data" in self._mounts, "The image keeps its data there."
        self._workdir = Path(tempfile.mkdtemp(prefix="regie-volume-"))  # Its user may not enter pytest's folders.
        self._user = postgres.UNPRIVILEGED
        if self._user:
            shutil.chown(self._workdir, self._user["user"])
        self.environment |= {"PGDATA": "data", "PGHOST": str(self._workdir), "PGPORT": stack.ports["5432"]}
        user = self.environment["POSTGRES_USER"]
        (self._workdir / "password").write_text(self.environment["POSTGRES_PASSWORD"])
        access = ["--pwfile=password", "--auth-local=trust", "--auth-host=scram-sha-256"]
        self.exec("initdb", "-U", user, *access, "-E", "UTF8", "--no-sync").check_returncode()
        (self._workdir / "data" / "pg_hba.conf").write_text("local all all trust\nhost all all all scram-sha-256\n")
        self.exec("sh", "-c", f"echo 'CREATE DATABASE {user}' | postgres --single postgres").check_returncode()

    def stop(self, number=signal.SIGINT):
        return super().stop(number)

    def remove(self):
        self.stop()
        shutil.rmtree(self._workdir)


class Stack:
    """`nginx_changes` are replacements in nginx.conf, besides those of addresses and paths."""

    def __init__(self, folder, services, image, nginx_changes):
        self.folder, self.services, self._nginx_changes = folder, services, nginx_changes
        self.containers = {name: [] for name in services}
        self.addresses = (f"127.77.0.{number}" for number in itertools.count(1))
        self.ports = {port: str(free_port()) for port in ("5432", "6379", "8000", "8001", "8080")}
        servers = [Path(program).parent for program in (local_redis.executable(), postgres.program("initdb"))]
        self.path = ":".join(map(str, [image, *servers, os.environ["PATH"]]))
        self._names = Names("gateway", lambda: [gateway.address for gateway in self.containers["gateway"]])

    def __enter__(self):
        threading.Thread(target=self._names.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        for container in reversed(list(itertools.chain(*self.containers.values()))):
            container.remove()
            print(container.log[-1500:])
        self._names.shutdown()
        self._names.server_close()

    def up(self, *names):
        """Start each service after those it depends on, at its scale, and wait until all are healthy."""
        for name in names:
            service, containers = self.services[name], self.containers[name]
            self.up(*service.get("depends_on", ()))
            for container in containers:
                if container.process.poll() is not None:
                    container.start()
            while len(containers) < service.get("scale", 1):
                containers.append((PostgresContainer if name == "postgres" else Container)(self, name).start())
            for container in containers:
                eventually(container.healthy, timeout=90)

    def follow(self, snippet):
        """Act out the `docker compose` lines of a snippet from the docs."""
        for line in snippet.splitlines():
            match shlex.split(line.removeprefix("docker compose "), comments=True):
                case ["build"]:
                    pass
                case ["up", "-d"]:
                    self.up(*self.services)
                case ["stop", *names]:
                    for container in (container for name in names for container in self.containers[name]):
                        container.stop()
                case ["run", "--rm", name, *command]:
                    self.up(*self.services[name]["depends_on"])
                    Container(self, name).exec(*command, stderr=None).check_returncode()
                case ["exec", "-T", name, *command, "<" | ">" as arrow, path]:
                    stream, mode = ("stdin", "rb") if arrow == "<" else ("stdout", "wb")
                    with (self.folder / path).open(mode) as file:
                        self.containers[name][0].exec(*command, stderr=None, **{stream: file}).check_returncode()
                case ["exec", name, *command]:
                    self.containers[name][0].exec(*command, stderr=None).check_returncode()
                case _:
                    raise AssertionError(f"Cannot act out: {line}")

    def add(self, name):
        container = Container(self, name).start()
        eventually(container.healthy, timeout=90)
        self.containers[name].append(container)
        return container

    def restart(self, *names):
        for container in (container for name in names for container in self.containers[name]):
            container.stop()
            container.start()
            eventually(container.healthy, timeout=90)

    @property
    def url(self):
        (published,) = self.services["nginx"]["ports"]
        return f"http://{self.containers['nginx'][0].address}:{self.ports[str(published['target'])]}"

    def volume(self, volume, address):
        source = self.folder / volume["source"]
        if source.name == "nginx.conf":
            local = {
                "/tmp/": f"{self.folder}/",
                "resolver 127.0.0.11": f"resolver 127.0.0.1:{self._names.server_address[1]}",
                "listen 8080": f"listen {address}:{self.ports['8080']}",
                "gateway:8000": f"gateway:{self.ports['8000']}",
            }
            source.write_text(swap(source.read_text(), local | self._nginx_changes))
        return source


class Names(socketserver.UDPServer):
    """Answers DNS queries for one name with the addresses that it has at that moment."""

    def __init__(self, name, addresses):
        super().__init__(("127.0.0.1", 0), None)
        self._question, self._addresses = bytes([len(name)]) + name.encode() + b"\0\0\1\0\1", addresses

    def finish_request(self, request, client_address):
        query, connection = request
        found = self._addresses() if query[12:] == self._question else []
        header = query[:2] + struct.pack("!5H", 0x8180, 1, len(found), 0, 0)
        records = [struct.pack("!3HIH", 0xC00C, 1, 1, 600, 4) + inet_aton(address) for address in found]
        connection.sendto(header + query[12:] + b"".join(records), client_address)
