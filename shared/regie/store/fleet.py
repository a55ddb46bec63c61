"""The processes that are alive, and the agents that they serve."""

from collections.abc import Sequence

import msgspec

from regie.store import Store
from regie.store.records import AgentInfo, Process
from regie.wire import jsontext


async def beat(store: Store, process: Process, agents: Sequence[AgentInfo]) -> bool:
    """Whether the store had forgotten this process, or never knew it."""
    catalogue = {agent.name: jsontext.dumps(agent) for agent in agents}
    return await store.script(
        "beat", {"id": process.id, "process_json": jsontext.dumps(process), "agents": catalogue}, bool
    )


async def depart(store: Store, process_id: str) -> None:
    await store.script("beat", {"id": process_id, "gone": True}, bool)


async def sweep(store: Store) -> bool:
    """Whether there is more to do."""
    return await store.script("sweep", None, bool)


async def processes(store: Store) -> list[Process]:
    return [msgspec.json.decode(one, type=Process) for one in await store.command("HVALS", store.keys.processes())]


async def agents(store: Store) -> list[AgentInfo]:
    """Every agent that a worker has served within the retention of runs, by name."""
    found = [msgspec.json.decode(one, type=AgentInfo) for one in await store.command("HVALS", store.keys.agents())]
    return sorted(found, key=lambda agent: agent.name)


async def retire_all_but(store: Store, kept: Sequence[str]) -> None:
    """Take agents out of the catalogue, so that requests for them are refused instead of queued."""
    if gone := [agent.name for agent in await agents(store) if agent.name not in kept]:
        await store.together(("HDEL", store.keys.agents(), *gone), ("ZREM", store.keys.agents_seen(), *gone))


async def memory_used(store: Store) -> float:
    """The share of its memory limit that Redis uses; 0 if it has none."""
    info = await store.redis.info("memory")
    used: int = info["used_memory"] - info.get("mem_not_counted_for_evict", 0)
    return used / info["maxmemory"] if info.get("maxmemory") else 0.0
