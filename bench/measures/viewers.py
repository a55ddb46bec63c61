"""Many viewers of one run."""

from bench.report import Plan, Report, amount, delay_columns, shares
from bench.rig.client import Stream
from bench.rig.contenders import Model, Server, regie
from bench.rig.load import Window, native, steady_window


async def measure(model: Model, plan: Plan) -> Report:
    async with regie(model) as server:
        windows = [
            await _watch(server, viewers, plan.window(2)) for viewers in plan.size((100, 1000, 10_000), (100, 1000))
        ]
    return Report(rows=[*map(_row, windows)], conditions="The run has 50 deltas a second.")


async def _watch(server: Server, viewers: int, seconds: float) -> Window:
    run = await (await Stream().send(native(server))).first()
    window = await steady_window(server, seconds, viewers, lambda _: server.request(f"{run.location}/events"))
    await run.finish()
    return window


def _row(window: Window) -> dict[str, str]:
    return {
        "viewers": amount(window.streams),
        "CPU per delta and viewer": amount(window.cpu_per_delta, "µs"),
        "by process": shares(window.cpu_by_role),
        **delay_columns(window.delays),
        "limit": window.meter.limit,
    }
