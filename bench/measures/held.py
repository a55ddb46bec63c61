"""The most streams of 50 deltas a second that each server holds with a p99 delay of 100 ms or less."""

from contextlib import AsyncExitStack
from dataclasses import dataclass

from bench.report import Plan, Report, amount
from bench.rig.contenders import RECIPE, REGIE, Model, Server, contender
from bench.rig.load import Window, percentile_ms, steady_window

_ONE, _TWO = "one recipe process", "two recipe processes"
_P99_MS, _HOPELESS_MS, _LEAST_PACE = 100, 500, 0.95
_START, _FEWEST, _MOST = 100, 10, 6400


@dataclass
class _Search:
    """Doubles the streams until a window fails, and then bisects."""

    server: Server
    precision: float
    best: Window | None = None
    failed: Window | None = None

    @property
    def held(self) -> int:
        return self.best.streams if self.best else 0

    @property
    def over(self) -> bool:
        if not self.failed:
            return self.held >= _MOST
        return self.failed.streams <= max(self.held * (1 + self.precision), _FEWEST)

    async def step(self, seconds: float) -> None:
        streams = (self.held + self.failed.streams) // 2 if self.failed else self.held * 2 or _START
        window = await steady_window(self.server, seconds, streams)
        if not _holds(window) and _p99(window) < _HOPELESS_MS:  # One hiccup should not decide it.
            window = await steady_window(self.server, seconds, streams)
        if _holds(window):
            self.best = window
        else:
            self.failed = window


async def measure(model: Model, plan: Plan) -> Report:
    entries = {REGIE: (REGIE, 1)} | ({} if plan.alone else {_ONE: (RECIPE, 1), _TWO: (RECIPE, 2)})
    seconds, precision = plan.window(3, 1), plan.size(0.1, 0.5)
    async with AsyncExitStack() as stack:
        searches = {
            label: _Search(await stack.enter_async_context(contender(name, model, processes)), precision)
            for label, (name, processes) in entries.items()
        }
        while going := [search for search in searches.values() if not search.over]:
            for search in going:
                await search.step(seconds)

    held = {label: search.held for label, search in searches.items()}
    report = Report(
        rows=[_row(label, search) for label, search in searches.items()],
        bars={"Streams held (more is better)": held},
        conditions=f"Windows of {seconds:g} s. The search stops within {precision:.0%}.",
    )
    for label, target in ((_ONE, 4), (_TWO, 2)):
        if label in held:
            ratio = held[REGIE] / (held[label] or searches[label].failed.streams)
            report.at_least(f"Streams held: Régie's over those of {label}", ratio, target, "×")
    return report


def _p99(window: Window) -> float:
    return percentile_ms(window.delays, 99)


def _holds(window: Window) -> bool:
    return _p99(window) <= _P99_MS and window.pace >= _LEAST_PACE


def _row(label: str, search: _Search) -> dict[str, str]:
    row = {"server": label, "streams held": amount(search.held)}
    row["p99 delay"] = amount(_p99(search.best), "ms") if search.best else ""
    if failed := search.failed:
        row["failed at"] = f"{failed.streams:,}: p99 {amount(_p99(failed), 'ms')}, pace {failed.pace:.0%}"
        row["limit there"] = failed.meter.limit
    return row
