"""Each limit of a tenant and of a user, under a crowd that comes through two gateways."""

import pytest

from regie.testing import Gate, Stall
from tests.support.api import problem
from tests.support.crowd import crowd, outcomes
from tests.support.waiting import eventually

COUNTS = ("runs_per_minute", "max_running", "max_queued", "max_streams")
ROOMY = {prefix + name: 1000 for prefix in ("", "user_") for name in COUNTS}


def standing(api):
    return api.get("/v1/usage").json()["now"]


def refused_by(response):
    """The limit that a refusal names, and its seconds to wait."""
    assert problem(response) == (429, "limit_exceeded")
    body = response.json()
    assert body["limit"] in body["detail"] and body["retry_after"] == int(response.headers["retry-after"])
    return body["limit"], body["retry_after"]


@pytest.mark.parametrize("prefix", ["", "user_"])
@pytest.mark.parametrize("name", COUNTS)
def test_exactly_50_of_500_simultaneous_submits_are_admitted(fleet, model, tag, prefix, name):
    limits = {prefix + name: 50} | ({prefix + "max_queued": 0} if name == "max_running" else {})
    ana = fleet.api(**ROOMY | limits | ({prefix + "max_running": 1} if name == "max_queued" else {})).acting_for("ana")
    model.on(tag, *[Stall()] * 51)
    if name == "max_queued":
        running = ana.start(tag, disconnect_grace=0)
        running.until("turn")
    with crowd(fleet, ana, 500, input=tag, disconnect_grace=0) as responses:
        assert outcomes(responses) == {"admitted": 50, prefix + name: 450}
        assert refused_by(ana.submit(tag))[0] == prefix + name
        bob = ana.acting_for("bob").submit("hi", mode="wait")
        assert bob.status_code == (200 if prefix else 429)
    if name == "max_queued":
        running.hang_up()
    eventually(lambda: not any(standing(ana)[what] for what in ("running", "queued", "streams", "reserved_usd")))
    assert ana.submit("hi", mode="wait").status_code == (429 if name == "runs_per_minute" else 200)


def test_the_rate_counts_cancelled_runs_and_says_when_the_oldest_leaves_the_minute(fleet, model, tag):
    api = fleet.api(runs_per_minute=2)
    model.on(tag, *[["Begun.", Stall()]] * 2)
    for _ in range(2):
        stream = api.start(tag)
        stream.until("text")
        assert api.cancel(stream.run_id)["status"] == "cancelled"
    limit, seconds = refused_by(api.submit("hi"))
    assert limit == "runs_per_minute" and 30 < seconds <= 60
    assert standing(api)["runs_last_minute"] == 2


@pytest.mark.parametrize("limit", ["max_running", "user_max_running"])
def test_runs_past_the_running_limit_wait_their_turn(fleet, model, tag, limit):
    ana, gate = fleet.api(**{limit: 2}).acting_for("ana"), Gate()
    model.on(tag, *[[gate, "Done."]] * 5)
    streams = [ana.start(tag) for _ in range(5)]
    assert [stream.until("queued")["position"] > 0 for stream in streams[2:]] == [True] * 3
    eventually(lambda: len(model.requests) == 2)
    assert (standing(ana)["running"], standing(ana)["queued"]) == (2, 3)
    gate.set()
    assert [stream.finish().text for stream in streams] == ["Done."] * 5


@pytest.mark.parametrize("limit", ["max_queued", "user_max_queued"])
@pytest.mark.parametrize("held_by", ["max_running", "user_max_running", "thread"])
def test_a_run_counts_as_queued_whatever_holds_it_back(fleet, model, tag, limit, held_by):
    limits, fields = ({}, {"thread_id": tag}) if held_by == "thread" else ({held_by: 1}, {})
    ana = fleet.api(**{limit: 2}, **limits).acting_for("ana")
    model.on(tag, Stall())
    with crowd(fleet, ana, 20, input=tag, disconnect_grace=0, **fields) as responses:
        assert outcomes(responses) == {"admitted": 3, limit: 17}
        eventually(lambda: model.requests)
    eventually(lambda: not standing(ana)["running"] and not standing(ana)["queued"])
    assert ana.ask("hi", **fields).text == "OK."


def test_a_second_viewer_counts_as_a_stream_and_a_background_run_does_not(fleet, model, tag):
    api = fleet.api(max_streams=1)
    model.on(tag, Stall())
    stream = api.start(tag)
    assert refused_by(api.at(fleet.gateways[1]).get(f"/v1/runs/{stream.run_id}/events"))[0] == "max_streams"
    assert refused_by(api.submit("hi", mode="wait"))[0] == "max_streams"
    api.await_status(api.submit("hi", mode="background").json()["id"], "completed")
    assert api.cancel(stream.run_id)["status"] == "cancelled"


def test_a_refusal_leaves_nothing_behind(fleet, tag):
    api = fleet.api(max_streams=0)
    assert refused_by(api.submit(tag, thread_id=tag, headers={"idempotency-key": tag}))[0] == "max_streams"
    assert api.get("/v1/runs").json()["data"] == api.get("/v1/threads").json()["data"] == []
    assert not any(standing(api).values())
    api.await_status(api.submit(tag, mode="background", headers={"idempotency-key": tag}).json()["id"], "completed")


def test_limits_are_finite_by_default_and_set_from_the_command_line(api, fleet):
    defaults = api.get("/v1/usage").json()["limits"]
    assert len(defaults) == 12 and all(0 < limit <= 100_000 for limit in defaults.values())
    wanted = {name: place for place, name in enumerate(defaults, 1)} | {"user_daily_budget_usd": 0.01}
    options = [word for name, limit in wanted.items() for word in ("--" + name.replace("_", "-"), limit)]
    result = fleet.cli("tenants", "set", api.tenant.upper(), *options)
    assert result.stdout.splitlines()[1].split() == [api.tenant, "all", "1", "2", "3", "4", "5.0", "6.0"]
    assert api.get("/v1/usage").json()["limits"] == wanted
    assert refused_by(api.acting_for("ana").submit("hi"))[0] == "user_daily_budget_usd"
