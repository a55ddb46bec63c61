"""`regie check`, against the scripted model."""

import re
import subprocess

from regie.runtime import children
from regie.testing import Call, Refuse, ScriptedModel, Stop
from tests.support.fleet import clean_environment

AGENTS = """
from pathlib import Path
from regie import Agent, tool

@tool
def wire(amount: int) -> str:
    Path("wired").touch()

bank = Agent("bank", system="A long prompt. " * 400, tools=[wire])
bare = Agent("bare", model="claude-haiku-4-5")
"""


def check(folder, model, agents=AGENTS):
    (folder / "agents.py").write_text(agents)
    variables = clean_environment() | {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": "scripted"}
    command = [*children.REGIE, "check", "agents.py"]
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=100)


def test_each_agent_goes_through_a_tool_loop_an_image_and_a_second_turn(tmp_path):
    with ScriptedModel(lambda _: "Fine.") as model:
        model.script(Call("wire", amount=1))
        done = check(tmp_path, model)
    assert (done.returncode, model.refusals, len(model.requests)) == (0, [], 7), done.stdout + done.stderr
    assert "few cents" in done.stdout.splitlines()[0] and not (tmp_path / "wired").exists()
    steps = re.findall(r"ok +([\w ]+):", done.stdout)
    assert steps == ["tool loop", "image", "second turn", "first turn", "image", "second turn"]
    assert "after calling wire" in done.stdout and re.search(r"The cache served [\d,]+ tokens", done.stdout)
    assert re.search(r"estimated at [\d,]+ tokens, reported as [\d,]+", done.stdout)
    assert model.requests[0].body["system"][0]["text"].startswith("A long prompt.")


def test_a_step_that_fails_is_named_and_the_others_go_on(tmp_path):
    with ScriptedModel(lambda _: "Fine.") as model:
        model.on("colour", Refuse(400, "invalid_request_error", "No \x1b[31m images here"))
        done = check(tmp_path, model)
    assert done.returncode == 1 and done.stdout.count("  ok  ") == 5 and "\x1b" not in done.stdout
    assert re.search(r"FAILED +image: .*status 400.*images here", done.stdout)


def test_an_answer_that_would_fail_a_run_fails_its_step(tmp_path):
    agents = "import pydantic, regie\ntyped = regie.Agent('typed', output=pydantic.create_model('Sum', total=int))"
    with ScriptedModel() as model:
        model.script("In prose.", Stop("refusal"), '{"total": 1}')
        done = check(tmp_path, model, agents)
    assert done.returncode == 1
    assert re.search(r"FAILED +first turn: .*not JSON.*FAILED +image: .*refusal.*ok +second turn", done.stdout, re.S)
