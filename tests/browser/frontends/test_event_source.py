"""Chromium's own `EventSource`, and the cookie that it depends on."""

import pytest

from regie.testing import Gate, Say
from tests.support.waiting import eventually

LISTEN = """url => {
  Object.assign(window, { text: "", dones: 0, source: new EventSource(url, { withCredentials: true }) });
  source.addEventListener("text", ({ data }) => (text += JSON.parse(data).text));
  source.addEventListener("done", () => dones++);
}"""
CLOSED = "() => source.readyState === EventSource.CLOSED"


def sign_in(page, user):
    page.context.add_cookies([{"name": "regie_token", "value": user.key, "url": user.url}])


def test_it_survives_the_death_of_its_gateway_and_stops_after_done(page, visit, own_fleet, tag):
    fleet = own_fleet(default_agent="plain", disconnect_grace=60, max_disconnect_grace=60).up()
    before, during, after = "One \u2028é\n\n", "data: two 🎬 ", "three."
    killed, back = Gate(), Gate()
    fleet.model.on(tag, Say([before, killed, during, back, after]))
    user = fleet.api().browser("ann")
    visit(user)
    sign_in(page, user)

    page.evaluate(LISTEN, f"/agent/stream?q={tag}")
    page.wait_for_function("expected => text === expected", arg=before)
    fleet.gateways[0].kill()
    killed.set()
    assert back.reached.wait(20)
    fleet.gateway(port=fleet.gateways[0].port)
    page.wait_for_function("expected => text === expected", arg=before + during)
    back.set()

    page.wait_for_function(CLOSED)
    assert page.evaluate("[text, dones]") == [before + during + after, 1]
    assert len(fleet.model.requests) == 1


@pytest.mark.parametrize(
    "attempt",
    [
        "url => void new EventSource(url, { withCredentials: true })",
        "url => void fetch(url, { credentials: 'include', mode: 'no-cors', referrerPolicy: 'no-referrer' })"
        ".catch(() => {})",
        "url => void (new Image().src = url)",
        "url => void (location.href = url)",
    ],
    ids=["EventSource", "fetch", "image", "link"],
)
def test_a_page_on_another_origin_cannot_start_a_run_with_the_cookie(page, visit, fleet, api, model, tag, attempt):
    """The other origin differs only by its port, so the browser does send the cookie."""
    user = api.browser("ann")
    sign_in(page, user)
    url = f"{user.url}/agent/stream?q={tag}"
    visit(user.at(fleet.gateways[1]))
    statuses = []
    wire = page.context.new_cdp_session(page)  # The page itself is not told the status of a blocked response.
    wire.on("Network.responseReceivedExtraInfo", lambda response: statuses.append(response["statusCode"]))
    wire.send("Network.enable")
    page.evaluate(attempt, url)
    eventually(lambda: wire.send("Network.enable") is not None and 403 in statuses)
    assert api.get("/v1/runs").json()["data"] == model.requests == []

    visit(user)
    page.evaluate(LISTEN, url)
    page.wait_for_function("() => dones && text === 'OK.'")


def test_a_listed_origin_can(page, visit, fleet, api, own_fleet):
    site = api.browser("ann")
    user = own_fleet(default_agent="plain", cors_origins=site.url).up().api().browser("ann")
    sign_in(page, user)
    visit(site)
    page.evaluate(LISTEN, f"{user.url}/agent/stream?q=hello")
    page.wait_for_function(CLOSED)
    assert page.evaluate("[text, dones]") == ["OK.", 1]
