"""The console's pages for operations, in Chromium."""

import re

from playwright.sync_api import expect

from regie.testing import Call, Gate, Refuse, Say
from tests.support.fleet import AGENTS


def go(console, page):
    console.get_by_role("navigation").get_by_role("link", name=page).click()


def cell(console, row, column):
    return console.get_by_role("row").filter(has_text=row).locator(f"[data-label='{column}']")


def test_a_backlog_builds_and_drains(page, own_fleet):
    gate = Gate(ping_every=1)
    fleet = own_fleet(responder=lambda _: [gate, "OK."]).up(1, 1, AGENTS, "--max-runs", 2)
    admin = fleet.api(role="admin")
    page.goto(f"{admin.url}/console#key={admin.key}")
    go(page, "Operations")
    expect(page.get_by_text("No queue is backing up")).to_be_visible()

    for _ in range(7):
        admin.submit("work", mode="background")
    expect(page.locator(".verdict")).to_have_text("plain has 5 runs in its queue. Every slot is taken: add workers.")
    expect(cell(page, "plain", "Queued")).to_have_text("5")
    expect(cell(page, "plain", "Running")).to_have_text("2")
    expect(page.get_by_role("region", name="Workers and gateways")).to_contain_text("2 of 2 slots")

    gate.set()
    expect(cell(page, "plain", "Queued")).to_have_text("0")
    expect(page.get_by_role("region", name="Throughput").locator("strong")).to_have_text("7")

    fleet.gateways[0].kill()
    expect(page.get_by_text("may be out of date")).to_be_visible()
    fleet.gateway(port=fleet.gateways[0].port)
    expect(page.get_by_text("may be out of date")).to_be_hidden()


def test_an_agent_is_paused_and_resumed(console, api, tag):
    go(console, "Operations")
    console.get_by_role("button", name="Pause thinker").click()
    expect(cell(console, "thinker", "State")).to_have_text("paused")
    run = api.submit(tag, agent="thinker", mode="background").json()
    expect(cell(console, "thinker", "Queued")).to_have_text("1")
    console.get_by_role("button", name="Resume thinker").click()
    api.await_status(run["id"], "completed")


def test_a_tenant_is_paused_and_its_queue_cancelled(console, fleet, tag):
    with fleet.api(tag, max_queued=4) as api:
        go(console, "Tenants")
        console.get_by_label("Find a tenant").fill(tag.upper())
        console.get_by_role("button", name=f"Pause {tag}").click()
        expect(cell(console, tag, "Tenant")).to_contain_text("paused")
        for _ in range(3):
            api.submit("work", mode="background")
        expect(cell(console, tag, "Queued")).to_have_text("3 of 4")

        console.get_by_role("link", name=tag).click()
        console.get_by_role("button", name="Cancel all matching").click()
        console.get_by_role("button", name="Cancel them").click()
        expect(console.get_by_role("alert")).to_have_text("Cancelled 3 runs.")
        expect(cell(console, tag, "Status")).to_have_text(["cancelled"] * 3)

        go(console, "Tenants")
        console.get_by_role("button", name=f"Resume {tag}").click()
        assert api.ask("work").done["status"] == "completed"


def test_a_run_is_found_and_cancelled(console, api, model, tag):
    model.on(tag, Say(["half", Gate()]))
    api.ask("another run")
    stream = api.acting_for("<b>ada</b>").start(tag)
    go(console, "Runs")
    console.get_by_label("Tenant").fill(api.tenant)
    console.keyboard.press("Enter")
    console.get_by_label("Status").select_option("running")
    console.reload()
    expect(cell(console, api.tenant, "User")).to_have_text(["<b>ada</b>"])

    for answer in ("Go back", "Cancel the run"):
        assert api.run(stream.run_id)["status"] == "running"
        console.get_by_role("button", name="Cancel", exact=True).click()
        console.get_by_role("button", name=answer).click()
    expect(console.get_by_text("No run matches")).to_be_visible()
    assert stream.done["status"] == "cancelled"


def test_a_failure_leads_to_its_timeline(console, api, model, tag):
    model.on(tag, Call("echo", text="hi"), Refuse(401))
    run_id = api.ask(tag).run_id
    go(console, "Operations")
    console.get_by_role("region", name="Recent failures").locator(f"a[href$='{run_id}']").click()
    expect(console.locator(".verdict")).to_contain_text("refused this server's credentials")
    steps = "Queued.*Taken by worker-.*turn 1.*Tool started: echo.*Tool finished: echo.*turn 2.*Failed: model_auth"
    expect(console.get_by_role("region", name="Timeline")).to_contain_text(re.compile(steps))


def test_a_timeline_shows_a_takeover_as_it_happens(page, own_fleet):
    fleet = own_fleet(lease_seconds=2, responder=lambda _: Gate()).up()
    admin = fleet.api(role="admin")
    run_id = admin.submit("work", mode="background").json()["id"]
    page.goto(f"{admin.url}/console#key={admin.key}")
    go(page, "Runs")
    page.get_by_label("Go to a run id").fill(f" {run_id} ")
    page.keyboard.press("Enter")
    timeline = page.get_by_role("region", name="Timeline")
    expect(timeline).to_contain_text("Model turn 1")
    fleet.workers[0].kill()
    expect(timeline).to_contain_text("Takeover: its worker died")


def test_the_theme_follows_the_system_until_it_is_switched(console):
    light, dark, body = "rgb(246, 245, 242)", "rgb(17, 17, 19)", console.locator("body")
    expect(body).to_have_css("background-color", light)
    console.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", dark)
    console.get_by_role("button", name="Switch theme").click()
    console.reload()
    expect(body).to_have_css("background-color", light)


def test_every_page_fits_a_phone(console, api, tag):
    console.set_viewport_size({"width": 360, "height": 740})
    api.acting_for("a-long-name" * 20).ask(tag)
    overflow = "[...document.querySelectorAll('html, main, .table')].some((one) => one.scrollWidth > one.clientWidth)"
    for page, loaded in (("Operations", ".plot"), ("Runs", "td"), ("Tenants", "td"), ("Playground", ".welcome")):
        go(console, page)
        expect(console.locator(f"main.{page.lower()} {loaded}").first).to_be_visible()
        assert not console.evaluate(overflow), page


def test_a_bulk_cancel_has_the_filter_that_was_still_being_typed(console, fleet, tag):
    with fleet.api(tag) as api, fleet.api(f"{tag}-other") as other:
        waiting = []
        for tenant in (api, other):
            fleet.model.on(tag, Call("gated", label=tag))
            waiting.append(tenant.ask(tag).run_id)
        go(console, "Runs")
        console.get_by_label("Status").select_option("waiting")
        expect(console.get_by_role("button", name="Cancel all matching")).to_be_visible()
        console.get_by_role("searchbox", name="Tenant").press_sequentially(tag)
        console.get_by_role("button", name="Cancel all matching").click()
        expect(console.get_by_role("dialog")).to_contain_text(f"status waiting, tenant {tag}.")
        console.get_by_role("button", name="Cancel them").click()
        api.await_status(waiting[0], "cancelled")
        assert other.run(waiting[1])["status"] == "waiting"
