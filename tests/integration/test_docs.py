"""The Python snippets of the docs, run as they stand, and the links between pages."""

import ast
import re

import pytest

from regie import Agent
from regie.demo import demo
from regie.testing import Call, Harness
from tests.support.docs import snippets
from tests.support.project import ROOT


def program(page):
    return compile("\n".join(snippets(f"docs/{page}", "python")), page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


def agent_named(name):
    (source,) = [
        one
        for page in ("README.md", "docs/agents.md", "docs/memory.md")
        for one in snippets(page, "python")
        if f"{name} = Agent(" in one
    ]
    names = {"__name__": "page"}
    exec(source, names)
    assert isinstance(names[name], Agent)
    return names[name]


@pytest.mark.parametrize(
    ("name", "replies", "results"),
    [
        ("support", [Call("refund", order_id=7), "Done."], ["Order 7 is refunded."]),
        (
            "shop",
            [[Call("check_stock", product="headphones"), Call("discontinue", product="microphone")], "Done."],
            ["12", "Removed for ana."],
        ),
        ("analyst", [Call("build_report"), "Done."], ["The report is ready."]),
        ("extractor", ['{"vendor": "Acme", "total": 3}'], []),
        ("helper", [Call("add", a=1, b=2), "Done."], [[{"type": "text", "text": "3"}]]),
        ("cook", [Call("note_allergy", food="nuts"), "Done."], ["Noted."]),
        ("researcher", ["Done."], []),
    ],
)
def test_the_agents_in_the_docs_work(monkeypatch, name, replies, results):
    monkeypatch.chdir(ROOT / "tests" / "support")  # Where mcp_server.py is.
    with Harness(agent_named(name)) as harness:
        harness.script(*replies)
        run = harness.ask("Go", user="ana")
        run = run.approve() if run.pending else run
    assert (run.status, run.results) == ("completed", results)


def test_the_hooks_and_the_sub_agent_in_the_docs_work():
    policy, tailored = ({} for _ in range(2))
    for source, names in zip(snippets("docs/hooks.md", "python"), (policy, tailored), strict=True):
        exec(source, names)
    exec(program("sub-agents.md"), team := {})
    with Harness(policy["agent"]) as harness:
        harness.script("Project Falcon.")
        run = harness.ask("Mine is 4111111111111111.")
        assert (run.text, run.requests[0].prompt) == ("a future product.", "Mine is [card].")
    assert tailored["agent"].depends_on_context and team["support"].sub_agents == [team["billing"]]


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_tests_of_the_testing_page_pass():
    names = {"__name__": "page"}
    exec(program("testing.md"), names)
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
        await eval(program("python-client.md"), {"print": lambda *words, **_: printed.extend(map(str, words))})
    assert re.fullmatch(
        r"\[get_weather\] Sunny\. completed Rainy\. user .* assistant Rainy\. Deleted\. 404 agent_not_found",
        " ".join(printed),
    )
