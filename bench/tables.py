"""Reports as Markdown, which also reads well in a terminal."""

from collections.abc import Iterable, Sequence

from bench.report import Verdict
from bench.results import Result


def table(rows: Sequence[dict[str, str]]) -> str:
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    lines = [headings, *([row.get(heading, "") for heading in headings] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines) if rows else ""


def verdicts(found: Iterable[Verdict]) -> str:
    return table([
        {"measure": v.what, "measured": v.measured, "target": v.target, "verdict": "met" if v.met else "**missed**"}
        for v in found
    ])  # fmt: skip


def details(result: Result) -> str:
    origin = (
        f"`{result.command}` took {result.seconds:.0f} s on {result.day}; other programs used "
        f"{result.foreign_load:.0%} of the machine."
    )
    return f"{table(result.report.rows)}\n\n{result.report.conditions}\n{origin}".strip()
