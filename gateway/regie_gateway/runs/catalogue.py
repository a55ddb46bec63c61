"""The agents that workers have published."""

import time

from regie.live import fleet
from regie.live.fleet import AgentInfo
from regie.live.records import Refusal, RefusedError
from regie.store import Store
from regie.wire.views import AgentView
from regie_gateway.auth.callers import Caller
from regie_gateway.http.problems import Problem

_REMEMBERED_FOR = 1.0


class Catalogue:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._agents: dict[str, AgentInfo] = {}
        self._served: set[str] = set()
        self._deployed: set[str] = set()
        """Those that are served, and those that wait for an MCP server."""
        self._until = 0.0

    async def listing(self, caller: Caller) -> list[AgentView]:
        await self._refresh()
        return [agent.view(served=agent.name in self._served) for agent in self._allowed(caller)]

    async def choose(self, name: str | None, caller: Caller) -> AgentInfo:
        name = name or self._store.settings.default_agent
        if time.monotonic() > self._until or not self._agents or (name and name.lower() not in self._agents):
            await self._refresh()
        if name is None:
            return self._only(caller)
        if not (agent := self._agents.get(name.lower())):
            raise Problem("agent_not_found", f"There is no agent named {name!r}. GET /v1/agents lists them.")
        if not caller.may_use(agent.name):
            raise Problem("forbidden", f"This token may not use the agent {agent.name!r}.")
        return agent

    async def choose_served(self, name: str, caller: Caller) -> AgentInfo:
        agent = await self.choose(name, caller)
        if agent.name not in self._served:
            raise RefusedError(Refusal("no_worker", "no_worker"))
        return agent

    def _only(self, caller: Caller) -> AgentInfo:
        """An agent that was renamed stays listed for a while, but does not make the choice ambiguous."""
        if not self._agents:
            raise Problem("no_agents")
        allowed = self._allowed(caller)
        candidates = [agent for agent in allowed if agent.name in self._deployed] or allowed
        if len(candidates) != 1:
            names = ", ".join(agent.name for agent in candidates) or "none"
            raise Problem("invalid_request", f"Name an agent, or set REGIE_DEFAULT_AGENT. Available: {names}.")
        return candidates[0]

    def _allowed(self, caller: Caller) -> list[AgentInfo]:
        return [agent for agent in self._agents.values() if caller.may_use(agent.name)]

    async def _refresh(self) -> None:
        if self._agents:  # Requests that come meanwhile use what there is.
            self._until = time.monotonic() + _REMEMBERED_FOR
        agents, processes = await fleet.agents(self._store.live), await fleet.processes(self._store.live)
        self._agents = {name: agent for name, agent in agents.items() if agent.public}
        self._served = {name for process in processes for name in process.agents}
        self._deployed = self._served.union(*(process.waiting_agents for process in processes))
