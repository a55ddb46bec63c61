"""The time to the first delta on an idle server, and the CPU of a one-delta run."""

import asyncio
from collections import Counter, defaultdict

from bench.report import Plan, Report, amount, shares
from bench.rig.client import stream
from bench.rig.contenders import PEER, RECIPE, REGIE, Model, Server, line_up
from bench.rig.cue import Cue
from bench.rig.load import percentile_ms, repeat
from bench.rig.meter import Meter

_RUNS_A_ROUND = 30
_REST_SECONDS = 0.01


async def measure(model: Model, plan: Plan) -> Report:
    rounds, waits, cpu = plan.size(6, 2), defaultdict(list), defaultdict(Counter)
    async with line_up(plan.contenders, model) as servers:
        for _ in range(rounds):
            for server in servers:
                waits[server.name] += [await _first_delta(server) for _ in range(_RUNS_A_ROUND)]
                cpu[server.name].update(await _one_delta_runs(server))

    report, first, cost = Report(), {}, {}
    for name in plan.contenders:
        by_role = {role: used * 1000 / (rounds * _RUNS_A_ROUND) for role, used in cpu[name].items()}
        first[name], cost[name] = percentile_ms(waits[name], 50), sum(by_role.values())
        report.rows.append({
            "server": name,
            "first delta, p50": amount(first[name], "ms"),
            "p90": amount(percentile_ms(waits[name], 90), "ms"),
            "CPU of a one-delta run": amount(cost[name], "ms"),
            "by process": shares(by_role),
        })  # fmt: skip
    report.bars = {"First delta, ms": first, "CPU of a one-delta run, ms": cost}
    report.conditions = f"Each figure is from {rounds * _RUNS_A_ROUND} runs, one at a time."
    if not plan.alone:
        report.at_most("First delta: Régie's over the recipe's", first[REGIE] / first[RECIPE], 1.3, "×")
        report.at_most("First delta: Régie's over Pydantic AI's", first[REGIE] / first[PEER], 0.6, "×")
        report.at_most("CPU of a one-delta run: Régie's over the recipe's", cost[REGIE] / cost[RECIPE], 1.6, "×")
    return report


async def _first_delta(server: Server) -> int:
    """The reply has a second delta, so that the work of ending it is not in the first one's way."""
    await asyncio.sleep(_REST_SECONDS)
    run = await stream(server.run(Cue(deltas=2)))
    return run.first_at - run.sent_at


async def _one_delta_runs(server: Server) -> dict[str, float]:
    await server.settle()
    await asyncio.sleep(_REST_SECONDS)
    with Meter(server) as meter:
        await repeat(_RUNS_A_ROUND, lambda _: stream(server.run(Cue())), at_once=1)
        await asyncio.sleep(_REST_SECONDS)  # What a server does after the response counts too.
        await server.settle()
    return meter.roles
