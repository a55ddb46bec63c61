"""Runs a second with 1, 2 and 4 workers, when slots are the limit."""

from bench.report import Plan, Report, amount
from bench.rig.client import stream
from bench.rig.contenders import Model, regie
from bench.rig.cue import RATE, Cue
from bench.rig.load import repeat
from bench.rig.meter import Meter

_SLOTS, _DELTAS = 10, 25
_LEAST_EFFICIENCY = 0.9


async def measure(model: Model, plan: Plan) -> Report:
    waves, rates = plan.size(12, 3), {}
    report = Report(
        conditions=f"Each worker has {_SLOTS} slots, and the model takes {_DELTAS / RATE:g} s over a run. "
        f"Twice as many clients as slots keep the queue filled. The bounds are {_LEAST_EFFICIENCY:.0%} of linear."
    )
    async with regie(model, max_runs=_SLOTS) as server:
        request = server.run(Cue(deltas=_DELTAS + 1))
        for workers in (1, 2, 4):
            await server.add_workers(workers - len(server.group.pids["worker"]), _SLOTS)
            slots = workers * _SLOTS
            await repeat(slots, lambda _: stream(request), at_once=slots)  # A new worker's first runs load code.
            with Meter(server) as meter:
                await repeat(waves * slots, lambda _: stream(request), at_once=2 * slots)
            rates[workers] = waves * slots / meter.elapsed
            report.rows.append(
                {"workers": amount(workers), "runs a second": amount(rates[workers]), "CPU limit": meter.limit}
            )
    for workers in (2, 4):
        gain = rates[workers] / rates[1]
        report.at_least(f"Runs a second: {workers} workers over one", gain, workers * _LEAST_EFFICIENCY, "×")
    return report
