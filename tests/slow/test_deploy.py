"""The compose file, the Dockerfile and the nginx configuration. It needs docker-compose, Postgres, nginx and curl."""

import json
import re
import shutil
import signal
import subprocess

import pytest

from regie.settings import Settings
from regie.testing import Call, Gate, Say, ScriptedModel
from tests.support import compose
from tests.support.api import Api, problem
from tests.support.postgres import UNPRIVILEGED, Postgres
from tests.support.release import released
from tests.support.waiting import eventually

PASSWORD = "p@ss/w#rd $1"
REQUIRED = {
    "ANTHROPIC_API_KEY": "sk-SECRET",
    "REGIE_REDIS_PASSWORD": PASSWORD,
    "REGIE_DATABASE_PASSWORD": PASSWORD[::-1],
}
AGENTS = '''
import asyncio
from regie import Agent, tool

@tool
async def take(seconds: float) -> str:
    """Take a while."""
    await asyncio.sleep(seconds)
    return "done"

@tool(confirm=True)
def ask_first() -> str:
    """Wait for an approval."""
    return "approved"

plain = Agent("plain", tools=[take, ask_first])
'''

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return compose.build_image(tmp_path_factory.mktemp("image"))


@pytest.fixture(scope="module")
def model():
    with ScriptedModel(lambda _: "OK.") as model:
        yield model


@pytest.fixture(scope="module")
def stack(tmp_path_factory, image, model):
    folder = tmp_path_factory.mktemp("stack")
    (folder / "mine").mkdir()
    (folder / "mine" / "agents.py").write_text(AGENTS)
    own = {"AGENTS_DIR": "./mine", "AGENTS": "agents.py", "ANTHROPIC_BASE_URL": model.url, "REGIE_HEARTBEAT_SECONDS": 1}
    services = compose.config(folder, **REQUIRED, **own)
    with compose.Stack(folder, services, image, {"proxy_read_timeout 70m": "proxy_read_timeout 3s"}) as stack:
        stack.up(*services)
        yield stack


@pytest.fixture
def api(stack, tag):
    key = stack.containers["gateway"][0].exec("regie", "keys", "create", "--tenant", tag).stdout.strip()
    with Api(stack.url, key) as api:
        eventually(lambda: '"plain"' in api.get("/v1/agents").text)
        yield api


def seconds(duration):
    return sum(int(count) * {"m": 60, "s": 1}[unit] for count, unit in re.findall(r"(\d+)([ms])", duration))


@pytest.mark.parametrize("missing", [name for name in REQUIRED if name.endswith("PASSWORD")])
def test_compose_names_a_missing_secret(tmp_path, missing):
    with pytest.raises(ValueError, match=f"{missing} is missing a value"):
        compose.config(tmp_path, **{**REQUIRED, missing: ""})


def test_every_setting_reaches_gateways_and_workers_and_other_secrets_only_workers(tmp_path):
    settings = {f"REGIE_{name.upper()}": f"my {name}" for name in Settings.model_fields}
    services = compose.config(tmp_path, **settings, ANTHROPIC_API_KEY="sk-SECRET", DATABASE_URL="db-SECRET")

    expected = settings | {
        "REGIE_REDIS_URL": "redis://redis:6379",
        "REGIE_DATABASE_URL": "postgresql://regie@postgres:5432/regie",
    }
    for name in ("gateway", "worker"):
        assert {key: services[name]["environment"].get(key) for key in settings} == expected
    assert [name for name, service in services.items() if "SECRET" in json.dumps(service)] == ["worker"]
    assert services["worker"]["environment"]["DATABASE_URL"] == "db-SECRET"


def test_only_nginx_is_published_and_stop_periods_outlast_the_drains(tmp_path):
    services = compose.config(tmp_path, **REQUIRED)

    published = [(name, port["host_ip"]) for name, service in services.items() for port in service.get("ports", ())]
    assert published == [("nginx", "127.0.0.1")]
    for service in (services["gateway"], services["worker"]):
        drain = int(service["command"][service["command"].index("--drain-seconds") + 1])
        assert seconds(service["stop_grace_period"]) >= drain + 20


def test_the_image_is_pinned_without_rattler_and_is_not_root(image):
    installed = subprocess.check_output([image / "pip", "freeze", "--exclude", "regie"], text=True)
    pins = (compose.ROOT / "requirements.txt").read_text()

    assert "anthropic==" in installed and "rattler" not in installed
    assert set(re.sub(r"[_.](?=.*==)", "-", installed.lower()).split()) <= set(pins.split())
    assert [user for verb, user in compose.instructions() if verb == "USER"] == ["10001"]


def test_a_silent_tool_outlives_the_read_time_out_and_deltas_are_not_held_back(api, model, tag):
    gate = Gate()
    model.on(tag, Call("take", seconds=10), Say(["one ", gate, "two"]))
    stream = api.start(tag)

    stream.until("tool_result")
    assert stream.comments >= 4
    stream.until_text("one ")
    gate.set()
    assert stream.done["status"] == "completed" and stream.text == "one two"
    assert stream.response.headers["x-accel-buffering"] == "no"


def test_a_hang_up_passes_through_nginx_to_the_model(api, model, tag):
    model.on(tag, Say(["one ", Gate()]))
    stream = api.start(tag, disconnect_grace=0)
    stream.until("text")
    stream.hang_up()
    assert model.requests[-1].hung_up.wait(20)


