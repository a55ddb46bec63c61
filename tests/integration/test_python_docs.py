"""The snippets of the pages on testing and on the Python client, run as they stand."""

import ast
import re
from pathlib import Path

from regie.demo import demo
from regie.testing import Call, Harness

DOCS = Path(__file__).parents[2] / "docs"


def snippets(page):
    source = "\n".join(re.findall(r"^```python\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE))
    return compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


def test_the_tests_of_the_testing_page_pass():
    names = {"__name__": "page"}
    exec(snippets("testing.md"), names)
    tests = [test for name, test in names.items() if name.startswith("test_")]
    assert tests
    for test in tests:
        test()


async def test_the_client_page_talks_to_the_demo_agent(monkeypatch):
    with Harness(demo) as harness:
        harness.script(Call("get_weather", city="Paris"), "Sunny.", "Rainy.", Call("delete_record", id=3), "Deleted.")
        monkeypatch.setenv("REGIE_URL", harness.url)
        monkeypatch.setenv("REGIE_API_KEY", harness.key)
        printed = []
        await eval(snippets("python-client.md"), {"print": lambda *words, **_: printed.extend(map(str, words))})
    assert re.fullmatch(
        r"\[get_weather\] Sunny\. completed Rainy\. user .* assistant Rainy\. Deleted\. 404 agent_not_found",
        " ".join(printed),
    )
