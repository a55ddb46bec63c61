"""What a large PDF does to 200 other streams."""

import asyncio

from bench.report import Plan, Report, amount, delay_columns
from bench.rig.client import stream
from bench.rig.contenders import Model, regie
from bench.rig.documents import run_with_pdf
from bench.rig.load import flowing, percentile_ms

_AFTERMATH_SECONDS = 0.5


async def measure(model: Model, plan: Plan) -> Report:
    count, delays = plan.size(5, 2), {}
    async with regie(model) as server:
        uploads = {"none": None} | {amount(size, "MB"): run_with_pdf(server, size) for size in (2, 20)}
        async with flowing(server) as crowd:
            for size, upload in uploads.items():
                del crowd.delays[:]
                for _ in range(count):
                    if upload:
                        await stream(upload)
                    await asyncio.sleep(_AFTERMATH_SECONDS)
                delays[size] = crowd.delays[:]

    report = Report(
        rows=[{"PDF": size, **delay_columns(found)} for size, found in delays.items()],
        conditions=f"{count} uploads in each row, half a second apart. The bound is the one for a burst.",
    )
    report.at_most("Worst delay of other streams beside a 20 MB PDF", percentile_ms(delays["20 MB"], 100), 250, "ms")
    return report
