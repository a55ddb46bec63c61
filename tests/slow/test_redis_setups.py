"""Redis as production runs it: with passwords, over TLS, and behind Sentinel."""

import datetime
import socket
from contextlib import ExitStack
from urllib.parse import quote

import pytest
import redis
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from regie.runtime import children
from regie.runtime.local_redis import LocalRedis, executable
from regie.testing import Call, Gate, Say
from tests.support.ports import free_port
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

ODD = "p@ss:/?#[]%41 +&=é"


def on_loopback(port):
    return "--port", str(port), "--bind", "127.0.0.1"


def refusal(fleet, **settings):
    result = fleet.cli("keys", "list", **settings)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    return " ".join(result.stderr.split())


def test_a_password_with_odd_characters(own_fleet):
    port = free_port()
    fleet = own_fleet(*on_loopback(port), redis_url=f"redis://app:{quote(ODD, safe='')}@127.0.0.1:{port}/2")
    fleet.redis.execute_command("ACL", "SETUSER", "app", "on", f">{ODD}", "~regie:*", "&regie:*", "+@all")
    fleet.redis.config_set("requirepass", ODD)
    fleet.worker(redis_url=f"redis://127.0.0.1:{port}/2", redis_password=ODD)
    assert fleet.up(workers=0).api().ask("go").text == "OK."

    assert "refused the password" in refusal(fleet, redis_url=f"redis://127.0.0.1:{port}")
    for unescaped in ("SECRET/1", "SECRET#1", f"{port}?SECRET"):
        message = refusal(fleet, redis_url=f"redis://:{unescaped}@127.0.0.1:{port}")
        assert "percent-encode" in message and "SECRET" not in message
    assert "SECRET" not in refusal(fleet, redis_url=f"redis://127.0.0.1:{port}?password=a@SECRET")


