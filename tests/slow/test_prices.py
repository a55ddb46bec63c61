"""What the operator sets about money: prices, and the budget of the whole fleet."""

import json

import pytest

from regie.testing import Gate
from tests.support.fleet import AGENTS
from tests.support.waiting import eventually


def test_a_model_without_a_price_is_refused_at_start(own_fleet):
    result = own_fleet().cli("worker", AGENTS, model="claude-opus-99")
    assert result.returncode != 0 and "claude-opus-99" in result.stderr and "REGIE_PRICES" in result.stderr


def test_an_operators_price_is_billed_and_the_fleets_budget_holds_across_tenants(own_fleet, tag):
    prices = {"in-house": {"input": 0.5, "output": 100, "cache_read": 0.25, "cache_write": 2}}
    fleet = own_fleet(model="in-house", daily_budget_usd=2).up(2, 0)
    fleet.worker(prices=json.dumps(prices))
    api = fleet.api()
    calls = [api.ask(tag, agent="cached").of("usage")[0] for _ in range(2)]
    assert calls[0]["cache_creation_input_tokens"] and calls[1]["cache_read_input_tokens"]
    for call in calls:
        prompt = 0.5 * call["input_tokens"] + 2 * call["cache_creation_input_tokens"]
        expected = prompt + 0.25 * call["cache_read_input_tokens"] + 100 * call["output_tokens"]
        assert call["cost_usd"] == pytest.approx(expected / 1e6)

    gate = Gate()
    fleet.model.on(tag, *[[gate, "Done."]] * 2)
    streams = [fleet.api().at(gateway).start(tag) for gateway in fleet.gateways]
    eventually(lambda: len(fleet.model.requests) == 4)
    third = fleet.api()
    held = third.start("hi")
    eventually(lambda: third.run(held.run_id).get("queued", {}).get("reason") == "budget")
    assert len(fleet.model.requests) == 4
    gate.set()
    assert [stream.done["status"] for stream in (*streams, held)] == ["completed"] * 3
