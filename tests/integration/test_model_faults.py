"""Every way in which a model call can fail."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from regie.testing import Call, Cut, Fail, Gate, Raw, RawBlock, Refuse, Say, Stall, Stop, Think

WORDS = ["one ", "two ", "three ", "four ", "five "]
BROKEN_CALL = RawBlock({"type": "tool_use", "id": "toolu_1", "name": "echo", "input": {}}, '{"text": "cut')


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (Say([*WORDS, Fail("overloaded_error")]), "model_overloaded"),
        (Say([*WORDS, Fail("a_new_error")]), "model_unavailable"),
        (Say([*WORDS, Cut()]), "model_unavailable"),
        (Say([*WORDS, Cut(cleanly=True)]), "model_unavailable"),
        ([Say(WORDS), BROKEN_CALL, Stop("tool_use")], "model_unavailable"),
        (Raw([b"data: <html>\n\n"]), "model_unavailable"),
        (Refuse(500), "model_unavailable"),
        (Refuse(529, "overloaded_error"), "model_overloaded"),
        (Refuse(429, "rate_limit_error", headers={"retry-after": "0.05"}), "model_rate_limited"),
    ],
)
def test_a_passing_fault_is_reset_and_retried(api, model, tag, fault, reason):
    model.on(tag, ["Before. ", Call("echo", text="x")], fault, "After.")
    stream = api.ask(tag, thread_id=tag)
    assert stream.of("reset") == [{"turn": 2, "reason": reason}]
    assert stream.done["status"] == "completed"
    assert stream.text == api.run(stream.run_id)["text"] == api.thread(tag)["messages"][-1]["text"] == "Before. After."
    assert model.requests[-1].body == model.requests[-2].body


def test_retries_are_bounded_and_never_end_in_a_false_success(api, model, tag):
    model.on(tag, *[Say([*WORDS, Cut(cleanly=True)])] * 9)
    stream = api.ask(tag, thread_id=tag)
    assert (stream.reason, len(model.requests), len(stream.of("reset"))) == ("model_unavailable", 4, 3)
    assert [usage["estimated"] for usage in stream.of("usage")] == [True] * 4
    assert stream.text == "".join(WORDS) and api.thread(tag)["messages"][-1]["partial"]
    assert api.ask("next", thread_id=tag).done["status"] == "completed"


@pytest.mark.parametrize(
    ("refusal", "reason"),
    [
        (Refuse(429, "rate_limit_error", headers={"retry-after": "3600"}), "model_rate_limited"),
        (Refuse(429, "rate_limit_error", error_code="enforced_spend_limit_reached"), "model_billing"),
        (Refuse(401, "authentication_error"), "model_auth"),
        (Refuse(402, "billing_error"), "model_billing"),
        (Refuse(400, "invalid_request_error"), "model_rejected_request"),
        (Refuse(404, "not_found_error"), "model_not_found"),
        (Refuse(413, "request_too_large"), "request_too_large"),
    ],
)
def test_a_lasting_fault_fails_at_once_with_none_of_the_providers_text(api, model, tag, refusal, reason):
    refusal.message = "PROVIDER-TEXT: overloaded, rate limit, prompt is too long"
    model.on(tag, refusal)
    stream = api.ask(tag)
    run = api.run(stream.run_id)
    assert (stream.reason, run["error"]["reason"], len(model.requests)) == (reason, reason, 1)
    assert "PROVIDER-TEXT" not in json.dumps([stream.events, run]) and run["usage"]["cost_usd"] == 0


def test_a_refusal_takes_its_text_back(api, model, tag):
    model.on(tag, ["Here is how to ", Call("echo", text="x"), Stop("refusal")])
    stream = api.ask(tag, thread_id=tag)
    assert (stream.reason, stream.done["stop_reason"], stream.of("tool_use")) == ("refusal", "refusal", [])
    assert stream.text == api.run(stream.run_id)["text"] == "" and len(api.thread(tag)["messages"]) == 1
    assert stream.done["usage"]["cost_usd"] > 0


def test_silence_times_out_and_frees_the_slot_while_pings_keep_a_call_alive(own_fleet):
    fleet = own_fleet(stall_timeout=0.5, model_retries=0, heartbeat_seconds=0.25)
    api, gate = fleet.up(1, 0).api(), Gate(ping_every=0.05)
    fleet.worker("regie.demo", "--max-runs", "1")
    fleet.model.script(Say(["Half ", Stall()]), ["Slow ", gate, "but sure."])
    silent = api.start("one", agent="demo")
    silent.until("text")
    pinging = api.start("two", agent="demo")
    assert silent.reason == "model_timeout" and fleet.model.requests[0].hung_up.wait(10)

    pinging.until("text")
    with api.stream("GET", f"/v1/runs/{pinging.run_id}/events") as watcher:
        heartbeats = (line for line in watcher.iter_lines() if line == ": ping")
        for _ in range(5):  # More than twice the time-out.
            next(heartbeats)
    gate.set()
    assert (pinging.done["status"], pinging.text) == ("completed", "Slow but sure.")


def mended(text):
    """Two halves of a surrogate pair are one character in JSON; a half alone cannot be encoded."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def test_any_unicode_arrives_intact_or_replaced(api, model, tag):
    @settings(max_examples=25)
    @given(st.text(st.characters(exclude_categories=()), max_size=20))
    @example("\x00\r\n\n\ndata: x\u2028\u2029\x85\x0b\x0c\x1c\ufeff")
    @example('\\"}\n\ud83d \ude00 😀\\ud83d')
    def check(text):
        thread, text = f"{tag}-{len(model.requests)}", f"<{text}>"
        model.on(thread, [Think(mended(text)), Say([text]), Call("echo", text=text)], Say([text, Stall()]))
        body = json.dumps({"input": thread + text, "thread_id": thread, "agent": "thinker"})
        stream = api.open("POST", "/v1/runs", content=body)
        stream.until_text(both := f"{mended(text)}\n\n{mended(text)}")
        assert api.cancel(stream.run_id)["text"] == both
        assert stream.of("tool_use")[0]["input"]["text"] == stream.of("tool_result")[0]["content"] == mended(text)
        assert [message["text"] for message in api.thread(thread)["messages"]] == [thread + mended(text), stream.text]
        assert api.ask("next", thread_id=thread, agent="thinker").done["status"] == "completed"

    check()
