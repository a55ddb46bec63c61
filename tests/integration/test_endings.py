"""A run's ending tells the truth, and the model is told what became of its calls, its context and its container."""

import json
import time
from datetime import UTC, datetime
from enum import Enum
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, ValidationError, create_model, field_validator

from regie import Agent
from regie.errors import SetupError
from regie.testing import Call, Container, Harness, RawBlock, Refuse, Stop, Think
from regie_worker.model.output import validate

SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
DOLLARS_A_TOKEN = 25 / 1e6


@pytest.mark.parametrize("agent", ["plain", "extractor"])
def test_thinking_that_uses_all_the_tokens_is_no_answer(api, model, tag, agent):
    model.on(tag, [Think("and so on"), Stop("max_tokens")], '{"vendor": "Acme", "total": 1}')
    stream = api.ask(tag, agent=agent, thread_id=tag)
    assert (stream.reason, stream.done["stop_reason"]) == ("no_answer", "max_tokens")
    assert model.requests[0].body["max_tokens"] == 32_000
    assert api.ask(tag, agent=agent, thread_id=tag).done["status"] == "completed"


@pytest.mark.parametrize(
    ("tokens", "least", "most"), [(100_000, 32_000, 32_000), (40_000, 15_000, 20_000), (9000, 8192, 8192)]
)
def test_a_budget_that_is_nearly_spent_lowers_max_tokens(fleet, model, tokens, least, most):
    api = fleet.api(daily_budget_usd=tokens * DOLLARS_A_TOKEN)
    assert api.ask("hi", agent="thinker").done["status"] == "completed"
    assert (
        least <= model.requests[0].body["max_tokens"] <= most
        and api.get("/v1/usage").json()["now"]["reserved_usd"] == 0
    )


def test_the_model_is_told_of_a_call_that_was_cut(api, model, tag):
    cut = RawBlock({"type": "tool_use", "id": "toolu_1", "name": "mark", "input": {}}, '{"label": "a long rep')
    model.on(tag, ["I am saving it now.", cut, Stop("max_tokens")])
    assert api.ask(tag, thread_id=tag).done["stop_reason"] == "max_tokens"
    api.ask("Is it saved?", thread_id=tag)
    told, asked = (block["text"] for block in model.requests[-1].messages[-1]["content"])
    assert "mark was cut off" in told and "did not run" in told and asked == "Is it saved?"


def test_the_last_turn_has_its_tools_off_and_answers(api, model, tag):
    model.on(tag, *[lambda request: "What I have." if "tool_choice" in request.body else Call("echo", text="x")] * 4)
    stream = api.ask(tag)
    assert (stream.done["status"], stream.text, len(stream.of("tool_result"))) == ("completed", "What I have.", 3)
    first, *_, last = (request.body for request in model.requests)
    assert last["tool_choice"] == {"type": "none"} and last["tools"] == first["tools"]


def test_text_on_either_side_of_a_tool_has_a_blank_line_between(api, model, tag):
    model.on(
        tag,
        ["Let me check.", Call("echo", text="x")],
        ["Searching.", RawBlock(SEARCH), RawBlock(FOUND), "It is", " done."],
    )
    stream, whole = api.ask(tag, agent="searcher", thread_id=tag), "Let me check.\n\nSearching.\n\nIt is done."
    assert stream.text == api.run(stream.run_id)["text"] == api.thread(tag)["messages"][1]["text"] == whole
    api.ask("next", agent="searcher", thread_id=tag)
    assert "\\n" not in json.dumps(model.requests[-1].messages)


def test_a_long_answer_does_not_hide_the_last_request_from_the_cache(api, model, tag):
    searches = [
        RawBlock(block | {name: f"s{n}"}) for n in range(12) for block, name in ((SEARCH, "id"), (FOUND, "tool_use_id"))
    ]
    model.on(tag, [*searches, "Found."])
    first = api.ask(f"{tag} " * 1000, agent="searcher", thread_id=tag).done["usage"]
    second = api.ask("next", agent="searcher", thread_id=tag).done["usage"]
    assert second["cache_read_input_tokens"] == first["cache_creation_input_tokens"] > 0


class Topic(Enum):
    BILLING = "billing question"
    OTHER = "other"


class Card(BaseModel):
    kind: Literal["card"]


class Cash(BaseModel):
    kind: Literal["cash"]


class Ticket(BaseModel):
    topics: list[Topic | None]
    note: str
    paid: Annotated[Card | Cash, Field(discriminator="kind")]

    @field_validator("note")
    @classmethod
    def _is_short(cls, note):
        if len(note) > 20:
            raise ValueError("must be 20 characters at most")
        return note


def test_output_is_forgiven_its_case_and_gets_one_more_try():
    cased = {"topics": ["Billing Question", "OTHER"], "note": "Billing Question", "paid": {"kind": "Cash"}}
    wordy = json.dumps(cased | {"note": "x" * 21})
    with Harness(Agent("clerk", output=Ticket, max_turns=1)) as harness:
        harness.script(json.dumps(cased))
        expected = Ticket(topics=list(Topic), note="Billing Question", paid=Cash(kind="cash"))
        assert harness.ask("one").output == expected

        harness.script(wordy, json.dumps(cased))
        second = harness.ask("two")
        assert second.output == expected and "note: Value error, must be 20" in second.requests[1].prompt
        harness.script(wordy, wordy)
        assert harness.ask("three").error == "invalid_output"
        harness.script(wordy)
        assert harness.ask("four").error == "invalid_output"


