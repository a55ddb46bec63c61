"""Batches with `economy`: each model call goes through the provider's Message Batches."""

import json

import pytest

from regie.testing import Call, Cut, Fail, Gate, Refuse
from tests.support.fleet import Fleet
from tests.support.leaks import everything_stored
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def frugal():
    with Fleet(lease_seconds=2) as fleet:
        yield fleet.up()


@pytest.fixture
def fleet(frugal):
    frugal.model.requests.clear()
    frugal.model.batches.__init__()
    yield frugal
    assert frugal.model.refusals == []


def submit(api, *inputs, agent="plain"):
    body = {"agent": agent, "economy": True, "items": [{"id": text, "input": text} for text in inputs]}
    return api.post("/v1/batches", json=body).raise_for_status().json()["id"]


def results(api, batch):
    eventually(lambda: api.get(f"/v1/batches/{batch}").json()["status"] == "ended", timeout=90)
    return {run["item"]: run for run in map(json.loads, api.get(f"/v1/batches/{batch}/results").text.splitlines())}


def now(api):
    return api.get("/v1/usage").json()["now"]


def test_a_tool_loop_of_three_turns_outlives_a_restart_of_everything_and_is_billed_at_half(own_fleet, tag):
    fleet = own_fleet(lease_seconds=2).up()
    model, api = fleet.model, fleet.api()
    gate = Gate()
    model.on(tag, ["One.", Call("mark", label=tag)], [gate, "Two.", Call("echo", text="x")], "Three.")
    batch = submit(api, tag)
    assert gate.reached.wait(30)
    eventually(lambda: fleet.sql("SELECT 1 FROM regie_provider_batches"))
    held = now(api)
    assert (held["running"], held["queued"]) == (0, 0) and 0.4 < held["reserved_usd"] < 0.45

    for node in fleet.workers + fleet.gateways:
        node.kill()
    fleet.server.stop()
    fleet.server.start()
    gate.set()
    api = api.at(fleet.up().gateways[-1])
    run = results(api, batch)[tag]
    assert (run["status"], run["text"], fleet.executions(tag)) == ("completed", "One.\n\nTwo.\n\nThree.", ["finished"])
    assert [len(made.requests) for made in model.batches.made] == [1, 1, 1] and len(model.requests) == 3
    usage = run["usage"]
    prompt = (
        usage["input_tokens"] + 1.25 * usage["cache_creation_input_tokens"] + 0.1 * usage["cache_read_input_tokens"]
    )
    assert (
        usage["cost_usd"] == pytest.approx((5 * prompt + 25 * usage["output_tokens"]) / 2e6) and not usage["estimated"]
    )
    assert now(api)["reserved_usd"] == 0 and now(api)["spent_usd"] == pytest.approx(usage["cost_usd"])
    assert fleet.sql("SELECT 1 FROM regie_deferred_calls") == []
    eventually(lambda: all(made.is_deleted for made in model.batches.made))


def test_calls_share_batches_and_expired_or_errored_ones_are_tried_again(fleet, tag):
    model, api = fleet.model, fleet.api()
    model.batches.refusals.append(Refuse(429, "rate_limit_error"))
    model.on(f"expires {tag}", Cut(), "In the end.")
    model.on(f"errs {tag}", Fail(), Refuse(500), "In the end.")
    model.on(f"hopeless {tag}", Refuse(400, "invalid_request_error"))
    odd = [f"{name} {tag}" for name in ("expires", "errs", "hopeless")]
    found = results(api, submit(api, *odd, *(f"item {number}" for number in range(100))))
    assert [found.pop(item)["text"] for item in odd[:2]] == ["In the end."] * 2
    hopeless = found.pop(odd[2])
    assert (hopeless["error"]["reason"], hopeless["usage"]["cost_usd"]) == ("model_rejected_request", 0)
    assert [run["text"] for run in found.values()] == ["OK."] * 100
    assert len(model.requests) == 106 and len(model.batches.made) < 15


def test_a_batch_that_a_crash_left_unconfirmed_fails_visibly_and_can_be_retried(fleet, tag):
    batches, api = fleet.model.batches, fleet.api()
    batches.confirming = gate = Gate()
    batch = submit(api, tag)
    assert gate.reached.wait(30)
    fleet.workers[-1].kill()
    gate.set()
    fleet.worker()
    assert results(api, batch)[tag]["error"]["reason"] == "batch_unconfirmed" and len(batches.made) == 1
    api.post(f"/v1/batches/{batch}/retry").raise_for_status()
    assert results(api, batch)[tag]["text"] == "OK." and len(batches.made) == 2


def test_a_cancel_reaches_the_provider_and_leaves_no_call_behind(fleet, tag):
    batches, api = fleet.model.batches, fleet.api()
    batches.processing = Gate()
    batch = submit(api, tag)
    eventually(lambda: fleet.sql("SELECT 1 FROM regie_provider_batches"))
    api.post(f"/v1/batches/{batch}/cancel").raise_for_status()
    assert results(api, batch)[tag]["status"] == "cancelled" and now(api)["reserved_usd"] == 0
    eventually(lambda: batches.made[0].is_deleted)
    assert batches.made[0].cancelled and fleet.model.requests == []
    api.delete(f"/v1/batches/{batch}").raise_for_status()
    assert tag.encode() not in everything_stored(fleet)


def test_sub_agents_and_structured_output_go_through_batches_too(fleet, tag):
    model, api = fleet.model, fleet.api()
    model.on(f"lead {tag}", Call("extractor", input=f"child {tag}"), "Done.")
    model.on(f"child {tag}", '{"vendor": "Acme", "total": 3}')
    assert results(api, submit(api, f"lead {tag}", agent="lead"))[f"lead {tag}"]["text"] == "Done."
    assert len(model.batches.made) == len(model.requests) == 3
    assert json.loads(model.requests[-1].tool_results[0]["content"]) == {"vendor": "Acme", "total": 3}
