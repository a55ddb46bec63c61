"""`/console/regie.js`, in Chromium."""

import pytest

from regie.testing import Call, Fail, Gate, Say
from tests.support.waiting import eventually

SET_UP = """async (options) => {
  const { Regie } = await import("/console/regie.js");
  window.regie = new Regie(options);
  window.seen = [];
  window.follow = async (run) => {
    window.run = run;
    for await (const { event } of run) seen.push(event);
    return { ...run, text: run.text };
  };
}"""


def load(page, api, **options):
    page.goto(f"{api.url}/healthz")
    page.evaluate(SET_UP, {"token": api.browser("ada").key, **options})


def begin(page, prompt, until):
    page.evaluate("(prompt) => { window.ending = follow(regie.start(prompt, { agent: 'plain' })) }", prompt)
    eventually(lambda: page.evaluate("run.text") == until)


def ask(page, prompt):
    return page.evaluate("(prompt) => follow(regie.start(prompt, { agent: 'plain' }))", prompt)


def test_a_reset_drops_only_the_text_of_its_turn(page, api, model, tag):
    load(page, api)
    model.on(tag, ["Looking. ", Call("echo", text="hi")], Say(["doomed ", Fail()]), "Zoë said\n\nhi 🎬")
    run = ask(page, tag)
    assert (run["status"], run["text"]) == ("completed", "Looking. Zoë said\n\nhi 🎬")
    assert [part["type"] for part in run["parts"]] == ["text", "tool", "text"]
    assert run["parts"][1]["result"]["content"] == "hi" and run["usage"]["cost_usd"] > 0
    assert "reset" in page.evaluate("seen")


def test_an_approval_continues_the_run_and_a_replay_runs_through_it(page, fleet, api, model, tag):
    load(page, api)
    model.on(tag, Call("gated", label=tag), "Done.")
    paused = ask(page, tag)
    assert (paused["status"], [call["name"] for call in paused["pending"]]) == ("waiting", ["gated"])
    run = page.evaluate("follow(run.confirm([{ id: run.pending[0].id, approve: true }]))")
    assert (run["status"], run["text"], run["pending"]) == ("completed", "Done.", [])
    assert fleet.executions(tag) == ["finished"]
    assert page.evaluate("follow(regie.watch(run.id))") == run


def test_cancel_works_even_before_the_run_has_an_id(page, api, model, tag):
    load(page, api)
    model.on(tag, Gate())
    script = (
        "(prompt) => { const ending = follow(regie.start(prompt, { agent: 'plain' })); run.cancel(); return ending }"
    )
    run = page.evaluate(script, tag)
    assert (run["status"], run["stopReason"]) == ("cancelled", "cancelled")


def test_closing_leaves_the_run_to_its_grace(page, api, model, tag):
    load(page, api)
    model.on(tag, Say(["one ", Gate()]))
    begin(page, tag, until="one ")
    run = page.evaluate("run.close(), ending")
    assert api.await_status(run["id"], "cancelled")["stop_reason"] == "abandoned"


def test_a_refusal_is_thrown_with_its_code(page, api):
    load(page, api)
    caught = "follow(regie.start('hi', { agent: 'nobody' })).catch((error) => [error.name, error.status, error.code])"
    assert page.evaluate(caught) == ["RegieError", 404, "agent_not_found"]


def test_a_lost_response_does_not_start_a_second_run(page, api, model, tag):
    def lose(route):
        route.fetch()
        route.abort()

    load(page, api)
    page.route("**/v1/runs", lose, times=1)
    model.on(tag, "Once.")
    assert ask(page, tag)["text"] == "Once."
    assert len(model.requests) == len(api.get("/v1/runs").json()["data"]) == 1


def test_a_silent_connection_is_replaced(page, api, model, tag):
    load(page, api, silenceSeconds=0.5)
    gate = Gate()
    model.on(tag, Say(["one ", gate, "two"]))
    with page.expect_request("**/events"):
        begin(page, tag, until="one ")
    gate.set()
    assert page.evaluate("ending")["text"] == "one two"


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_a_run_survives_the_end_of_its_gateway(page, own_fleet, ending):
    fleet = own_fleet(disconnect_grace=60).up()
    load(page, fleet.api())
    gate = Gate(ping_every=1)
    fleet.model.script(Say(["one ", "two ", gate, "three"]))
    begin(page, "count", until="one two ")
    getattr(fleet.gateways[0], ending)()
    gate.set()
    fleet.gateway(port=fleet.gateways[0].port)
    run = page.evaluate("ending")
    assert (run["status"], run["text"], len(fleet.model.requests)) == ("completed", "one two three", 1)
    assert page.evaluate("seen").count("run") == 1


def test_it_gives_up_on_a_gateway_that_stays_away(page, fleet, api):
    gateway = fleet.gateway()
    load(page, api.at(gateway), retrySeconds=0.3)
    gateway.stop()
    assert page.evaluate("follow(regie.start('hi')).catch((error) => error.code)") == "unreachable"
