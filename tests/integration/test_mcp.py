"""MCP servers as tools, against a real one over both transports."""

import socket
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from regie.runtime import children
from regie.testing import Call
from tests.support.fleet import Fleet
from tests.support.ports import free_port
from tests.support.waiting import eventually

SERVER = [sys.executable, "-P", str(Path(__file__).parents[1] / "support" / "mcp_server.py")]


class HttpServer:
    def __init__(self):
        self.port = free_port()

    def start(self):
        self.process = children.spawn([*SERVER, str(self.port)])
        eventually(self._listening, timeout=60)

    def _listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture(scope="module")
def http_server():
    server = HttpServer()
    server.start()
    yield server
    server.process.kill()


@pytest.fixture(scope="module")
def fleet(http_server):
    with ExitStack() as stack:
        fleet = stack.enter_context(Fleet())
        (fleet.folder / "agents.py").write_text(f"""
from regie import Agent, McpServer
safe = ["add", "picture", "die"]
stdio = Agent("stdio", mcp_servers=[McpServer(command={SERVER}, safe=safe)])
http = Agent("http", mcp_servers=[McpServer(url="http://127.0.0.1:{http_server.port}/mcp", safe=safe)])
""")
        yield fleet.up(1, 1, "agents.py")


def results_of(api, fleet, agent, *calls):
    fleet.model.script(list(calls))
    assert api.ask("go", agent=agent).done["status"] == "completed"
    return fleet.model.requests[-1].tool_results


@pytest.mark.parametrize("agent", ["stdio", "http"])
def test_safe_tools_run_and_the_rest_ask_first(api, fleet, agent):
    total, picture, invalid = results_of(api, fleet, agent, Call("add", a=2, b=3), Call("picture"), Call("add", a="x"))
    assert total["content"] == [{"type": "text", "text": "5"}]
    assert picture["content"][0]["source"]["media_type"] == "image/gif" and invalid["is_error"]

    fleet.model.script(Call("files_remove", path="notes"))
    paused = api.ask("go", agent=agent)
    (call,) = paused.of("confirm_required")[0]["calls"]
    assert api.confirm(paused.run_id, {"id": call["id"], "approve": True}).done["status"] == "completed"
    (refused,) = fleet.model.requests[-1].tool_results
    assert refused["is_error"] and "notes is protected" in refused["content"]


@pytest.mark.parametrize("agent", ["stdio", "http"])
def test_a_server_that_dies_is_an_error_result_and_is_reconnected(api, fleet, http_server, agent):
    (died,) = results_of(api, fleet, agent, Call("die"))
    assert died["is_error"] and "outcome is unknown" in died["content"]
    if agent == "http":
        assert "cannot be reached" in results_of(api, fleet, agent, Call("add", a=1, b=1))[0]["content"]
        http_server.start()
    assert results_of(api, fleet, agent, Call("add", a=1, b=1))[0]["content"] == [{"type": "text", "text": "2"}]
