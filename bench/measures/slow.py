"""10,000 open slow streams on one gateway and one worker."""

import asyncio

from bench.report import Plan, Report, delay_columns, shares
from bench.rig.client import WHOLE
from bench.rig.contenders import Model, regie
from bench.rig.cue import ENDLESS, Cue
from bench.rig.load import Crowd, count_outcomes
from bench.rig.processes import resident_bytes

_SLOW = Cue(deltas=ENDLESS, interval_ms=5000)


async def measure(model: Model, plan: Plan) -> Report:
    count, seconds, crowd = plan.size(10_000, 1000), plan.window(10), Crowd()
    async with regie(model) as server:
        before = server.group.by_role(resident_bytes)
        await model.order("/start")
        await crowd.grow(server, count, lambda _: server.run(_SLOW))
        del crowd.delays[:]
        await asyncio.sleep(seconds)
        after, delays = server.group.by_role(resident_bytes), crowd.delays[:]
        connections = await server.redis_connections()
        await model.order("/stop")
        outcomes = await count_outcomes(crowd.streams)

    each = {role: (after[role] - before[role]) / count / 1000 for role in ("gateway", "worker")}
    report = Report(
        rows=[{"streams": shares(outcomes), "KB each": shares(each), **delay_columns(delays)}],
        figures=each,
        conditions=f"Each stream has a delta every 5 s. Memory is the growth of the resident set, {seconds:g} s after "
        "the last one opened.",
    )
    report.at_least("Slow streams that arrived whole", outcomes[WHOLE], count)
    report.at_most("Memory for each slow stream, gateway and worker", sum(each.values()), 100, "KB")
    report.at_most("Redis connections with them all open", connections, 99)
    return report
