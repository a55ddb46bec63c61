"""A database that is wrong, or is paired with the wrong Redis, stops a process with one line that says why."""

from urllib.parse import quote

import pytest

from regie import Agent
from regie.errors import SetupError
from regie.store import pairing
from regie.testing import Call, Gate, Harness, Say
from tests.support.fleet import AGENTS, Fleet, redis_key
from tests.support.ports import free_port
from tests.support.postgres import Postgres, new_database
from tests.support.waiting import eventually

ODD = "SECRET p@ss:/?#[]%41 +&='é"
COMMAND = ("keys", "list")


@pytest.fixture(scope="module")
def postgres():
    with Postgres("fsync=off") as server:
        server.create_user("guarded", ODD)
        yield server


@pytest.fixture(scope="module")
def idle():
    with Fleet() as fleet:
        yield fleet


def every_process():
    return COMMAND, ("gateway", "--port", free_port()), ("worker", AGENTS)


def refusal(fleet, *commands, **settings):
    """The one line that each of them prints."""
    results = [fleet.cli(*command, **settings) for command in commands or [COMMAND]]
    assert {result.returncode for result in results} == {1}, results
    (line,) = {result.stdout + result.stderr for result in results}
    assert line.startswith("regie: ") and line.count("\n") == 1 and "SECRET" not in line, line
    return line


