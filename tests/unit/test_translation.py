"""The translated streams, fed events that a scripted run cannot place at will."""

import json
from functools import partial

import pytest

from regie.wire.events import Citation, Done, Omitted, Reset, RunStarted, Text, ToolUse, Turn, Usage
from regie.wire.states import Status
from regie_gateway.protocols.ag_ui_request import AgUiRequest
from regie_gateway.protocols.ag_ui_stream import AgUiStream
from regie_gateway.protocols.ai_sdk_stream import UiMessageStream

AG_UI = partial(AgUiStream, AgUiRequest(threadId="t", runId="r", messages=[]), [])
DONE = Done(Status.COMPLETED, "end_turn", Usage())


def translated(stream, *events):
    """Each event arrives by itself. A string is a frame as it stands."""
    frames = [event if isinstance(event, str) else event.encode() for event in events]
    said = b"".join(stream.translate(f"id: run_1:{n}\n{one}".encode()) for n, one in enumerate(frames, 1))
    return [json.loads(line[6:]) for line in said.decode().splitlines() if line.startswith("data: {")]


@pytest.mark.parametrize("protocol", [UiMessageStream, AG_UI])
@pytest.mark.parametrize("unknown", ['event: novel\ndata: {"a":1}\n\n', RunStarted("run_1", None, "a")])
@pytest.mark.parametrize("replaying", [False, True])
def test_an_event_without_a_word_is_passed_over(protocol, unknown, replaying):
    events = [Turn(1), unknown, Text("a"), unknown, Text("b"), unknown]
    chunks = translated(protocol("run_1", backend=False, replay_to=len(events) * replaying), *events)
    assert chunks == translated(protocol("run_1", backend=False), Turn(1), Text("a"), Text("b"))
    assert [chunk["delta"] for chunk in chunks if "delta" in chunk] == ["a", "b"]


@pytest.mark.parametrize("knows", [False, True])
def test_a_retry_closes_the_providers_call_and_repeats_only_sources_that_were_taken_back(knows):
    cited = [Turn(1), Text("a"), Citation("a", {"url": "https://a.example"})]
    events = [*cited, ToolUse("s", "web_search", {}, server=True), Reset(1, "model_overloaded"), *cited, DONE]
    chunks = translated(UiMessageStream("run_1", backend=False, knows_reset_step=knows), *events)
    kinds = [one["type"] for one in chunks if one["type"] in ("source-url", "tool-output-error", "reset-step")]
    assert kinds == ["source-url", "tool-output-error", *["reset-step", "source-url"] * knows]


@pytest.mark.parametrize("protocol", [UiMessageStream, AG_UI])
def test_a_replay_has_what_was_left_out_in_a_call_that_was_made_again(protocol):
    events = [Turn(1), Omitted("trimmed", "Too long."), Text("CUT"), Reset(1, "model_overloaded"), Turn(1), DONE]
    said = json.dumps(translated(protocol("run_1", backend=False, replay_to=len(events)), *events))
    assert said.count("Too long.") == 1 and "CUT" not in said
