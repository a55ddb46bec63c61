"""Money: reserved before each model call, settled after it, and reported."""

import time
from datetime import UTC, datetime

import pytest

from regie.testing import Call, Gate, Raw, Say, Stall, Stop
from tests.support.api import problem
from tests.support.crowd import crowd, outcomes
from tests.support.samples import b64, pdf
from tests.support.waiting import eventually

PROMPT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
MOST_OUTPUT = 8192 * 25 / 1e6
"""Dollars for the `max_tokens` of the agent "brief". A reservation is a little more, for the prompt."""


def usage(api, **params):
    return api.get("/v1/usage", params=params).raise_for_status().json()


def document(pages, padding=1000):
    return {"type": "document", "source": {"type": "base64", "data": b64(pdf(0, pages, padding))}}


def list_price(call):
    prompt = call["input_tokens"] + 1.25 * call["cache_creation_input_tokens"] + 0.1 * call["cache_read_input_tokens"]
    return (5 * prompt + 25 * call["output_tokens"]) / 1e6


@pytest.mark.parametrize("limit", ["daily_budget_usd", "user_daily_budget_usd"])
def test_50_runs_at_once_against_a_budget_for_five(fleet, model, tag, limit):
    budget, gate = 5.5 * MOST_OUTPUT, Gate()
    ana = fleet.api(**{limit: budget}, user_max_running=50, user_max_queued=99, user_max_streams=99).acting_for("ana")
    model.on(tag, *[[gate, "Done."]] * 50)
    with crowd(fleet, ana, 50, input=tag, agent="brief") as responses:
        assert outcomes(responses) == {"admitted": 50}
        eventually(lambda: usage(ana)["now"]["running"] == len(model.requests) == 5)
        assert 5 * MOST_OUTPUT < usage(ana)["now"]["reserved_usd"] <= budget
        last = ana.start("hi", agent="brief")
        while last.until("queued") != {"position": 46, "reason": "budget"}:
            pass
        assert ana.run(last.run_id)["queued"] == {"position": 46, "reason": "budget"}
        gate.set()
        assert last.done["status"] == "completed"
        eventually(lambda: not (now := usage(ana)["now"])["running"] and not now["queued"])
    runs = ana.get("/v1/runs", params={"limit": 100}).json()["data"]
    assert [run["status"] for run in runs] == ["completed"] * 51
    now = usage(ana)["now"]
    assert now["reserved_usd"] == 0 and now["spent_usd"] == pytest.approx(sum(r["usage"]["cost_usd"] for r in runs))


def test_max_cost_usd_ends_a_run_before_a_call_that_could_pass_it(api, model, tag):
    model.on(tag, [Call("echo", text="x" * 100, times=1000) for _ in range(45)])
    stream = api.ask(tag, thread_id=tag, max_cost_usd=2)
    assert stream.reason == "budget_exceeded" and "max_cost_usd" in stream.of("error")[0]["message"]
    assert len(model.requests) == 1 and len(stream.of("tool_result")) == 45


@pytest.mark.parametrize(("agent", "asked"), [("thrifty", None), ("thrifty", 100), ("plain", 0.05)])
def test_the_lower_cap_lowers_max_tokens_and_an_answer_that_it_cuts_says_so(api, model, tag, agent, asked):
    assert api.ask("hi", agent=agent, max_cost_usd=asked).done["status"] == "completed"
    assert 1000 < model.requests[0].body["max_tokens"] < 0.05 / 25e-6
    model.on(tag, ["A long ans", Stop("max_tokens")])
    stream = api.ask(tag, agent=agent, max_cost_usd=asked)
    assert (stream.reason, stream.text) == ("budget_exceeded", "A long ans")


def test_a_large_pdf_of_few_pages_fits_a_small_budget_and_a_stop_on_its_thread_costs_little(fleet, model, tag):
    ana = fleet.api(user_daily_budget_usd=1).acting_for("ana")
    first = ana.ask(
        [
            {"type": "document", "source": {"type": "base64", "data": b64(pdf(0, 3, 4_500_000))}},
            {"type": "text", "text": "Read this."},
        ],
        thread_id=tag,
    )
    assert first.done["status"] == "completed"
    model.on(tag, Raw([Stall()]))
    stopped = ana.start(tag, thread_id=tag)
    eventually(lambda: len(model.requests) == 2)
    cut = ana.cancel(stopped.run_id)["usage"]
    prompt = sum(first.done["usage"][name] for name in PROMPT_COUNTS)
    assert cut["estimated"] and prompt <= sum(cut[name] for name in PROMPT_COUNTS) < prompt + 200


@pytest.mark.parametrize(("agent", "budget", "pages"), [("plain", 1, 120), ("thrifty", 20, 10)])
def test_a_message_that_is_too_dear_fails_alone_and_its_thread_goes_on(fleet, tag, agent, budget, pages):
    ana = fleet.api(user_daily_budget_usd=budget).acting_for("ana")
    assert ana.ask("Hello", agent=agent, thread_id=tag).done["status"] == "completed"
    assert ana.ask([document(pages)], agent=agent, thread_id=tag).reason == "budget_exceeded"
    after = ana.ask("Never mind.", agent=agent, thread_id=tag)
    assert after.done["status"] == "completed" and {event["reason"] for event in after.of("omitted")} == {"trimmed"}


def test_a_requests_own_cap_trims_nothing_and_counts_at_admission(fleet, tag):
    api = fleet.api(daily_budget_usd=20)
    api.ask([document(10)], thread_id=tag)
    assert api.ask("Cheaply.", thread_id=tag, max_cost_usd=0.02).reason == "budget_exceeded"
    assert api.ask("Dearly.", thread_id=tag).of("omitted") == []
    assert fleet.api(daily_budget_usd=0.15).ask("Hello", max_cost_usd=0.1).done["status"] == "completed"


def test_stops_before_the_first_byte_pay_in_full_only_for_what_is_new(api, model, tag):
    costs = []
    for number, message in enumerate([[document(100)], "Well?"], 1):
        model.script(Raw([Stall()]))
        stream = api.start(message, thread_id=tag)
        eventually(lambda number=number: len(model.requests) == number)
        costs.append(api.cancel(stream.run_id)["usage"]["cost_usd"])
    assert costs[0] > 0.7 and costs[1] < costs[0] / 5


def test_server_tools_reserve_for_their_uses(api, model, tag):
    reserved = {}
    for agent in ("thinker", "searcher"):
        model.on(tag, [gate := Gate(), "Done."])
        stream = api.start(tag, agent=agent)
        assert gate.reached.wait(20)
        reserved[agent] = usage(api)["now"]["reserved_usd"]
        gate.set()
        stream.finish()
    assert reserved["searcher"] - reserved["thinker"] == pytest.approx(5 * (0.01 + 10_000 * 6.25e-6), rel=0.05)


def test_the_budget_is_checked_again_before_each_call_and_then_refuses_until_midnight(fleet, model, tag):
    api = fleet.api(daily_budget_usd=MOST_OUTPUT + 0.02)
    model.on(tag, [Say(["costly " * 1000]), Call("echo", text="x")])
    stream = api.ask(tag, agent="thinker")
    assert stream.reason == "budget_exceeded" and "daily_budget_usd" in stream.of("error")[0]["message"]
    assert len(model.requests) == 1
    assert api.get("/v1/runs").json()["data"][0]["error"] == api.run(stream.run_id)["error"] == stream.of("error")[0]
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
