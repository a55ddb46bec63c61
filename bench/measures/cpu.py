"""CPU per delta and delay, at 200 streams of 50 deltas a second."""

from bench.report import Plan, Report, amount, delay_columns, shares
from bench.rig.contenders import PEER, RECIPE, REGIE, Model, Server, line_up
from bench.rig.load import USUAL_STREAMS, Window, median_window, percentile_ms, steady_window

_LIGHT_STREAMS = 40
"""A load that every contender keeps up with."""


async def measure(model: Model, plan: Plan) -> Report:
    rounds, seconds = plan.size(3, 1), plan.window(3)
    async with line_up(plan.contenders, model) as servers:
        usual = await _take_turns(servers, USUAL_STREAMS, rounds, seconds)
        light = {} if plan.alone else await _take_turns(servers, _LIGHT_STREAMS, 1, seconds)

    cost = {name: median_window(windows).cpu_per_delta for name, windows in usual.items()}
    report = Report(
        rows=[_row(name, windows) for load in (usual, light) for name, windows in load.items()],
        bars={"CPU per delta at 200 streams, µs": cost},
        conditions=f"Windows of {seconds:g} s. CPU is that of the median window; delays are from all of them.",
    )
    if not plan.alone:
        report.at_least("CPU per delta: the recipe's over Régie's", cost[RECIPE] / cost[REGIE], 2.5, "×")
        report.at_least("CPU per delta: Pydantic AI's over Régie's", cost[PEER] / cost[REGIE], 6, "×")
    report.at_most("p99 delay at 200 streams", percentile_ms(_delays(usual[REGIE]), 99), 60, "ms")
    return report


async def _take_turns(servers: list[Server], streams: int, rounds: int, seconds: float) -> dict[str, list[Window]]:
    windows: dict[str, list[Window]] = {server.name: [] for server in servers}
    for server in servers * rounds:
        windows[server.name].append(await steady_window(server, seconds, streams))
    return windows


def _delays(windows: list[Window]) -> list[int]:
    return [delay for window in windows for delay in window.delays]


def _row(name: str, windows: list[Window]) -> dict[str, str]:
    median = median_window(windows)
    return {
        "server": name,
        "streams": amount(median.streams),
        "CPU per delta": amount(median.cpu_per_delta, "µs"),
        "by process": shares(median.cpu_by_role),
        "each window": ", ".join(amount(window.cpu_per_delta) for window in windows),
        **delay_columns(_delays(windows)),
        "pace": f"{median.pace:.0%}",
        "limit": median.meter.limit,
    }
