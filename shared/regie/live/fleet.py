"""The processes that are alive, the agents that they serve, and the duties that they share."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from regie.live import Live
from regie.wire import jsontext
from regie.wire.views import AgentView, ToolInfo


class AgentInfo(Struct, frozen=True):
    """An agent as the gateway knows it: nothing of its prompt."""

    name: str
    description: str
    model: str
    tools: list[ToolInfo]
    output_schema: dict[str, Any] | None
    allow_system: bool | Literal["users"]
    disconnect_grace: float | None
    least_reservation: int
    scripted: bool
    """Whether the scripted model stands in for Claude."""
    public: bool = True
    screens_input: bool = False
    tells_pause: bool = False
    tells_end: bool = False
    frontend: bool = False

    def view(self, *, served: bool) -> AgentView:
        shown = {name: getattr(self, name) for name in AgentView.__struct_fields__ if name != "served"}
        return AgentView(**shown, served=served)


class Process(Struct, frozen=True):
    """What a gateway or worker last said of itself."""

    id: str
    role: Literal["gateway", "worker"]
    host: str
    pid: int
    agents: list[str] = []
    slots: int = 0
    used: int = 0
    """A worker's runs, or a gateway's viewers."""
    draining: bool = False
    loop_lag: float = 0
    """The longest delay of its event loop in the last few seconds, in seconds."""
    waiting_agents: list[str] = []
    """Those that a worker has, and serves once their MCP servers answer."""


async def heartbeat(live: Live, process: Process, agents: Sequence[AgentInfo]) -> bool:
    """Say that a process is alive. Returns whether Redis had forgotten it, or never knew it."""
    catalogue = {agent.name: jsontext.dumps(agent) for agent in agents}
    arg = {"id": process.id, "process_json": jsontext.dumps(process), "agents": catalogue, "lease_ms": live.lease_ms}
    return await live.script("heartbeat", arg, bool)


async def depart(live: Live, process_id: str) -> None:
    await live.script("heartbeat", {"id": process_id, "gone": True}, bool)


class Swept(Struct):
    more: bool
    """Whether there is more to do."""
    dropped: list[str] = []
    """Runs that were taken out of the queue because their records are missing."""


async def sweep(live: Live) -> Swept:
    """Act on lapsed leases, graces and deadlines, and do the chores that are due."""
    return await live.script("sweep", None, Swept)


async def claim_duty(live: Live, name: str, every: float) -> bool:
    """Whether this process is the one to do a duty that the fleet does once in so many seconds."""
    return await live.script("claim_duty", {"name": name, "every_ms": round(every * 1000)}, bool)


async def processes(live: Live) -> list[Process]:
    return [msgspec.json.decode(one, type=Process) for one in await live.command("HVALS", live.keys.processes())]


async def agents(live: Live) -> dict[str, AgentInfo]:
    """Every agent that a worker has served within the retention of runs, in order and by its name in lower case."""
    found = [msgspec.json.decode(one, type=AgentInfo) for one in await live.command("HVALS", live.keys.agents())]
    return {agent.name.lower(): agent for agent in sorted(found, key=lambda agent: agent.name)}


async def retire_all_but(live: Live, kept: Sequence[str]) -> None:
    """Take agents out of the catalogue, so that requests for them are refused instead of queued."""
    if gone := [agent.name for agent in (await agents(live)).values() if agent.name not in kept]:
        await live.together(("HDEL", live.keys.agents(), *gone), ("ZREM", live.keys.agents_seen(), *gone))


async def memory_used(live: Live) -> float:
    """The share of its memory limit that Redis uses; 0 if it has none."""
    info = await live.redis.info("memory")
    used: int = info["used_memory"] - info.get("mem_not_counted_for_evict", 0)
    return used / info["maxmemory"] if info.get("maxmemory") else 0.0
