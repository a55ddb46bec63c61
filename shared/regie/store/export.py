"""Threads and runs as JSON Lines. It holds a page of rows at a time, however long a thread is."""

from collections.abc import AsyncIterator
from typing import Any

from msgspec import UNSET, Struct
from msgspec.structs import asdict

from regie.db import chapters, runs, threads
from regie.db.runs import Filter
from regie.db.threads import Thread
from regie.store import Store, content
from regie.store import runs as stored_runs
from regie.wire import jsontext, transcript

_THREADS, _CHAPTERS, _RUNS = 500, 20, 100


async def pieces(store: Store, wanted: Filter) -> AsyncIterator[str]:
    """The text of the export, in pieces: first the threads, then the runs from the newest back."""
    await store.archiver.catch_up()
    after = ""
    while found := await threads.matching(store.db, wanted, after, _THREADS):
        for thread in found:
            async for piece in _thread(store, thread):
                yield piece
        after = found[-1].thread
    cursor = None
    while True:
        page, cursor = await runs.page(store.db, wanted, _RUNS, cursor)
        for run in page:
            view = run.view()
            if run.store:
                for asked in await content.expand(store.db, run.owner, await stored_runs.get_question(store, run)):
                    view.input = asked.content
            yield _line("run", view) + "\n"
        if not cursor:
            return


async def _thread(store: Store, thread: Thread) -> AsyncIterator[str]:
    yield _line("thread", thread.summary(), tenant=thread.tenant, messages=[]).removesuffix("]}")
    after_us, comma = 0, ""
    while found := await chapters.oldest(store.db, thread.thread, after_us, _CHAPTERS):
        for chapter in found:
            for message in transcript.messages(await content.expand_shown(store.db, thread.owner, chapter.entries)):
                yield comma + jsontext.dumps(message)
                comma = ","
        after_us = found[-1].created_us
    yield "]}\n"


def _line(kind: str, view: Struct, **more: Any) -> str:
    return jsontext.dumps({"type": kind, **{k: v for k, v in asdict(view).items() if v is not UNSET}, **more})
