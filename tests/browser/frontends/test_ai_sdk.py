"""The real `ai` package, in its versions 6 and 7, in Chromium."""

import json
from pathlib import Path

import pytest

from regie.testing import Call, Fail, Gate, Refuse, Say
from tests.support.samples import made_file
from tests.support.waiting import eventually


@pytest.fixture(scope="module", params=[6, 7], ids="ai {}".format)
def version(request):
    return request.param


@pytest.fixture(scope="module")
def script(version, bundle):
    options = {6: ["--alias:ai=ai6", "--define:KNOWS_RESET_STEP=false"], 7: ["--define:KNOWS_RESET_STEP=true"]}
    return bundle(Path(__file__).with_name("ai_sdk.js").read_text(), *options[version])


class Tab:
    def __init__(self, page, load):
        self.js, self._page, self.reload = page.evaluate, page, load

    def send(self, text):
        self.js("text => void chat.sendMessage({ text })", text)

    def shows(self, text, status="ready"):
        condition = "([text, status]) => answer() === text && chat.status === status"
        self._page.wait_for_function(condition, arg=[text, status])

    def approve(self, approved):
        self._page.wait_for_function("() => chat.status === 'ready' && chat.lastMessage?.role === 'assistant'")
        (id,) = [part["approval"]["id"] for part in self.parts() if part.get("state") == "approval-requested"]
        self.js("answer => chat.addToolApprovalResponse(answer)", {"id": id, "approved": approved, "reason": "Why."})

    def parts(self):
        return self.js("chat.lastMessage.parts")

    def agrees_with_the_server(self):
        """The history is valid for the SDK, and has the messages that the streams built."""

        def outline(messages):
            keys = ("type", "text", "toolCallId", "input")
            return [(one["id"], [[part.get(key) for key in keys] for part in one["parts"]]) for one in messages]

        assert outline(self.js("validated()")) == outline(self.js("chat.messages"))


@pytest.fixture
def open_tab(page, visit, script, tag):
    def opened(api, agent="plain"):
        user = api.browser("ann")

        def load():
            visit(user, script)
            page.evaluate("names => openChat(...names)", [tag, agent])

        load()
        return Tab(page, load)

    return opened


@pytest.fixture
def tab(open_tab, api):
    return open_tab(api)


def test_a_tool_turn(tab, model, tag):
    model.on(tag, ["Let me see. ", Call("echo", text="hi"), Call("mark", label=tag)], "It said hi.")
    tab.send(tag)
    tab.shows("Let me see. It said hi.")
    assert [part["output"] for part in tab.parts() if "toolCallId" in part] == ["hi", {"hidden": True}]
    assert tab.js("toolCalls") == []
    tab.agrees_with_the_server()


@pytest.mark.parametrize(("approved", "state"), [(True, "output-available"), (False, "output-denied")])
def test_an_approval_and_a_denial(tab, fleet, model, tag, approved, state):
    model.on(tag, Call("gated", label=tag), "Noted.")
    tab.send(tag)
    tab.approve(approved)
    tab.shows("Noted.")
    assert (tab.parts()[1]["state"], len(fleet.executions(tag))) == (state, approved)
    assert ("Why." in json.dumps(model.requests[-1].tool_results)) != approved
    tab.agrees_with_the_server()


def test_an_approval_outlives_a_reload_and_goes_with_a_client_tools_result(tab, fleet, model, tag):
    model.on(tag, ["Asking. ", Call("gated", label=tag), Call("locate")], Call("locate"), "In Lyon.")
    tab.send(tag)
    tab.shows("Asking. ")
    tab.reload()
    tab.js("chat.resumeStream()")
    tab.approve(True)
    tab.shows("Asking. In Lyon.")
    assert tab.js("toolCalls") == ["locate", "locate"] and fleet.executions(tag) == ["finished"]
    assert "Lyon" in json.dumps(model.requests[-1].tool_results)
    tab.agrees_with_the_server()


def test_stop_closes_the_model_connection_and_the_chat_goes_on(tab, model, tag):
    model.on(tag, ["Half ", Gate()])
    tab.js("text => void chat.sendMessage({ text }, { body: { regie: { disconnect_grace: 0 } } })", tag)
    tab.shows("Half ", "streaming")
    tab.js("chat.stop()")
    assert model.requests[0].hung_up.wait(20)
    tab.send("go on")
    tab.shows("OK.")
    tab.agrees_with_the_server()


def test_a_cancel_leaves_no_tool_running_on_the_page(tab, fleet, model, tag):
    model.on(tag, Call("gated", label=tag), Call("hold", label=f"{tag}-held"))
    tab.send(tag)
    tab.approve(True)
    eventually(lambda: fleet.executions(f"{tag}-held"))
    tab.js("cancel()")
    tab.shows("")
    assert tab.js("chat.lastMessage.metadata.status") == "cancelled"
    assert [part["state"] for part in tab.parts() if "toolCallId" in part] == ["output-available", "output-error"]