@pytest.fixture
def certificate(tmp_path):
    """A file with a key and its self-signed certificate, for the name localhost alone."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=localhost"), datetime.timedelta(1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False).sign(
        key, hashes.SHA256()
    )
    pem, path = serialization.Encoding.PEM, tmp_path / "localhost.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(private + signed.public_bytes(pem))
    return str(path)


def with_tls(port, certificate):
    files = [word for kind in ("cert", "key", "ca-cert") for word in (f"--tls-{kind}-file", certificate)]
    return *on_loopback(0), "--tls-port", str(port), "--tls-auth-clients", "no", "--tls-replication", "yes", *files


@pytest.fixture
def servers(tmp_path):
    """Starts replicas and Sentinels."""

    class Servers(ExitStack):
        def replica(self, master_port):
            options = *on_loopback(free_port()), "--replicaof", "127.0.0.1", str(master_port)
            server = LocalRedis(tmp_path / "replica", tmp_path / "sock", *options)
            server.start()
            self.callback(server.stop)
            client = self.enter_context(redis.Redis.from_url(server.url))
            eventually(lambda: client.info()["master_link_status"] == "up")
            return client

        def sentinel(self, port, options, *lines):
            (config := tmp_path / f"{port}.conf").write_text("\n".join(lines))
            log = tmp_path / f"{port}.log"
            process = children.spawn([executable(), str(config), "--sentinel", "--logfile", str(log), *options])
            self.callback(children.stop, process)
            eventually(lambda: log.exists() and "+monitor" in log.read_text())
            return log

    with Servers() as servers:
        yield servers


def test_tls_checks_the_certificate_and_the_host_name(own_fleet, certificate):
    port, trust = free_port(), f"?ssl_ca_certs={certificate}"
    fleet = own_fleet(*with_tls(port, certificate), redis_url=f"rediss://localhost:{port}{trust}")
    assert fleet.up().api().ask("go").text == "OK."
    assert "mismatch" in refusal(fleet, redis_url=f"rediss://127.0.0.1:{port}{trust}")
    assert "certificate verify failed" in refusal(fleet, redis_url=f"rediss://localhost:{port}")


def test_sentinel_over_tls_with_passwords(own_fleet, servers, certificate):
    port, sentinel = free_port(), free_port()
    query = f"?ssl_ca_certs={certificate}&sentinel_password={quote('s&=cret', safe='')}"
    url = f"rediss+sentinel://:{quote(ODD, safe='')}@localhost:{sentinel}/main/1{query}"
    fleet = own_fleet(*with_tls(port, certificate), redis_url=url)
    fleet.redis.config_set("requirepass", ODD)
    servers.sentinel(
        sentinel,
        with_tls(sentinel, certificate),
        "requirepass s&=cret",
        "sentinel resolve-hostnames yes",
        "sentinel announce-hostnames yes",
        f"sentinel monitor main localhost {port} 1",
        f'sentinel auth-pass main "{ODD}"',
    )
    assert fleet.up().api().ask("go").text == "OK."
    assert "mismatch" in refusal(fleet, redis_url=url.replace("@localhost", "@127.0.0.1"))


@pytest.fixture
def replicated(own_fleet, servers):
    """A fleet whose Redis has a replica."""
    port = free_port()
    fleet = own_fleet(*on_loopback(port), "--repl-diskless-sync-delay", "0", log_error_text=True)
    fleet.port, fleet.replica = port, servers.replica(port)
    return fleet


def await_replication(fleet):
    offset = fleet.redis.info()["master_repl_offset"]
    eventually(lambda: fleet.replica.info()["master_repl_offset"] >= offset)


@pytest.fixture
def watched(replicated, servers):
    """The same, found through three Sentinels."""
    ports = [free_port() for _ in range(3)]
    lines = f"sentinel monitor main 127.0.0.1 {replicated.port} 2", "sentinel down-after-milliseconds main 2000"
    logs = [servers.sentinel(port, on_loopback(port), *lines, "sentinel failover-timeout main 5000") for port in ports]
    replicated.settings["redis_url"] = f"redis+sentinel://{','.join(f'127.0.0.1:{port}' for port in ports)}/main"
    replicated.up(workers=2)
    eventually(lambda: all(log.read_text().count("+sentinel") >= 2 and "+slave" in log.read_text() for log in logs))
    replicated.sentinel_logs = logs
    return replicated


def await_failover(fleet):
    eventually(lambda: all("+switch-master" in log.read_text() for log in fleet.sentinel_logs), timeout=60)
    fleet.await_ready(fleet.gateways[0])


def test_a_failover_to_a_replica_that_has_everything_loses_nothing(watched):
    api, gate = watched.api(), Gate()
    watched.model.script(*[[Say(["one ", gate, "two "]), Call("mark", label="call")]] * 10)
    streams = [api.start("go") for _ in range(10)]
    for stream in streams:
        stream.until("text")
    await_replication(watched)
    watched.server.process.kill()
    gate.set()
    await_failover(watched)
    assert [(stream.done["status"], stream.text) for stream in streams] == [("completed", "one two OK.")] * 10
    assert len(watched.model.requests) == 20 and len(watched.executions("call")) == 10
    assert watched.replica.info()["role"] == "master" and api.ask("new").text == "OK."


def test_a_failover_to_a_replica_that_lags_ends_every_run_visibly(watched):
    api, lagging, failed_over = watched.api(), Gate(), Gate()
    watched.model.on("unharmed", Say(["one ", failed_over, "two"]))
    watched.model.on("torn", [Say(["one ", lagging]), Call("hold", label="torn")])
    watched.model.on("unknown", Say(["one ", Gate()]))
    unharmed, torn = api.start("unharmed"), api.start("torn", thread_id="torn")
    unharmed.until("text")
    torn.until("text")
    await_replication(watched)
    watched.replica.config_set("masterauth", "wrong")
    watched.redis.client_kill_filter(_type="slave")
    lagging.set()
    unknown = api.start("unknown")
    unknown.until("text")
    eventually(lambda: watched.executions("torn"))

    watched.server.process.kill()
    await_failover(watched)
    assert torn.reason == unknown.reason == "data_lost"
    failed_over.set()
    watched.release("torn")
    assert unharmed.done["status"] == "completed" and unharmed.text == "one two"
    assert api.get(f"/v1/runs/{unknown.run_id}").status_code == 404
    assert api.await_status(torn.run_id, "failed", "cancelled")["error"]["reason"] == "data_lost"
    assert watched.executions("torn").count("started") == 1
    assert api.ask("go on", thread_id="torn").text == "OK." and not watched.model.refusals


def test_processes_leave_a_master_that_was_demoted(replicated):
    """As with a managed Redis, whose one address moves to the new master while old connections stay."""
    with Proxy(replicated) as proxy, socket.create_server(("127.0.0.1", 0)) as silent:
        replicated.settings["redis_url"] = proxy.url
        api = replicated.up().api()
        await_replication(replicated)
        replicated.redis.replicaof(*silent.getsockname())
        replicated.replica.replicaof("NO", "ONE")
        proxy.path = replicated.replica.get_connection_kwargs()["path"]
        eventually(lambda: api.submit("go", mode="background").is_success)
        replicated.await_ready(replicated.gateways[0])
        assert api.ask("go").text == "OK."
