"""Rewrites the chart, and what stands between `<!-- bench:NAME -->` and `<!-- /bench -->` in the docs."""

import re

from bench import chart, measures, sizing, tables
from bench.results import Result
from bench.rig.processes import ROOT

_DOCS = ROOT / "docs"
_MARKED = re.compile(r"(<!-- bench:([\w-]+) -->\n).*?(<!-- /bench -->)", re.DOTALL)


def rewrite(results: dict[str, Result]) -> None:
    results = {name: results[name] for name in measures.ALL if name in results}
    panels = {title: bars for result in results.values() for title, bars in result.report.bars.items()}
    (_DOCS / "performance.svg").write_text(chart.draw(panels))
    sections = _performance(results) | _sizing(results)
    for page in (_DOCS / "performance.md", _DOCS / "sizing.md"):
        text = _MARKED.sub(lambda m: f"{m[1]}{sections.get(m[2], 'Not measured.')}\n{m[3]}", page.read_text())
        page.write_text(text)


def _performance(results: dict[str, Result]) -> dict[str, str]:
    return {name: tables.details(result) for name, result in results.items()} | {
        "verdicts": tables.verdicts(verdict for result in results.values() for verdict in result.report.verdicts),
        "machine": "\n".join(sorted({f"- {result.machine}" for result in results.values()})),
    }


def _sizing(results: dict[str, Result]) -> dict[str, str]:
    sections = (
        ("capacity", "costs", sizing.capacity),
        ("storage", "costs", sizing.storage),
        ("process-memory", "slow", sizing.process_memory),
    )
    figures = {name: result.report.figures for name, result in results.items()}
    return {section: work_out(figures[name]) for section, name, work_out in sections if figures.get(name)}
