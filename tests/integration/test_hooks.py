"""The author's code around a run: hooks, and what an agent chooses by the Context."""

import json

import pytest

from regie import Agent, Hooks
from regie.testing import Call, Say, Stall, Think
from tests.support.api import problem
from tests.support.leaks import everything_stored
from tests.support.samples import b64, pdf
from tests.support.waiting import eventually


def document(title):
    return {"type": "document", "title": title, "source": {"type": "base64", "data": b64(pdf())}}


def sent(model):
    return json.dumps([request.body for request in model.requests])


def test_what_on_input_replaces_or_blocks_is_kept_nowhere(api, fleet, model, tag):
    secret = f"CARD-{int(tag, 16)}"
    first = api.ask(f"My card is {secret}. " + "padding " * 10_000, agent="guarded", thread_id=tag, store=True)
    blocked = api.ask(f"wire me {secret}", agent="guarded", thread_id=tag)
    broken = api.ask(f"break {secret}", agent="guarded", store=True)
    assert [first.done["status"], blocked.reason, broken.reason] == ["completed", "blocked", "internal"]
    assert api.run(blocked.run_id)["error"] == {"reason": "blocked", "message": "I cannot help with that."}
    assert api.ask("next", agent="guarded", thread_id=tag).done["status"] == "completed"
    thread = api.thread(tag)
    assert thread["title"].startswith("My card is [card]. padding") and len(thread["messages"]) == 4
    assert secret.encode() not in everything_stored(fleet) and secret not in sent(model) and "[card]" in sent(model)


def test_a_run_that_ends_before_its_message_has_passed_keeps_none(api, fleet, tag):
    secret = f"CARD-{int(tag, 16)}"
    stream = api.start(f"{secret} wait for {tag}", agent="guarded", thread_id=tag)
    eventually(lambda: fleet.executions(tag))
    assert api.get("/v1/threads").json()["data"][0]["title"] == ""
    api.cancel(stream.run_id)
    assert api.thread(tag)["messages"] == [] and secret.encode() not in everything_stored(fleet)


@pytest.mark.parametrize("edit", ["wire me", "break", "wait for {}"])
def test_an_edit_that_does_not_pass_rewinds_nothing(api, fleet, model, tag, edit):
    def questions():
        return [message["text"] for message in api.thread(tag)["messages"] if message["role"] == "user"]

    thread = {"agent": "guarded", "thread_id": tag}
    first, second = (api.ask(text, **thread).run_id for text in ("one", "two"))
    refused = api.start(edit.format(tag), rewind_to=first, **thread)
    if "wait" in edit:
        eventually(lambda: fleet.executions(tag))
        assert questions()[:2] == ["one", "two"]
        api.cancel(refused.run_id)
    assert refused.finish().done["status"] != "completed" and questions() == ["one", "two"]
    api.ask("instead", rewind_to=second, **thread)
    assert questions() == ["one", "instead"]
    assert [message["content"][0]["text"] for message in model.requests[-1].messages[::2]] == ["one", "instead"]


def test_the_title_and_the_context_of_a_document_pass_on_input(api, fleet, model, tag):
    secret, thread = f"CARD-{int(tag, 16)}", {"agent": "guarded", "thread_id": tag}
    api.ask([document(f"{secret}.pdf") | {"context": f"Of {secret}"}], **thread)
    block = model.requests[0].messages[0]["content"][0]
    assert (block["title"], block["context"]) == ("[card].pdf", "Of [card]")
    assert api.ask([document(f"wire me {secret}")], **thread).reason == "blocked"
    assert secret.encode() not in everything_stored(fleet)


DENIED = "The call was denied and did not run."