def fault(fleet, **settings):
    """The same without a process, for the many faults that take the same way out."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SetupError) as refused:
        patch.setattr(fleet, "settings", fleet.settings | settings)
        fleet.in_store(pairing.check)
    line = str(refused.value)
    assert "\n" not in line and "SECRET" not in line, line
    return line


def test_no_database_url(own_fleet):
    fleet = own_fleet()
    del fleet.settings["database_url"]
    assert "REGIE_DATABASE_URL is not set" in refusal(fleet, *every_process())
    assert "REGIE_DATABASE_URL is not set" in refusal(fleet, database_url="")


@pytest.mark.parametrize(
    "url",
    [
        "SECRET",
        "mysql://app:SECRET@127.0.0.1:{port}/regie",
        "sqlite://",
        "sqlite:///:memory:",
        "sqlite://regie.db",
        "postgresql://app:SECRET@127.0.0.1:port/regie",
        "postgresql://app:SECRET@127.0.0.1:99999/regie",
        "postgresql://app:SECRET@[127.0.0.1:{port}/regie",
        "postgresql://127.0.0.1:SECRET/1@127.0.0.1:{port}/regie",
        "postgresql://127.0.0.1:SECRET#1@127.0.0.1:{port}/regie",
        "postgresql://127.0.0.1:SECRET?1@127.0.0.1:{port}/regie",
        "postgresql://127.0.0.1:{port}?SECRET@127.0.0.1:{port}/regie",
        "postgresql://127.0.0.1:{port}#SECRET@127.0.0.1:{port}/regie",
    ],
)
def test_a_bad_url(idle, postgres, url):
    assert "REGIE_DATABASE_URL is not a" in fault(idle, database_url=url.format(port=postgres.port))


def test_an_unescaped_at_sign_in_a_password_is_named(idle, postgres):
    assert "# or @" in fault(idle, database_url=f"postgresql://app:a@SECRET@127.0.0.1:{postgres.port}/regie")


@pytest.mark.parametrize(
    "option", ["schema=public", "channel_binding=require", "connect_timeout=10", "ssl=require", "sslmode=required"]
)
def test_an_option_that_cannot_be_used_is_named(idle, postgres, option):
    line = fault(idle, database_url=f"postgresql://regie:SECRET@127.0.0.1:{postgres.port}/postgres?{option}")
    assert "an option of REGIE_DATABASE_URL" in line and option.partition("=")[0] in line


def test_options_do_not_become_the_name_of_a_sqlite_file(idle, tmp_path):
    assert "takes no options" in fault(idle, database_url=f"sqlite:///{tmp_path}/regie.db?mode=rwc")
    assert not list(tmp_path.glob("regie.db*"))


def test_a_server_that_is_not_there(idle):
    place = f"127.0.0.1:{free_port()}/regie"
    for url in (f"postgresql://app:SECRET@{place}", f"postgresql://{place}?password=a@SECRET"):
        assert f"Cannot reach the database at {place}:" in fault(idle, database_url=url)


def test_passwords(own_fleet, postgres):
    url = postgres.create_database("--owner", "guarded").replace("regie@", "guarded@")
    fleet = own_fleet(database_url=url)
    assert "password" in fault(fleet)
    assert "refused the user or the password" in refusal(fleet, *every_process(), database_password="SECRET")
    assert "refused the user or the password" in fault(fleet, database_url=url.replace("@", ":SECRET@"))

    fleet.worker(database_url=url.replace("@", f":{quote(ODD, safe='')}@"))
    fleet.settings["database_password"] = ODD
    assert fleet.up(workers=0).api().ask("go", thread_id="thread").text == "OK."
    assert "SECRET" not in fleet.gateways[0].log + fleet.workers[0].log


def test_a_postgres_database_that_cannot_be_used(idle, postgres):
    missing = f"postgresql://regie:SECRET@127.0.0.1:{postgres.port}/missing"
    assert 'database "missing" does not exist' in refusal(idle, database_url=missing)
    latin = postgres.create_database("--template", "template0", "--encoding", "LATIN1")
    assert "needs one in UTF8" in fault(idle, database_url=latin)
    not_ours = {"database_url": postgres.create_database().replace("regie@", "guarded@"), "database_password": ODD}
    assert "permission denied" in fault(idle, **not_ours)


def test_a_sqlite_file_that_cannot_be_used(idle, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("Not a database. " * 100)
    causes = {tmp_path / "missing" / "regie.db": "No such file", notes: "not a database", tmp_path: "unable to open"}
    for path, cause in causes.items():
        line = fault(idle, database_url=f"sqlite:///{path}")
        assert f"Cannot open the database {path}" in line and cause in line
    assert notes.read_text() == "Not a database. " * 100


@pytest.mark.timeout(300)
def test_running_servers_are_unharmed_by_a_process_with_another_database_or_redis(own_fleet, tmp_path):
    fleet, gate = own_fleet().up(), Gate(ping_every=1)
    api = fleet.api()
    fleet.model.script(Call("gated", label="approved"), Say(["one ", gate, "two"]))
    paused, running = api.ask("go", thread_id="thread"), api.start("go")
    running.until("text")
    before = fleet.sql("SELECT epoch, policy_version, settings FROM regie_fleet")

    stranger = {"database_url": new_database(tmp_path), "run_timeout": 0.1}
    assert "This Redis is used with another database" in refusal(fleet, *every_process(), **stranger)
    harmful = ("runs", "cancel", "--all"), ("keys", "revoke", api.key)
    empty = {"redis_url": own_fleet().server.url, "run_timeout": 0.1}
    assert "Running servers use this database with another Redis" in refusal(fleet, *every_process(), *harmful, **empty)
    assert "or another prefix" in fault(fleet, redis_prefix="mistyped")

    assert fleet.sql("SELECT epoch, policy_version, settings FROM regie_fleet") == before
    gate.set()
    assert running.done["status"] == "completed" and running.text == "one two"
    (call,) = paused.of("confirm_required")[0]["calls"]
    assert api.confirm(paused.run_id, {"id": call["id"], "approve": True}).done["status"] == "completed"


def test_a_stopped_fleet_moves_to_a_new_redis_and_its_old_one_is_refused(own_fleet):
    fleet = own_fleet().up()
    api = fleet.api()
    api.ask("go", thread_id="thread")
    assert [node.stop() for node in fleet.gateways + fleet.workers] == [0, 0]
    new = own_fleet().server.url
    assert api.tenant in fleet.cli(*COMMAND, redis_url=new).stdout
    assert len(api.at(fleet.gateway(redis_url=new)).thread("thread")["messages"]) == 2
    assert "last used with another Redis" in refusal(fleet)


def test_a_cancel_from_a_shell_with_other_settings_keeps_the_fleets_retention(own_fleet):
    fleet = own_fleet().up()
    api = fleet.api(max_running=0)
    run_id = api.submit("hi", mode="background").json()["id"]
    done = fleet.cli("runs", "cancel", run_id, log_retention=1, run_retention=1)
    assert done.returncode == 0, done.stderr
    assert [run["status"] for run in api.get("/v1/runs").json()["data"]] == ["cancelled"]
    assert eventually(lambda: max(fleet.redis.ttl(redis_key("log", run_id)), 0)) > 3000


def test_two_harnesses_with_different_prefixes_both_work():
    with Harness(Agent("a"), redis_prefix="one") as one, Harness(Agent("b"), redis_prefix="two") as two:
        for harness, text in ((one, "1"), (two, "2"), (one, "3")):
            harness.script(text)
            assert harness.ask("hi").text == text
