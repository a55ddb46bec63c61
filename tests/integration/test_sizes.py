"""Bad and oversized requests get a proper error, before any stream opens."""

import json
from contextlib import suppress

import psutil
import pytest

from tests.support.api import problem
from tests.support.crowd import answer, connect, crowd, head, outcomes
from tests.support.leaks import everything_stored
from tests.support.waiting import eventually

MALFORMED, INVALID, TOO_LARGE = (400, "malformed_json"), (422, "invalid_request"), (413, "body_too_large")
MIB, GIB = 2**20, 2**30


def with_metadata(text):
    return '{"input": "hi", "mode": "wait", "metadata": {"a": ' + text + "}}"


def nested(depth):
    return with_metadata("[" * (depth - 2) + "]" * (depth - 2))


BAD_BODIES = {
    "empty": ("", MALFORMED, "JSON"),
    "cut": ('{"input": "hi"', MALFORMED, "JSON"),
    "not UTF-8": (b'{"input": "\xff"}', MALFORMED, "JSON"),
    "NaN": (with_metadata("NaN"), MALFORMED, "JSON"),
    "endless float": (with_metadata("1e999"), MALFORMED, "JSON"),
    "endless integer": (with_metadata("9" * 5000), MALFORMED, "JSON"),
    "null": ("null", INVALID, "body"),
    "list": ("[]", INVALID, "body"),
    "blank input": ({"input": " \n"}, INVALID, "input"),
    "tool result": ({"input": [{"type": "tool_result", "tool_use_id": "x"}]}, INVALID, "input"),
    "unknown field": ({"input": "hi", "thread": "x"}, INVALID, "thread"),
    "many fields": ({"input": "hi", **dict.fromkeys(map(str, range(90_000)))}, INVALID, "unknown fields"),
    "unknown agent": ({"input": "hi", "agent": "nobody"}, (404, "agent_not_found"), "nobody"),
    "long id": ({"input": "hi", "thread_id": "x" * 257}, INVALID, "256"),
    "many blocks": ({"input": [{"type": "text", "text": "x"}] * 201}, INVALID, "200"),
    "large metadata": ({"input": "hi", "metadata": {"a": "x" * 16384}}, INVALID, "16384"),
    "deep": (nested(65), INVALID, "64 levels"),
    "very deep": (nested(200_000), INVALID, "64 levels"),
    "many values": (with_metadata(str([0] * 100_000)), TOO_LARGE, "100000 JSON values"),
    "very many values": (with_metadata("[" + "0," * MIB + "0]"), TOO_LARGE, "commas"),
}


@pytest.mark.parametrize("name", BAD_BODIES)
def test_a_bad_body_is_refused_with_its_cause(api, model, name):
    body, expected, cause = BAD_BODIES[name]
    response = api.post("/v1/runs", content=json.dumps(body) if isinstance(body, dict) else body)
    assert problem(response) == expected and cause in response.json()["detail"]
    assert model.requests == []


def test_what_is_just_within_the_limits_is_served(api):
    assert api.post("/v1/runs", content=nested(64)).json()["status"] == "completed"
    name, metadata = "é" * 256, {"a": "x" * (16384 - 8)}
    run = api.acting_for(name).submit(
        "hi", {"idempotency-key": "k" * 256}, thread_id=name, metadata=metadata, mode="wait"
    )
    assert [run.json()[field] for field in ("user", "thread_id", "metadata")] == [name, name, metadata]
    assert problem(api.submit("hi", {"idempotency-key": "k" * 257})) == INVALID
    assert problem(api.post("/v1/tokens", json={"user": "ana", "claims": {"a": "x" * 16384}})) == INVALID


def test_a_large_input_is_admitted_once_and_leaves_nothing_when_refused(fleet, model, tag):
    api, text = fleet.api(runs_per_minute=3), f"{tag} é " * 20_000
    with crowd(fleet, api, 5, {"idempotency-key": tag}, input=text, thread_id=tag, mode="wait") as responses:
        assert len({json.load(response)["id"] for response in responses}) == 1
    with crowd(fleet, api, 10, input=text, thread_id=tag, mode="wait") as responses:
        assert outcomes(responses) == {"admitted": 2, "runs_per_minute": 8}
    assert [message["text"] for message in api.thread(tag)["messages"]] == [text, "OK."] * 3
    assert len(fleet.sql("SELECT id FROM regie_files WHERE tenant = :tenant", tenant=api.tenant)) == 3
    api.delete(f"/v1/threads/{tag}")
    assert tag.encode() not in everything_stored(fleet)


def push_a_gigabyte(gateway, opening, piece):
    """The response, the bytes that went out before the gateway hung up, and the most that its memory grew."""
    process, sent = psutil.Process(gateway.pid), 0
    before = peak = process.memory_info().rss
    with connect(gateway) as connection:
        with suppress(ConnectionError):
            connection.sendall(opening)
            while sent < GIB and peak - before < 200 * MIB:
                connection.sendall(piece)
                sent, peak = sent + len(piece), max(peak, process.memory_info().rss)
        response = answer(connection)
        return response.status, sent, peak - before


def test_a_gigabyte_with_a_length_is_refused_unread(api, fleet):
    opening = head(api, "POST", "/v1/runs", content_length=GIB)
    with connect(fleet.gateways[0]) as connection:
        connection.sendall(opening)
        assert json.load(answer(connection))["code"] == "body_too_large"
    status, sent, growth = push_a_gigabyte(fleet.gateways[0], opening, b"x" * MIB)
    assert status == 413 and sent < 32 * MIB and growth < 16 * MIB


def test_a_gigabyte_in_chunks_is_refused_at_the_limit(api, fleet):
    opening = head(api, "POST", "/v1/runs", transfer_encoding="chunked")
    status, sent, growth = push_a_gigabyte(fleet.gateways[0], opening, b"100000\r\n" + b"x" * MIB + b"\r\n")
    assert status == 413 and sent < 64 * MIB and growth < 80 * MIB


@pytest.mark.parametrize("opening", [b"GET /", b"GET /healthz HTTP/1.1\r\nx-long: "])
def test_an_endless_url_or_header_is_refused(fleet, opening):
    status, sent, growth = push_a_gigabyte(fleet.gateways[0], opening, b"x" * MIB)
    assert status == 400 and sent < 32 * MIB and growth < 16 * MIB


def test_a_browser_cannot_fill_a_gateway_with_unfinished_uploads(api, fleet):
    ana, gateway = api.browser("ana"), fleet.gateways[0]
    with connect(gateway) as first, connect(gateway) as second:
        for connection in (first, second):
            connection.sendall(head(ana, "POST", "/v1/runs", content_length=32 * MIB) + b" " * (32 * MIB - 1))
        assert eventually(lambda: ana.post("/v1/runs", json={"no": "input"}).json().get("limit")) == "user_uploads"
        assert api.browser("bob").ask("hi").text == "OK."
    eventually(lambda: ana.submit("hi").status_code == 200)
