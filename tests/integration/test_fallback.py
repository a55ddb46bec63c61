"""An agent goes on with its next model when one is overloaded, limited or down."""

import pytest

from regie import Agent, tool
from regie.errors import SetupError
from regie.testing import Call, Fail, Harness, Refuse, Say, Think

MODELS = ["claude-opus-4-8", "claude-sonnet-4-6", "bedrock:us.anthropic.claude-sonnet-4-6"]
OVERLOADED = Refuse(529, "overloaded_error")


@tool
def look() -> str:
    """Look."""
    return "seen"


@tool(confirm=True)
def act() -> str:
    """Act."""
    return "done"


@pytest.fixture(scope="module")
def shared_harness():
    agent = Agent("sturdy", fallback=MODELS[1:], tools=[look, act])
    with Harness(agent, model_retries=1, max_retry_wait=600) as harness:
        yield harness


@pytest.fixture
def harness(shared_harness):
    yield shared_harness
    shared_harness.script("Recovered.")  # A success ends any pause that the test has caused.
    assert shared_harness.ask("Hello").text == "Recovered."


def asked(run):
    return [MODELS.index(request.model) for request in run.requests]


def usages(run):
    return [event for event in run.events if event.event == "usage"]


@pytest.mark.parametrize(
    "fault",
    [
        Refuse(429, "rate_limit_error", headers={"retry-after": "3600"}),
        Refuse(500),
        Refuse(400, "invalid_request_error", "Your credit balance is too low."),
        Say(["Half ", Fail()]),
    ],
)
def test_the_next_model_answers_at_once_and_is_priced_as_itself(harness, fault):
    harness.script(fault, "Whole.")
    run = harness.ask("Hello")
    usage = usages(run)[-1]
    assert (run.text, asked(run), usage.model) == ("Whole.", [0, 1], MODELS[1])
    assert usage.cost_usd == pytest.approx((3 * usage.input_tokens + 15 * usage.output_tokens) / 1e6)


def test_a_tool_loop_goes_on_at_another_provider_without_the_first_models_reasoning_and_stays_there(harness):
    thinking = [Think("Hm."), Call(look)]
    harness.script(thinking, OVERLOADED, Refuse(500), thinking, "Done.")
    run = harness.ask("Hello")
    assert (run.text, asked(run), run.results) == ("Done.", [0, 0, 1, 2, 2], ["seen"] * 2)
    assert [usage.model for usage in usages(run)] == [MODELS[0], MODELS[2], MODELS[2]]
    kinds = [[block["type"] for block in one["content"]] for one in run.requests[-1].messages[1::2]]
    assert kinds == [["tool_use"], ["thinking", "tool_use"]]
    harness.script("Again.")
    assert asked(run.reply("And now?")) == [0]


def test_when_all_fail_they_are_tried_again_and_the_first_failure_is_reported(harness):
    harness.script(*[Refuse(500), Refuse(401, "authentication_error"), Refuse(500)] * 2)
    run = harness.ask("Hello")
    assert (run.error, asked(run)) == ("model_unavailable", [0, 1, 2] * 2)


def test_a_wrong_key_is_not_hidden_by_a_fallback(harness):
    harness.script(Refuse(401, "authentication_error"))
    run = harness.ask("Hello")
    assert (run.error, asked(run)) == ("model_auth", [0])


def test_a_model_that_is_under_a_pause_is_passed_over(shared_harness):
    for _ in range(3):
        shared_harness.script(Refuse(429, "rate_limit_error", headers={"retry-after": "500"}), "Whole.")
        shared_harness.ask("Hello", user="ana")
    shared_harness.script("Straight away.")
    assert asked(shared_harness.ask("Hello", user="ana")) == [1]


def test_a_fallback_that_lacks_a_feature_is_named_at_start():
    agent = Agent("a", fallback=MODELS[2], server_tools=[{"type": "web_search_20250305", "name": "web_search"}])
    with pytest.raises(SetupError, match="Bedrock lacks web_search"), Harness(agent):
        pass


def test_a_run_stays_with_its_fallback_through_a_pause(harness):
    harness.script(Refuse(500), [Think("Hm."), Call(act)], "Done.")
    run = harness.ask("Hello").approve()
    assert run.text == "Done." and asked(run)[-1] == 1
