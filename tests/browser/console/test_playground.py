"""The console's playground, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from regie.testing import Call, Fail, Gate, Refuse, Say, Stop, Think
from tests.support.dev import Dev
from tests.support.samples import made_file

SCRIPTED = "A scripted model stands in for Claude"


def say(console, text, agent="plain"):
    console.get_by_label("Agent").select_option(agent)
    console.get_by_label("Message").fill(text)
    console.get_by_role("button", name="Send", exact=True).click()
    return console.locator(".answer").last


def expect_finished(answer):
    expect(answer.get_by_role("link", name="Timeline")).to_be_visible()


def test_the_link_opens_it_and_leaves_no_key_in_the_address(console, admin):
    expect(console.locator(".model")).to_contain_text("claude-")
    expect(console.get_by_text(SCRIPTED)).to_be_hidden()
    assert admin.key not in console.url
    console.get_by_role("button", name="Sign out").click()
    console.reload()
    expect(console.get_by_label("Admin key")).to_be_visible()


def test_only_an_admin_key_signs_in(page, api, admin):
    page.goto(f"{admin.url}/console/")
    for key, outcome in (("nonsensé", "wrong"), (api.key, "not an admin key"), (f" {admin.key} ", "New chat")):
        page.get_by_label("Admin key").fill(key)
        page.keyboard.press("Enter")
        expect(page.get_by_text(outcome)).to_be_visible()


def test_the_link_of_regie_dev_is_ready_to_use_and_says_that_the_model_is_scripted(page, tmp_path):
    with Dev(tmp_path) as dev:
        page.goto(re.search(r"Console +(\S+)", dev.ready().output)[1])
        expect(page.get_by_text(SCRIPTED)).to_be_visible()
        answer = say(page, "What is the weather in Lyon?", agent="demo")
        expect(answer.get_by_role("group", name="get_weather")).to_contain_text("done")


def test_a_chat_shows_markdown_tools_and_cost_also_after_a_reload(console, model, tag):
    text = "## Found\n1. **bold** and *slanted*\n   - `a_b`\n2. two\n\n|x|y|\n|-|-|\n|1|2|\n\n```py\n**raw**\n```"
    model.on(tag, [Think("Hmm."), Call("echo", text="ping")], Say(["doomed", Fail()]), text)
    answer = say(console, tag, agent="thinker")
    for _ in range(2):
        expect_finished(answer)
        shown = {"h4:not(.tool *)": "Found", "ol > li strong": "bold", "em": "slanted", "ol ul code": "a_b"}
        for selector, content in (shown | {"td + td": "2", "pre code": "**raw**", ".thinking p": "Hmm."}).items():
            expect(answer.locator(selector)).to_have_text(content)
        expect(answer).not_to_contain_text("doomed")
        expect(answer.get_by_role("group", name="echo")).to_contain_text(re.compile("done.*Resultping", re.DOTALL))
        expect(answer.locator(".receipt")).to_contain_text(re.compile(r"\$0\.0*[1-9]"))
        expect(console.locator(".threads")).to_contain_text(tag)
        console.reload()


@pytest.mark.parametrize(("button", "state", "executions"), [("Approve", "done", ["finished"]), ("Deny", "denied", [])])
def test_a_gated_call_waits_for_the_operator(console, fleet, model, tag, button, state, executions):
    model.on(tag, Call("gated", label=tag), "Understood.")
    answer = say(console, tag)
    expect(answer).to_contain_text("needs approval")
    console.reload()
    answer.get_by_label("Reason").fill("not today")
    answer.get_by_role("button", name=button).click()
    expect(answer).to_contain_text("Understood.")
    expect(answer.locator(".tool .badge")).to_have_text(state)
    assert fleet.executions(tag) == executions
    assert ("not today" in str(model.requests[-1].tool_results)) == (button == "Deny")


def test_several_pending_calls_are_answered_one_by_one(console, model, tag):
    model.on(tag, [Call("gated", label=tag), Call("locate")], "Both done.")
    answer = say(console, tag)
    answer.get_by_label("What your frontend would answer").fill("Lyon")
    answer.get_by_role("button", name="Approve").click()
    answer.get_by_role("button", name="Send result").click()
    expect(answer).to_contain_text("Both done.")
    assert "Lyon" in str(model.requests[-1].tool_results)


def test_a_call_that_was_answered_elsewhere_shows_what_came_of_it(console, admin, model, tag):
    model.on(tag, Call("gated", label=tag), "Went ahead.")
    answer = say(console, tag)
    expect(answer).to_contain_text("needs approval")
    (run,) = admin.get("/v1/runs").json()["data"]
    admin.confirm(run["id"], {"id": run["pending"][0]["id"], "approve": True}).finish()
    answer.get_by_role("button", name="Deny").click()
    expect(answer).to_contain_text("Went ahead.")


@pytest.mark.parametrize("reply", [Say(["So far ", Gate()]), ["So far ", Call("gated", label="stopped")]])
def test_stop_keeps_the_text_and_the_chat_goes_on(console, model, tag, reply):
    model.on(tag, reply, "Second answer.")
    answer = say(console, tag)
    expect(answer).to_contain_text("So far" if isinstance(reply, Say) else "needs approval")
    console.get_by_role("button", name="Stop", exact=True).click()
    expect(answer).to_contain_text(re.compile("So far.*Stopped", re.DOTALL))
    console.get_by_label("Message").fill(f"{tag} again")
    console.keyboard.press("Enter")
    expect(answer).to_contain_text("Second answer.")
    expect(console.locator(".question")).to_have_text([tag, f"{tag} again"])


def test_a_reload_in_mid_answer_picks_it_up_with_no_second_call(console, model, tag):
    gate = Gate()
    model.on(tag, ["First. ", Call("echo", text="x")], Say(["one ", "two ", gate, "three"]))
    answer = say(console, tag)
    expect(answer).to_contain_text("one two")
    console.reload()
    expect(answer).to_contain_text("one two")
    gate.set()
    expect_finished(answer)
    expect(console.locator(".markdown")).to_have_text(["First.", "one two three"])
    expect(console.locator(".question")).to_have_text([tag])
    assert len(model.requests) == 2


def test_a_queued_question_shows_its_place_and_survives_a_reload(console, admin, tag):
    admin.post(f"/v1/admin/tenants/{admin.tenant}/pause")
    answer = say(console, tag)
    expect(answer).to_contain_text("In the queue")
    console.reload()
    expect(answer).to_contain_text("In the queue")
    admin.post(f"/v1/admin/tenants/{admin.tenant}/resume")
    expect_finished(answer)
    expect(console.locator(".question")).to_have_text([tag])


def test_a_failed_run_says_why(console, model, tag):
    model.on(tag, Refuse(402, "billing_error"))
    expect(say(console, tag).get_by_role("alert")).to_contain_text("out of credit")


def test_html_and_script_links_stay_text(console, admin, model, tag):
    html = '<img src=x onerror="window.ran=1"><script>window.ran=1</script>'
    links = "[a](javascript:window.ran=1) [b](JaVaScRiPt:window.ran=1) [c](data:text/html,x)"
    picture = f"{admin.url}/picture.png"
    model.on(tag, Call("echo", text=html), f"{html} {links} ![picture]({picture})")
    answer = say(console, f"{tag} {html}")
    expect_finished(answer)
    for view in ("playground", "runs"):
        expect(console.locator(f"main.{view} .markdown")).to_have_text(f"{html} a b c picture")
        expect(console.locator(".markdown a")).to_have_attribute("href", picture)
        expect(console.locator("main img, main script")).to_have_count(0)
        if view == "playground":
            answer.get_by_role("link", name="Timeline").click()
    assert console.evaluate("window.ran") is None


def test_the_browser_itself_refuses_html_made_from_a_string(page, admin):
    page.goto(f"{admin.url}/console")
    attempt = "() => { try { document.body.innerHTML = '<b>bold</b>' } catch (error) { return error.name } }"
    assert page.evaluate(attempt) == "TypeError"


def test_a_file_an_omission_and_no_answer_are_shown_also_after_a_reload(console, model, tag):
    model.on(tag, made_file(model, "<b>totals.csv"), [Think("on and on"), Stop("max_tokens")])
    made, silent = console.locator(".answer").first, console.locator(".answer").nth(1)
    expect_finished(say(console, tag))
    console.get_by_label("Message").fill(tag)
    console.get_by_role("button", name="Send", exact=True).click()
    expect_finished(silent)
    for _ in range(2):
        expect(made).to_contain_text(re.compile("file_lost.*<b>totals.csv"))
        expect(silent.get_by_role("alert")).to_contain_text("no_answer")
        with console.expect_download() as download:
            made.get_by_role("button", name="Download").click()
        assert download.value.path().read_text() == "a,b\n"
        console.reload()


def test_an_answer_outlasts_a_double_click_and_a_look_at_another_conversation(console, model, tag):
    gate, hung_up = Gate(), []
    model.on(tag, Say(["one ", gate, "two"]))
    console.get_by_label("Agent").select_option("plain")
    console.get_by_label("Message").fill(tag)
    console.get_by_role("button", name="Send", exact=True).dblclick(delay=50)
    answer = console.locator(".answer").last
    expect(answer).to_contain_text("one")
    console.on("requestfailed", lambda request: hung_up.append(request.url))
    console.get_by_role("link", name="New chat").click()
    expect(console.locator(".answer")).to_have_count(0)
    console.go_back()
    expect(answer).to_contain_text("one")
    assert not [url for url in hung_up if "/v1/runs" in url]
    gate.set()
    expect(answer).to_contain_text("one two")
