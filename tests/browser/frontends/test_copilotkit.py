"""CopilotKit's own client, running the recipe of docs/clients.md in Chromium."""

import json
import re

from playwright.sync_api import expect

from regie.testing import Call
from tests.support.project import ROOT

RECIPE = re.search(r"^## CopilotKit\n.*?^```js\n(.*?)^```", (ROOT / "docs/clients.md").read_text(), re.M | re.S)[1]
NO_TELEMETRY = '--define:process.env.COPILOTKIT_TELEMETRY_DISABLED="true"'


def test_it_runs_a_frontend_tool_and_shares_its_context(page, visit, bundle, api, model):
    user, elsewhere = api.browser("ann"), []
    page.route(lambda url: not url.startswith(user.url), lambda route: (elsewhere.append(route.request), route.abort()))
    model.on("Name this page", Call("page_setTitle", title="Invoice"), "Named.")
    visit(user, bundle(RECIPE, NO_TELEMETRY))
    expect(page.locator("output")).to_have_text("Named.", timeout=20_000)

    first, second = model.requests
    (offered,) = (tool for tool in first.body["tools"] if tool["name"] == "page_setTitle")
    assert offered["input_schema"]["properties"] == {"title": {"type": "string"}}
    assert "Invoice 42" in json.dumps(first.messages) and "dark" in json.dumps(first.messages)
    assert page.title() == "Invoice" and "The title is now Invoice." in json.dumps(second.tool_results)
    assert elsewhere == []
