"""Tools: side by side, validated, and with every failure reported to the model."""

import json

import pytest

from regie.testing import Call
from tests.support.waiting import eventually


@pytest.mark.parametrize("name", ["hold", "hold_in_thread"])
def test_parallel_calls_run_side_by_side_and_answer_in_one_message(api, fleet, model, tag, name):
    labels = [f"{tag}-{number}" for number in range(3)]
    model.on(tag, [Call(name, label=label) for label in labels], "Done.")
    stream = api.start(tag)
    eventually(lambda: all(fleet.executions(label) == ["started"] for label in labels))
    for label in reversed(labels):
        fleet.release(label)
        stream.until("tool_result")
    assert stream.done["status"] == "completed"
    assert [result["content"] for result in model.requests[-1].tool_results] == [f"released {one}" for one in labels]


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (Call("nonesuch"), "There is no tool named 'nonesuch'."),
        (Call("echo", text="x", times="many"), "Invalid arguments. times: Input should be a valid integer"),
        (Call("echo"), "Invalid arguments. text: Field required"),
        (Call("whoami", ctx={"user": "root"}), "Invalid arguments. ctx: Extra inputs are not permitted"),
        (Call("too_slow", label="never"), "The call timed out after 0.1 s"),
        (Call("explode", how="tool_error"), "DETAIL of tool_error"),
    ],
)
def test_the_model_is_told_what_went_wrong(api, model, tag, call, told):
    model.on(tag, call, "Sorry.")
    stream = api.ask(tag)
    (result,) = model.requests[-1].tool_results
    assert result["is_error"] and result["content"].startswith(told)
    assert stream.of("tool_result")[0]["is_error"] and stream.done["status"] == "completed"


RAISED = {
    "bug": "KeyError",
    "exit": "SystemExit",
    "cancel": "CancelledError",
    "timeout": "TimeoutError",
    "panic": "Panic",
    "interrupt": "KeyboardInterrupt",
    "close": "GeneratorExit",
    "base_group": "BaseExceptionGroup",
    "unprintable": "Unprintable",
}


@pytest.mark.parametrize(
    ("name", "how", "kind"),
    [
        *((name, how, kind) for name in ("explode", "explode_in_thread") for how, kind in RAISED.items()),
        ("explode", "group", "ExceptionGroup"),
        ("explode", "own_task", "CancelledError"),
        ("explode", "child_exit", "SystemExit"),
        ("explode", "child_interrupt", "KeyboardInterrupt"),
        ("explode", "thread_close", "GeneratorExit"),
        ("explode_in_thread", "confirm", "Panic"),
    ],
)
def test_of_any_other_exception_the_model_learns_only_the_type(api, fleet, model, tag, name, how, kind):
    model.on(tag, Call(name, how=how), "Sorry.")
    stream = api.ask(tag)
    assert model.requests[-1].tool_results[0]["content"] == f"The tool failed with {kind}."
    assert stream.done["status"] == "completed"
    lines = [json.loads(line) for worker in fleet.workers for line in worker.log.splitlines() if stream.run_id in line]
    assert [line["exception"].splitlines()[-1] for line in lines if line["event"] == "tool failed"] == [kind]


def test_json_in_a_string_is_parsed_for_the_approver_and_for_a_method(api, model, tag):
    model.on(tag, Call("stock", counts='{"jam": "[1, 2]"}'), "Done.")
    paused = api.ask(tag)
    (call,) = paused.of("confirm_required")[0]["calls"]
    assert call["input"] == {"counts": {"jam": [1, 2]}}
    api.confirm(paused.run_id, {"id": call["id"], "approve": True}).finish()
    assert model.requests[-1].tool_results[0]["content"] == '{"top":{"jam":[1,2]}}'


@pytest.mark.parametrize("call", [Call("explode", how="result"), Call("explode_in_thread", how="lazily")])
def test_a_call_whose_result_is_not_json_is_not_said_to_have_failed(api, model, tag, call):
    model.on(tag, call, "Done.")
    api.ask(tag)
    (result,) = model.requests[-1].tool_results
    assert "is_error" not in result and result["content"].startswith("The call ran")


def test_a_result_is_hidden_from_the_caller_unless_shown(api, model, tag):
    model.on(tag, Call("mark", label=tag), "Done.")
    stream = api.ask(tag, thread_id=tag)
    assert "HIDDEN-RESULT" in model.requests[-1].tool_results[0]["content"]
    assert "HIDDEN-RESULT" not in json.dumps([stream.events, api.run(stream.run_id), api.thread(tag)])


def test_an_oversized_result_is_cut_and_says_so(api, model, tag):
    model.on(tag, Call("echo", text="0123456789", times=10_001), "Done.")
    api.ask(tag)
    kept, notice = model.requests[-1].tool_results[0]["content"].split("\n")
    assert len(kept) == 100_000 and "went on for 10 characters" in notice


def test_a_tool_gets_its_context_and_reports_progress(api, model, tag):
    model.on(tag, Call("whoami"), "Done.")
    stream = api.browser("ana", claims={"plan": "pro"}).ask(tag, thread_id=tag, metadata={"page": "/"})
    call_id = stream.of("tool_use")[0]["id"]
    assert stream.of("progress") == [{"id": call_id, "name": "whoami", "message": "looking", "data": {"step": 1}}]
    assert json.loads(stream.of("tool_result")[0]["content"]) == {
        "tenant": api.tenant,
        "user": "ana",
        "run_id": stream.run_id,
        "thread_id": tag,
        "claims": {"plan": "pro"},
        "metadata": {"page": "/"},
        "state": "the pool",
        "idempotency_key": f"{stream.run_id}:{call_id}",
    }
