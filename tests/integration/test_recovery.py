"""A refused request costs a thread only what was at fault, and a thread that grows too long goes on."""

import base64
import io
import json
import random

import pytest
from PIL import Image

from regie.testing import Call, Raw, RawBlock, Refuse, Think
from tests.support.fleet import Fleet
from tests.support.samples import pdf, png

WINDOW = 70_000


@pytest.fixture(scope="module", params=["the API", "a proxy"])
def lenient_fleet(request):
    """A fleet whose model may refuse, and has a small window. A proxy has no Models API, and gives only messages."""
    fleet = Fleet(default_agent="plain", retry_base_seconds=0.02)
    fleet.model.context_window, fleet.model.behind_proxy = WINDOW, request.param == "a proxy"
    with fleet:
        yield fleet.up()


@pytest.fixture
def fleet(lenient_fleet):
    lenient_fleet.model.requests.clear()
    return lenient_fleet


def text(words):
    return {"type": "text", "text": words}


def linked(url):
    return {"type": "image", "source": {"type": "url", "url": url}}


def inline(kind, media_type, content):
    return {
        "type": kind,
        "source": {"type": "base64", "media_type": media_type, "data": base64.b64encode(content).decode()},
    }


def sent(model):
    return json.dumps(model.requests[-1].messages)


def marks(api, thread_id):
    return [mark for message in api.thread(thread_id)["messages"] for mark in message["omitted"]]


@pytest.mark.parametrize(
    ("refusal", "reason"),
    [
        (
            Refuse(400, "invalid_request_error", "Your credit balance is too low to access the Anthropic API."),
            "model_billing",
        ),
        (Refuse(400, "invalid_request_error", "You have reached your specified API usage limits."), "model_billing"),
        (Refuse(400, "invalid_request_error", "This organization has been disabled."), "model_auth"),
        (Refuse(400, "invalid_request_error", "tools.0.input_schema: is not valid"), "model_rejected_request"),
        (Refuse(400, "invalid_request_error", "Something new."), "model_rejected_request"),
    ],
)
def test_a_refusal_that_is_not_the_contents_fault_touches_nothing(api, model, tag, refusal, reason):
    model.on(tag, Call("echo", text="door code 4471"), refusal, refusal)
    assert api.ask([linked(f"https://example.com/{tag}"), text(tag)], thread_id=tag).reason == reason
    assert api.ask(f"meanwhile {tag}", thread_id=tag).reason == reason
    assert api.ask("back", thread_id=tag).done["status"] == "completed"
    assert model.requests[-1].tool_results[0]["content"] == "door code 4471"
    assert "meanwhile" in sent(model) and "example.com" in sent(model) and marks(api, tag) == []


def test_what_was_left_out_in_vain_comes_back(api, model, tag):
    api.ask([linked("https://example.com/in-vain"), text("one")], thread_id=tag)
    model.script(*[Refuse(400, "invalid_request_error", "messages.0.content.0: is not welcome")] * 2)
    assert api.ask("two", thread_id=tag).reason == "model_rejected_request"
    api.ask("again", thread_id=tag)
    assert "example.com" in sent(model) and marks(api, tag) == []


@pytest.mark.parametrize(("count", "dead"), [(3, {1}), (3, {0, 2}), (4, {0, 1, 3}), (7, {4, 6}), (12, {0, 1, 2})])
def test_an_address_that_has_expired_gives_way_to_a_note(api, model, tag, count, dead):
    urls = [f"https://example.com/{tag}/{number:02}" for number in range(count)]
    model.on(tag, [Think("about the images"), "Seen."])
    first = api.ask([*map(linked, urls), text(tag)], thread_id=tag)
    model.dead_urls |= {urls[number] for number in dead}
    stream = api.ask("And now?", thread_id=tag)

    assert stream.text == "OK." and [stream.done["usage"] | {"model": "claude-opus-4-8"}] == stream.of("usage")
    blocks = model.requests[-1].messages[0]["content"]
    assert {place for place, block in enumerate(blocks) if "left out" in block.get("text", "")} == dead
    assert [block["source"]["url"] for block in blocks if "source" in block] == sorted(set(urls) - model.dead_urls)
    assert {(mark["reason"], mark["run_id"], mark["block"]) for mark in marks(api, tag)} == {
        ("rejected", first.run_id, number) for number in dead
    }
    assert stream.of("omitted") == marks(api, tag) and api.thread(tag)["messages"][0]["content"][1] == linked(urls[1])
    model.requests.clear()
    assert api.ask("Once more", thread_id=tag).text == "OK." and len(model.requests) == 1


