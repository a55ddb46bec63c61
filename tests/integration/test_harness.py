import os
import socket
import subprocess
import sys
import threading

import psutil
import pytest
from pydantic import BaseModel

from regie import Agent, Context, ToolError, tool
from regie.client import ProblemError, Reset, approve, deny
from regie.errors import SetupError
from regie.testing import Call, Fail, Harness, Say, ScriptedModel, Stall


@tool
def whoami(ctx: Context) -> list:
    """Report the context."""
    return [ctx.user, ctx.claims, ctx.metadata, ctx.state]


@tool
def explode(politely: bool = False) -> str:
    """Fail."""
    raise ToolError("Not today.") if politely else KeyError("the detail")


@tool(confirm=True, approver="backend")
async def pay(amount: int) -> str:
    """Needs the backend's approval."""
    return f"paid {amount}"


@tool(client=True)
def locate() -> str:
    """The frontend supplies the result."""


async def database():
    yield "the real database"


async def broken_database():
    raise OSError("no database here")
    yield


agent = Agent(
    "agent",
    tools=[whoami, explode, pay, locate],
    lifespan=database,
    context=lambda ctx: ctx.metadata["missing"] if "break" in ctx.metadata else None,
)


@pytest.fixture(scope="module")
def harness():
    with Harness(agent) as harness:
        yield harness


def test_a_reply_continues_the_thread_as_the_same_user(harness):
    harness.script("Hello.", Call("whoami"), "You are Zoé.", "Who?")
    run = harness.ask("Hi", user="Zoé", claims={"plan": "pro"}, metadata={"page": 1}).reply("Who am I?")
    assert run.results == ['["Zoé",{"plan":"pro"},{"page":1},"the real database"]']
    assert (run.text, [len(request.messages) for request in run.requests]) == ("You are Zoé.", [3, 5])
    assert len(harness.ask("And I?", user="Zoé").requests[0].messages) == 1


def test_pauses_are_answered_one_after_another(harness):
    harness.script(["One. ", Call("pay", amount=1), Call("pay", amount=2)], Call("locate"), "Two.")
    run = harness.ask("Go", user="user-1")
    run = run.confirm(approve(run.pending[0]), deny(run.pending[1], "Too much.")).supply("Lyon")
    assert (run.status, run.text, len(run.requests)) == ("completed", "One. Two.", 3)
    assert run.results[::2] == ["paid 1", "Lyon"] and "Too much." in run.results[1]
    assert [event.event for event in run.events].count("done") == 1
    with pytest.raises(AssertionError, match="No call is pending: the run is completed"):
        run.approve()


def test_a_fault_of_the_model_is_retried(harness):
    harness.script(Say(["Dropped", Fail()]), "Kept.")
    run = harness.ask("Go")
    assert run.text == "Kept." and Reset(1, "model_overloaded") in run.events


def test_a_script_that_runs_out_says_where(harness):
    harness.script(Call("explode", politely=True))
    with pytest.raises(AssertionError, match=r"(?s)request 2: the script has no reply left for 'Go'.*Not today"):
        harness.ask("Go")


def test_the_authors_exceptions_reach_the_test(harness):
    harness.script(Call("explode"), "Sorry.")
    with pytest.raises(KeyError, match="the detail") as raised:
        harness.ask("Go")
    assert raised.traceback[-1].name == "explode"
    with pytest.raises(KeyError, match="missing"):
        harness.ask("Go", metadata={"break": True})
    harness.script(lambda request: pytest.fail(f"unexpected {request.prompt}"))
    with pytest.raises(pytest.fail.Exception, match="unexpected Go"):
        harness.ask("Go")


def test_a_tools_exception_is_shown_even_if_the_script_then_runs_out(harness):
    harness.script(Call("explode"))
    with pytest.raises(KeyError):
        harness.ask("Go")


def test_the_gateways_refusals_are_raised(harness):
    with pytest.raises(ProblemError, match="invalid_request"):
        harness.ask("  ")


