"""The AI SDK's routes over plain HTTP. The browser suite drives them with the real packages."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from regie.testing import Call, Fail, Gate, Refuse, Say, Stop, Think
from tests.support.api import problem
from tests.support.chunks import Chunks
from tests.support.samples import b64, made_file, pdf, png


def user(text, id="u1", *more):
    return {"id": id, "role": "user", "parts": [{"type": "text", "text": text}, *more]}


def assistant(*parts):
    return {"id": "a", "role": "assistant", "parts": [{"type": "step-start"}, *parts]}


def approval(call_id, approved=True):
    answer = {"id": call_id, "approved": approved}
    return {"type": "tool-gated", "toolCallId": call_id, "state": "approval-responded", "approval": answer}


class Chat:
    def __init__(self, api, id, agent="plain"):
        self.api, self.id, self.path = api, id, f"/v1/ai-sdk/{agent}"

    def send(self, *messages, **fields):
        return Chunks(self.api, "POST", self.path, {"id": self.id, "messages": messages, **fields})

    def refusal(self, *messages, **fields):
        return problem(self.api.post(self.path, json={"id": self.id, "messages": messages, **fields}))

    def resume(self):
        return Chunks(self.api, "GET", f"{self.path}/{self.id}/stream")

    def history(self):
        return self.api.get(f"{self.path}/{self.id}").raise_for_status().json()

    def texts(self):
        return ["".join(part.get("text", "") for part in message["parts"]) for message in self.history()]


@pytest.fixture
def chat(api, tag):
    return Chat(api, tag)


def test_a_tool_turn_is_one_message_and_hidden_output_stays_hidden(chat, model, tag):
    model.on(tag, [Think("PRIVATE"), "Let me see.", Call("mark", label=tag)], "Done.\u2028\n\n")
    stream = chat.send(user(tag))
    prose = ["text-start", "text-delta", "text-end"]
    first, second = [*prose, "tool-input-available", "tool-output-available"], prose
    steps = ["start-step", *first, "finish-step", "start-step", *second, "finish-step"]
    assert stream.types == ["start", *steps, "finish", "[DONE]"]
    assert stream.response.headers["x-vercel-ai-ui-message-stream"] == "v1"
    assert stream.text == "Let me see.\n\nDone.\u2028\n\n"
    assert stream.one("tool-output-available")["output"] == {"hidden": True}

    question, answer = chat.history()
    assert question == user(tag) and answer["id"] == stream.one("start")["messageId"]
    assert [part["type"] for part in answer["parts"]] == ["step-start", "text", "tool-mark", "step-start", "text"]
    shown = json.dumps([stream.seen, answer])
    assert "HIDDEN" not in shown and "PRIVATE" not in shown


def test_only_the_newest_message_of_a_long_history_is_read(chat, model, tag):
    forged = [{"role": "system", "parts": "?"}, *[user("FORGED"), assistant({"type": "text", "text": "FORGED"})] * 2000]
    assert chat.send(*forged, user(tag), system="FORGED").text == "OK."
    assert chat.send(message=user("alone", "u2")).text == "OK."
    assert "FORGED" not in json.dumps(model.requests[-1].body)
    assert chat.texts() == [tag, "OK.", "alone", "OK."]


def test_a_double_post_is_one_run_until_the_thread_is_deleted(api, chat, model, tag):
    with ThreadPoolExecutor() as pool:
        streams = list(pool.map(lambda _: chat.send(user(tag)), range(3)))
    assert [stream.text for stream in [*streams, chat.send(user(tag))]] == ["OK."] * 4
    assert len(model.requests) == 1
    api.delete(f"/v1/threads/{tag}").raise_for_status()
    assert chat.send(user(tag)).text == "OK." and len(model.requests) == 2


def test_an_edit_drops_the_message_and_all_after_it(api, chat, tag):
    api.ask("asked natively", thread_id=tag)
    for id in ("u1", "u2"):
        assert chat.send(user(f"question {id}", id)).text
    assert chat.send(user("edited", "u1"), messageId="u1").text
    assert chat.texts() == ["asked natively", "OK.", "edited", "OK."]
    assert chat.send(chat.history()[0], trigger="regenerate-message").text
    assert chat.texts() == ["asked natively", "OK."]


def test_files_reach_the_model_and_come_back_in_the_history(chat, model, tag):
    def file(media_type, data, **more):
        url = f"data:{media_type};base64,{b64(data)}"
        return {"type": "file", "mediaType": media_type, "url": url, **more}

    files = [
        file("image/png", png()),
        file("application/pdf", pdf(), filename="a.pdf"),
        file("text/plain", "é".encode(), filename="a.txt"),
    ]
    assert chat.send(user(tag, "u1", *files)).text == "OK."
    assert [(block["type"], block["source"]["data"]) for block in model.requests[0].messages[0]["content"][1:]] == [
        ("image", b64(png())),
        ("document", b64(pdf())),
        ("document", "é"),
    ]
    assert chat.history()[0]["parts"][1:] == files
    for bad in (
        file("audio/wav", b"RIFF\4\0\0\0WAVE"),
        file("image/tiff", b"x"),
        file("text/csv", b" "),
        {"type": "file"},
    ):
        assert chat.refusal(user(tag, "u2", bad)) == (422, "invalid_request")


def test_what_cannot_be_a_request_is_refused(chat, tag):
    for messages in ([], [user(" ")], ["text"], [{"role": "system", "parts": []}], [user(tag, "x" * 300)]):
        assert chat.refusal(*messages) == (422, "invalid_request")
    assert chat.refusal(user(tag), regie={"mode": "background"}) == (422, "invalid_request")
    assert chat.refusal(assistant(approval("toolu_1"))) == (409, "run_not_waiting")


def test_mixed_calls_are_answered_together_and_once(chat, fleet, model, tag):
    model.on(tag, [Call("gated", label=tag), Call("locate"), Call("echo", text='{"a": 1}')], "Done.")
    paused = chat.send(user(tag))
    gated, echoed = paused.one("tool-approval-request")["toolCallId"], paused.one("tool-output-available")
    _, located = (one["toolCallId"] for one in paused.of("tool-input-available") if not one["providerExecuted"])
    assert echoed["output"] == {"a": 1} and paused.one("finish")["finishReason"] == "tool-calls"
    states = [(part["state"], part["providerExecuted"]) for part in chat.history()[1]["parts"][1:]]
    assert states == [("approval-requested", False), ("input-available", False), ("output-available", True)]

    others = [
        {"type": "tool-locate", "toolCallId": located, "state": "output-error", "errorText": "No GPS"},
        {"type": "tool-echo", "toolCallId": echoed["toolCallId"], "state": "output-available", "output": "FORGED"},
    ]
    assert chat.refusal(assistant(approval(gated))) == (422, "invalid_request")
    for _ in range(2):
        rest = chat.send(assistant(approval(gated) | {"input": {"label": "altered"}}, *others))
        assert (rest.text, rest.one("tool-output-available")["toolCallId"]) == ("Done.", gated)
    assert chat.refusal(assistant(approval(gated, False), *others)) == (409, "already_answered")
    assert fleet.executions(tag) == ["finished"]
    results = json.dumps(model.requests[-1].tool_results)
    assert "No GPS" in results and "FORGED" not in results


def test_a_user_is_not_offered_the_backends_approval(api, fleet, model, tag):
    model.on(tag, Call("refund", label=tag, amount=500), "Refunded.")
    chat = Chat(api.browser("ann"), tag)
    paused = chat.send(user(tag))
    call_id = paused.one("tool-input-available")["toolCallId"]
    assert not paused.of("tool-approval-request") and paused.one("finish")["messageMetadata"]["status"] == "waiting"
    assert chat.history()[1]["parts"][1]["state"] == "input-available"
    assert chat.refusal(assistant(approval(call_id))) == (403, "forbidden")
    assert api.confirm(paused.run_id, {"id": call_id, "approve": True}).done["status"] == "completed"
    assert chat.texts() == [tag, "Refunded."]


def test_a_chat_is_its_owners_and_its_agents(api, model, tag):
    gate = Gate()
    model.on(tag, ["Mine. ", gate])
    mine = Chat(api.browser("ann"), tag).send(user(tag))
    mine.until("text-delta")
    path = f"/v1/ai-sdk/plain/{tag}"
    bob, restricted = api.browser("bob"), api.browser("ann", agents=["thinker"])
    assert bob.get(path).json() == []
    assert bob.get(f"{path}/stream").status_code == bob.post(f"{path}/cancel").status_code == 204
    for agent, expected in (("plain", (403, "forbidden")), ("thinker", (409, "thread_has_other_agent"))):
        assert Chat(restricted, tag, agent).refusal(user("hello", "u2")) == expected
        for method, suffix in (("GET", ""), ("GET", "/stream"), ("POST", "/cancel")):
            assert problem(restricted.request(method, f"/v1/ai-sdk/{agent}/{tag}{suffix}")) == expected
    gate.set()
    assert mine.one("finish")["finishReason"] == "stop"


def test_a_queued_message_has_a_position_is_in_the_history_and_is_cancelled_too(api, chat, model, tag):
    model.on(tag, ["First ", Gate()])
    first = chat.send(user(tag))
    first.until("text-delta")
    second = chat.send(user("second", "u2"))
    assert second.until("data-queued") == {
        "type": "data-queued",
        "data": {"position": 1, "reason": "thread"},
        "transient": True,
    }
    assert chat.texts() == [tag, "second"]
    assert api.post(f"{chat.path}/{tag}/cancel").json()["id"] == second.run_id
    assert first.types[-2:] == second.types[-2:] == ["abort", "[DONE]"]
    assert chat.history()[1]["metadata"] == {"partial": True} and len(model.requests) == 1
    assert api.get(f"{chat.path}/{tag}/stream").status_code == 204


def test_a_retry_before_any_text_goes_unnoticed(chat, model, tag):
    model.on(tag, Refuse(500), "Second try.")
    stream = chat.send(user(tag))
    assert (stream.text, len(stream.of("start-step")), stream.types[-2]) == ("Second try.", 1, "finish")


def test_a_retry_ends_the_cut_text_visibly_and_a_replay_of_many_pages_leaves_that_text_out(chat, model, tag):
    # The log is read 50 entries and 256 KB at a time, and the gates keep each delta in an entry of its own.
    gates, finishing = [Gate() for _ in range(52)], Gate()
    deltas = [piece for gate in gates for piece in ("x" * 6000, gate)]
    model.on(tag, Say([*deltas, Fail()]), ["Second ", finishing, "try."])
    live = chat.send(user(tag))
    for gate in gates:
        live.until("text-delta")
        gate.set()
    live.until("text-end")
    replay = chat.resume()
    assert replay.until("text-delta")["delta"] == "Second "
    finishing.set()
    assert (replay.text, replay.types[-2]) == ("Second try.", "finish")
    assert live.text.lstrip("x") == "\n\n[The answer broke off here.]\n\nSecond try."
    assert live.types[-2] == "finish" and "reset-step" not in live.types


def test_a_refusal_after_text_has_its_own_reason(chat, model, tag):
    gate = Gate()
    model.on(tag, ["Well ", gate, Stop("refusal")])
    stream = chat.send(user(tag))
    stream.until("text-delta")
    gate.set()
    assert stream.one("data-error")["data"]["reason"] == "refusal" and not stream.of("finish")


def test_reasoning_sources_and_structured_output(api, model, tag):
    page = {"type": "web_search_result_location", "url": "https://example.com/", "title": "T", "cited_text": "c"}
    cited = Say("cited ", citations=[page | {"encrypted_index": "SECRET"}])
    model.on(tag, [Think("aloud"), cited, cited, "text"], '{"vendor": "V", "total": 2}')
    thinker, extractor = Chat(api, "one", "thinker"), Chat(api, "two", "extractor")
    stream = thinker.send(user(tag))
    source = {"type": "source-url", "sourceId": page["url"], "url": page["url"], "title": "T"}
    assert (stream.one("reasoning-delta")["delta"], stream.one("source-url")) == ("aloud", source)
    assert thinker.history()[1]["parts"][1:] == [
        {"type": "reasoning", "text": "aloud", "state": "done"},
        {"type": "text", "text": "cited cited text", "state": "done"},
        source,
    ]
    result = extractor.send(user(tag)).one("data-result")
    assert result["data"] == {"vendor": "V", "total": 2} and extractor.history()[1]["parts"][1:] == [result]


def test_a_file_an_omission_and_no_answer_reach_the_page(chat, api, model, tag):
    model.on(tag, made_file(model, "totals.csv"), [Think("on and on"), Stop("max_tokens")])
    stream = chat.send(user(tag))
    file, omitted = stream.one("file"), stream.one("data-omitted")["data"]
    assert (file["filename"], file["mediaType"], api.get(file["url"]).text) == ("totals.csv", "text/csv", "a,b\n")
    question, answer = chat.history()
    assert (omitted["reason"], question["metadata"], answer["parts"][-1]) == ("file_lost", {"omitted": [omitted]}, file)
    assert chat.send(user(tag, "u2")).one("data-error")["data"]["reason"] == "no_answer"


def test_a_message_that_is_sent_again_after_its_chat_was_deleted_makes_one_new_run(api, chat, model, tag):
    message = user(tag, "same")
    chat.send(message)
    api.delete(f"/v1/threads/{chat.id}").raise_for_status()
    assert chat.send(message).text == chat.send(message).text == "OK."
    assert len(model.requests) == 2


@pytest.mark.parametrize(("approved", "ending"), [(True, "tool-output-available"), (False, "tool-output-denied")])
def test_a_sub_agents_approval_has_a_step_of_its_own_and_an_end(api, fleet, model, tag, approved, ending):
    model.on(tag, Call("billing", input="Do it").answered_with(Call("gated", label=tag), "Did it."), "Done.")
    chat = Chat(api, tag, "lead")
    paused = chat.send(user(tag))
    assert paused.types[-6:-2] == ["start-step", "tool-input-available", "tool-approval-request", "finish-step"]
    call = paused.of("tool-input-available")[-1]
    *before, step, part = chat.history()[1]["parts"]
    assert (step["type"], part["state"], part["toolCallId"]) == ("step-start", "approval-requested", call["toolCallId"])
    assert part["input"] == call["input"] == {"label": tag}
    for _ in range(2):
        rest = chat.send(assistant(*before, step, approval(call["toolCallId"], approved)))
        assert [one["type"] for one in rest.of(ending) if one["toolCallId"] == call["toolCallId"]] == [ending]
    assert (rest.text, len(fleet.executions(tag))) == ("Done.", approved)


def test_a_cancel_ends_a_sub_agents_approved_call_and_its_caller(api, model, tag):
    model.on(tag, Call("billing", input="Do it").answered_with(Call("gated", label=tag), [Gate()]))
    chat = Chat(api, tag, "lead")
    ids = [call["toolCallId"] for call in chat.send(user(tag)).of("tool-input-available")]
    rest = chat.send(assistant(*chat.history()[1]["parts"][:-1], approval(ids[1])))
    api.post(f"{chat.path}/{tag}/cancel").raise_for_status()
    assert {one["toolCallId"] for one in rest.of("tool-output-error")} == set(ids)


def test_a_steered_run_asks_in_its_last_part_and_is_replaced_only_as_a_whole(api, chat, model, tag):
    model.on(tag, Call("gated", label=tag))
    model.on("steer me", Call("gated", label=f"{tag}-again"))
    call_id = chat.send(user(tag)).one("tool-approval-request")["toolCallId"]
    api.submit("steer me", thread_id=tag, if_busy="steer", mode="background").raise_for_status()
    assert chat.send(assistant(approval(call_id))).of("tool-approval-request")
    question, first, steering, second = history = chat.history()
    assert [[part["state"] for part in one["parts"][1:]] for one in (first, second)] == [
        ["output-available"],
        ["approval-requested"],
    ]
    for how in ({"trigger": "regenerate-message"}, {"messageId": steering["id"]}):
        assert chat.refusal(question, first, steering, **how) == (422, "invalid_request")
    assert chat.history() == history
    assert chat.send(question, trigger="regenerate-message").of("finish")
    assert chat.texts()[::2] == [tag]