def refusing(**messages):
    """A model that refuses, with its message, a request that holds one of these words."""

    def reply(request):
        said = [message for word, message in messages.items() if word in json.dumps(request.messages)]
        return Refuse(400, "invalid_request_error", said[0]) if said else "OK."

    return reply


@pytest.mark.parametrize("message", ["The request timed out while trying to download the file.", "Something new."])
def test_a_refusal_that_passes_proves_no_guess(api, model, tag, message):
    urls = [f"https://example.com/{tag}/{number}.pdf" for number in range(11)]  # By our count, past any window.
    api.ask([linked(url) | {"type": "document"} for url in urls], thread_id=tag)
    model.script(Refuse(400, "invalid_request_error", message))
    assert api.ask("two", thread_id=tag).text == "OK."
    assert all(url in sent(model) for url in urls) and marks(api, tag) == []


@pytest.mark.parametrize(
    "messages",
    [
        {"BAD": "Unable to download https://example.com/billing/BAD"},
        {"BAD": "ProxyError - messages.0.content.0.image: cannot read billing.png"},
        {"BAD": "Could not process image", "WORSE": "The PDF specified was not valid."},
    ],
)
def test_files_at_fault_are_found_whatever_else_the_error_says(api, model, tag, messages, monkeypatch):
    bad, good, worse = (linked(f"https://example.com/{name}") for name in ("BAD", "GOOD", "WORSE"))
    api.ask([bad, good, worse | {"type": "document"}], thread_id=tag)
    monkeypatch.setattr(model, "_responder", refusing(**messages))
    assert api.ask("two", thread_id=tag).text == "OK."
    assert "GOOD" in sent(model) and len(marks(api, tag)) == len(messages)


@pytest.mark.parametrize(
    "message",
    [
        "The model returned the following errors: Input is too long for requested model.",
        "The input token count (9000) exceeds the maximum number of tokens allowed (8000).",
    ],
)
def test_an_overflow_is_known_in_a_proxys_words(api, model, tag, message, monkeypatch):
    api.ask("OLDEST " * 2000, thread_id=tag)
    api.ask("newer " * 1000, thread_id=tag)
    monkeypatch.setattr(model, "_responder", refusing(OLDEST=message))
    assert api.ask("three", thread_id=tag).text == "OK." and "newer" in sent(model)


def test_one_result_that_is_refused_leaves_its_neighbour(api, model, tag):
    def refuse_the_first(request):
        is_there = "POISON" in str(request.tool_results)
        return (
            Refuse(400, "invalid_request_error", "messages.2.content.0.tool_result.content: no")
            if is_there
            else "Done."
        )

    model.on(tag, [Call("echo", text="POISON"), Call("echo", text="kept")], refuse_the_first, refuse_the_first)
    stream = api.ask(tag, thread_id=tag)
    refused, kept = model.requests[-1].tool_results
    assert (stream.text, kept["content"], refused.get("is_error")) == ("Done.", "kept", None)
    assert "left out" in refused["content"][0]["text"] and marks(api, tag)[0]["call_id"] == refused["tool_use_id"]


def test_images_are_scaled_once_there_are_many(api, model, tag):
    wide = inline("image", "image/png", png(width=2500, height=4))
    api.ask([wide] * 20, thread_id=tag)
    assert model.requests[-1].messages[0]["content"] == [wide] * 20
    assert api.ask([wide], thread_id=tag).text == api.ask([wide], thread_id=tag).text == "OK."
    images = [block for message in model.requests[-1].messages for block in message["content"] if "source" in block]
    assert [Image.open(io.BytesIO(base64.b64decode(one["source"]["data"]))).width for one in images] == [2000] * 22
    assert [mark["reason"] for mark in marks(api, tag)] == ["scaled"]


@pytest.mark.parametrize(
    "message", ["messages.1.content.0: Invalid `signature` in `thinking` block", "Invalid signature"]
)
def test_thinking_that_is_refused_is_dropped_and_the_rest_stays(api, model, tag, message):
    model.on(tag, [Think("old"), "One."], Refuse(400, "invalid_request_error", message), [Think("new"), "Two."])
    assert [api.ask(tag, thread_id=tag).text for _ in range(3)] == ["One.", "Two.", "OK."]
    assert '"old"' not in sent(model) and '"new"' in sent(model) and "One." in sent(model)


