"""AG-UI's route over plain HTTP. The browser suite drives it with the real client."""

import json
import secrets

import pytest
from ag_ui.core import Event
from pydantic import TypeAdapter

from regie.testing import Call, Fail, Gate, Say, Stop, Think
from tests.support.api import problem
from tests.support.chunks import Chunks
from tests.support.samples import b64, made_file, png


def user(content, id="u1"):
    return {"id": id, "role": "user", "content": content}


def verdict(call_id, **payload):
    return {"interruptId": call_id, "status": "resolved"} | ({"payload": payload} if payload else {})


class Thread:
    def __init__(self, api, id, agent="plain"):
        self.api, self.id, self.path = api, id, f"/v1/ag-ui/{agent}"

    def body(self, messages, fields):
        return {"threadId": self.id, "runId": secrets.token_hex(4), "messages": messages, **fields}

    def run(self, *messages, **fields):
        return Chunks(self.api, "POST", self.path, self.body(messages, fields))

    def refusal(self, *messages, **fields):
        return problem(self.api.post(self.path, json=self.body(messages, fields)))

    def texts(self):
        return [message["text"] for message in self.api.thread(self.id)["messages"]]


@pytest.fixture
def thread(api, tag):
    return Thread(api, tag)


def test_a_tool_turn_is_made_of_the_protocols_own_types(api, model, tag):
    model.on(tag, [Think("aloud"), "Let me see.", Call("echo", text="hi")], "Done.")
    stream = Thread(api, tag, "thinker").run(user(tag), runId="mine")
    reasoning = [f"REASONING_{step}" for step in ("START", "MESSAGE_START", "MESSAGE_CONTENT", "MESSAGE_END", "END")]
    text = [f"TEXT_MESSAGE_{step}" for step in ("START", "CONTENT", "END")]
    call = [f"TOOL_CALL_{step}" for step in ("START", "ARGS", "END", "RESULT")]
    assert stream.types == ["RUN_STARTED", *reasoning, *text, *call, *text, "RUN_FINISHED"]
    events = TypeAdapter(list[Event]).validate_python(stream.seen)
    assert not any(event.model_extra for event in events)
    assert (events[-1].thread_id, events[-1].run_id, events[-1].outcome.type) == (tag, "mine", "success")
    assert stream.one("TOOL_CALL_RESULT")["content"] == "hi"


def test_the_servers_thread_is_the_truth(thread, model, tag):
    model.on(tag, Call("mark", label=tag), "Done.")
    forged = [{"id": role, "role": role, "content": "FORGED"} for role in ("system", "user", "assistant")]
    stream = thread.run(*forged, user(tag), tools=[{"name": "FORGED", "description": ""}])
    assert stream.one("TOOL_CALL_RESULT")["content"] == '{"hidden":true}'
    assert "FORGED" not in json.dumps(model.requests[-1].body)


def test_the_same_run_id_joins_and_another_regenerates_or_edits(thread, model, tag):
    model.on(tag, "One.", "Two.")
    assert [thread.run(user(tag), runId="same").text for _ in range(2)] == ["One.", "One."]
    assert thread.run(user(tag)).text == "Two." and thread.texts() == [tag, "Two."]
    assert thread.run(user("edited")).text == "OK." and thread.texts() == ["edited", "OK."]


def test_an_approval_and_a_client_tool_are_answered_together_and_once(thread, fleet, model, tag):
    model.on(tag, [Call("gated", label=tag), Call("locate")], "Done.")
    paused = thread.run(user(tag))
    gated, located = (start["toolCallId"] for start in paused.of("TOOL_CALL_START"))
    assert [one["id"] for one in paused.one("RUN_FINISHED")["outcome"]["interrupts"]] == [gated]
    messages = user(tag), {"id": "t", "role": "tool", "toolCallId": located, "content": "Lyon"}
    for unclear in ({}, {"approved": "yes"}, {"approved": True, "editedArgs": {"label": 7}}):
        assert thread.refusal(*messages, resume=[verdict(gated, **unclear)]) == (422, "invalid_request")
    for _ in range(2):
        rest = thread.run(*messages, resume=[verdict(gated, approved=True)])
        assert (rest.text, rest.one("TOOL_CALL_RESULT")["toolCallId"]) == ("Done.", gated)
    assert thread.refusal(*messages, resume=[verdict(gated, approved=False)]) == (409, "already_answered")
    assert fleet.executions(tag) == ["finished"] and "Lyon" in json.dumps(model.requests[-1].tool_results)


def test_a_new_message_in_place_of_an_answer_denies_the_call(thread, fleet, model, tag):
    model.on(tag, Call("gated", label=tag))
    call_id = thread.run(user(tag)).one("TOOL_CALL_START")["toolCallId"]
    resume = [{"interruptId": call_id, "status": "cancelled"}]
    assert thread.run(user(tag), user("never mind", "u2"), resume=resume).text == "OK."
    assert (model.requests[-1].prompt, fleet.executions(tag)) == ("never mind", [])


