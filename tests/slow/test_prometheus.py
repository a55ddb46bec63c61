"""The files in deploy/, in a real Prometheus. It needs prometheus, promtool and Postgres."""

import re
import shutil
import subprocess
from contextlib import contextmanager, suppress

import httpx2
import pytest

from regie.runtime import children
from regie.testing import Call, Gate, Refuse, Say
from tests.support.api import Api
from tests.support.compose import swap
from tests.support.fleet import AGENTS, Fleet
from tests.support.ports import free_port
from tests.support.postgres import Postgres
from tests.support.project import ROOT
from tests.support.waiting import eventually

DEPLOY = ROOT / "deploy"
RULES, MANUAL = (DEPLOY / "alerts.yml").read_text(), (ROOT / "docs" / "monitoring.md").read_text()
METRIC = re.compile(r"(?<![:\w])regie_\w+")
SLOTS_WANTED = "sum(max by (agent) (regie_queue_depth + regie_runs_running))"


def promtool(*arguments, input=None):
    done = subprocess.run(["promtool", *arguments], cwd=DEPLOY, input=input, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def prometheus(folder, fleet):
    """A client of a Prometheus that has the shipped configuration, and scrapes each gateway."""
    targets = ", ".join(f'"127.0.0.1:{gateway.port}"' for gateway in fleet.gateways)
    config = swap((DEPLOY / "prometheus.yml").read_text(), {'"127.0.0.1:8000"': targets, "15s": "1s"})
    (folder / "prometheus.yml").write_text(config)
    (folder / "monitor.key").write_text(fleet.cli("keys", "create", "--tenant", "ops", "--monitor").stdout)
    shutil.copy(DEPLOY / "alerts.yml", folder)
    address = f"127.0.0.1:{free_port()}"
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    process = children.spawn(["prometheus", *options, "--log.level=warn"], cwd=folder)
    try:
        with Api(f"http://{address}", None) as client:
            yield client
    finally:
        children.stop(process)


def value(client, query):
    with suppress(httpx2.HTTPError):
        found = client.get("/api/v1/query", params={"query": query}).raise_for_status().json()["data"]["result"]
        return float(found[0]["value"][1]) if found else None


def settles(client, expected):
    def read():
        return {query: value(client, query) for query in expected}

    with suppress(AssertionError):
        eventually(lambda: read() == pytest.approx(expected), timeout=40)
    assert read() == pytest.approx(expected)


def test_every_alert_is_valid_passes_its_unit_tests_and_is_in_the_runbook():
    promtool("check", "rules", "--lint-fatal", "alerts.yml")
    promtool("test", "rules", "alerts.test.yml")
    alerts = set(re.findall(r"alert: (\w+)", RULES))
    for page in (DEPLOY / "alerts.test.yml", ROOT / "docs" / "runbook.md", ROOT / "docs" / "monitoring.md"):
        assert set(re.findall(r"\bRegie[A-Z]\w+", page.read_text())) == alerts


def test_the_rules_and_the_manual_name_the_metrics_that_there_are(fleet):
    with fleet.api(role="monitor") as monitor:
        scrape = monitor.get("/metrics").raise_for_status().text
    promtool("check", "metrics", input=scrape)
    served = set(re.findall(r"^# TYPE (\w+)", scrape, re.MULTILINE))
    assert set(METRIC.findall(RULES)) <= served
    assert {name.removesuffix("_bucket") for name in METRIC.findall(MANUAL)} == served


def test_scraped_metrics_agree_with_a_known_load(own_fleet, tmp_path, tag):
    fleet = own_fleet().up(2, 1, AGENTS, "--max-runs", 2)
    with fleet.api() as api, prometheus(tmp_path, fleet) as client:
        fleet.model.script(*[Call("echo", text="x"), "Done."] * 5, Refuse(402, "billing_error"))
        for _ in range(6):
            api.ask("Hi")
        fleet.model.script(*[Call("hold", label=tag)] * 2)
        for _ in range(5):
            api.submit("Hi", mode="background").raise_for_status()

        settles(client, {
            'sum(up{job="regie"})': 2,
            'max(regie_runs_total{status="completed"})': 5,
            'max(regie_runs_total{status="failed", reason="model_billing"})': 1,
            'max(regie_tool_calls_total{tool="echo", outcome="ok"})': 5,
            "max(regie_turns_total)": 5 * 2 + 1 + 2,
            "max(regie_run_duration_seconds_count)": 6,
            "max(regie_queue_wait_seconds_count)": 8,
            'min(regie_queue_depth{agent="plain"})': 3,
            "max(regie_slots_used)": 2,
            "max(regie_slots_free)": 0,
            SLOTS_WANTED: 5,
        })  # fmt: skip
        assert SLOTS_WANTED in MANUAL

        fleet.release(tag)
        settles(client, {'max(regie_runs_total{status="completed"})': 10})
        usages = [run["usage"] for run in api.get("/v1/runs").json()["data"]]
        fleet.workers[0].stop()
        api.submit("Hi", mode="background").raise_for_status()

        settles(client, {
            "max(regie_cost_usd_total)": sum(usage["cost_usd"] for usage in usages),
            'max(regie_tokens_total{type="output"})': sum(usage["output_tokens"] for usage in usages),
            'max(regie_processes{role="worker"})': 0,
            'max(regie_queue_depth{agent="plain"})': 1,
            'ALERTS{alertname="RegieNoWorker", agent="plain"}': 1,
        })  # fmt: skip


def test_an_outage_of_the_database_and_the_loss_of_redis_raise_their_alerts(tmp_path):
    with (
        Postgres("fsync=off") as postgres,
        Fleet(database_url=postgres.create_database()) as fleet,
        fleet.up().api() as api,
        prometheus(tmp_path, fleet) as client,
    ):
        gate = Gate()
        fleet.model.script(Call("gated", label="lost"), Say(["one ", gate, "two"]))
        api.ask("Pause")
        stream = api.start("Hi")
        stream.until("text")
        settles(client, {"regie_database_up": 1, "regie_outbox_depth": 0, "count(ALERTS) or vector(0)": 0})

        postgres.stop()
        gate.set()
        assert stream.done["status"] == "completed"
        settles(client, {
            'ALERTS{alertname="RegieDatabaseAway"}': 1,
            "regie_outbox_depth > bool 0": 1,
            "regie_outbox_oldest_seconds > bool 1": 1,
        })  # fmt: skip
        assert api.get("/readyz").raise_for_status().json() == {"status": "ok", "database": "unreachable"}
        assert "The database is UNREACHABLE" in fleet.cli("status").stdout

        postgres.start()
        settles(client, {"regie_database_up": 1, "regie_outbox_depth": 0, "count(ALERTS) or vector(0)": 0})
        fleet.redis.flushall()
        settles(client, {'ALERTS{alertname="RegieDataLost", agent="plain", alertstate="firing"}': 1})