def test_a_thread_goes_on_past_the_context_window(api, model, tag):
    streams = [api.ask(f"message-{number} " + "word " * 9000, thread_id=tag) for number in range(14)]
    assert [stream.text for stream in streams] == ["OK."] * 14 and "message-13 " in sent(model)
    reasons = {event["reason"] for stream in streams for event in stream.of("omitted")}
    assert reasons == {mark["reason"] for mark in marks(api, tag)} == {"trimmed" if model.behind_proxy else "compacted"}
    assert max(len(json.dumps(one.body)) for one in model.requests if not one.refusal) < 4.2 * WINDOW
    assert "message-0 " not in sent(model) and len(api.thread(tag)["messages"]) == 28
    assert ("left out" if model.behind_proxy else "compaction") in sent(model)


def test_a_message_that_is_too_long_by_itself_fails_and_costs_the_thread_nothing_else(api, model, tag):
    api.ask("remember 4471", thread_id=tag)
    assert api.ask("word " * 2 * WINDOW, thread_id=tag).reason == "context_window_exceeded"
    assert api.ask("shorter", thread_id=tag).text == "OK."
    assert "remember 4471" in sent(model) and "[Cut" in sent(model)


def test_a_runs_own_results_make_room_for_its_newest(api, model, tag):
    api.ask("remember 4471", thread_id=tag)
    model.on(tag, [Call("echo", text=f"result-{number} ", times=10_000) for number in range(4)], "Done.")
    assert api.ask(tag, thread_id=tag).text == "Done."
    first, *_, last = (str(result["content"]) for result in model.requests[-1].tool_results)
    assert "left out" in first and last.count("result-3") == 10_000 and "remember 4471" in sent(model)


def test_what_a_summary_stands_for_is_not_trimmed_again(api, model, tag):
    summary = RawBlock({"type": "compaction", "content": "So far."})
    large = [Call("echo", text=f"result-{number} ", times=10_000) for number in range(4)]
    model.on(tag, Call("echo", text="early ", times=10_000))
    model.script([summary, *large], "Done.")
    assert api.ask(tag, thread_id=tag).text == "Done."
    trimmed = {mark["call_id"] for mark in marks(api, tag) if mark["reason"] == "trimmed"}
    assert trimmed and trimmed < {result["tool_use_id"] for result in model.requests[-1].tool_results}


def test_a_thread_goes_on_past_32_mb_without_its_oldest_files(api, fleet, model, tag):
    api = fleet.api(daily_budget_usd=1000)
    for number in range(4):
        document = inline("document", "application/pdf", pdf(seed=number, padding=7_000_000))
        assert api.ask([document, text(f"message-{number}")], thread_id=tag).text == "OK."
    kinds = [message["content"][0]["type"] for message in model.requests[-1].messages[::2]]
    assert kinds == ["text", "text", "document", "document"] and "message-0" in sent(model)
    assert [mark["reason"] for mark in marks(api, tag)] == ["trimmed"] * 2


def test_a_default_that_the_provider_does_not_take_is_given_up(own_fleet):
    fleet = own_fleet().up()
    too_many = "max_tokens: 32000 > 4096, which is the maximum allowed number of output tokens"
    no_beta = "context_management: Extra inputs are not permitted"
    fleet.model.script(*(Refuse(400, "invalid_request_error", message) for message in (too_many, no_beta)))
    assert fleet.api().ask("hi").text == "OK."
    first, *_, last = fleet.model.requests
    assert first.headers["anthropic-beta"] == "compact-2026-01-12" and "anthropic-beta" not in last.headers
    assert (last.body["max_tokens"], "context_management" in last.body) == (4096, False)


def test_a_refused_call_is_logged_with_its_facts_and_no_text(api, fleet, model, tag):
    refusal = Refuse(400, "invalid_request_error", f"PRIVATE {tag}", {"request-id": "req_7"}, "inference_geo_required")
    model.on(tag, refusal)
    run_id = api.ask(tag).run_id
    (line,) = [
        json.loads(line) for line in fleet.workers[0].log.splitlines() if run_id in line and "call failed" in line
    ]
    facts = [line[name] for name in ("status", "error_type", "error_code", "provider_request_id")]
    assert facts == [
        400,
        *([None, None] if model.behind_proxy else ["invalid_request_error", "inference_geo_required"]),
        "req_7",
    ]
    assert tag not in fleet.workers[0].log


