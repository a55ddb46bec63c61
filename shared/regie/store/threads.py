"""Reading threads: the archived chapters of their history, and those that Redis still has."""

from collections.abc import Collection

from regie.db import chapters, threads
from regie.db.cursors import Cursor
from regie.db.threads import Thread
from regie.live import runs as live_runs
from regie.live import threads as live_threads
from regie.live.records import Owner, Refusal, RefusedError
from regie.store import Store
from regie.wire.history import Chapter, Entry, assemble
from regie.wire.views import Page, ThreadSummary


async def get(store: Store, thread: str) -> Thread | None:
    if await live_threads.agent_of(store.live, thread):
        await store.archiver.catch_up()
    return await threads.get(store.db, thread)


async def agent_of(store: Store, thread: str) -> str | None:
    """The agent that a thread is bound to. While the thread is in use, this needs no database."""
    if agent := await live_threads.agent_of(store.live, thread):
        return agent
    stored = await threads.get(store.db, thread)
    return stored and stored.agent


async def page(
    store: Store, whose: Owner | str, agents: Collection[str] | None, limit: int, cursor: str | None
) -> Page[ThreadSummary]:
    """An owner's threads or all of a tenant's, most recently used first."""
    await store.archiver.catch_up()
    found, following = await threads.page(store.db, whose, agents, limit, Cursor.parse(cursor))
    return Page([thread.summary() for thread in found], following and str(following))


async def change(store: Store, thread: Thread, *, title: str | None, agent: str | None) -> Thread:
    """Raises RefusedError for another agent while the thread has a run."""
    if agent not in (None, thread.agent) and await live_threads.active_run(store.live, thread.thread):
        raise RefusedError(Refusal("thread_busy"))
    values = {name: value for name, value in (("title", title), ("agent", agent)) if value}
    async with store.db.transaction() as transaction:
        await threads.change(transaction, thread.thread, values)
    if agent:
        await live_threads.forget_agent(store.live, thread.thread)
    return thread._replace(title=title or thread.title, agent=agent or thread.agent)


async def history(store: Store, thread: str, unarchived: list[Chapter] | None = None) -> list[Entry]:
    """All of a thread's entries. Redis is read first, so a chapter that is archived meanwhile is in one or both."""
    if unarchived is None:
        unarchived = await live_threads.chapters(store.live, thread)
    stored = await chapters.of_thread(store.db, thread)
    return [entry for chapter in assemble([*stored, *unarchived]) for entry in chapter.entries]


async def last_chapters(
    store: Store, thread: str, until_us: int | None, count: int
) -> tuple[list[Chapter], int | None]:
    """Up to `count` chapters created by that moment, oldest first; and the `until_us` for those before them."""
    unarchived = await live_threads.chapters(store.live, thread)
    stored = await chapters.newest(store.db, thread, until_us, count + 1)
    found = [one for one in assemble([*stored, *unarchived]) if until_us is None or one.created_us <= until_us]
    if len(found) > count:
        return found[-count:], found[-count - 1].created_us
    return found, stored[-1].created_us - 1 if len(stored) > count else None


async def created_us(store: Store, thread: str, run_id: str) -> int | None:
    """When a run of this thread was created, or None if the thread has no such run."""
    if run := await live_runs.get(store.live, run_id):
        return run.created_us if run.thread == thread else None
    return await chapters.created_us(store.db, thread, run_id)
