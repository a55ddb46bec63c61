"""Two of the protocol's reference servers, on its TypeScript and its Python SDK, through an agent."""

import json
import os
import socket
import subprocess
import sys

import psutil
import pytest

from regie.runtime import children
from regie.testing import Call
from tests.support.fleet import Fleet
from tests.support.ports import free_port
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(600)

NPM_PACKAGES = ["@modelcontextprotocol/server-everything@2026.8.31", "@modelcontextprotocol/sdk@1.32.3"]
PYTHON_PACKAGES = ["mcp-server-time==2026.10.19", "tzdata==2026.6", "tzlocal==5.4.5"]
"""The rest of what the Python server needs is among Régie's own requirements."""

# The server has no option for its address, and would listen on all.
ON_LOOPBACK = """
const {prototype} = require("net").Server, {listen} = prototype;
prototype.listen = function (port, done) { return listen.call(this, Number(port), "127.0.0.1", done); };
"""


class Everything:
    def __init__(self, folder):
        install = ["npm", "install", "--silent", "--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline"]
        subprocess.run([*install, "--prefix", folder, *NPM_PACKAGES], check=True)
        (folder / "loopback.cjs").write_text(ON_LOOPBACK)
        program = folder / "node_modules/@modelcontextprotocol/server-everything/dist/index.js"
        self.command, self.port = ["node", "--require", str(folder / "loopback.cjs"), str(program)], free_port()

    def start(self):
        environment = {"PATH": os.environ["PATH"], "PORT": str(self.port)}
        self.process = children.spawn([*self.command, "streamableHttp"], env=environment)
        eventually(self._listening, timeout=60)

    def _listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    server = Everything(tmp_path_factory.mktemp("everything"))
    server.start()
    yield server
    server.kill()


@pytest.fixture(scope="module")
def shared_fleet(everything, tmp_path_factory):
    packages = tmp_path_factory.mktemp("time")
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", packages]
    subprocess.run([*install, *PYTHON_PACKAGES], check=True)
    with Fleet() as fleet:
        (fleet.folder / "agents.py").write_text(f"""
from regie import Agent, McpServer
safe = ["get-tiny-image", "get-structured-content", "get-resource-links", "get-resource-reference"]
safe += ["simulate-research-query"]
http = Agent("http", mcp_servers=[McpServer(url="http://127.0.0.1:{everything.port}/mcp", safe=safe)])
stdio = Agent("stdio", mcp_servers=[McpServer(command={[*everything.command, "stdio"]}, safe=safe)])
time = McpServer(command=[{sys.executable!r}, "-m", "mcp_server_time"], env={{"PYTHONPATH": {str(packages)!r}}})
clock = Agent("clock", mcp_servers=[time])
""")
        fleet.up(1, 1, "agents.py")
        eventually(lambda: any(len(process.agents) == 3 for process in fleet.processes()), timeout=120)
        yield fleet


def approved(api, model, agent, call, meanwhile=lambda: None):
    model.script(call)
    paused = api.ask("go", agent=agent)
    meanwhile()
    (pending,) = paused.of("confirm_required")[0]["calls"]
    assert api.confirm(paused.run_id, {"id": pending["id"], "approve": True}).done["status"] == "completed"
    (result,) = model.requests[-1].tool_results
    return result


def kill_child(fleet, word):
    (child,) = (one for one in psutil.Process(fleet.workers[0].pid).children() if word in one.cmdline())
    child.kill()
    eventually(lambda: not child.is_running())


@pytest.mark.parametrize("agent", ["http", "stdio"])
def test_the_typescript_servers_instructions_and_each_kind_of_result_reach_the_model(api, model, agent):
    calls = [Call("get-tiny-image"), Call("get-structured-content", location="Chicago")]
    calls += [Call("get-resource-links", count=1), Call("get-resource-reference", resourceType="Blob", resourceId=2)]
    model.script([*calls, Call("simulate-research-query", topic="tides")])
    assert api.ask("go", agent=agent).done["status"] == "completed"
    assert "Everything Server" in model.requests[-1].body["system"][0]["text"]

    image, data, links, resource, task = (result["content"] for result in model.requests[-1].tool_results)
    assert [block["source"]["media_type"] for block in image if block["type"] == "image"] == ["image/png"]
    assert [json.loads(block["text"]).keys() for block in data] == [{"temperature", "conditions", "humidity"}]
    assert "demo://resource" in links[-1]["text"] and "Resource 2: This is a base64 blob" in str(resource)
    assert "Research Report: tides" in task[0]["text"]


@pytest.mark.parametrize("agent", ["http", "stdio"])
def test_an_approved_call_runs_after_the_typescript_server_restarts(api, fleet, model, everything, agent):
    def restart():
        if agent == "stdio":
            return kill_child(fleet, "stdio")
        everything.kill()
        return everything.start()

    result = approved(api, model, agent, Call("get-sum", a=2, b=3), restart)
    assert result["content"] == [{"type": "text", "text": "The sum of 2 and 3 is 5."}]


def test_the_python_server_works_before_and_after_a_restart(api, fleet, model):
    def noon_in(zone, meanwhile=lambda: None):
        call = Call("convert_time", source_timezone="UTC", time="12:00", target_timezone=zone)
        return approved(api, model, "clock", call, meanwhile)

    assert "T21:00:00+09:00" in noon_in("Asia/Tokyo")["content"][0]["text"]
    refused = noon_in("Nowhere/Land")
    assert refused["is_error"] and "Nowhere/Land" in refused["content"]
    after = noon_in("Asia/Kolkata", lambda: kill_child(fleet, "mcp_server_time"))
    assert "T17:30:00+05:30" in after["content"][0]["text"]