@pytest.mark.parametrize(
    ("decision", "told"),
    [
        ({"approve": False, "reason": "Not CARD-1"}, f"{DENIED} Reason: Not [card]"),
        ({"approve": False, "reason": "wire me CARD-1"}, DENIED),
        ({"approve": False, "reason": "break CARD-1"}, DENIED),
        ({"result": "It is CARD-1"}, "It is [card]"),
        ({"result": '{"CARD-1": ["\\u0043ARD-1", 2]}'}, '{"[card]":["[card]",2]}'),
        ({"result": [{"type": "text", "text": "CARD-1"}]}, [{"type": "text", "text": "[card]"}]),
        ({"result": "wire me CARD-1"}, "I cannot help with that."),
        ({"result": "break CARD-1"}, "The tool failed with ZeroDivisionError."),
    ],
)
def test_a_denials_reason_and_a_client_tools_result_pass_on_input(api, model, tag, decision, told):
    model.on(tag, Call("ask_page"))
    paused = api.ask(tag, agent="guarded_asker")
    (call,) = paused.of("confirm_required")[0]["calls"]
    assert api.confirm(paused.run_id, {"id": call["id"], **decision}).finish().done["status"] == "completed"
    assert model.requests[-1].tool_results[0]["content"] == told


def test_a_reason_that_was_never_screened_does_not_reach_a_later_run(api, fleet, model, tag):
    model.on(tag, Call("ask_page"))
    paused = api.ask(tag, agent="guarded_asker", thread_id=tag)
    (call,) = paused.of("confirm_required")[0]["calls"]
    rest = api.confirm(paused.run_id, {"id": call["id"], "approve": False, "reason": f"CARD-1 wait for {tag}"})
    eventually(lambda: fleet.executions(tag))
    api.cancel(paused.run_id)
    rest.finish()
    api.ask("next", agent="guarded_asker", thread_id=tag)
    assert DENIED in sent(model) and "CARD-1" not in sent(model)


def test_the_model_learns_that_a_new_message_denied_its_call(api, model, tag):
    model.on(tag, Call("ask_page"))
    for text in (tag, "next"):
        api.ask(text, agent="guarded_asker", thread_id=tag)
    assert f"{DENIED} Reason: The user sent a new message instead." in sent(model)


def test_on_input_sees_the_attachments(api, tag):
    assert api.ask([document("virus.pdf")], agent="guarded", thread_id=tag).reason == "blocked"
    assert api.ask([document("fine.pdf")], agent="guarded", thread_id=tag).done["status"] == "completed"
    assert problem(api.submit("x" * 1_100_000, agent="guarded")) == (413, "body_too_large")


def test_no_viewer_gets_what_on_output_removes_even_across_deltas(api, model, tag):
    model.on(tag, [Think("Say SECRET-WORD."), Say(["It is SEC", "RET-W", "ORD."]), Call("echo", text="x")], "Bye.")
    stream = api.ask(tag, agent="guarded", thread_id=tag)
    assert stream.text == api.run(stream.run_id)["text"] == "It is [removed].\n\nBye."
    assert api.thread(tag)["messages"][1]["text"] == stream.text
    assert stream.of("thinking") == [{"text": "Say [removed]."}]
    seen = [stream.events, api.events(stream.run_id).finish().events, api.thread(tag)]
    assert "SECRET" not in json.dumps([*seen, api.get(f"/v1/ai-sdk/guarded/{tag}").json()])


@pytest.mark.parametrize(("words", "reason"), [("FORBIDDEN", "blocked"), ("break", "internal")])
def test_an_on_output_that_raises_lets_nothing_through_and_the_call_is_billed(api, model, tag, words, reason):
    model.on(tag, [words, Call("echo", text="x")])
    stream = api.ask(tag, agent="guarded", thread_id=tag)
    assert (stream.reason, stream.of("text"), stream.of("tool_use")) == (reason, [], [])
    assert stream.done["usage"]["cost_usd"] > 0 and not stream.done["usage"]["estimated"]
    assert words not in json.dumps([api.thread(tag), api.run(stream.run_id)])


def test_held_text_is_not_kept_by_a_cancel(api, model, tag):
    model.on(tag, Say(["SECRET-WORD ", Stall()]))
    stream = api.start(tag, agent="guarded", thread_id=tag)
    eventually(lambda: model.requests)
    assert api.cancel(stream.run_id)["text"] == "" and "SECRET" not in json.dumps(api.thread(tag))


