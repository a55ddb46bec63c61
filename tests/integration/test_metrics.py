"""`/metrics` against a known load."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from regie.testing import Call, Fail, Gate, Say
from tests.support.api import problem
from tests.support.fleet import AGENTS
from tests.support.waiting import eventually


class Scrape:
    def __init__(self, monitor):
        self.text = monitor.get("/metrics").raise_for_status().text
        self._samples = [sample for family in text_string_to_metric_families(self.text) for sample in family.samples]

    def __call__(self, name, **labels):
        """The sum of the series that have these labels."""
        named = (sample for sample in self._samples if sample.name == f"regie_{name}")
        return sum(sample.value for sample in named if labels.items() <= sample.labels.items())


def test_counters_agree_with_a_known_load_at_any_gateway(fleet, api, model, tag):
    with fleet.api(role="monitor") as monitor, monitor.at(fleet.gateways[1]) as elsewhere:
        before = Scrape(monitor)
        model.on(tag, Say(["doomed", Fail()]), Call("echo", text="hi"), "Done.")
        usage = api.ask(tag, agent="thinker").done["usage"]
        model.on(tag, Say(["half ", Gate()]))
        left = api.start(tag, agent="thinker", disconnect_grace=0)
        left.until("text")
        left.hang_up()
        estimate = api.await_status(left.run_id, "cancelled")["usage"]
        with fleet.api(runs_per_minute=0) as limited:
            assert limited.submit(tag).status_code == 429
        after = Scrape(elsewhere)

    def grew(name, **labels):
        labels = labels if "limit" in labels else {"agent": "thinker", **labels}
        return after(name, **labels) - before(name, **labels)

    assert grew("runs_total", status="completed", reason="end_turn") == 1
    assert grew("runs_total", status="cancelled", reason="abandoned") == 1
    assert grew("turns_total") == 4
    assert grew("tool_calls_total", tool="echo", outcome="ok") == 1
    assert grew("retries_total") == grew("disconnects_total") == grew("refusals_total", limit="runs_per_minute") == 1
    assert grew("tokens_total", type="output") == usage["output_tokens"] + estimate["output_tokens"]
    assert grew("cost_usd_total") == pytest.approx(usage["cost_usd"] + estimate["cost_usd"])
    for histogram in ("first_token_seconds", "run_duration_seconds"):
        assert grew(f"{histogram}_count") == grew(f"{histogram}_bucket", le="60.0") == 2
        assert grew(f"{histogram}_sum") > 0
    assert tag not in after.text and api.tenant not in after.text


def test_depth_counts_only_runs_that_wait_even_with_no_worker_alive(own_fleet):
    fleet = own_fleet(lease_seconds=2).up(1, 0)
    worker = fleet.worker(AGENTS, "--max-runs", 2)
    fleet.model.script(*[Gate()] * 2)
    with fleet.api() as api, fleet.api(role="monitor") as monitor:
        for _ in range(5):
            api.submit("wait", mode="background")
        busy = eventually(lambda: (scrape := Scrape(monitor))("slots_used") == 2 and scrape)
        assert (busy("queue_depth", agent="plain"), busy("runs_running"), busy("slots_free")) == (3, 2, 0)
        assert busy("queue_depth") == 3 and busy("queue_oldest_wait_seconds", agent="plain") > 0

        worker.kill()
        alone = eventually(
            lambda: (scrape := Scrape(monitor))("takeovers_total") == 2 and not scrape("queue_workers") and scrape
        )
        assert (alone("queue_depth", agent="plain"), alone("runs_running"), alone("slots_used")) == (5, 0, 0)
        assert (alone("processes", role="worker"), alone("processes", role="gateway")) == (0, 1)


def test_runs_that_are_lost_with_redis_are_counted_once(own_fleet):
    fleet = own_fleet().up()
    fleet.model.script(*[Call("gated", label="lost")] * 2)
    with fleet.api() as api, fleet.api(role="monitor") as monitor:
        paused = [api.ask("Hi").run_id for _ in range(2)]
        assert [status for (status,) in fleet.sql("SELECT status FROM regie_runs")] == ["waiting"] * 2
        fleet.redis.flushall()

        eventually(lambda: api.submit("Hi", mode="wait").is_success)
        assert [api.run(run_id)["status"] for run_id in paused] == ["failed"] * 2
        assert Scrape(monitor)("runs_total", agent="plain", status="failed", reason="data_lost") == 2


def test_a_backend_key_may_not_read_metrics(api):
    assert problem(api.get("/metrics")) == (403, "forbidden")
