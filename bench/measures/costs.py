"""What a delta and a run cost each process, and what they leave in Redis."""

from bench.report import Plan, Report, amount
from bench.rig.client import Request, stream
from bench.rig.contenders import Model, Regie, regie
from bench.rig.cue import Cue
from bench.rig.load import USUAL_STREAMS, repeat, steady_window
from bench.rig.meter import Meter

DELTA, RUN, THREAD_RUN = "a delta", "a one-delta run", "a one-delta run on a new thread"
MEMORY = "memory"


async def measure(model: Model, plan: Plan) -> Report:
    count = plan.size(1000, 200)
    async with regie(model) as server:
        run = await _per_run(server, [server.run(Cue())] * count)
        thread_run = await _per_run(server, [server.run(Cue(), thread_id=str(n)) for n in range(count)])
        delta = await _per_delta(server, plan.window(10), run[MEMORY])

    report = Report(
        conditions=f"Deltas are of about 17 characters, at {USUAL_STREAMS} streams. "
        f"Runs are {count:,}, one at a time, so that none shares a write with another."
    )
    for unit, costs in {DELTA: delta, RUN: run, THREAD_RUN: thread_run}.items():
        report.figures |= {f"{unit}/{name}": cost for name, cost in costs.items()}
        cpu = {f"{role} CPU": amount(cost, "µs") for role, cost in costs.items() if role != MEMORY}
        report.rows.append({"cost of": unit, **cpu, "Redis memory": amount(costs[MEMORY], "bytes")})
    return report


async def _per_run(server: Regie, requests: list[Request]) -> dict[str, float]:
    before = await server.redis_data_bytes()
    with Meter(server) as meter:
        await repeat(len(requests), lambda number: stream(requests[number]), at_once=1)
    totals = {role: used * 1e6 for role, used in meter.roles.items()} | {
        MEMORY: await server.redis_data_bytes() - before
    }
    return {name: total / len(requests) for name, total in totals.items()}


async def _per_delta(server: Regie, seconds: float, bytes_per_run: float) -> dict[str, float]:
    before = await server.redis_data_bytes()
    window = await steady_window(server, seconds)
    kept = await server.redis_data_bytes() - before - window.streams * bytes_per_run
    return window.cpu_by_role | {MEMORY: kept / window.all_deltas}
