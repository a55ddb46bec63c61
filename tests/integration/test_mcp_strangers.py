"""MCP servers that the agent's author does not own: odd tools, restarts, outages, and a token for each user."""

import pytest

from regie.live.fleet import agents
from regie.testing import Call
from tests.support.api import problem
from tests.support.fleet import Fleet
from tests.support.mcp_by_hand import HandServer
from tests.support.waiting import eventually

LONG = "list_" + "very_" * 12 + "old"
TAGS = {"type": "object", "properties": {"tags[]": {"type": "array"}}, "required": ["tags[]"]}
TOOLS = [
    {"name": "search", "inputSchema": TAGS},
    {"name": "echo", "inputSchema": {}},
    {"name": "pay"},
    {"name": f"{LONG}_1", "description": "First.", "inputSchema": {"type": "object"}},
    {"name": f"{LONG}_2", "description": "Second.", "inputSchema": {"type": "object"}},
    {"name": "a.b", "description": "Dotted.", "inputSchema": {"type": "object"}},
    {"name": "a_b", "description": "Plain.", "inputSchema": {"type": "object"}},
    {"name": "mine", "description": "Theirs.", "inputSchema": {"type": "object"}},
    {"name": "scalar", "inputSchema": {"type": "string"}},
    {"description": "Nameless."},
]
AGENTS = """
from regie import Agent, Context, McpServer, tool

entered = []

async def lifespan():
    entered.append(True)
    yield "service"

@tool
def mine() -> int:
    '''Ours.'''
    return len(entered)

async def as_user(ctx):
    return {{"authorization": ctx.claims["token"] if ctx.tenant else ctx.state}}

def agent(name, **server):
    return Agent(name, system="Be brief.", tools=[mine], lifespan=lifespan, mcp_servers=[McpServer(**server)])

everything = agent("everything", url={url!r}, safe={safe!r})
picked = agent("picked", url={url!r}, tools=["echo", "gone"], prefix="p_")
personal = agent("personal", url={url!r}, headers=as_user, safe=["echo"])
late = agent("late", url={late!r}, safe=["echo"])
missing = agent("missing", command=["./no-such-program"])
"""


@pytest.fixture(scope="module")
def server():
    server = HandServer(*TOOLS, instructions="Search before you pay.").start()
    yield server
    server.stop()


@pytest.fixture(scope="module")
def late():
    return HandServer(TOOLS[1])


@pytest.fixture(scope="module")
def shared_fleet(server, late):
    with Fleet() as fleet:
        safe = [tool["name"] for tool in TOOLS if tool.get("name", "pay") != "pay"]
        (fleet.folder / "agents.py").write_text(AGENTS.format(url=server.url, late=late.url, safe=safe))
        yield fleet.up(1, 1, "agents.py")


@pytest.fixture(autouse=True)
def _no_calls_yet(server):
    server.calls.clear()


def results(api, model, *calls, agent="everything"):
    model.script(list(calls))
    assert api.ask("go", agent=agent).done["status"] == "completed"
    return model.requests[-1].tool_results


def offered(api, model, agent):
    assert api.ask("hello", agent=agent).done["status"] == "completed"
    return model.requests[-1].body


def test_every_tool_that_can_be_called_is_offered_under_a_name_of_its_own(api, fleet, model, server):
    tools = offered(api, model, "everything")["tools"]
    names = {tool["description"].partition("\n")[0]: tool["name"] for tool in tools}
    assert len(tools) == 9 and (names["Ours."], names["Plain."]) == ("mine", "a_b")
    assert "scalar" in fleet.workers[0].log and "no name" in fleet.workers[0].log

    calls = [Call(names[said]) for said in ("First.", "Second.", "Dotted.", "Plain.", "Theirs.")]
    results(api, model, *calls, Call("search", tags__=["red"]))
    assert {call.name: call.arguments for call in server.calls} == {
        **{name: {} for name in (f"{LONG}_1", f"{LONG}_2", "a.b", "a_b", "mine")},
        "search": {"tags[]": ["red"]},
    }


def test_tools_picks_some_and_the_instructions_follow_the_system_prompt(api, model):
    body = offered(api, model, "picked")
    assert [tool["name"] for tool in body["tools"]] == ["mine", "p_echo"]
    ours, theirs = (block["text"] for block in body["system"])
    assert ours == "Be brief." and theirs.endswith("p_echo:\nSearch before you pay.")


