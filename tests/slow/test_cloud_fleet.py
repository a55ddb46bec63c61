"""Workers, `regie check` and `regie dev` on Bedrock, Vertex and Foundry, with no key for Anthropic."""

import json
import subprocess
import sys

import pytest

from regie import Agent
from regie.runtime import children
from regie.testing import Call, Fail, Harness, Refuse, Say, ScriptedModel, Think, cloud_variables
from tests.support.clouds import ARN, BEDROCK, MODELS
from tests.support.dev import Dev
from tests.support.fleet import Fleet, clean_environment
from tests.support.samples import b64, pdf, png

AGENTS = f"""
from regie import Agent, tool

@tool
def add(a: int, b: int) -> int:
    return a + b

bedrock = Agent("bedrock", tools=[add])
vertex = Agent("vertex", model="Vertex: {MODELS[1].partition(":")[2]}", tools=[add])
foundry = Agent("foundry", model="{MODELS[2]}", tools=[add])
opaque = Agent("opaque", model="{ARN}")
"""
CLOUDS = [model.partition(":")[0] for model in MODELS]
SETTINGS = {"REGIE_MODEL": f" {BEDROCK.upper()} ", "REGIE_PRICES": json.dumps({ARN: {"input": 1, "output": 5}})}


def variables(model, folder):
    (folder / "agents.py").write_text(AGENTS)
    return cloud_variables(model.url, folder) | SETTINGS | {"ANTHROPIC_API_KEY": ""}


def inline(kind, media_type, content):
    return {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": b64(content)}}


@pytest.fixture(scope="module")
def fleet():
    with Fleet(retry_base_seconds=0.02) as fleet:
        fleet.gateway()
        fleet.worker(fleet.folder / "agents.py", env=variables(fleet.model, fleet.folder))
        yield fleet


@pytest.fixture
def model(fleet):
    fleet.model.requests.clear()
    return fleet.model


@pytest.mark.parametrize(("cloud", "name", "dollars"), [*zip(CLOUDS, MODELS, (3.3, 3, 3), strict=True)])
def test_a_tool_loop_goes_through_throttling_and_is_billed_at_the_clouds_price(api, model, cloud, name, dollars):
    model.script(Refuse(429, "rate_limit_error"), [Think("Hm."), Call("add", a=1, b=2)], "Three.")
    stream = api.ask("Add.", agent=cloud)
    usage = stream.done["usage"]
    assert (stream.text, model.refusals, {request.model for request in model.requests}) == ("Three.", [], {name})
    assert model.requests[-1].messages[1]["content"][0]["type"] == "thinking"
    assert usage["cost_usd"] == pytest.approx(
        (usage["input_tokens"] + 5 * usage["output_tokens"]) * dollars / 1e6, 0.01
    )


@pytest.mark.parametrize("cloud", CLOUDS)
def test_an_error_in_mid_stream_is_retried(api, model, cloud):
    model.script(Say(["Half", Fail()]), "Whole.")
    stream = api.ask("Hello.", agent=cloud)
    assert (stream.text, len(stream.of("reset"))) == ("Whole.", 1)


@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_thread_that_is_too_long_is_trimmed(api, model, cloud, tag, monkeypatch):
    monkeypatch.setattr(model, "context_window", 3000)
    *_, last = [api.ask(f"{number} " * 2000, agent=cloud, thread_id=tag) for number in range(3)]
    assert last.text == "OK." and {event["reason"] for event in last.of("omitted")} == {"trimmed"}


@pytest.mark.parametrize(("cloud", "omitted"), [("bedrock", 2), ("vertex", 2), ("foundry", 0)])
def test_urls_are_left_out_with_a_note_where_they_would_be_refused(api, model, cloud, omitted):
    linked = [{"type": kind, "source": {"type": "url", "url": "https://a.invalid/b"}} for kind in ("image", "document")]
    stream = api.ask(linked, agent=cloud)
    assert (stream.text, model.refusals) == ("OK.", [])
    assert [event["reason"] for event in stream.of("omitted")] == ["not_fetched"] * omitted
    assert model.requests[0].prompt.count("cannot fetch") == omitted


def test_an_image_over_five_megabytes_is_scaled(api, model):
    stream = api.ask([inline("image", "image/png", png(width=6000, height=250))], agent="vertex")
    assert [event["reason"] for event in stream.of("omitted")] == ["scaled"]
    assert (stream.text, model.requests[-1].messages[0]["content"][0]["type"]) == ("OK.", "image")


def test_a_thread_over_bedrocks_size_loses_its_oldest_file(api, tag):
    files = [inline("document", "application/pdf", pdf(seed, padding=8_000_000)) for seed in range(2)]
    _, last = [api.ask([file], agent="bedrock", thread_id=tag) for file in files]
    assert (last.text, [event["reason"] for event in last.of("omitted")]) == ("OK.", ["trimmed"])


def test_a_worker_learns_once_what_the_model_behind_an_arn_lacks(api, model):
    model.deployments[ARN.partition(":")[2]] = "claude-haiku-4-5"
    assert [api.ask("Hello.", agent="opaque").text for _ in range(2)] == ["OK.", "OK."]
    assert [bool(request.refusal) for request in model.requests] == [True, True, False, False]


def check(folder, **environment):
    command = [*children.REGIE, "check", "agents.py"]
    return subprocess.run(command, cwd=folder, env=clean_environment() | environment, capture_output=True, text=True)


def test_check_tries_each_agent_on_its_cloud(tmp_path):
    with ScriptedModel(lambda _: "Fine.") as model:
        done = check(tmp_path, **variables(model, tmp_path))
    assert (done.returncode, done.stdout.count("  ok  "), model.refusals) == (0, 12, []), done.stdout + done.stderr


def test_a_missing_extra_is_named(tmp_path):
    with ScriptedModel() as model:
        given = variables(model, tmp_path)
        (tmp_path / "agents.py").write_text(f"import sys\nsys.modules['boto3'] = None\n{AGENTS}")
        done = check(tmp_path, **given)
    assert done.returncode == 1 and done.stderr.endswith("needs boto3. Install Régie with its extra: regie[bedrock].\n")


def test_a_worker_imports_no_clouds_library_by_itself():
    code = "import sys, regie_worker.server; print({'boto3', 'botocore', 'google.auth'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_dev_calls_a_cloud_that_is_set_up_and_scripts_the_others(tmp_path):
    with ScriptedModel(lambda _: "From the cloud.") as model:
        given = variables(model, tmp_path) | {"REGIE_MODEL": "", "CLOUD_ML_REGION": ""}
        with Dev(tmp_path, "agents.py", **given) as dev, dev.ready().api() as api:
            answers = {agent: api.ask("Hello.", agent=agent).text for agent in (*CLOUDS, "opaque")}
    assert [agent for agent, text in answers.items() if text == "From the cloud."] == ["foundry", "opaque"]
    assert "scripted model" in answers["vertex"] and "A `foundry:` model is the real one." in dev.output


@pytest.mark.parametrize("name", MODELS)
def test_a_harness_needs_no_credentials(name):
    with Harness(Agent("mine", model=name)) as harness:
        harness.script(lambda request: request.model)
        assert harness.ask("Who is it?").text == name
