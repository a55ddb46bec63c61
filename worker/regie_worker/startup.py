"""What a worker does for its agents before it serves them: check them, enter their lifespans, list their MCP tools."""

import asyncio
import dataclasses
import functools
import importlib
import inspect
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import structlog

from regie import Agent, McpServer
from regie.errors import SetupError
from regie.model_names import ModelName
from regie_worker.model.definition import Definition
from regie_worker.model.prices import Prices
from regie_worker.model.providers import Providers
from regie_worker.model.served import capabilities_of, with_fallbacks

if TYPE_CHECKING:  # The MCP SDK is slow to import, and most agents do without it.
    from regie_worker.tools.mcp.connection import Connection

log = structlog.get_logger()

_FIRST_TRY_SECONDS = 5
"""How long a slow MCP server may keep the other agents waiting."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 5


class Prepared(NamedTuple):
    own: Definition
    """Without what its MCP servers add."""
    whole: asyncio.Task[Definition]
    """Ends once all of its MCP servers have answered."""


async def prepare(
    agents: Sequence[Agent], default_model: str, prices: Prices, providers: Providers, stack: AsyncExitStack
) -> list[Prepared]:
    """Lifespans and MCP servers last as long as `stack`. Raises SetupError for what an author has to mend."""
    shared, prepared, tried = _Shared(stack), [], []
    for agent in _with_sub_agents(agents):
        model = str(ModelName.of(agent.model if isinstance(agent.model, str) else default_model))
        try:
            can = await capabilities_of(model, prices, providers)
        except ValueError as error:
            raise SetupError(f"Agent {agent.name!r}: {error}") from None
        try:
            define = functools.partial(Definition, agent, model, can, state=await shared.state(agent.lifespan))
            own = define(tools=agent.tools)
            await with_fallbacks(own, prices, providers)
        except SetupError:
            raise
        except Exception as error:
            raise SetupError(f"Agent {agent.name!r} cannot start: {type(error).__name__}: {error}") from None
        connections = [await shared.connection(server) for server in agent.mcp_servers]
        tried.append(asyncio.Event())
        prepared.append(Prepared(own, asyncio.create_task(_complete(own, define, connections, tried[-1]))))
        stack.callback(prepared[-1].whole.cancel)
    with suppress(TimeoutError):
        async with asyncio.timeout(_FIRST_TRY_SECONDS):
            for one in tried:
                await one.wait()
    return prepared


def _with_sub_agents(agents: Sequence[Agent]) -> list[Agent]:
    """The agents, and those that they have only as tools, which are not public."""
    found = list(agents)
    for agent in found:
        found += [one for one in dict.fromkeys(agent.sub_agents) if one not in found]
    names = [agent.name.lower() for agent in found]
    if twice := {name for name in names if names.count(name) > 1}:
        raise SetupError(f"There is more than one agent named {twice.pop()!r}, counting sub-agents.")
    return [agent if agent in agents else dataclasses.replace(agent, public=False) for agent in found]


async def _complete(
    own: Definition, define: Callable[..., Definition], connections: "list[Connection]", tried: asyncio.Event
) -> Definition:
    """Ask the agent's MCP servers until all have answered. `tried` is set at the first failure, or at the end."""
    if not connections:
        tried.set()
        return own
    from regie_worker.tools.mcp.adopt import adopt

    agent, pause, reported = own.agent, _FIRST_PAUSE, ""
    while True:
        try:
            listings = {connection: await connection.listing(own.state) for connection in connections}
            break
        except ConnectionError as error:
            if reported != (reported := str(error)):
                log.warning("an agent waits for its MCP server, and so do its runs", agent=agent.name, error=reported)
        finally:
            tried.set()
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
    if reported:
        log.info("an agent's MCP servers have answered", agent=agent.name)
    tools, instructions = adopt(listings, [*own.tools, *(one.get("name", "") for one in agent.server_tools)])
    return define(tools=[*agent.tools, *tools], instructions=instructions)


class _Shared:
    """Opens a lifespan or an MCP server once, however many agents have it."""

    def __init__(self, stack: AsyncExitStack) -> None:
        self._stack = stack
        self._states: list[tuple[object, Any]] = []
        self._connections: dict[int, Connection] = {}

    async def state(self, lifespan: Callable[[], Any] | None) -> Any:
        if lifespan is None:
            return None
        for entered, state in self._states:
            if entered == lifespan:  # Not `is`: each mention of a method makes a new object.
                return state
        manager = asynccontextmanager(lifespan) if inspect.isasyncgenfunction(lifespan) else lifespan
        state = await self._stack.enter_async_context(manager())
        self._states.append((lifespan, state))
        return state

    async def connection(self, server: McpServer) -> "Connection":
        # In a thread, since a `Harness` has a gateway on this event loop.
        await asyncio.to_thread(importlib.import_module, "regie_worker.tools.mcp.adopt")
        from regie_worker.tools.mcp.connection import Connection

        if id(server) not in self._connections:
            self._connections[id(server)] = await self._stack.enter_async_context(aclosing(Connection(server)))
        return self._connections[id(server)]
