"""Structured output: a validated result or an error, never half of one."""

import json

import pytest

from regie.testing import Call, Say, Stop

VALID = '{"vendor": "Acme Corp", "total": 12.5}'


def test_output_follows_tools_and_progress_and_is_validated(api, model, tag):
    model.on(tag, Call("echo", text="x"), Say(VALID))
    stream = api.ask(tag, agent="extractor", thread_id=tag)
    output = json.loads(VALID)
    assert stream.names[-5:] == ["turn", "progress", "usage", "result", "done"] and "text" not in stream.names
    assert stream.of("result") == [{"output": output}] and api.run(stream.run_id)["output"] == output
    assert api.thread(tag)["messages"][-1]["content"][-1] == {"type": "result", "output": output}
    schema = model.requests[0].body["output_config"]["format"]["schema"]
    assert schema["required"] == ["vendor", "total"] and schema["additionalProperties"] is False


@pytest.mark.parametrize(
    ("replies", "reason"),
    [
        (['{"vendor": "Acme", "total": -1}'], "invalid_output"),
        ([['{"vendor": "Acme", "to', Stop("max_tokens")]], "invalid_output"),
        ([[VALID, Stop("schema_enforcement_failed")]], "invalid_output"),
        ([[]], "invalid_output"),
        ([Call("echo", text="x")] * 12, "invalid_output"),
        ([[VALID, Stop("refusal")]], "refusal"),
    ],
)
def test_anything_short_of_valid_output_is_an_error(api, model, tag, replies, reason):
    model.on(tag, *replies, VALID)
    stream = api.ask(tag, agent="extractor", thread_id=tag)
    assert stream.reason == reason and api.run(stream.run_id)["output"] is None
    assert "Acme" not in json.dumps([stream.events, api.thread(tag)])
    assert api.ask(tag, agent="extractor", thread_id=tag).done["status"] == "completed"
