import pytest

from examples.support import Order, support
from regie.testing import Call, Harness


@pytest.fixture
def orders():
    return {7: Order("customer-1", "Sample kettle", 39.0)}


@pytest.fixture
def harness(orders):
    with Harness(support, state=orders) as harness:
        yield harness


def test_a_refund_waits_for_approval(harness, orders):
    harness.script(Call("refund", order_id=7), "Your money is on its way.")
    run = harness.ask("Refund order 7", user="customer-1", claims={"plan": "gold"})
    assert "gold plan" in run.requests[0].prompt
    assert (run.status, orders[7].status) == ("waiting", "delivered")

    run = run.approve()
    assert run.results == ["Refunded $39.00."]
    assert (run.status, orders[7].status) == ("completed", "refunded")


def test_a_denied_refund_does_not_happen(harness, orders):
    harness.script(Call("refund", order_id=7), "I have left it as it is.")
    run = harness.ask("Refund order 7", user="customer-1").deny("I will keep it.")
    assert "I will keep it." in run.results[0]
    assert orders[7].status == "delivered"


def test_another_customers_order_is_out_of_reach(harness):
    harness.script(Call("track", order_id=7), "I cannot find that order.")
    assert harness.ask("Track order 7", user="customer-2").results == ["This customer has no order 7."]
