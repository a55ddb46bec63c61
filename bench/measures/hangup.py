"""From a client's hang-up to the model's connection closing, with a grace of 0."""

import asyncio
import itertools
import random

from bench.report import Plan, Report, delay_columns
from bench.rig.client import Stream
from bench.rig.contenders import Model, Server, regie
from bench.rig.cue import Cue, microseconds
from bench.rig.load import flowing, percentile_ms, repeat

_SILENT, _TALKING = Cue(deltas=2, interval_ms=600_000), Cue(deltas=100_000)
_tags = itertools.count(1)


async def measure(model: Model, plan: Plan) -> Report:
    count = plan.size(200, 30)
    async with regie(model) as server:
        idle = await _hang_ups(server, _SILENT, count)
        async with flowing(server):
            silent, talking = await _hang_ups(server, _SILENT, count), await _hang_ups(server, _TALKING, count)

    cases = (("none", "silent", idle), ("200 streams", "silent", silent), ("200 streams", "talking", talking))
    report = Report(
        rows=[{"load": load, "the model is": state, **delay_columns(lags)} for load, state, lags in cases],
        conditions=f"{count} hang-ups in each row.",
    )
    under_load = max(percentile_ms(silent, 99), percentile_ms(talking, 99))
    report.at_most("Hang-up to model connection closed, p99 at 200 streams", under_load, 50, "ms")
    report.at_most("Hang-up to model connection closed, p99, idle and silent", percentile_ms(idle, 99), 25, "ms")
    return report


async def _hang_ups(server: Server, cue: Cue, count: int) -> list[int]:
    async def hang_up(_: int) -> tuple[str, int]:
        tag = next(_tags)
        run = await (await Stream().send(server.run(cue._replace(tag=tag), disconnect_grace=0))).first()
        await asyncio.sleep(random.uniform(0.01, 0.05))
        left_at = microseconds()
        run.hang_up()
        return str(tag), left_at

    async def all_closed() -> bool:
        return left.keys() <= (await server.model.order("/closed")).keys()

    left = dict(await repeat(count, hang_up, at_once=2))
    await server.group.until(all_closed)
    closed = await server.model.order("/closed")
    return [closed[tag] - left_at for tag, left_at in left.items()]
