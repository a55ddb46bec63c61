"""The fleet as an operator sees it now. Metrics, the admin API and `regie status` all read it here.

It asks only Redis, so it also works while the database is away.
The work grows with the number of agents and processes, never with the number of runs or tenants.
"""

from typing import Literal

import msgspec
from msgspec import Struct

from regie.live import Live, fleet, outbox, policy, standing
from regie.live.fleet import AgentInfo, Process
from regie.live.keys import Scope
from regie.live.outbox import Backlog
from regie.live.policy import FleetSettings
from regie.store import Store
from regie.wire.states import Status

State = Literal["paused", "no_worker", "backing_up", "held_back", "working", "idle"]
_LONG_WAIT = 2
"""Seconds. With a slot free, a run waits so long only if something else keeps it from starting."""


class Queue(Struct, kw_only=True):
    """One agent's work.

    `depth` counts the runs that wait for a worker, and not those behind another run of their thread. `waiting`
    counts the runs that wait for an answer from their caller. A worker's slots count for each agent that it serves.
    """

    agent: str
    depth: int
    oldest_wait_seconds: float
    running: int
    waiting: int
    workers: int
    slots: int
    free_slots: int
    paused: bool
    scripted: bool
    state: State = "idle"

    def __post_init__(self) -> None:
        worst_first: dict[State, object] = {
            "paused": self.paused,
            "no_worker": not self.workers,
            "backing_up": self.depth and not self.free_slots,
            "held_back": self.oldest_wait_seconds > _LONG_WAIT,
            "working": self.depth or self.running,
        }
        self.state = next((state for state, holds in worst_first.items() if holds), "idle")


class Overview(Struct, kw_only=True):
    """`redis_memory_used` is a share of Redis's limit, or 0 if it has none. A day is a UTC day."""

    queues: list[Queue]
    workers: list[Process]
    gateways: list[Process]
    used_slots: int
    free_slots: int
    paused_tenants: list[str]
    spent_today_usd: float
    daily_budget_usd: float
    redis_memory_used: float
    database_reachable: bool
    outbox: Backlog


async def read(store: Store) -> Overview:
    live = store.live
    processes = sorted(await fleet.processes(live), key=lambda process: process.id)
    workers = [process for process in processes if process.role == "worker"]
    (today,), stored = await standing.read(live, [Scope.fleet()]), await policy.fleet_settings_json(live)
    settings = msgspec.json.decode(stored, type=FleetSettings) if stored else store.settings
    stem = Scope.tenant("")
    return Overview(
        queues=await _queues(live, list((await fleet.agents(live)).values()), workers),
        workers=workers,
        gateways=[process for process in processes if process.role == "gateway"],
        used_slots=sum(worker.used for worker in workers),
        free_slots=_free_slots(workers),
        paused_tenants=[
            scope.removeprefix(stem) for scope in await policy.paused_scopes(live) if scope.startswith(stem)
        ],
        spent_today_usd=today.spent_usd,
        daily_budget_usd=settings.daily_budget_usd,
        redis_memory_used=await fleet.memory_used(live),
        database_reachable=store.db.reachable,
        outbox=await outbox.backlog(live),
    )


async def _queues(live: Live, agents: list[AgentInfo], workers: list[Process]) -> list[Queue]:
    keys, now = live.keys, await live.now()
    questions = [
        question
        for agent in agents
        for question in (
            ("ZCARD", keys.backlog(agent.name)),
            ("ZRANGE", keys.backlog(agent.name), 0, 0, "WITHSCORES"),
            ("SCARD", keys.active(Scope.agent(agent.name), Status.RUNNING)),
            ("SCARD", keys.active(Scope.agent(agent.name), Status.WAITING)),
            ("SISMEMBER", keys.paused(), Scope.agent(agent.name)),
        )
    ]
    answers = iter(await live.together(*questions))
    queues = []
    for agent, depth, oldest, running, waiting, paused in zip(agents, *[answers] * 5, strict=True):
        serving = [worker for worker in workers if agent.name in worker.agents and not worker.draining]
        queues.append(
            Queue(
                agent=agent.name,
                depth=depth,
                oldest_wait_seconds=max(now - float(oldest[1]), 0) / 1000 if oldest else 0,
                running=running,
                waiting=waiting,
                workers=len(serving),
                slots=sum(worker.slots for worker in serving),
                free_slots=_free_slots(serving),
                paused=bool(paused),
                scripted=agent.scripted,
            )
        )
    return queues


def _free_slots(workers: list[Process]) -> int:
    return sum(max(worker.slots - worker.used, 0) for worker in workers if not worker.draining)