def test_an_approval_is_not_posted_again_when_its_run_is_cancelled_in_the_queue(open_tab, own_fleet, page, tag):
    fleet = own_fleet().up()
    fleet.model.on(tag, ["Asking.", Call("gated", label=tag)])
    api = fleet.api()
    tab = open_tab(api)
    tab.send(tag)
    tab.shows("Asking.")
    fleet.workers[0].kill()
    with page.expect_response("**/plain"):
        tab.approve(True)
    tab.js("cancel()")
    page.wait_for_function("() => chat.status === 'ready' && chat.lastMessage.metadata.status === 'cancelled'")
    assert tab.js("wouldSend(chat)") is False


def test_an_error_and_then_a_regeneration(tab, model, tag):
    model.on(tag, Refuse(401, message="PROVIDER TEXT"), "First.", "Second.")
    tab.send(tag)
    tab.shows("", "error")
    assert tab.js("chat.error.message") == "The model's provider refused this server's credentials."
    for text in ("First.", "Second."):
        tab.js("chat.regenerate()")
        tab.shows(text)
        assert len(model.requests[-1].messages) == 1
        tab.agrees_with_the_server()


def test_an_edit(tab, model):
    for text in ("one", "two"):
        tab.js("text => chat.sendMessage({ text })", text)
    tab.js("chat.sendMessage({ text: 'edited', messageId: chat.messages[0].id })")
    assert (len(model.requests[-1].messages), model.requests[-1].prompt) == (1, "edited")
    tab.agrees_with_the_server()


def test_a_reload_in_mid_answer(tab, model, tag):
    gate = Gate()
    model.on(tag, ["Looking. ", Call("locate")], Say(["Half ", gate, "and half."]))
    tab.send(tag)
    tab.shows("Looking. Half ", "streaming")
    tab.reload()
    tab.js("void chat.resumeStream()")
    tab.shows("Looking. Half ", "streaming")
    gate.set()
    tab.shows("Looking. Half and half.")
    assert (len(model.requests), tab.js("toolCalls")) == (2, [])
    tab.agrees_with_the_server()


def test_a_retried_answer_arrives_by_itself(tab, version, model, tag):
    failing = Gate()
    model.on(tag, Call("echo", text="hi"), Say(["Half an ans", failing, Fail()]), "A whole answer.")
    tab.send(tag)
    tab.shows("Half an ans", "streaming")
    failing.set()
    tab.shows(("Half an ans\n\n[The answer broke off here.]\n\n" if version == 6 else "") + "A whole answer.")
    assert [part["output"] for part in tab.parts() if "toolCallId" in part] == ["hi"]
    if version == 6:
        tab.reload()
    tab.agrees_with_the_server()


def test_a_gateway_that_stops_is_an_error(open_tab, own_fleet, tag):
    fleet = own_fleet().up(gateways=0)
    fleet.gateway("--drain-seconds", 0)
    fleet.model.on(tag, ["Half ", Gate()])
    tab = open_tab(fleet.api())
    tab.send(tag)
    tab.shows("Half ", "streaming")
    fleet.gateways[0].stop()
    tab.shows("Half ", "error")
    assert "before the answer was complete" in tab.js("chat.error.message")


def test_a_file_that_the_model_made_and_one_that_is_lost(tab, model, tag):
    model.on(tag, made_file(model, "totals.csv"))
    tab.send(tag)
    tab.shows("Done.")
    file = tab.parts()[-1]
    assert (file["type"], file["providerMetadata"]["regie"]["name"]) == ("file", "totals.csv")
    assert tab.js("validated()")[0]["metadata"]["omitted"][0]["reason"] == "file_lost"
    tab.agrees_with_the_server()


@pytest.mark.parametrize(("approved", "reloads"), [(True, False), (False, True)])
def test_a_sub_agents_client_tool_and_approval_and_then_the_agents_own(
    open_tab, api, page, fleet, model, tag, approved, reloads
):
    def is_asked_about(label):
        asks = "part.state === 'approval-requested' && part.input.label === label"
        page.wait_for_function(f"label => chat.lastMessage?.parts.some((part) => {asks})", arg=label)

    child = Call("billing", input="Do it").answered_with(Call("locate"), Call("gated", label=tag), "Did it.")
    model.on(tag, [child, Call("gated", label=f"{tag}-own")], "Done.")
    tab = open_tab(api, "lead")
    tab.send(tag)
    is_asked_about(tag)
    assert tab.js("toolCalls") == ["locate"]
    if reloads:
        tab.reload()
        tab.js("validated()")
    tab.approve(approved)
    is_asked_about(f"{tag}-own")
    tab.approve(True)
    tab.shows("Done.")
    *others, childs, own = (part["state"] for part in tab.parts() if "toolCallId" in part)
    assert ({*others, own}, childs) == ({"output-available"}, "output-available" if approved else "output-denied")
    assert (len(fleet.executions(tag)), fleet.executions(f"{tag}-own")) == (approved, ["finished"])