def test_large_bodies_and_the_cookie_are_left_to_the_gateway(api, stack):
    assert api.ask("word " * 400_000).done["status"] == "completed"
    with api.browser("ada") as browser, Api(stack.url, None) as page:
        headers = {"cookie": f"regie_token={browser.key}", "referer": f"{stack.url}/app"}
        assert page.open("GET", "/agent/stream?q=Hi", headers=headers).done["status"] == "completed"
        assert problem(page.submit("Hi")) == (401, "unauthorized")


def test_gateways_and_workers_are_replaced_in_mid_answer(api, stack, model, tag):
    gate = Gate()
    model.on(tag, [Say(["one ", gate, "two "]), Call("take", seconds=0)], "three")
    first = api.start(tag, disconnect_grace=60)
    first.until_text("one ")

    old_gateways, (old_worker,) = list(stack.containers["gateway"]), stack.containers["worker"]
    new_gateway, new_worker = stack.add("gateway"), stack.add("worker")
    eventually(lambda: api.submit("Hi", mode="wait").is_success and "/v1/runs" in new_gateway.log)
    old_worker.process.terminate()
    assert [gateway.stop() for gateway in old_gateways] == [0, 0]

    assert first.finish().of("done") == []
    # DNS still names the two that are gone, so nginx has to try the next.
    assert all(api.submit("Hi", mode="wait").is_success for _ in range(4))
    rest = api.events(first.run_id, after=first.last_id)
    gate.set()
    assert rest.done["status"] == "completed" and first.text + rest.text == "one two three"
    assert old_worker.process.wait(60) == 0 and first.run_id in new_worker.log
    stack.containers["gateway"][:], stack.containers["worker"][:] = [new_gateway], [new_worker]


def test_redis_wants_its_password_and_keeps_a_pause_through_kill_9(api, stack, model, tag):
    (redis,) = stack.containers["redis"]
    model.on(tag, Call("ask_first"), "Done.")
    paused = api.ask(tag)
    assert "WRONGPASS" in redis.exec("redis-cli", "-a", "wrong", "ping").stderr

    redis.stop(signal.SIGKILL)
    stack.restart("redis", "gateway")
    (call,) = paused.of("confirm_required")[0]["calls"]
    assert api.confirm(paused.run_id, {"id": call["id"], "approve": True}).done["status"] == "completed"


def test_postgres_wants_its_password_and_keeps_a_thread_through_a_crash(api, stack, tag):
    (postgres,), gateway = stack.containers["postgres"], stack.containers["gateway"][0]
    api.ask("Hi", thread_id=tag)
    before = api.thread(tag)
    refused = gateway.exec("env", "REGIE_DATABASE_PASSWORD=wrong", "regie", "keys", "list")
    assert "refused the user or the password" in refused.stderr

    postgres.stop(signal.SIGQUIT)
    assert gateway.healthy()
    stack.restart("postgres", "gateway")
    assert api.thread(tag) == before


def test_the_manuals_backup_restores_a_deleted_thread(api, stack, tag):
    api.ask("Hi", thread_id=tag)
    before = api.thread(tag)

    stack.follow(compose.from_manual("postgres pg_dump"))
    api.delete(f"/v1/threads/{tag}").raise_for_status()
    stack.follow(compose.from_manual("postgres pg_restore"))
    assert api.thread(tag) == before
    assert api.ask("Again", thread_id=tag).done["status"] == "completed"


def test_the_manuals_upgrade_keeps_a_key_of_the_last_release(tmp_path, image):
    with compose.Stack(tmp_path, compose.config(tmp_path, **REQUIRED, AGENTS_DIR="."), image, {}) as stack:
        stack.up("postgres", "redis")
        new, old = compose.Container(stack, "gateway"), compose.Container(stack, "gateway")
        old.environment |= released(tmp_path / "release")
        key = old.exec("regie", "keys", "create", "--tenant", "acme").stdout.strip()
        assert "regie migrate" in new.exec("regie", "keys", "list").stderr

        stack.follow(compose.from_manual("regie migrate"))
        with Api(stack.url, key) as api:
            assert api.get("/v1/threads").status_code == 200


def test_postgres_over_tls_needs_the_name_on_its_certificate(own_fleet):
    postgres = Postgres("fsync=off", "ssl=on", "ssl_cert_file=../cert.pem", "ssl_key_file=../key.pem")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=localhost"
    subprocess.run(request.split(), cwd=postgres.folder, check=True, capture_output=True)
    if UNPRIVILEGED:
        shutil.chown(postgres.folder / "key.pem", UNPRIVILEGED["user"])
    with postgres:
        url = f"{postgres.create_database()}?sslmode=verify-full&sslrootcert={postgres.folder}/cert.pem"
        fleet = own_fleet(database_url=url.replace("127.0.0.1", "localhost"))
        assert fleet.sql("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()") == [(True,)]
        assert "certificate is refused" in fleet.cli("keys", "list", database_url=url).stderr


def test_nginx_logs_no_prompt_and_no_user_even_when_no_gateway_answers(api, stack):
    (nginx,), gateways = stack.containers["nginx"], stack.containers["gateway"]
    answered = api.open("GET", "/agent/stream?q=PRIVATE", headers={"referer": "http://app/?q=PRIVATE"}).finish()
    api.delete("/v1/users/PRIVATE").raise_for_status()
    for gateway in gateways:
        gateway.stop()
    assert api.get("/agent/stream?q=PRIVATE").status_code == 502
    stack.restart("gateway")

    lines = [json.loads(line) for line in nginx.log.splitlines() if line.startswith("{")]
    seen = {(line["route"], line["status"], line["request_id"]) for line in lines}
    assert {("/agent/stream", "200", answered.response.headers["x-request-id"]), ("/agent/stream", "502", "")} <= seen
    assert not any(secret in nginx.log for secret in ("PRIVATE", api.key))