def test_it_is_deaf_to_the_environment_and_leaves_nothing_behind(monkeypatch):
    children = psutil.Process().children()
    with socket.create_server(("127.0.0.1", 0)) as decoy:
        address = f"127.0.0.1:{decoy.getsockname()[1]}"
        monkeypatch.setenv("REGIE_REDIS_URL", f"redis://{address}")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://{address}")
        monkeypatch.setenv("HTTP_PROXY", f"http://{address}")
        for name in ("NO_PROXY", "no_proxy", "http_proxy"):
            monkeypatch.delenv(name, raising=False)
        for name in ("REGIE_MODEL", "REGIE_PRICES", "REGIE_REDIS_PASSWORD", "ANTHROPIC_API_KEY"):
            monkeypatch.setenv(name, "from the environment")
        with Harness(agent, state=None, raise_tool_errors=False, timeout=10) as harness:
            harness.script([Call("whoami"), Call("explode")], "Sorry.")
            run = harness.ask("Go")
        decoy.setblocking(False)
        with pytest.raises(BlockingIOError):
            decoy.accept()
    assert run.results == ["[null,{},{},null]", "The tool failed with KeyError."]
    assert [type(error) for error in harness.tool_errors] == [KeyError]
    assert "from the environment" not in str(run.requests)
    assert psutil.Process().children() == children
    assert sum(thread.name == "regie" for thread in threading.enumerate()) <= 1  # That of this module's fixture.


def test_a_run_that_hangs_fails_the_test():
    with Harness(agent, timeout=1) as harness:
        harness.script(Stall())
        with pytest.raises(AssertionError, match="has not ended in 1 s"):
            harness.ask("Go")


def test_what_cannot_start_says_why():
    with pytest.raises(SetupError, match="no database here"), Harness(Agent("agent", lifespan=broken_database)):
        pass
    with pytest.raises(ValueError, match="modle_retries"), Harness(agent, modle_retries=0):
        pass


def test_the_scripted_model_alone_imports_little():
    code = "import sys; from regie.testing import ScriptedModel; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "regie.testing.model" in modules
    assert not {"pytest", "anthropic", "fastapi", "redis", "httpx2"} & set(modules)


class Count(BaseModel):
    count: int


clerk = Agent("clerk", tools=[whoami, explode], lifespan=broken_database, public=False)
counter = Agent("counter", output=Count)
boss = Agent("boss", tools=[clerk.as_tool(), counter.as_tool()])


@pytest.fixture(scope="module")
def team():
    with Harness(boss, counter, state="given") as harness:
        yield harness


def test_each_of_several_agents_is_asked_by_name(team):
    team.script('{"count": 1}', '{"count": 2}', "Hello.")
    assert team.ask("Count", agent="counter").reply("Again").output == Count(count=2)
    assert team.ask("Hi").run.agent == "boss"
    with pytest.raises(ProblemError, match="agent_not_found"):
        team.ask("Hi", agent="clerk")


def test_parallel_children_take_their_own_replies_whatever_their_tasks_have_in_common(team):
    tasks = ["Lyon", "Lyon 2", "In Lyon"]
    team.script([Call("clerk", input=task).answered_with(Call("whoami"), f"Did {task}") for task in tasks], "Done.")
    run = team.ask("Lyon")
    assert (run.results, run.text) == ([f"Did {task}" for task in tasks], "Done.")
    assert '"given"' in str(run.requests[-2].tool_results)


def test_a_childs_exception_and_the_end_of_its_script_reach_the_test(team):
    team.script(Call("clerk", input="Fail").answered_with(Call("explode"), "Sorry."), "Sorry.")
    with pytest.raises(KeyError, match="the detail"):
        team.ask("Go")
    team.model.on("Go", Call("clerk", input="Unscripted"), "Done.")
    with pytest.raises(AssertionError, match="no reply left for 'Unscripted'"):
        team.ask("Go")


def test_a_second_harness_keeps_its_errors_to_itself(team):
    known = list(team.tool_errors)
    with Harness(clerk, state=None, raise_tool_errors=False) as alone:
        alone.script(Call("explode"), "Sorry.")
        assert alone.ask("Go").text == "Sorry."
    assert (len(alone.tool_errors), team.tool_errors, clerk.hooks) == (1, known, ())


def test_a_real_model_is_called_as_the_environment_says(monkeypatch):
    for name in [name for name in os.environ if name.startswith("ANTHROPIC_")]:
        monkeypatch.delenv(name)
    with ScriptedModel() as provider:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        provider.script(Call("pay", amount=3), "Paid.")
        with Harness(agent, real_model=True) as harness:
            run = harness.ask("Go", user="ana").approve()
            with pytest.raises(TypeError, match="takes no script"):
                harness.script("Hello.")
    assert (run.text, run.results, run.requests) == ("Paid.", ["paid 3"], [])
    assert any(value.endswith("dummy") for value in provider.requests[0].headers.values())
