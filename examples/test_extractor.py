import json
from datetime import date

import pytest

from examples.extractor import extractor
from regie.testing import Harness

SAMPLE_TEXT = "Invoice from Sample Supplies, due 1 March 2027: 3 reams of paper at 12 EUR."


def answer(quantity):
    line = {"description": "Ream of paper", "quantity": quantity, "unit_price": 12}
    return json.dumps({"vendor": "Sample Supplies", "due": "2027-03-01", "currency": "EUR", "lines": [line]})


@pytest.fixture(scope="module")
def harness():
    with Harness(extractor) as harness:
        yield harness


def test_the_output_is_an_invoice(harness):
    harness.script(answer(quantity=3))
    invoice = harness.ask(SAMPLE_TEXT).output
    assert (invoice.due, invoice.lines[0].quantity) == (date(2027, 3, 1), 3)


def test_output_that_breaks_a_bound_is_an_error(harness):
    harness.script(answer(quantity=-3))
    run = harness.ask(SAMPLE_TEXT)
    assert (run.error, run.output) == ("invalid_output", None)
