"""CPU per delta and delay, at 200 streams of 50 deltas a second."""

from bench.report import Plan, Report, amount, shares
from bench.rig.contenders import PEER, RECIPE, REGIE, Model, line_up
from bench.rig.load import Window, percentile_ms, steady_window


async def measure(model: Model, plan: Plan) -> Report:
    windows: dict[str, list[Window]] = {name: [] for name in plan.contenders}
    async with line_up(plan.contenders, model) as servers:
        for _ in range(plan.size(3, 1)):
            for server in servers:
                windows[server.name].append(await steady_window(server, plan.window(3)))

    report, cost, p99 = Report(), {}, {}
    for name, rounds in windows.items():
        rounds.sort(key=lambda window: window.cpu_per_delta)
        median, delays = rounds[len(rounds) // 2], [delay for window in rounds for delay in window.delays]
        cost[name], p99[name] = median.cpu_per_delta, percentile_ms(delays, 99)
        report.figures |= {f"{name}/{role}": used for role, used in median.cpu_by_role.items()}
        report.rows.append({
            "server": name,
            "CPU per delta": amount(cost[name], "µs"),
            "by process": shares(median.cpu_by_role),
            "range": f"{amount(rounds[0].cpu_per_delta)} to {amount(rounds[-1].cpu_per_delta)}",
            "p50 delay": amount(percentile_ms(delays, 50), "ms"),
            "p99 delay": amount(p99[name], "ms"),
            "pace kept": f"{median.pace:.0%}",
            "limit": median.meter.limit,
        })  # fmt: skip
    if not plan.alone:
        report.at_least("CPU per delta: the recipe's over Régie's", cost[RECIPE] / cost[REGIE], 2.5, "×")
        report.at_least("CPU per delta: Pydantic AI's over Régie's", cost[PEER] / cost[REGIE], 6, "×")
    report.at_most("p99 delay at 200 streams", p99[REGIE], 60, "ms")
    return report
