"""What stops a command from starting is said once, in one line."""

import socket
import subprocess

import pytest

from regie.runtime import children
from regie.testing import ScriptedModel
from tests.support.dev import Dev
from tests.support.fleet import clean_environment

AGENT = "from regie import Agent\nmine = Agent('mine')\n"


@pytest.fixture
def refusal(tmp_path):
    def run(*arguments, **variables):
        environment = clean_environment() | {"REGIE_REDIS_URL": f"unix://{tmp_path}/none"}
        environment |= {"REGIE_DATABASE_URL": f"sqlite:///{tmp_path}/regie.db"}
        done = subprocess.run(
            [*children.REGIE, *map(str, arguments)],
            cwd=tmp_path,
            env=environment | variables,
            capture_output=True,
            text=True,
            timeout=90,
        )
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1), done.stderr
        return done.stderr

    return run


def test_a_missing_model_key(refusal, tmp_path):
    assert "needs ANTHROPIC_API_KEY" in refusal("worker", "regie.demo", ANTHROPIC_API_KEY=" ", HOME=str(tmp_path))


@pytest.mark.parametrize("command", ["dev", "gateway"])
def test_a_busy_port(refusal, command):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        assert f"port {port}: Address already in use" in refusal(command, "--port", port)


def test_bad_settings(refusal):
    message = refusal("gateway", REGIE_RUN_TIMEOUT="5m", REGIE_LOG_LEVEL="loud")
    assert "REGIE_RUN_TIMEOUT is '5m'" in message and "REGIE_LOG_LEVEL is 'loud'" in message


def test_a_data_folder_that_is_a_file(refusal, tmp_path):
    (tmp_path / "notes").touch()
    assert "Cannot write notes/lock: Not a directory" in refusal("dev", "--port", 0, "--data", "notes")


def test_dev_with_a_broken_agents_file_says_where_and_stops(tmp_path):
    (tmp_path / "agents.py").write_text(AGENT + "1 / 0\n")
    with Dev(tmp_path, "agents.py") as dev:
        assert dev.process.wait(60) == 1
        assert [line for line in dev.output.splitlines() if "[info" not in line] == [
            f"regie: Cannot load agents.py: ZeroDivisionError: division by zero ({tmp_path}/agents.py, line 3)"
        ]
        assert dev.family() == []


def test_an_agents_file_may_be_named_like_a_module_that_the_worker_needs(refusal, tmp_path):
    (tmp_path / "anthropic.py").write_text(AGENT)
    with ScriptedModel() as model:
        provider = {"ANTHROPIC_API_KEY": "unused", "ANTHROPIC_BASE_URL": model.url}
        assert "Cannot reach Redis" in refusal("worker", "anthropic.py", **provider, HOME=str(tmp_path))
