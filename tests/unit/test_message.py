"""The message that is built from a stream, against the SDK's own accumulator."""

import json

import anthropic
import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from regie_worker.model.failures import ModelError
from regie_worker.model.message import MessageBuilder
from regie_worker.model.prices import Prices
from tests.support.recordings import FOLDER, cut, each_recording


def build(chunks):
    shown = []
    message = MessageBuilder(lambda _: None, lambda kind, piece: kind == "text" and shown.append(piece), lambda _: None)
    for chunk in chunks:
        message.feed(chunk)
    message.end()
    assert "".join(shown) == "".join(block["text"] for block in message.content if block["type"] == "text")
    return message


def sdk_message(data):
    answer = httpx2.MockTransport(
        lambda _: httpx2.Response(200, content=data, headers={"content-type": "text/event-stream"})
    )
    client = anthropic.Anthropic(api_key="none", http_client=httpx2.Client(transport=answer))
    with client.beta.messages.stream(model="claude-opus-4-8", max_tokens=1, messages=[]) as stream:
        return stream.get_final_message().to_dict(mode="json", warnings=False)


def without_nulls(value):
    if isinstance(value, dict):
        return {name: without_nulls(item) for name, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


@each_recording
def test_a_recording_cut_anywhere_gives_the_sdks_message(recording):
    data = recording.read_bytes()
    expected = without_nulls(sdk_message(data))
    if recording.stem == "tool_truncated_max_tokens":
        expected["content"][-1]["input"] = {}  # The SDK guesses at cut JSON; a guess must never reach a tool.
    for seed in range(6):
        message = build(cut(data, seed))
        assert without_nulls(message.content) == expected["content"]
        assert without_nulls(message.usage) == expected["usage"]
        assert message.stop_reason == expected["stop_reason"]
        assert message.container == expected.get("container", {}).get("id")


@pytest.mark.skipif(not FOLDER.exists(), reason="no recordings")
def test_compaction_is_billed_although_the_top_level_usage_leaves_it_out():
    tokens = Prices({}).bill("claude-opus-4-8", build([(FOLDER / "compaction_cached.sse").read_bytes()]).usage)
    assert (tokens.input_tokens, tokens.output_tokens, tokens.cache_read_input_tokens) == (281, 91, 55096)


def stream_of(*events, newline="\n"):
    start = {"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 1}}}
    end = [{"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {}}, {"type": "message_stop"}]
    frames = (
        f"event: x{newline}data: {json.dumps(one, ensure_ascii=False)}{newline * 2}" for one in [start, *events, *end]
    )
    return "".join(frames).encode()


def text_block(pieces, index=0):
    yield {"type": "content_block_start", "index": index, "content_block": {"type": "text", "text": ""}}
    for piece in pieces:
        yield {"type": "content_block_delta", "index": index, "delta": {"type": "text_delta", "text": piece}}
    yield {"type": "content_block_stop", "index": index}


@given(st.lists(st.text()), st.integers(0, 1000), st.sampled_from(["\n", "\r\n"]))
def test_any_text_survives_any_cut(pieces, seed, newline):
    message = build(cut(stream_of(*text_block(pieces), newline=newline), seed))
    assert message.content == [{"type": "text", "text": "".join(pieces)}]


@given(st.data())
def test_no_beginning_of_a_stream_passes_for_a_whole_message(data):
    whole = stream_of(*text_block(["a", "é"]))
    with pytest.raises(ModelError):
        build([whole[: data.draw(st.integers(0, len(whole) - 2))]])


def test_unknown_events_deltas_and_blocks_are_tolerated():
    novel = {"type": "hologram", "depth": 3}
    message = build([
        stream_of(
            {"type": "a_new_event"},
            {"type": "content_block_start", "index": 0, "content_block": novel},
            {"type": "content_block_delta", "index": 0, "delta": {"type": "hologram_delta", "more": 1}},
            {"type": "content_block_stop", "index": 0},
        )
    ])  # fmt: skip
    assert message.content == [novel]


def test_a_block_that_the_api_calls_incomplete_is_left_out():
    call = {"type": "tool_use", "id": "toolu_1", "name": "x", "input": {}}
    begun = {"type": "content_block_start", "index": 0, "content_block": call}
    dropped = {"type": "content_block_stop", "index": 0, "incomplete": True}
    assert build([stream_of(begun, dropped, *text_block(["ok"]))]).content == [{"type": "text", "text": "ok"}]
