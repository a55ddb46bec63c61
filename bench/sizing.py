"""The sizing page's tables, worked out from the `costs` and `slow` measures."""

from bench.measures.costs import DELTA, DELTA_CHARACTERS, DISK, MEMORY, NEXT_RUN, THREAD_RUN
from bench.report import amount
from bench.rig.cue import RATE
from bench.tables import table
from regie.settings import DAY, Settings

HEADROOM = 0.5
"""The share of a core to plan for."""
ANSWER_DELTAS, THREAD_ANSWERS = 500, 5


def capacity(costs: dict[str, float]) -> str:
    rows = []
    for role in ("gateway", "worker", "Redis", "Postgres"):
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


def storage(costs: dict[str, float]) -> str:
    log_days = Settings.model_fields["log_retention"].default / DAY
    record = costs[f"{NEXT_RUN}/{DISK}"]
    thread, text = costs[f"{THREAD_RUN}/{DISK}"] - record, 2 * ANSWER_DELTAS * DELTA_CHARACTERS
    rows = [
        {
            "answers a day": amount(answers),
            "Redis holds": amount(answers * log_days * _per_answer(costs, MEMORY) / 1e6, "MB"),
            "the database gains in a day: records": amount(answers * (record + thread / THREAD_ANSWERS) / 1e6, "MB"),
            "and answers' text": amount(answers * text / 1e6, "MB"),
        }
        for answers in (10_000, 100_000, 1_000_000)
    ]
    return (
        f"{table(rows)}\n\nWithout text, a run on a thread takes {_roughly(record)} bytes in the database, and the "
        f"thread itself {_roughly(thread)}. Here a thread has {THREAD_ANSWERS} answers, each of "
        f"{ANSWER_DELTAS * DELTA_CHARACTERS:,} characters, counted before compression."
    )


def _per_answer(costs: dict[str, float], name: str) -> float:
    return costs[f"{THREAD_RUN}/{name}"] + ANSWER_DELTAS * costs[f"{DELTA}/{name}"]


def _roughly(value: float) -> str:
    return f"{float(f'{value:.2g}'):,.0f}"
