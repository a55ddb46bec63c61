"""500 runs at once, whose reservations come to many times their budget."""

from collections import Counter
from contextlib import ExitStack, closing

import pytest

from regie.testing import Gate, Say
from tests.support.fleet import Fleet
from tests.support.samples import b64, pdf
from tests.support.waiting import eventually

RUNS, PAGES = 500, 20
ANSWER = Say(["A long answer. " * 100])
LEAST_OUTPUT, PROMPT_TOKEN = 8192 * 25e-6, 6.25e-6
"""Dollars that a call reserves."""
KINDS = {
    "text": {"mode": "stream", "page_tokens": 0, "proxy": False},
    "PDFs": {"mode": "background", "page_tokens": 1500, "proxy": False},
    "PDFs that the provider does not count": {"mode": "background", "page_tokens": 3500, "proxy": True},
}


@pytest.fixture(scope="module", params=KINDS.values(), ids=KINDS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def fleet(kind):
    with Fleet(responder=lambda _: ANSWER, daily_budget_usd=10**5) as fleet:
        fleet.model.behind_proxy = kind["proxy"]
        yield fleet.up()


def question(kind, name):
    """No two share a prefix that could be cached."""
    text = {"type": "text", "text": f"Question {name:>20}"}
    source = {"type": "base64", "media_type": "application/pdf", "data": b64(pdf(name, PAGES))}
    return [{"type": "document", "source": source}, text] if kind["page_tokens"] else [text]


def spend(fleet, kind, share):
    """Runs them on that share of their real cost. Returns the budget, what was spent and how the runs ended."""
    with fleet.api() as other:
        budget = share * RUNS * other.ask(question(kind, other.tenant), agent="thinker").done["usage"]["cost_usd"]
    api, gate = fleet.api(daily_budget_usd=budget), Gate()
    fleet.model.on(api.tenant, *[[gate, ANSWER]] * RUNS)
    with api, ExitStack() as open_responses:
        for number in range(RUNS):
            body = {"input": question(kind, f"{api.tenant} {number}"), "agent": "thinker", "mode": kind["mode"]}
            response = api.send(api.build_request("POST", "/v1/runs", json=body), stream=True)
            open_responses.enter_context(closing(response)).raise_for_status()
        gate.set()
        eventually(lambda: not (now := usage(api))["running"] and not now["queued"], timeout=240)
        now = usage(api)
    assert now["reserved_usd"] == 0
    rows = fleet.sql("SELECT status, error FROM regie_runs WHERE tenant = :tenant", tenant=api.tenant)
    return budget, now["spent_usd"], Counter(error or status for status, error in rows)


def usage(api):
    return api.get("/v1/usage").json()["now"]


def test_all_complete_on_twice_their_cost(fleet, kind):
    budget, spent, endings = spend(fleet, kind, 2)
    assert endings == {"completed": RUNS}
    assert spent == pytest.approx(budget / 2, rel=0.01)


def test_half_their_cost_is_spent_to_within_one_reservation(fleet, kind):
    budget, spent, endings = spend(fleet, kind, 0.5)
    reservation = LEAST_OUTPUT + (PAGES * kind["page_tokens"] + 1000) * PROMPT_TOKEN
    assert budget - reservation <= spent <= 1.02 * budget
    assert endings.keys() == {"completed", "budget_exceeded"} and endings.total() == RUNS