@pytest.mark.parametrize("field", ["cited_text", "title", "url", None])
def test_citations_are_dropped_if_on_output_would_change_one(api, model, tag, field):
    page = {"type": "web_search_result_location", "url": "https://example.com/", "title": "T", "cited_text": "c"}
    model.on(tag, Say("In May.", citations=[page | {field: "SECRET-WORD"} if field else page]))
    stream, kept = api.ask(tag, agent="guarded", thread_id=tag), [] if field else [page]
    (block,) = api.thread(tag)["messages"][1]["content"]
    assert stream.text == block["text"] == "In May."
    assert [event["citation"] for event in stream.of("citation")] == block.get("citations", []) == kept


@pytest.mark.parametrize("written", ["SECRET-WORD", r"SECRET\u002dWORD"])
def test_structured_output_passes_on_output_decoded(api, model, tag, written):
    model.on(tag, f'{{"vendor": "{written}", "total": 1}}')
    assert api.ask(tag, agent="guarded_extractor").of("result") == [{"output": {"vendor": "[removed]", "total": 1}}]


def test_hooks_wrap_a_tool_in_order_and_may_change_or_block_its_call(api, fleet, model, tag):
    model.on(tag, [Call("echo", text=text) for text in ("x", "swap", "no")] + [Call("explode", how="bug")])
    stream = api.ask(tag, agent="guarded")
    results = [(result["content"], result.get("is_error", False)) for result in model.requests[-1].tool_results]
    assert results == [
        ("<(x)>", False),
        ("<(swapped)>", False),
        ("Not that.", True),
        ("The tool failed with KeyError.", True),
    ]
    assert model.requests[-1].messages[1]["content"][1]["input"] == {"text": "swap"}
    assert fleet.executions(stream.run_id) == ["KeyError in explode"]


def test_a_cancel_reaches_a_tool_inside_a_plain_hook(api, fleet, model, tag):
    model.on(tag, Call("hold", label=tag))
    stream = api.start(tag, agent="guarded")
    eventually(lambda: fleet.executions(tag))
    api.cancel(stream.run_id)
    eventually(lambda: fleet.executions(tag) == ["started", "cancelled"])


def test_what_depends_on_the_context_is_chosen_once_for_a_run(api, fleet, model, tag):
    model.on(tag, Call("list_files"), Call("gated", label=tag))
    claims = {"plan": "gold", "model": "claude-haiku-4-5"}
    paused = api.ask([document("a.pdf"), {"type": "text", "text": tag}], agent="tailored", claims=claims)
    (call,) = paused.of("confirm_required")[0]["calls"]
    rest = api.confirm(paused.run_id, {"id": call["id"], "approve": True}).finish()
    first, _, last = (request.body for request in model.requests)
    assert [first[name] for name in ("system", "tools", "model")] == [last["system"], last["tools"], "claude-haiku-4-5"]
    assert fleet.executions(paused.run_id) == ["asked"] and "For gold" in first["system"][0]["text"]
    assert json.loads(paused.of("tool_result")[0]["content"]) == [f"a.pdf application/pdf {len(pdf())} True"]
    assert rest.of("usage")[0]["model"] == "claude-haiku-4-5"


def test_a_tool_that_is_not_offered_cannot_be_called_and_a_browser_sends_no_claims(api, model, tag):
    model.on(tag, Call("list_files"))
    browser = api.browser("ana", claims={"plan": "free"})
    browser.ask(tag, agent="tailored")
    assert [tool["name"] for tool in model.requests[0].body["tools"]] == ["gated"]
    assert "no tool named" in model.requests[1].tool_results[0]["content"]
    assert problem(browser.submit(tag, agent="tailored", claims={"plan": "gold"})) == (403, "forbidden")


class Misspelt(Hooks):
    def on_imput(self, text, ctx): ...


class Short(Hooks):
    def on_output(self, text): ...


@pytest.mark.parametrize(
    ("hooks", "cause"),
    [(Misspelt(), "on_imput is no hook"), (Short(), "takes self, text, ctx"), (Short, "an instance of")],
)
def test_a_hook_that_would_never_run_is_named(hooks, cause):
    with pytest.raises(ValueError, match=cause):
        Agent("a", hooks=[hooks])
