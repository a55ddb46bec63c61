"""The time to the first delta on a thread of 200 messages, beside the last release, which read it from Redis."""

import asyncio
from collections import defaultdict

from bench.report import Plan, Report, amount
from bench.rig.client import stream
from bench.rig.contenders import REGIE, RELEASE, Model, Server, line_up
from bench.rig.cue import Cue
from bench.rig.load import percentile_ms, repeat

_EXCHANGES = 100
_QUESTION = "What does this cost, and is it in stock? " * 5
_LONG_ANSWER = Cue(deltas=90, interval_ms=0)
_REST_SECONDS = 0.01


async def measure(model: Model, plan: Plan) -> Report:
    threads, rounds = [f"thread-{number}" for number in range(plan.size(10, 3))], plan.size(8, 4)
    cases, waits = {"at rest": _at_rest, "back to back": _back_to_back}, defaultdict(list)
    async with line_up((REGIE, RELEASE), model) as servers:
        for server in servers:
            await _fill(server, threads)
        for _ in range(rounds):
            for case, take in cases.items():
                for server in servers:
                    waits[case, server.name] += await take(server, threads)
                    await server.settle()

    report = Report(
        conditions=f"Each figure is from {rounds * len(threads)} runs, one at a time, on {len(threads)} threads. Each "
        f"thread begins with {_EXCHANGES} questions of about 200 characters and their answers of about 1,500, and "
        f"gains {rounds * 3} short answers with their questions."
    )
    for (case, name), taken in waits.items():
        first = {f"first delta, p{percent}": amount(percentile_ms(taken, percent), "ms") for percent in (50, 90)}
        report.rows.append({"thread": case, "server": name, **first})
    for case in cases:
        ratio = percentile_ms(waits[case, REGIE], 50) / percentile_ms(waits[case, RELEASE], 50)
        report.at_most(f"First delta after 200 messages, {case}: over the last release's", ratio, 1.4, "×")
    return report


async def _fill(server: Server, threads: list[str]) -> None:
    requests = [server.run(_LONG_ANSWER, input=f"{_QUESTION}{_LONG_ANSWER}", thread_id=thread) for thread in threads]
    for _ in range(_EXCHANGES):
        await repeat(len(requests), lambda number: stream(requests[number]))
    await server.settle()


async def _at_rest(server: Server, threads: list[str]) -> list[int]:
    waits = []
    for thread in threads:
        await asyncio.sleep(_REST_SECONDS)
        waits.append(await _first_delta(server, thread))
    return waits


async def _back_to_back(server: Server, threads: list[str]) -> list[int]:
    """Each question is sent as the answer before it ends, when that is seldom archived yet."""
    waits = []
    for thread in threads:
        await _first_delta(server, thread)
        waits.append(await _first_delta(server, thread))
    return waits


async def _first_delta(server: Server, thread: str) -> int:
    cue = Cue(deltas=2)
    run = await stream(server.run(cue, input=f"{_QUESTION}{cue}", thread_id=thread))
    return run.first_at - run.sent_at
