"""Memory over ten minutes of mixed work."""

import asyncio
import itertools
import statistics
import time
from collections.abc import Callable, Iterator

from bench.report import Plan, Report, amount
from bench.rig.client import Stream, call, stream
from bench.rig.contenders import Model, Regie, regie
from bench.rig.cue import Cue
from bench.rig.processes import resident_bytes

_CLIENTS, _VISIT_SECONDS = 40, 2
_PERIODS, _SAMPLES_A_PERIOD = 10, 10
_RETENTION_SECONDS = 10
_MOST_GROWTH_PERCENT = 5
_REDIS_DATA, _ROWS = "Redis's data", "the database's rows"


async def measure(model: Model, plan: Plan) -> Report:
    seconds, visits = plan.window(600, 40), itertools.count()
    retention = {f"{kept}_retention": _RETENTION_SECONDS for kept in ("log", "run", "thread")}
    async with regie(model, **retention) as server:
        sampling = asyncio.create_task(_sample(server, seconds / _PERIODS))
        offsets = (number / _CLIENTS * _VISIT_SECONDS for number in range(_CLIENTS))
        periods, *_ = await asyncio.gather(sampling, *(_client(server, visits, at, sampling.done) for at in offsets))
        await asyncio.sleep(_RETENTION_SECONDS + 2)
        keys, rows = await server.redis_lasting_keys(), await server.database_rows()

    report = Report(
        conditions=f"{next(visits):,} visits of four runs each. Resident memory, the median of each period; growth is "
        f"from the third period to the last. Once the retention had passed, {keys:,} keys with no expiry "
        f"and {rows:,} rows remained."
    )
    for number, period in enumerate(periods, 1):
        sizes = {
            name: amount(round(size)) if name == _ROWS else amount(size / 1e6, "MB") for name, size in period.items()
        }
        report.rows.append({"until": amount(round(number * seconds / _PERIODS), "s"), **sizes})
    for name, size in periods[-1].items():
        report.at_most(f"Growth in the soak: {name}", (size / periods[2][name] - 1) * 100, _MOST_GROWTH_PERCENT, "%")
    return report


async def _sample(server: Regie, period_seconds: float) -> list[dict[str, float]]:
    step = period_seconds / _SAMPLES_A_PERIOD
    moments = itertools.count(time.monotonic() + step, step)

    async def read() -> dict[str, float]:
        await asyncio.sleep(next(moments) - time.monotonic())
        resident = server.group.by_role(resident_bytes)
        del resident["Postgres"]  # It is meant to grow, until its cache is full.
        return resident | {_REDIS_DATA: await server.redis_data_bytes(), _ROWS: await server.database_rows()}

    periods = [[await read() for _ in range(_SAMPLES_A_PERIOD)] for _ in range(_PERIODS)]
    return [{name: statistics.median(sample[name] for sample in period) for name in period[0]} for period in periods]


async def _client(server: Regie, visits: Iterator[int], offset: float, enough: Callable[[], bool]) -> None:
    """At a fixed pace, so that what is meant to be kept stays the same size."""
    due = time.monotonic() + offset
    while not enough():
        await asyncio.sleep(due - time.monotonic())
        await _visit(server, f"visit-{next(visits)}")
        due += _VISIT_SECONDS


async def _visit(server: Regie, thread: str) -> None:
    """An answer and its replay, a tool loop, a hang-up and a cancel."""
    answer = await stream(server.run(Cue(deltas=40), thread_id=thread))
    await stream(server.request(f"{answer.location}/events"))
    await stream(server.run(Cue(deltas=5, tool_calls=2, result_characters=2000), thread_id=thread))
    await call(server.request(f"/v1/threads/{thread}"))
    abandoned = await (await Stream().send(server.run(Cue(deltas=1000), disconnect_grace=0))).first()
    abandoned.hang_up()
    cancelled = await (await Stream().send(server.run(Cue(deltas=1000)))).first()
    await call(server.request(f"{cancelled.location}/cancel", {}))
    await cancelled.end()
