"""What a delta and a run cost each process, and what they leave in Redis and in the database."""

from bench.report import Plan, Report, amount
from bench.rig.client import Request, stream
from bench.rig.contenders import Model, Regie, regie
from bench.rig.cue import Cue
from bench.rig.load import USUAL_STREAMS, repeat, steady_window
from bench.rig.meter import Meter

DELTA, RUN = "a delta", "a one-delta run"
THREAD_RUN, NEXT_RUN = "one on a new thread", "the next on that thread"
MEMORY, LASTING, DISK = _SIZES = "in Redis", "of that, with no expiry", "in the database"
DELTA_CHARACTERS = 17


async def measure(model: Model, plan: Plan) -> Report:
    count = plan.size(1000, 200)
    async with regie(model) as server:
        on_threads = [server.run(Cue(), thread_id=str(number)) for number in range(count)]
        runs = {RUN: [server.run(Cue())] * count, THREAD_RUN: on_threads, NEXT_RUN: on_threads}
        per_run = {unit: await _per_run(server, requests) for unit, requests in runs.items()}
        delta = await _per_delta(server, plan.window(10), per_run[RUN])

    report = Report(
        conditions=f"Deltas are of about {DELTA_CHARACTERS} characters, at {USUAL_STREAMS} streams. "
        f"Runs are {count:,}, one at a time, so that none shares a write to Redis with another."
    )
    for unit, costs in {DELTA: delta, **per_run}.items():
        report.figures |= {f"{unit}/{name}": cost for name, cost in costs.items()}
        cpu = {f"{role} CPU": amount(cost, "µs") for role, cost in costs.items() if role not in _SIZES}
        report.rows.append({"cost of": unit, **cpu, **{name: amount(round(costs[name]), "bytes") for name in _SIZES}})
    return report


async def _per_run(server: Regie, requests: list[Request]) -> dict[str, float]:
    before = await _sizes(server)
    with Meter(server) as meter:
        await repeat(len(requests), lambda number: stream(requests[number]), at_once=1)
        await server.settle()
    totals = {role: used * 1e6 for role, used in meter.roles.items()}
    totals |= {name: size - before[name] for name, size in (await _sizes(server)).items()}
    return {name: total / len(requests) for name, total in totals.items()}


async def _per_delta(server: Regie, seconds: float, per_run: dict[str, float]) -> dict[str, float]:
    before = await _sizes(server)
    window = await steady_window(server, seconds)
    kept = {name: size - before[name] - window.streams * per_run[name] for name, size in (await _sizes(server)).items()}
    return window.cpu_by_role | {name: size / window.all_deltas for name, size in kept.items()}


async def _sizes(server: Regie) -> dict[str, int]:
    await server.settle()
    return {
        MEMORY: await server.redis_data_bytes(),
        LASTING: await server.redis_data_bytes(lasting=True),
        DISK: await server.database_bytes(),
    }
