"""What Redis has of a thread: its line of unended runs, and the history that is not archived yet."""

from collections.abc import Container, Sequence

from regie.live import Live
from regie.live.records import Run
from regie.wire.history import Chapter, Entry, decode_entry


async def line(live: Live, thread: str) -> list[str]:
    """The thread's runs that have not ended, oldest first."""
    return [run_id.decode() for run_id in await live.command("LRANGE", live.keys.line(thread), 0, -1)]


async def active_run(live: Live, thread: str) -> str | None:
    run_id: bytes | None = await live.command("LINDEX", live.keys.line(thread), 0)
    return run_id.decode() if run_id else None


async def agent_of(live: Live, thread: str) -> str | None:
    """The agent that a thread is bound to, if the thread has been in use since its last archive."""
    agent: bytes | None = await live.command("HGET", live.keys.thread(thread), "agent")
    return agent.decode() if agent else None


async def forget_agent(live: Live, thread: str) -> None:
    await live.command("HDEL", live.keys.thread(thread), "agent")


async def last_used_us(live: Live, thread: str) -> int:
    """When the thread's newest run was created; 0 if that was archived a while ago."""
    return int(await live.command("HGET", live.keys.thread(thread), "last_us") or 0)


async def entries(live: Live, run_ids: Sequence[str]) -> list[list[Entry]]:
    """Each run's entries, from its question on. A run whose end is archived has none."""
    stored = await live.pipeline(("LRANGE", live.keys.entries(run_id), 0, -1) for run_id in run_ids)
    return [list(map(decode_entry, of_run)) for of_run in stored]


async def chapters(live: Live, thread: str, *, as_passed: Container[str] = ()) -> list[Chapter]:
    """The chapters of the runs that have started and whose end is not archived, oldest first.

    The runs in `as_passed` rewind even if their messages have yet to pass `on_input`.
    """
    runs = await live.script("get_unarchived", thread, list[Run])
    found = await entries(live, [run.id for run in runs])
    return [chapter(run, of_run, as_passed=run.id in as_passed) for run, of_run in zip(runs, found, strict=True)]


def chapter(run: Run, entries: list[Entry], *, as_passed: bool = False) -> Chapter:
    return Chapter(run.id, run.created_us, run.rewind_us if run.has_rewound or as_passed else None, entries)
