"""`regie dev`, from its first line to Ctrl-C."""

from regie.testing import ScriptedModel
from tests.support.dev import Dev
from tests.support.waiting import eventually


def test_the_demo_answers_the_printed_curl_line_and_ctrl_c_ends_everything(tmp_path):
    (tmp_path / ".env").write_text("REGIE_REDIS_PASSWORD=meant-for-compose\nANTHROPIC_API_KEY=\n")
    with Dev(tmp_path) as dev:
        answer = dev.ready().paste_curl_line()
        assert "NOT Claude" in dev.output
        assert '"name":"get_weather"' in answer and answer.count("event: text") > 1
        assert '"status":"completed"' in answer.partition("event: done")[2]
        assert dev.key.split("_")[1] in dev.command("keys", "list")

        assert len(dev.family()) == 4
        assert dev.press_ctrl_c() == 0
        assert dev.family() == []
        assert "Traceback" not in dev.output


def test_with_a_key_it_calls_the_model_and_follows_edits_through_a_broken_file(tmp_path):
    agents, prompts = tmp_path / "agents.py", tmp_path / "prompts.py"
    source = "from prompts import SYSTEM\nfrom regie import Agent\nmine = Agent('mine', system=SYSTEM)\n"
    agents.write_text(source)
    prompts.write_text("SYSTEM = 'first'")
    with (
        ScriptedModel(lambda request: str(request.body["system"])) as model,
        Dev(tmp_path, "agents.py", ANTHROPIC_API_KEY="sk-mine\r", ANTHROPIC_BASE_URL=model.url) as dev,
        dev.ready().api() as api,
    ):
        assert "first" in api.ask("Hello", agent="mine").text
        assert model.requests[0].headers["authorization"] == "Bearer sk-mine"
        assert "NOT Claude" not in dev.output

        agents.write_text(source + "def broken(:\n")
        dev.says("The worker has stopped")
        assert "SyntaxError" in dev.output and "agents.py, line 4" in dev.output
        waiting = api.start("Hello", agent="mine")

        prompts.write_text("SYSTEM = 'the second'")
        agents.write_text(source)
        assert "the second" in waiting.finish().text


def test_ctrl_c_during_the_start_leaves_nothing(tmp_path):
    (tmp_path / "slow.py").write_text("import time\ntime.sleep(600)")
    with Dev(tmp_path, "slow.py") as dev:
        eventually(lambda: len(dev.family()) == 4, timeout=60)
        assert dev.press_ctrl_c() == 0
        assert dev.family() == []
        assert "Traceback" not in dev.output
