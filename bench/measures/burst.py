"""2,000 submits at one moment, beside 200 running streams."""

from bench.report import Plan, Report, amount, delay_columns, shares
from bench.rig.client import WHOLE, Stream
from bench.rig.contenders import Model, regie
from bench.rig.cue import Cue
from bench.rig.load import USUAL_STREAMS, count_outcomes, flowing, percentile_ms, repeat
from bench.rig.meter import Meter

_FREE_SLOTS = 200


async def measure(model: Model, plan: Plan) -> Report:
    count = plan.size(2000, 400)
    async with regie(model, max_runs=USUAL_STREAMS + _FREE_SLOTS) as server, flowing(server) as crowd:
        request = server.run(Cue(deltas=10))
        # Connecting takes the load generator long enough to show as a delay of the running streams.
        submits = await repeat(count, lambda _: Stream().connect(request.port))
        del crowd.delays[:]
        with Meter(server) as meter:
            for submit in submits:
                submit.write(request)
            outcomes = await count_outcomes(submits)
        delays = crowd.delays[:]

    row = {"submits": shares(outcomes), "all done after": amount(meter.elapsed, "s")}
    report = Report(
        rows=[row | delay_columns(delays) | {"limit": meter.limit}],
        conditions=f"Each submit streams 10 deltas, and the worker has {_FREE_SLOTS} free slots. The delays are those "
        "of the running streams, until the last submit is done.",
    )
    report.at_most(f"Submits refused or broken, in a burst of {count:,}", count - outcomes[WHOLE], 0)
    report.at_most("p99 delay of running streams in that burst", percentile_ms(delays, 99), 250, "ms")
    return report
