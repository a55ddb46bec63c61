"""The sizing page's tables, worked out from the `costs` and `slow` measures."""

from bench.measures.costs import DELTA, MEMORY, THREAD_RUN
from bench.report import amount
from bench.rig.cue import RATE
from bench.tables import table
from regie.settings import DAY, Settings

HEADROOM = 0.5
"""The share of a core to plan for."""
ANSWER_DELTAS = 500


def capacity(costs: dict[str, float]) -> str:
    rows = []
    for role in ("gateway", "worker", "Redis"):
        answer = _per_answer(costs, role) / 1e6
        runs_a_second = HEADROOM / answer
        rows.append({
            "process": role,
            "CPU for one answer": amount(answer * 1000, "ms"),
            "answers a second": _roughly(runs_a_second),
            "streams at once": _roughly(runs_a_second * ANSWER_DELTAS / RATE),
        })  # fmt: skip
    return (
        f"{table(rows)}\n\nAn answer is {ANSWER_DELTAS} deltas at {RATE} a second, on a thread. "
        f"Each process uses {HEADROOM:.0%} of a core."
    )


def process_memory(kilobytes_each: dict[str, float]) -> str:
    return table([
        {"process": role, "streams in 1 GB, above its size when idle": _roughly(1e6 / size)}
        for role, size in kilobytes_each.items()
    ])  # fmt: skip


def redis_memory(costs: dict[str, float]) -> str:
    log_days, run_days = (Settings.model_fields[name].default / DAY for name in ("log_retention", "run_retention"))
    logs, records = costs[f"{DELTA}/{MEMORY}"] * ANSWER_DELTAS, costs[f"{THREAD_RUN}/{MEMORY}"]
    return table([
        {
            "answers a day": amount(answers),
            "event logs, for an hour": amount(answers * log_days * logs / 1e6, "MB"),
            "runs' records, for 7 days": amount(answers * run_days * records / 1e6, "MB"),
        }
        for answers in (10_000, 100_000, 1_000_000)
    ])  # fmt: skip


def _per_answer(costs: dict[str, float], name: str) -> float:
    return costs[f"{THREAD_RUN}/{name}"] + ANSWER_DELTAS * costs[f"{DELTA}/{name}"]


def _roughly(value: float) -> str:
    return f"{float(f'{value:.2g}'):,.0f}"