def test_case_is_forgiven_beside_another_enums_case_and_under_an_alias():
    loud, quiet = (
        create_model(level, pitch_kind=(Literal[level], Field(alias="pitchKind")), hertz=int) for level in ("Hi", "hi")
    )
    mute = create_model("Mute", pitch_kind=(Literal["mute"], Field(alias="pitchKind")))
    tagged = Annotated[quiet | mute, Field(discriminator="pitch_kind")]
    sound = create_model("Sound", level=Literal["Hi"], tagged=tagged, either=(loud | quiet | None, None))
    given = {"level": "hi", "tagged": {"pitchKind": "MUTE"}}
    output = validate(sound, json.dumps(given))
    assert (output.level, output.tagged.pitch_kind) == ("Hi", "mute")
    with pytest.raises(ValidationError, match="hertz"):
        validate(sound, json.dumps(given | {"either": {"pitchKind": "HI"}}))


def test_context_that_has_not_changed_is_not_sent_again():
    with Harness(Agent("a", context=lambda ctx: f"Plan: {ctx.metadata['plan']}")) as harness:
        harness.script(*["OK."] * 4)
        *_, last = (
            harness.ask("hi", thread_id="t", metadata={"plan": plan}) for plan in ("free", "free", "gold", "free")
        )
    asked = [[block["text"] for block in message["content"]] for message in last.requests[0].messages[::2]]
    assert asked == [["hi", "Plan: free"], ["hi"], ["hi", "Plan: gold"], ["hi", "Plan: free"]]


def ran_code(*file_ids):
    outputs = [{"type": "bash_code_execution_output", "file_id": file_id} for file_id in file_ids]
    result = {"type": "bash_code_execution_result", "stdout": "", "stderr": "", "return_code": 0, "content": outputs}
    return [
        RawBlock(SEARCH | {"name": "bash_code_execution"}),
        RawBlock({"type": "bash_code_execution_tool_result", "tool_use_id": "srvtoolu_1", "content": result}),
        "Done.",
    ]


def test_a_thread_keeps_its_container_and_its_caller_gets_the_files(api, model, tag):
    model.files[tag] = ("totals.csv", "text/csv", b"a,b\n1,2\n")
    model.on(tag, [*ran_code(tag, "file_gone"), Container("container_1")])
    stream = api.ask(tag, agent="searcher", thread_id=tag)
    (file,) = stream.of("file")
    assert file == {"id": file["id"], "name": "totals.csv", "media_type": "text/csv", "size": 8}
    assert api.get(f"/v1/files/{file['id']}/content").content == b"a,b\n1,2\n"
    assert api.thread(tag)["messages"][1]["content"][-1] == {"type": "file", **file}
    assert [event["reason"] for event in stream.of("omitted")] == ["file_lost"]
    model.script([RawBlock({"type": "compaction", "content": "So far: a file."}), "Summed up."])
    for question in ("And now?", "And after the summary?"):
        api.ask(question, agent="searcher", thread_id=tag)
        assert model.requests[-1].body["container"] == "container_1"


@pytest.mark.parametrize("known_beforehand", [True, False])
def test_the_model_is_told_of_a_container_that_has_expired(api, model, tag, known_beforehand):
    expires = datetime.fromtimestamp(time.time() + (-1 if known_beforehand else 3600), UTC)
    model.on(tag, [*ran_code(), Container("container_1", expires)])
    api.ask(tag, agent="searcher", thread_id=tag)
    model.on(f"{tag}-2", *[] if known_beforehand else [Refuse(404, "not_found_error", "Container not found")])
    stream = api.ask(f"{tag}-2", agent="searcher", thread_id=tag)
    assert stream.text == "OK." and [event["reason"] for event in stream.of("omitted")] == ["container_expired"]
    assert "container" not in model.requests[-1].body and "has expired" in model.requests[-1].prompt


def test_a_result_reaches_the_model_after_the_code_that_asked_for_it_has_expired(api, model, tag):
    code = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "code_execution", "input": {}}
    caller = {"type": "code_execution_20250825", "tool_id": "srvtoolu_1"}
    call = {"type": "tool_use", "id": "toolu_1", "name": "echo", "input": {"text": "4471"}, "caller": caller}
    expired = Container("container_1", datetime.fromtimestamp(time.time() - 1, UTC))
    model.on(tag, [RawBlock(code), RawBlock(call), expired, Stop("tool_use")])
    assert api.ask(tag, agent="searcher", thread_id=tag).done["status"] == "completed"
    _, asked, answered = model.requests[-1].body["messages"]
    assert [block["type"] for block in asked["content"]] == ["tool_use"] and "caller" not in asked["content"][0]
    assert answered["content"][0]["content"] == "4471" and "has expired" in answered["content"][1]["text"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"model": "claude-opus-4-6", "effort": "xhigh"}, "does not take effort='xhigh'"),
        ({"model": "claude-haiku-4-5", "max_tokens": 100_000}, "64000 at most"),
        ({"output": create_model("Wide", **{f"f{n}": (int | None, ...) for n in range(17)})}, "17 fields"),
        ({"output": create_model("Lax", **{f"f{n}": (int, 0) for n in range(25)})}, "25 fields"),
        ({"context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}}, "context-management-2025-06-27"),
        ({"model": ["claude-opus-4-8", "claude-haiku-4-5"]}, "one model"),
    ],
)
def test_what_the_model_would_refuse_is_named_at_start(fields, cause):
    with pytest.raises((SetupError, ValueError), match=cause), Harness(Agent("a", **fields)):
        pass