def test_the_providers_advice_on_retries_is_obeyed(api, model, tag):
    model.on(tag, Refuse(500, headers={"x-should-retry": "false"}))
    assert (api.ask(tag).reason, len(model.requests)) == ("model_unavailable", 1)
    model.on(tag, Refuse(409, headers={"x-should-retry": "true", "retry-after-ms": "300", "retry-after": "3600"}))
    assert api.ask(tag).text == "OK." and model.requests[-1].arrived - model.requests[-2].arrived >= 0.3


def test_a_second_message_start_makes_the_call_again(api, fleet, model, tag):
    start = {"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 1}}}
    call = {"type": "tool_use", "id": "toolu_1", "name": "locate", "input": {}}
    events = [
        *(start, {"type": "content_block_start", "index": 0, "content_block": call}, start),
        *({"type": "message_delta", "delta": {"stop_reason": "tool_use"}}, {"type": "message_stop"}),
    ]
    model.on(tag, Raw([f"data: {json.dumps(event)}\n\n".encode() for event in events]))
    stream = api.ask(tag)
    assert (stream.text, stream.of("tool_use"), len(stream.of("reset"))) == ("OK.", [], 1)


INNOCENT = [
    Refuse(400, "invalid_request_error", "Your credit balance is too low to access the Anthropic API."),
    Refuse(400, "invalid_request_error", "Something new."),
    Refuse(400, "invalid_request_error", "Could not process image"),
    Refuse(400, "invalid_request_error", "messages.0.content.0: is not welcome"),
    Refuse(413, "request_too_large"),
    Refuse(401, "authentication_error"),
    Refuse(404, "not_found_error"),
]
"""Refusals that go on whatever is left out."""


class Mood:
    """A model that calls a tool for each message, refuses poison where it stands, and may refuse everything."""

    def __init__(self):
        self.refusal, self.refuses_at_once, self.result = None, False, ""

    def __call__(self, request):
        if self.refusal and (self.refuses_at_once or request.tool_results):
            return self.refusal
        for at, message in enumerate(request.messages):
            for place, block in enumerate(message["content"]):
                if block["type"] == "tool_result" and "POISON" in str(block):
                    return Refuse(400, "invalid_request_error", f"messages.{at}.content.{place}: is not valid")
        is_asked = self.result and not request.tool_results
        return [Think("hm"), Call("echo", text=self.result) if is_asked else "Done."]


@pytest.mark.parametrize("seed", range(4))
def test_after_any_faults_a_message_is_answered_and_all_that_was_not_at_fault_is_sent(
    api, model, tag, seed, monkeypatch
):
    rng, mood, innocent, urls = random.Random(seed), Mood(), [], []
    monkeypatch.setattr(model, "_responder", mood)
    for step in range(14):
        content = [text(f"message-{step}.")]
        innocent.append(f"message-{step}.")
        if rng.random() < 0.4:
            urls.append(f"https://example.com/{tag}/{step}.png")
            content.insert(0, linked(urls[-1]))
            innocent.append(urls[-1])
        if rng.random() < 0.3:
            content.insert(0, inline("image", "image/png", png(width=2100, height=2)))
        if seed % 2 and rng.random() < 0.6:
            content.append(text("word " * 9000))
        if urls and rng.random() < 0.25:
            model.dead_urls.add(rng.choice(urls))
        mood.refusal = rng.choice(INNOCENT) if rng.random() < 0.4 else None
        mood.refuses_at_once, mood.result = rng.random() < 0.5, rng.choice(["", "POISON", *[f"result-{step}."] * 2])
        stream = api.ask(content, thread_id=tag)
        assert mood.refusal or stream.text.endswith("Done."), stream.events
        innocent += [mood.result] if stream.of("tool_result") and mood.result != "POISON" else []

    mood.refusal, mood.result = None, ""
    assert api.ask(tag, thread_id=tag).text == "Done."
    asked = json.dumps([message for message in model.requests[-1].messages if message["role"] == "user"])
    is_sent = [one in asked for one in innocent if one not in model.dead_urls]
    is_long = any(mark["reason"] in ("trimmed", "compacted") for mark in marks(api, tag))
    assert is_long == bool(seed % 2)
    assert is_sent == sorted(is_sent) if is_long else all(is_sent), (innocent, is_sent)
    assert any(is_sent) or "A summary of" in sent(model)
