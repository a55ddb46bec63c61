import pytest

from tests.support.dev import Dev
from tests.support.project import ROOT
from tests.support.terminal import piped

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize(
    ("example", "typed", "shown"),
    [
        ("support.py", "Refund order 1001\ny\n", "Refunded $39.00."),
        ("copilot.py", "Ask billing to refund invoice 501\ny\n", "Refunded $120.00."),
        ("researcher.py", "Scout the library on solar\n", "scout calls search_library"),
        ("extractor.py", "Invoice from Sample Supplies for 3 reams\n", '"vendor": "Sample Supplies"'),
    ],
)
def test_chat_finds_an_example_under_dev(example, typed, shown, tmp_path):
    with Dev(tmp_path, str(EXAMPLES / example)) as dev:
        dev.ready()
        chat = piped(tmp_path, typed)
        assert chat.returncode == 0 and shown in chat.stdout, chat
        elsewhere = piped(tmp_path, "", "--url", f"http://127.0.0.1:{dev.port}")
        assert "needs a key" in elsewhere.stderr  # The key of `dev` never goes to an address that was given.