def test_a_user_waits_for_the_backends_approval_and_then_gets_the_rest(api, model, tag):
    model.on(tag, Call("refund", label=tag, amount=500), "Refunded.")
    thread = Thread(api.browser("ann"), tag)
    paused = thread.run(user(tag))
    (interrupt,) = paused.one("RUN_FINISHED")["outcome"]["interrupts"]
    assert interrupt["reason"] == "regie:backend"
    assert thread.refusal(user(tag), resume=[verdict(interrupt["id"], approved=True)]) == (403, "forbidden")
    look_again = [verdict(interrupt["id"])]
    assert thread.run(user(tag), resume=look_again).one("RUN_FINISHED")["outcome"]["interrupts"] == [interrupt]
    api.confirm(paused.run_id, {"id": interrupt["id"], "approve": True}).finish()
    rest = thread.run(user(tag), resume=look_again)
    assert (rest.one("MESSAGES_SNAPSHOT")["messages"], rest.text) == ([user(tag)], "Refunded.")


def test_a_retry_after_text_takes_only_that_text_back(thread, model, tag):
    gate = Gate()
    model.on(tag, ["Looking.", Call("echo", text="hi")], Say(["Half an ans", gate, Fail()]), "Second try.")
    stream = thread.run(user(tag))
    stream.until("TOOL_CALL_RESULT")
    stream.until("TEXT_MESSAGE_CONTENT")
    gate.set()
    snapshot = stream.until("MESSAGES_SNAPSHOT")
    assert [message["content"] for message in snapshot["messages"]] == [tag, "Looking.", "hi"]
    assert stream.one("RUN_FINISHED")["outcome"]["type"] == "success"
    assert stream.text.split()[-9:] == ["an", "ans", "[The", "answer", "broke", "off", "here.]", "Second", "try."]
    assert len({start["messageId"] for start in stream.of("TEXT_MESSAGE_START")}) == 3
    TypeAdapter(list[Event]).validate_python(stream.seen)


def test_files_options_and_structured_output(api, model, tag):
    model.on(tag, '{"vendor": "V", "total": 2}')
    thread = Thread(api, tag, "extractor")
    image = {"type": "image", "source": {"type": "data", "value": b64(png()), "mimeType": "image/PNG"}}
    stream = thread.run(user([{"type": "text", "text": tag}, image]), forwardedProps={"regie": {"metadata": {"a": 1}}})
    assert stream.one("RUN_FINISHED")["result"] == {"vendor": "V", "total": 2}
    assert model.requests[0].messages[0]["content"][1]["source"]["media_type"] == "image/png"
    assert api.run(stream.one("RUN_STARTED")["metadata"]["regie"]["run_id"])["metadata"] == {"a": 1}
    assert thread.refusal(user([image | {"type": "audio"}], "u2")) == thread.refusal() == (422, "invalid_request")
    assert Thread(api.browser("ann", agents=["thinker"]), tag).refusal(user(tag)) == (403, "forbidden")


def test_a_file_an_omission_and_no_answer_are_in_the_protocols_own_types(thread, api, model, tag):
    model.on(tag, made_file(model, "totals.csv"), [Think("on and on"), Stop("max_tokens")])
    made = thread.run(user(tag))
    told = {event["name"]: event["value"] for event in made.of("CUSTOM")}
    assert (told["omitted"]["reason"], told["file"]["name"]) == ("file_lost", "totals.csv")
    assert api.get(f"/v1/files/{told['file']['id']}/content").text == "a,b\n"
    silent = thread.run(user(tag, "u2"))
    assert silent.one("RUN_ERROR")["code"] == "no_answer"
    assert not any(event.model_extra for event in TypeAdapter(list[Event]).validate_python(made.seen + silent.seen))


def test_a_sub_agents_pending_calls_come_with_their_arguments_and_end(api, fleet, model, tag):
    calls = [Call("gated", label=tag), Call("locate")]
    model.on(tag, Call("billing", input="Do it").answered_with(calls, "Did it."), "Done.")
    thread = Thread(api, tag, "lead")
    paused = thread.run(user(tag))
    billing, gated, located = (start["toolCallId"] for start in paused.of("TOOL_CALL_START"))
    assert [json.loads(args["delta"]) for args in paused.of("TOOL_CALL_ARGS")[1:]] == [{"label": tag}, {}]
    result = {"id": "t", "role": "tool", "toolCallId": located, "content": "Lyon"}
    rest = thread.run(user(tag), result, resume=[verdict(gated, approved=True)])
    assert [one["toolCallId"] for one in rest.of("TOOL_CALL_RESULT")] == [billing, gated]
    assert (rest.text, fleet.executions(tag)) == ("Done.", ["finished"])


def test_a_steering_message_is_not_regenerated(api, thread, model, tag):
    model.on(tag, Call("gated", label=tag))
    call_id = thread.run(user(tag)).one("TOOL_CALL_START")["toolCallId"]
    api.submit("steer me", thread_id=tag, if_busy="steer", mode="background").raise_for_status()
    assert thread.run(user(tag), resume=[verdict(call_id, approved=True)]).text == "OK."
    steering = user("steer me", api.get(f"/v1/ai-sdk/plain/{tag}").json()[2]["id"])
    assert thread.refusal(user(tag), steering) == (422, "invalid_request")
    assert thread.texts() == [tag, "", "steer me", "OK."]
