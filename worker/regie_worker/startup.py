"""What a worker does for an agent before it serves it."""

import inspect
from contextlib import AsyncExitStack, asynccontextmanager

from regie import Agent
from regie.errors import SetupError
from regie_worker.model.definition import Definition
from regie_worker.model.prices import Prices


async def prepare(agent: Agent, default_model: str, prices: Prices, stack: AsyncExitStack) -> Definition:
    """Enter the agent's lifespan and connect to its MCP servers, for as long as `stack` lasts."""
    model = agent.model or default_model
    if not prices.knows(model):
        raise SetupError(f"Agent {agent.name!r}: no price is known for model {model!r}. Set one in REGIE_PRICES.")
    if agent.max_tokens >= prices.context_window(model):
        raise SetupError(f"Agent {agent.name!r}: max_tokens leaves no room in the context window of {model}.")
    tools, state = list(agent.tools), None
    try:
        for server in agent.mcp_servers:
            from regie_worker.tools.mcp import McpConnection

            tools += await (await stack.enter_async_context(McpConnection(server))).tools()
        if lifespan := agent.lifespan:
            manager = asynccontextmanager(lifespan) if inspect.isasyncgenfunction(lifespan) else lifespan
            state = await stack.enter_async_context(manager())
        return Definition(agent, model, tools, state)
    except Exception as error:
        raise SetupError(f"Agent {agent.name!r} cannot start: {type(error).__name__}: {error}") from None
