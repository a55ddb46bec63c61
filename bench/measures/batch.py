"""A large batch through an extractor, with a worker and a gateway killed on the way, beside a user who chats."""

import asyncio
import os
import secrets
import signal
import statistics
import time
from collections import Counter
from dataclasses import dataclass, field

from bench.report import Plan, Report, amount
from bench.rig.client import PATIENCE, WHOLE, Failure, Stream
from bench.rig.contenders import AGENT, Model, Regie, regie
from bench.rig.cue import Cue
from bench.rig.load import count_outcomes, percentile_ms
from bench.rig.meter import Meter
from bench.rig.processes import ROOT, resident_bytes
from regie.client import BatchView, Client, Status
from regie.runtime import children
from regie.runtime.batches import batched
from tests.support.ports import free_port

_AGENTS = ROOT / "bench/servers/extractor.py"
_SLOTS, _CHATS_A_SECOND, _ITEMS_A_REQUEST = 100, 5, 2000
_INPUT = f"{'A line of an invoice. ' * 20}{Cue(interval_ms=200, is_output=1)}"
_KILL_AT, _METER_UNTIL = 1 / 3, 0.9
"""Shares of the items. After the second, what is left may be waiting for the dead worker's leases."""
_ROLES = ("gateway", "worker", "Redis")
_MOST_GROWTH_PERCENT = 10


@dataclass
class _Trial:
    size: int
    seconds: float = 0
    cpu_ms_an_item: float = 0
    wrong: int = 0
    """Items that lack their one completed result."""
    chats: list[Stream] = field(default_factory=list)
    memory: list[dict[str, int]] = field(default_factory=list)
    """Of the processes that survive, from the kill on."""

    @property
    def first_deltas(self) -> list[int]:
        return [chat.first_at - chat.sent_at for chat in self.chats if chat.first_at]

    def resident(self, role: str, quarter: int) -> float:
        length = max(len(self.memory) // 4, 1)
        samples = self.memory[quarter * length : (quarter + 1) * length] or self.memory[-1:]
        return statistics.median(sample[role] for sample in samples)


async def measure(model: Model, plan: Plan) -> Report:
    report = Report(
        conditions=f"Two gateways, and two workers of {_SLOTS} slots, until one of each is killed. CPU is that of all "
        "the server's processes, from then until nine tenths have ended. Memory is resident, in the second and the "
        "last quarter of that stretch."
    )
    trials, failed = [], 0
    for size in sorted(plan.items or plan.size((5000, 50_000), (300,))):
        async with regie(model, _SLOTS, agents=_AGENTS, default_agent=AGENT) as server:
            trials.append(trial := await _run(server, size))
            failed += len(trial.chats) - (await count_outcomes(trial.chats))[WHOLE]
        report.rows.append(_row(trial))

    smallest, largest = trials[0], trials[-1]
    report.at_most("Items of a batch without their one result", sum(trial.wrong for trial in trials), 0)
    report.at_most("Failed chats beside it", failed, 0)
    report.at_most("p99 of their first delta", percentile_ms(largest.first_deltas, 99), 250, "ms")
    for role in _ROLES:
        growth = (largest.resident(role, 3) / largest.resident(role, 1) - 1) * 100
        report.at_most(f"Growth during {largest.size:,} items: {role}", growth, _MOST_GROWTH_PERCENT, "%")
    if len(trials) > 1:
        ratio = largest.cpu_ms_an_item / smallest.cpu_ms_an_item
        report.at_most(f"CPU for an item among {largest.size:,}, against {smallest.size:,}", ratio, 1.2, "×")
    return report


async def _run(server: Regie, size: int) -> _Trial:
    trial, group = _Trial(size), server.group
    group.spawn("gateway", *children.REGIE, "gateway", "--port", free_port())
    await server.add_workers(1, _SLOTS)
    async with Client(f"http://127.0.0.1:{server.request('/').port}", server.key) as client:
        chatting, began = asyncio.create_task(_chat(server, trial.chats)), time.monotonic()
        batch = await _submit(client, size)
        batch = await _until(client, batch, _KILL_AT)
        for role in ("gateway", "worker"):
            os.kill(group.pids[role].pop(), signal.SIGKILL)
        sampling, before = asyncio.create_task(_sample(server, trial.memory)), _ended(batch)
        with Meter(server) as meter:
            batch = await _until(client, batch, _METER_UNTIL)
        sampling.cancel()
        trial.cpu_ms_an_item = meter.total * 1000 / max(_ended(batch) - before, 1)
        await _until(client, batch, 1)
        trial.seconds = time.monotonic() - began
        chatting.cancel()
        results = Counter([(one.item, bool(one.output)) async for one in client.iter_batch_results(batch.id)])
    trial.wrong = sum(results[str(number), True] != 1 or results[str(number), False] for number in range(size))
    return trial


async def _submit(client: Client, size: int) -> BatchView:
    draft = await client.create_batch([], agent="extractor", draft=True)
    for numbers in batched(range(size), _ITEMS_A_REQUEST):
        await client.add_batch_items(draft.id, [{"id": number, "input": _INPUT} for number in numbers])
    return await client.start_batch(draft.id)


async def _until(client: Client, batch: BatchView, share: float) -> BatchView:
    """Wait, for as long as it makes progress, until that share of its items has ended."""
    give_up = time.monotonic() + PATIENCE
    while True:
        await asyncio.sleep(0.25)
        before, batch = _ended(batch), await client.get_batch(batch.id)
        if _ended(batch) >= share * batch.total:
            return batch
        if _ended(batch) > before:
            give_up = time.monotonic() + PATIENCE
        elif time.monotonic() > give_up:
            raise Failure(f"the batch is stuck: {batch}")


def _ended(batch: BatchView) -> int:
    return sum(batch.counts[status] for status in Status if status.ended)


async def _chat(server: Regie, chats: list[Stream]) -> None:
    while True:
        chats.append(await Stream().send(server.run(Cue(), thread_id=secrets.token_hex())))
        await asyncio.sleep(1 / _CHATS_A_SECOND)


async def _sample(server: Regie, samples: list[dict[str, int]]) -> None:
    while True:
        samples.append({role: resident_bytes(server.group.pids[role][0]) for role in _ROLES})
        await asyncio.sleep(0.5)


def _row(trial: _Trial) -> dict[str, str]:
    memory = {role: " → ".join(amount(trial.resident(role, at) / 1e6) for at in (1, 3)) + " MB" for role in _ROLES}
    return {
        "items": amount(trial.size),
        "took": amount(trial.seconds, "s"),
        "CPU for each": amount(trial.cpu_ms_an_item, "ms"),
        **memory,
        "chats": amount(len(trial.chats)),
        "first delta, p50": amount(percentile_ms(trial.first_deltas, 50), "ms"),
        "p99": amount(percentile_ms(trial.first_deltas, 99), "ms"),
    }
