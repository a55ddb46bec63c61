"""Money: reserved before each model call, settled after it, and reported."""

import time
from datetime import UTC, datetime

import pytest

from regie.testing import Call, Gate, Say, Stall
from tests.support.api import problem
from tests.support.crowd import crowd, outcomes
from tests.support.waiting import eventually

MOST_OUTPUT = 8192 * 25 / 1e6
"""Dollars for the `max_tokens` of the agent "brief". A reservation is a little more, for the prompt."""


def usage(api, **params):
    return api.get("/v1/usage", params=params).raise_for_status().json()


def list_price(call):
    prompt = call["input_tokens"] + 1.25 * call["cache_creation_input_tokens"] + 0.1 * call["cache_read_input_tokens"]
    return (5 * prompt + 25 * call["output_tokens"]) / 1e6


@pytest.mark.parametrize("limit", ["daily_budget_usd", "user_daily_budget_usd"])
def test_50_runs_at_once_against_a_budget_for_five(fleet, model, tag, limit):
    budget, gate = 5.5 * MOST_OUTPUT, Gate()
    ana = fleet.api(**{limit: budget}, user_max_running=50, user_runs_per_minute=99).acting_for("ana")
    model.on(tag, *[[gate, "Done."]] * 50)
    with crowd(fleet, ana, 50, input=tag, agent="brief", mode="background") as responses:
        assert outcomes(responses).keys() <= {"admitted", limit}
    eventually(lambda: (now := usage(ana)["now"])["running"] == len(model.requests) == 5 and not now["queued"])
    assert 5 * MOST_OUTPUT < usage(ana)["now"]["reserved_usd"] <= budget
    refusal = ana.submit(tag).json()
    assert (refusal["limit"], refusal["retry_after"]) == (limit, 5)

    gate.set()
    eventually(lambda: usage(ana)["now"]["running"] == 0)
    runs = ana.get("/v1/runs", params={"limit": 50}).json()["data"]
    assert sum(run["status"] == "completed" for run in runs) == len(model.requests) == 5
    assert {run["error"]["reason"] for run in runs if run["status"] != "completed"} <= {"budget_exceeded"}
    now = usage(ana)["now"]
    assert now["reserved_usd"] == 0 and now["spent_usd"] == pytest.approx(sum(r["usage"]["cost_usd"] for r in runs))
    assert ana.ask("hi").done["status"] == "completed"


def test_the_budget_is_checked_again_before_each_call_and_then_refuses_until_midnight(fleet, model, tag):
    api = fleet.api(daily_budget_usd=MOST_OUTPUT + 0.02)
    model.on(tag, [Say(["costly " * 1000]), Call("echo", text="x")])
    stream = api.ask(tag, agent="thinker")
    assert stream.reason == "budget_exceeded" and "daily_budget_usd" in stream.of("error")[0]["message"]
    assert len(model.requests) == 1
    response = api.submit("hi")
    assert (problem(response), response.json()["limit"]) == ((429, "limit_exceeded"), "daily_budget_usd")
    assert int(response.headers["retry-after"]) == pytest.approx(86400 - time.time() % 86400, abs=30)


def test_a_cancel_in_the_second_call_charges_the_first_in_full_and_the_second_as_an_estimate(
    api, other_gateway, model, tag
):
    model.on(tag, Call("echo", text="x"), Say(["word " * 400, Stall()]))
    stream = api.start(tag)
    stream.until("text")
    other_gateway.cancel(stream.run_id)
    first, second = stream.finish().of("usage")
    assert (first["estimated"], second["estimated"]) == (False, True)
    assert second["output_tokens"] >= 500
    assert [call["cost_usd"] for call in (first, second)] == pytest.approx([list_price(first), list_price(second)])
    report = usage(api)
    assert report["total"] == stream.done["usage"] and report["total"]["estimated"]
    assert report["now"]["spent_usd"] == pytest.approx(first["cost_usd"] + second["cost_usd"])
    assert report["now"]["reserved_usd"] == 0


def test_cache_writes_and_reads_have_their_own_prices(api, tag):
    calls = [api.ask(f"{tag} " * 500, agent="cached", thread_id=tag).of("usage")[0] for _ in range(2)]
    assert calls[0]["cache_creation_input_tokens"] > 1000 and calls[1]["cache_read_input_tokens"] > 1000
    assert [call["cost_usd"] for call in calls] == pytest.approx([list_price(call) for call in calls])


def test_usage_is_reported_by_day_user_and_key(api, fleet):
    second = fleet.api(api.tenant)
    first_id, second_id = (caller.key.split("_")[1] for caller in (api, second))
    callers = [api, api.acting_for("ana"), api.browser("ana"), second.acting_for("ana"), second.acting_for("bob")]
    costs = [caller.ask("hi").done["usage"]["cost_usd"] for caller in callers]
    fleet.api().acting_for("ana").ask("another tenant")

    report = usage(api, days=1)
    rows = {(row["user"], row["key"]): (row["runs"], row["usage"]["cost_usd"]) for row in report["data"]}
    assert rows == {
        (None, first_id): (1, costs[0]),
        ("ana", first_id): (2, pytest.approx(costs[1] + costs[2])),
        ("ana", second_id): (1, costs[3]),
        ("bob", second_id): (1, costs[4]),
    }
    assert {row["day"] for row in report["data"]} == {str(datetime.now(UTC).date())}
    assert report["total"]["cost_usd"] == report["now"]["spent_usd"] == pytest.approx(sum(costs))
    assert not report["total"]["estimated"]

    own = usage(api.browser("bob"))
    assert [row["user"] for row in own["data"]] == ["bob"] and own["total"]["cost_usd"] == costs[4]
    assert all(name.startswith("user_") for name in own["limits"])
    assert problem(api.get("/v1/usage", params={"days": 93})) == (422, "invalid_request")
