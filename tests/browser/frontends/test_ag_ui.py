"""The real `@ag-ui/client`, which checks the order and the form of every event, in Chromium."""

import json
from pathlib import Path

import pytest

from regie.testing import Call, Fail, Gate, Refuse, Say


@pytest.fixture(scope="module")
def script(bundle):
    return bundle(Path(__file__).with_name("ag_ui.js").read_text())


@pytest.fixture
def js(page, visit, script, api, tag):
    """Evaluates in a page that has an agent. The client warns of whatever it has to strip from an event."""
    warnings = []
    page.on("console", lambda message: message.type == "warning" and warnings.append(message.text))
    visit(api.browser("ann"), script)
    page.evaluate("id => openAgent(id)", tag)
    yield page.evaluate
    assert warnings == []


def test_a_tool_turn(js, model, tag):
    model.on(tag, ["Let me see.", Call("echo", text="hi")], "It said hi.")
    js("text => send(text)", tag)
    _, calling, result, answer = js("agent.messages")
    assert (calling["content"], result["content"], answer["content"]) == ("Let me see.", "hi", "\n\nIt said hi.")
    assert calling["toolCalls"][0]["function"] == {"name": "echo", "arguments": '{"text":"hi"}'}
    assert js("last.outcome.type") == "success"


@pytest.mark.parametrize("approved", [True, False])
def test_an_approval_and_a_denial(js, fleet, model, tag, approved):
    model.on(tag, Call("gated", label=tag), "Noted.")
    js("text => send(text)", tag)
    (interrupt,) = js("agent.pendingInterrupts")
    assert fleet.executions(tag) == []
    resume = [{"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": approved}}]
    js("resume => agent.runAgent({ resume })", resume)
    assert (js("answer()"), js("agent.pendingInterrupts"), len(fleet.executions(tag))) == ("Noted.", [], approved)
    assert js("agent.messages[2].content") == ('{"hidden":true}' if approved else "The call was denied.")


def test_a_client_tool(js, model, tag):
    model.on(tag, Call("locate"), "In Lyon.")
    js("text => send(text)", tag)
    (call_id,) = js("last.outcome.pendingToolCallIds")
    js("toolCallId => agent.addMessage({ id: 'r', role: 'tool', toolCallId, content: 'Lyon' })", call_id)
    js("agent.runAgent()")
    assert [message.get("content") for message in js("agent.messages")] == [tag, None, "Lyon", "In Lyon."]
    assert "Lyon" in json.dumps(model.requests[-1].tool_results)


def test_stop_closes_the_model_connection_after_the_grace_and_the_thread_goes_on(js, page, model, tag):
    model.on(tag, ["Half ", Gate()])
    js("text => void send(text)", tag)
    page.wait_for_function("() => answer() === 'Half '")
    js("agent.abortRun()")
    assert model.requests[0].hung_up.wait(30)
    js("send('go on')")
    assert js("answer()") == "Half OK."


def test_a_cancel_is_not_a_success(js, page, api, model, tag):
    model.on(tag, ["Half ", Gate()])
    js("text => void send(text)", tag)
    page.wait_for_function("() => answer() === 'Half '")
    api.cancel(api.get("/v1/runs").json()["data"][0]["id"])
    page.wait_for_function("() => last.outcome?.type === 'cancelled'")


def test_an_error(js, model, tag):
    model.on(tag, Refuse(401, message="PROVIDER TEXT"), "Better.")
    js("text => send(text)", tag)
    assert js("[last.type, last.code]") == ["RUN_ERROR", "model_auth"] and "PROVIDER" not in js("last.message")
    js("agent.runAgent()")
    assert (js("answer()"), len(model.requests[-1].messages)) == ("Better.", 1)


def test_a_retried_answer_arrives_by_itself_and_leaves_all_else_as_it_was(js, page, model, tag):
    gate = Gate()
    js("send('hello')")
    model.on(tag, ["Looking.", Call("echo", text="hi")], Call("echo", text="ho"), Say(["Half", gate, Fail()]), "Whole.")
    js("text => void send(text)", tag)
    page.wait_for_function("() => answer().endsWith('Half')")
    *before, _ = js("agent.messages")
    gate.set()
    page.wait_for_function("() => !agent.isRunning")
    *after, answer = js("agent.messages")
    assert (len(after), after) == (7, before)
    assert (js("last.outcome.type"), answer["content"].strip()) == ("success", "Whole.")


def test_a_sub_agents_approval_and_then_the_agents_own(js, model, tag):
    child = Call("billing", input="Do it").answered_with(Call("gated", label=tag), "Did it.")
    model.on(tag, [child, Call("gated", label=f"{tag}-own")], "Done.")
    js("id => openAgent(id, 'lead')", tag)
    js("text => send(text)", tag)
    for label in (tag, f"{tag}-own"):
        (interrupt,) = js("agent.pendingInterrupts")
        calls = js("agent.messages.flatMap((message) => message.toolCalls ?? [])")
        (call,) = [call for call in calls if call["id"] == interrupt["toolCallId"]]
        assert json.loads(call["function"]["arguments"]) == {"label": label}
        resume = [{"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": True}}]
        js("resume => agent.runAgent({ resume })", resume)
    results = js("agent.messages.flatMap((message) => message.toolCallId ?? [])")
    assert (js("answer()"), sorted(results)) == ("Done.", sorted(call["id"] for call in calls))
