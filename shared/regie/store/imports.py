"""Makes a thread of a conversation that was held elsewhere."""

from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from regie.db import chapters, files, storage, threads
from regie.db.chapters import NewChapter
from regie.db.threads import Thread
from regie.live import threads as live_threads
from regie.live.records import Owner, Refusal, RefusedError, Run
from regie.store import Store
from regie.store.content import NewFiles
from regie.wire.digests import digest
from regie.wire.history import IMPORTED, Answer, Entry, Question, encode_entries, text_block
from regie.wire.states import Status

Message = tuple[Literal["user", "assistant"], str]


async def add_thread(
    store: Store, owner: Owner, thread_id: str, agent: str, title: str | None, messages: Sequence[Message], once: str
) -> Thread:
    """Store all of it or nothing. Raises RefusedError if the thread exists, unless the same `once` made it."""
    name, exchanges = owner.name(thread_id), _exchanges(messages)
    ids = [f"run_{digest(name, once, place)[:24]}" for place in range(len(exchanges))]
    began_us = await store.live.now() * 1000 - len(ids)
    first = next((text for role, text in messages if role == "user" and text.strip()), "")
    title = title or Question("", [text_block(first)]).title
    thread = Thread(name, owner.tenant, owner.id, owner.user, thread_id, agent, title, began_us, began_us + len(ids))

    # No run is kept. This one says whose the chapters and the files are.
    blank = Run(id="", tenant=owner.tenant, owner=owner.id, key="", agent=agent, thread=name, status=Status.COMPLETED)
    new_chapters, new_files = [], []
    for created_us, (run_id, exchange) in enumerate(zip(ids, exchanges, strict=True), began_us):
        gathered = NewFiles(replace(blank, id=run_id, created_us=created_us))
        entries = [gathered.shrink(entry) for entry in _entries(run_id, *exchange)]
        new_chapters.append(NewChapter.of(gathered.run, encode_entries(entries)))
        new_files += gathered.files

    if not await live_threads.agent_of(store.live, name):  # Else it is in use, though maybe not archived yet.
        async with store.db.transaction() as transaction:
            if await threads.add(transaction, thread):
                await chapters.save(transaction, new_chapters)
                await files.add(transaction, new_files, began_us)
                storage.check((await transaction.execute(storage.QUOTA, storage.quota_of(owner))).one(), owner, 0)
                return thread
    if await chapters.created_us(store.db, name, ids[0]) and (earlier := await threads.get(store.db, name)):
        return earlier
    raise RefusedError(Refusal("thread_exists"))


def _exchanges(messages: Sequence[Message]) -> list[tuple[str | None, str | None]]:
    """Questions with their answers, either of which may be missing. There is at least one."""
    pairs: list[tuple[str | None, str | None]] = []
    for role, text in messages:
        if role == "user":
            pairs.append((text, None))
        elif pairs and pairs[-1][1] is None:
            pairs[-1] = pairs[-1][0], text
        else:
            pairs.append((None, text))
    return pairs or [(None, None)]


def _entries(run_id: str, asked: str | None, answered: str | None) -> list[Entry]:
    """A chapter always begins with a question, which has no content if nothing was asked."""
    question = Question(run_id, [] if asked is None else [text_block(asked)])
    if answered is None:
        return [question]
    return [question, Answer(run_id, [text_block(answered)], IMPORTED, "", "", ["text"])]
