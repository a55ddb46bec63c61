"""What a measure is asked for, and what it finds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from msgspec import Struct

from bench.rig.contenders import PEER, RECIPE, REGIE
from bench.rig.load import percentile_ms

T = TypeVar("T")


@dataclass(frozen=True)
class Plan:
    quick: bool = False
    alone: bool = False
    seconds: float | None = None
    scenes: tuple[str, ...] = ()
    items: tuple[int, ...] = ()

    @property
    def contenders(self) -> tuple[str, ...]:
        return (REGIE,) if self.alone else (REGIE, RECIPE, PEER)

    @property
    def options(self) -> str:
        seconds = f" --seconds {self.seconds:g}" if self.seconds else ""
        scenes = "".join(f" --scene {scene}" for scene in self.scenes)
        items = "".join(f" --items {size}" for size in self.items)
        return " --quick" * self.quick + " --alone" * self.alone + seconds + scenes + items

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def window(self, full: float, quick: float = 1.5) -> float:
        return self.seconds or self.size(full, quick)


class Verdict(Struct):
    what: str
    measured: str
    target: str
    met: bool


class Report(Struct):
    rows: list[dict[str, str]] = []
    """A table: each row by its columns' headings."""
    verdicts: list[Verdict] = []
    bars: dict[str, dict[str, float]] = {}
    """Panels of the chart: each has a title, and a value for each server."""
    figures: dict[str, float] = {}
    """What the sizing page is worked out from."""
    conditions: str = ""

    def at_most(self, what: str, value: float, bound: float, unit: str = "") -> None:
        self.verdicts.append(Verdict(what, amount(value, unit), f"≤ {_with_unit(f'{bound:,g}', unit)}", value <= bound))

    def at_least(self, what: str, value: float, bound: float, unit: str = "") -> None:
        self.verdicts.append(Verdict(what, amount(value, unit), f"≥ {_with_unit(f'{bound:,g}', unit)}", value >= bound))


def amount(value: float, unit: str = "") -> str:
    """To about three digits."""
    decimals = 0 if isinstance(value, int) or abs(value) >= 100 else 1 if abs(value) >= 10 else 2
    return _with_unit(f"{value:,.{decimals}f}", unit)


def shares(parts: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {amount(value)}" for name, value in parts.items())


def delay_columns(microseconds: Sequence[int]) -> dict[str, str]:
    percents = {"p50 delay": 50, "p99 delay": 99, "worst": 100}
    return {heading: amount(percentile_ms(microseconds, percent), "ms") for heading, percent in percents.items()}


def _with_unit(number: str, unit: str) -> str:
    return number + unit if unit in ("", "×", "%") else f"{number} {unit}"
