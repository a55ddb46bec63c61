"""The recipes of docs/clients.md, taken from the page and run against the demo agent, from another origin."""

import json
import os
import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from regie.testing import Call, Gate, Say
from tests.support.fleet import Fleet
from tests.support.project import ROOT

PAGE = (ROOT / "docs/clients.md").read_text()
RENDER = """
import { createRoot } from "react-dom/client";
createRoot(document.querySelector("main")).render(<Chat gateway={gateway} token={token} id="chat" />);
"""
expect.set_options(timeout=20_000)


def recipe(heading):
    return re.search(rf"^## {heading}\n.*?^```\w+\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)[1]


@pytest.fixture(scope="module")
def site(shared_fleet):
    return shared_fleet.gateways[0].url


@pytest.fixture(scope="module")
def demo(site):
    with Fleet(responder=lambda _: "It is noon.", cors_origins=site) as fleet:
        yield fleet.up(1, 1, "regie.demo")


@pytest.fixture
def user(demo):
    with demo.api() as api:
        return api.browser("ann")


@pytest.fixture
def run_in_page(page, visit, site, user):
    page.on("dialog", lambda dialog: dialog.accept())
    return lambda script: visit(user, script, origin=site)


def shell(demo, *command):
    api = demo.api()
    environment = os.environ | {"URL": api.url, "KEY": api.key, "NO_PROXY": "127.0.0.1"}
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_curl(demo):
    stream, _, rest = shell(demo, "sh", "-ec", recipe("curl")).rpartition("\n\n")
    run, token = json.loads(f"[{rest.replace('}{', '},{')}]")
    assert "event: text" in stream and "event: done" in stream
    assert (run["text"], run["thread_id"]) == ("It is noon.", "t1") and token["token"]


def test_python(demo):
    assert shell(demo, sys.executable, "-c", recipe("Python")).endswith("\nIt is noon.\n")


def test_event_source(page, run_in_page):
    run_in_page(recipe("EventSource"))
    expect(page.locator("output")).to_have_text("It is noon.")


@pytest.mark.parametrize("heading", ["fetch", "AG-UI"])
def test_an_approval(page, run_in_page, bundle, demo, heading):
    demo.model.on("Delete", Call("delete_record", id=2), "Deleted.")
    run_in_page(bundle(recipe(heading)))
    expect(page.locator("output")).to_have_text("Deleted.")
    assert "denied" not in json.dumps(demo.model.requests[-1].tool_results)


def test_use_chat_approves_reloads_and_stops(page, run_in_page, bundle, demo):
    script, gate = bundle(recipe("useChat") + RENDER, "--jsx=automatic"), Gate()
    demo.model.on("Delete", Call("delete_record", id=1), Say(["It is ", gate, "gone", Gate()]))
    with page.expect_response("**/chat/stream"):
        run_in_page(script)
    page.locator("input").fill("Delete record 1")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator("p")).to_have_text(["Delete record 1", "It is"])

    run_in_page(script)
    gate.set()
    expect(page.locator("p")).to_have_text(["Delete record 1", "It is gone"])
    page.get_by_role("button", name="Stop").click()
    assert demo.model.requests[-1].hung_up.wait(20)
    run_in_page(script)
    expect(page.locator("p")).to_have_text(["Delete record 1", "It is gone"])


def test_a_page_follows_a_thread(page, run_in_page, demo, user):
    demo.model.on("Delete", Call("delete_record", id=2), "Deleted.")
    paused = user.ask("Delete record 2", agent="demo", thread_id="t3")
    run_in_page(recipe("Following a thread"))
    expect(page.locator("output")).to_have_text("waiting:")
    user.confirm(paused.run_id, {"id": paused.of("tool_use")[0]["id"], "approve": True}).finish()
    expect(page.locator("output")).to_have_text("completed: Deleted.")
    user.ask("And the time?", agent="demo", thread_id="t3")
    expect(page.locator("output")).to_have_text("completed: It is noon.")


def test_use_chat_shows_what_was_decided_elsewhere(page, run_in_page, bundle, demo, user):
    demo.model.on("Remove", Call("delete_record", id=1), "Removed.")
    paused = user.ask("Remove record 1", agent="demo", thread_id="chat")
    run_in_page(bundle(recipe("useChat") + RENDER, "--jsx=automatic"))
    expect(page.get_by_role("button", name="Approve")).to_be_visible()
    user.confirm(paused.run_id, {"id": paused.of("tool_use")[0]["id"], "approve": True}).finish()
    expect(page.locator("p")).to_have_text(["Remove record 1", "Removed."])
    user.ask("And the time?", agent="demo", thread_id="chat")
    expect(page.locator("p")).to_have_text(["Remove record 1", "Removed.", "And the time?", "It is noon."])
