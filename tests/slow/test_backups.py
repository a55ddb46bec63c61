"""The backups of docs/deploying.md, run as they stand. It needs Postgres and sqlite3. test_deploy.py has compose's."""

import os
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest

from regie.runtime import local_redis
from regie.testing import Call
from tests.support.api import problem
from tests.support.compose import from_manual
from tests.support.postgres import program, shared_postgres
from tests.support.samples import pdf
from tests.support.waiting import eventually


class Procedure(NamedTuple):
    file: str
    backup: str
    restore: str


PROCEDURES = {
    "postgres": Procedure("regie.dump", from_manual("077; pg_dump"), from_manual("--no-owner")),
    "sqlite": Procedure("backup.db", from_manual("VACUUM INTO"), from_manual(".restore")),
}
EMPTY_REDIS = from_manual("--scan")
pytestmark = pytest.mark.timeout(300)
either_database = pytest.mark.parametrize("kind", PROCEDURES)


def shell(fleet, snippet, folder):
    """Its exit status, for an operator whose `redis-cli` reaches the fleet's Redis."""
    redis_cli = folder / "redis-cli"
    real = Path(local_redis.executable()).with_name("redis-cli")
    redis_cli.write_text(f'#!/bin/sh\nexec {real} -s {fleet.folder}/redis.sock "$@"\n')
    redis_cli.chmod(0o700)
    variables = fleet.environment() | {"PATH": f"{folder}:{Path(program('pg_dump')).parent}:{os.environ['PATH']}"}
    return subprocess.run(["bash", "-eo", "pipefail", "-c", snippet], cwd=folder, env=variables).returncode


def new_url(kind, folder):
    return shared_postgres().create_database() if kind == "postgres" else f"sqlite:///{folder}/regie.db"


def converse(api, thread, until):
    while not until():
        assert api.ask("More", thread_id=thread).done["status"] == "completed"


@either_database
def test_a_backup_taken_under_load_brings_back_that_moment(own_fleet, tmp_path, kind):
    fleet, procedure = own_fleet(database_url=new_url(kind, tmp_path)).up(), PROCEDURES[kind]
    api = fleet.api(runs_per_minute=10**6)
    content = pdf(padding=1_000_000)
    file = api.post("/v1/files", files={"file": ("a.pdf", content, "application/pdf")}).raise_for_status().json()
    api.ask("Remember me", thread_id="kept")
    fleet.model.on("Pause", Call("gated", label="once"), "Done.")
    paused = api.ask("Pause")
    kept = api.thread("kept")

    def back_up():
        eventually(lambda: len(fleet.sql("SELECT id FROM regie_runs WHERE status = 'completed'")) > 3)
        return shell(fleet, procedure.backup, tmp_path)

    with ThreadPoolExecutor() as pool:
        backup = pool.submit(back_up)
        converse(api, "busy", until=backup.done)
    assert backup.result() == 0
    assert stat.S_IMODE((tmp_path / procedure.file).stat().st_mode) == 0o600

    approval = {"id": paused.of("confirm_required")[0]["calls"][0]["id"], "approve": True}
    assert api.confirm(paused.run_id, approval).done["status"] == "completed"
    later, later_key = api.ask("Later", thread_id="later"), fleet.key(api.tenant)
    api.delete("/v1/threads/kept").raise_for_status()
    fleet.redis.set("regie:staging:{0}:fleet", "another deployment's")
    for node in fleet.gateways + fleet.workers:
        node.kill()  # Which leaves SQLite's write-ahead log behind, with all that came later.

    assert shell(fleet, procedure.restore, tmp_path) == shell(fleet, EMPTY_REDIS, tmp_path) == 0
    assert fleet.redis.keys() == [b"regie:staging:{0}:fleet"]
    api = api.at(fleet.up().gateways[-1])

    assert api.thread("kept") == kept
    assert api.get(f"/v1/files/{file['id']}/content").content == content
    assert [api.get(path).status_code for path in ("/v1/threads/later", f"/v1/runs/{later.run_id}")] == [404, 404]
    assert api.get("/v1/threads", headers={"authorization": f"Bearer {later_key}"}).status_code == 401
    assert api.run(paused.run_id)["error"]["reason"] == "data_lost"
    assert problem(api.post(f"/v1/runs/{paused.run_id}/confirm", json={"decisions": [approval]}))[0] == 409
    ((spent,),) = fleet.sql("SELECT sum(cost_nanousd) FROM regie_usage")
    assert api.get("/v1/usage").json()["now"]["spent_usd"] == pytest.approx(int(spent) / 1e9) != 0
    for thread in ("kept", "busy"):
        assert api.ask("Again", thread_id=thread).done["status"] == "completed"
        assert len(fleet.model.requests[-1].messages) >= 3
    assert fleet.executions("once") == ["finished"] and fleet.model.refusals == []


@either_database
def test_a_broken_backup_changes_nothing_and_a_whole_one_replaces_a_lost_database(own_fleet, tmp_path, kind):
    fleet, procedure = own_fleet(database_url=new_url(kind, tmp_path)).up(), PROCEDURES[kind]
    api, backup = fleet.api(), tmp_path / procedure.file
    api.ask("Remember me", thread_id="kept")
    kept = api.thread("kept")
    for node in fleet.workers + fleet.gateways:
        node.stop()
    assert shell(fleet, procedure.backup, tmp_path) == 0

    whole = backup.read_bytes()
    for broken in (b"", whole[: len(whole) // 2], whole[:-100] if kind == "postgres" else whole[:-8192]):
        backup.write_bytes(broken)
        assert shell(fleet, procedure.restore, tmp_path) != 0
        assert len(fleet.sql("SELECT * FROM regie_threads")) == 1

    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / procedure.file).write_bytes(whole)
    fleet.settings["database_url"] = new_url(kind, elsewhere)
    assert "This Redis is used with another database" in fleet.cli("keys", "list").stderr
    assert shell(fleet, procedure.restore, elsewhere) == shell(fleet, EMPTY_REDIS, elsewhere) == 0
    assert api.at(fleet.up().gateways[-1]).thread("kept") == kept