def test_a_lifespan_of_several_agents_is_entered_once(api, model):
    assert results(api, model, Call("mine"))[0]["content"] == "1"


def test_structured_content_and_an_unknown_type_reach_the_model(api, model):
    sent = {"content": [{"type": "text", "text": "One row."}, {"type": "chart"}], "structuredContent": {"sold": 7}}
    (result,) = results(api, model, Call("echo", result=sent))
    assert [block["text"] for block in result["content"]] == ["One row.", '{"type":"chart"}', '{"sold":7}']


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (404, None),
        (404, {"code": -32001, "message": "Session not found"}),
        (400, {"code": -32000, "message": "Bad Request: No valid session ID provided"}),
    ],
)
def test_approved_calls_run_once_on_a_server_that_has_restarted(api, model, server, status, error):
    model.script([Call("pay", amount=amount) for amount in range(3)])
    paused = api.ask("go", agent="everything")
    server.restart(status, error)
    decisions = [{"id": call["id"], "approve": True} for call in paused.of("confirm_required")[0]["calls"]]
    assert api.confirm(paused.run_id, *decisions).done["status"] == "completed"
    assert [result["content"][0]["text"] for result in model.requests[-1].tool_results] == ["done"] * 3
    assert sorted(call.arguments["amount"] for call in server.calls) == [0, 1, 2] and len(server.sessions) == 1


@pytest.mark.parametrize(("status", "code"), [(200, -32001), (200, -32600), (400, -32000), (500, -32603)])
def test_a_call_that_the_server_fails_is_not_repeated(api, model, server, status, code):
    error = {"code": code, "message": "Card declined.", "data": {"retry": False}}
    (result,) = results(api, model, Call("echo", status=status, error=error))
    assert result["is_error"] and result["content"] == 'Card declined.\n{"retry":false}' and len(server.calls) == 1


@pytest.mark.parametrize(
    ("status", "told"), [(401, "(HTTP 401), so the call did not run"), (504, "outcome is unknown")]
)
def test_the_model_is_told_what_an_http_status_means_for_its_call(api, model, server, status, told):
    (result,) = results(api, model, Call("echo", status=status, error={"code": -32000, "message": "No."}))
    results(api, model, Call("echo"))
    refused, after = server.calls
    assert result["is_error"] and told in result["content"] and refused.session == after.session


def test_no_token_or_session_of_one_user_serves_another(api, fleet, model, server):
    with fleet.api() as other_tenant:
        callers = [(api, "ann", "a"), (api, "bob", "b"), (api, "ann", "a"), (api, "ann", "a2")]
        for backend, user, token in [*callers, (api, "cy", "a"), (other_tenant, "ann", "a")]:
            with backend.browser(user, claims={"token": token}) as browser:
                results(browser, model, Call("echo"), agent="personal")
    tokens, sessions = [call.token for call in server.calls], [call.session for call in server.calls]
    assert tokens == ["a", "b", "a", "a2", "a", "a"] == [server.sessions[session] for session in sessions]
    assert sessions[0] == sessions[2] and len(set(sessions)) == 5

    (tokenless,) = results(api, model, Call("echo"), agent="personal")
    assert tokenless["is_error"] and len(server.calls) == 6


def test_an_agent_whose_server_is_down_is_served_once_it_is_up(api, fleet, model, late):
    def listed(name):
        (agent,) = (agent for agent in api.get("/v1/agents").json()["data"] if agent["name"] == name)
        return agent["served"], [tool["name"] for tool in agent["tools"]]

    assert listed("late") == listed("missing") == (False, ["mine"])
    assert "FileNotFoundError" in fleet.workers[0].log and "ConnectError" in fleet.workers[0].log
    with api.browser("ann", agents=["late", "picked"]) as browser:
        assert problem(browser.submit("Who is meant?", agent=None)) == (422, "invalid_request")
    waiting = api.start("go", agent="late")
    offered(api, model, "picked")
    assert api.run(waiting.run_id)["status"] == "queued"

    model.script(Call("echo"))
    late.start()
    assert waiting.done["status"] == "completed" and len(late.calls) == 1
    eventually(lambda: listed("late") == (True, ["echo", "mine"]))
    late.stop()

    newer = fleet.worker("agents.py")
    assert len(fleet.in_store(lambda store: agents(store.live))["late"].tools) == 2, "a waiting worker replaced it"
    assert newer.stop() == 0
