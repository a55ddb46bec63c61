"""A thread through a Messages API that is not our own: llama.cpp's, with a real model and a small context."""

import json

import pytest

from tests.support.llama_cpp import llama_server

pytestmark = pytest.mark.timeout(900)

CONTEXT = 1024
AGENTS = """
from regie import Agent
plain = Agent("plain", system="Answer briefly.", max_tokens=12)
"""
CAPITALS = {"France": "Paris", "Italy": "Rome", "Spain": "Madrid", "Germany": "Berlin", "Japan": "Tokyo"}
PADDING = "The tide comes in twice a day. " * 30
"""240 tokens. The context holds three questions that have it, and not four."""


@pytest.fixture
def fleet(own_fleet):
    with llama_server(CONTEXT) as url:
        fleet = own_fleet()
        (fleet.folder / "agents.py").write_text(AGENTS)
        provider = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "none"}
        fleet.worker("agents.py", env=provider, model="local", prices='{"local": {"input": 0, "output": 0}}')
        fleet.gateway()
        yield fleet


def prompt_tokens(stream):
    (usage,) = stream.of("usage")
    assert not usage["estimated"]
    return usage["input_tokens"] + usage["cache_read_input_tokens"]


def test_a_thread_goes_on_past_the_context_of_llama_cpp(api, fleet, tag):
    questions = [f"What is the capital of {country}?" for country in CAPITALS]
    questions[:4] = [f"{PADDING}\n\n{question}" for question in questions[:4]]
    streams = [api.ask(question, thread_id=tag) for question in questions]
    assert [stream.done["status"] for stream in streams] == ["completed"] * 5
    for stream, capital in zip(streams, CAPITALS.values(), strict=True):
        assert capital in stream.text

    # The server refuses the fourth request, and no other: what is trimmed then stays out.
    failures = [json.loads(line) for line in fleet.workers[0].log.splitlines() if "model call failed" in line]
    assert [(one["run_id"], one["error_type"]) for one in failures] == [
        (streams[3].run_id, "exceed_context_size_error")
    ]
    assert [[event["reason"] for event in stream.of("omitted")] for stream in streams] == [[], [], [], ["trimmed"], []]
    first, second, third, trimmed, last = map(prompt_tokens, streams)
    assert first < second < third and first < trimmed < last < third < CONTEXT

    messages = api.thread(tag)["messages"]
    assert [message["text"] for message in messages[::2]] == questions
    assert [message["text"] for message in messages[1::2]] == [stream.text for stream in streams]
    assert [mark for message in messages for mark in message["omitted"]] == streams[3].of("omitted")
