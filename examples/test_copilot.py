import pytest

from examples.copilot import Invoice, copilot
from regie.testing import Call, Harness, Say


@pytest.fixture(scope="module")
def invoices():
    return {7: Invoice("customer-1", 120.0)}


@pytest.fixture(scope="module")
def harness(invoices):
    with Harness(copilot, state=invoices) as harness:
        yield harness


def offered(run):
    return {tool["name"] for tool in run.requests[0].body["tools"]}


def test_a_card_number_passes_in_neither_direction(harness):
    harness.script(Say(["We have 4000 0566 ", "5566 5556 on file."]))
    run = harness.ask("Charge 4242 4242 4242 4242 instead")
    assert run.requests[0].prompt == "Charge [card] instead"
    assert run.text == "We have [card] on file."


def test_a_password_never_reaches_the_model(harness):
    run = harness.ask("My password is sample")
    assert (run.error, run.requests) == ("blocked", [])


def test_only_the_gold_plan_is_offered_a_callback(harness):
    harness.script("Hello.", Call("request_callback", topic="Slow exports"), "We will call you.")
    assert offered(harness.ask("Hello", claims={"plan": "free"})) == {"billing", "memory"}

    run = harness.ask("Call me", claims={"plan": "gold"})
    assert offered(run) == {"billing", "memory", "request_callback"}
    assert run.results == ["An engineer will call within the hour."]


def test_the_specialists_refund_waits_for_a_supervisor(harness, invoices):
    ask_billing = Call("billing", input="Refund invoice 7").answered_with(Call("refund", invoice_id=7), "Refunded.")
    harness.script(ask_billing, "Your money is on its way.")
    run = harness.ask("I was charged twice", user="customer-1")
    assert [(call.name, call.approver) for call in run.pending] == [("refund", "backend")]
    assert not invoices[7].refunded

    run = run.approve()
    assert (run.results, run.text) == (["Refunded."], "Your money is on its way.")
    assert invoices[7].refunded


def test_each_customer_is_remembered_across_threads(harness):
    path = "/memories/customer.md"
    harness.script(Call("memory", command="create", path=path, file_text="Prefers French."), "Entendu.")
    harness.ask("Write to me in French", user="customer-1")

    recall = Call("memory", command="view", path=path)
    harness.script(recall, "Bonjour.", recall, "Hello.")
    assert "Prefers French." in harness.ask("Hello", user="customer-1").results[0]
    assert "does not exist" in harness.ask("Hello", user="customer-2").results[0]
