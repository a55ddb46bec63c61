"""The history that a run works on: whole in memory for the model, and by reference in what it records."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import msgspec
from msgspec.structs import replace

from regie import Attachment
from regie.db import files as db_files
from regie.db.files import File, NewFile, Origin, new_file_id
from regie.live import threads as live_threads
from regie.live.leases import Claimed
from regie.live.steps import Screened
from regie.runtime.retry import persist
from regie.store import Store, content, files, threads
from regie.store.content import NewFiles
from regie.wire import jsontext, media
from regie.wire.history import (
    SUPERSEDED,
    Answer,
    Decided,
    E,
    Entry,
    Note,
    Omission,
    Question,
    Returned,
    Setup,
    Withdrawn,
    decode_entry,
    of_kind,
)
from regie.wire.views import FileView
from regie_worker.model import omissions
from regie_worker.model.scaling import Scaler
from regie_worker.queue.journal import Journal

_RUN_BYTES, _SMALL_BYTES = 1024 * 1024, 4096
"""Once a run has so much of its history in Redis, only small entries join it there."""


@dataclass
class RunHistory:
    store: Store
    journal: Journal
    entries: list[Entry]
    """Those of its thread's earlier runs, and then its own."""
    deleted_files: list[str]
    question: Question
    """The run's first message, with references to its files."""
    files: list[Attachment] = field(default_factory=list)
    _scaler: Scaler = field(default_factory=Scaler)
    _added_bytes: int = 0

    @classmethod
    async def load(cls, store: Store, claimed: Claimed, journal: Journal) -> Self:
        """Read all of the history. It raises while Redis or the database is away, so no run starts on a part."""
        run, own = claimed.run, [decode_entry(claimed.question_json)] if claimed.question_json else None
        if run.thread:
            earlier = [live_threads.chapter(one.run, [*map(decode_entry, one.entries_json)]) for one in claimed.earlier]
            unarchived = (
                [*earlier, live_threads.chapter(run, own, as_passed=True)]
                if own
                else await live_threads.chapters(store.live, run.thread, as_passed=[run.id])
            )
            entries = _without_unscreened_reasons(await threads.history(store, run.thread, unarchived), run.id)
        else:
            entries = own or (await live_threads.entries(store.live, [run.id]))[0]
        # No file is read that the model is no longer sent.
        entries = await content.expand(store.db, run.owner, omissions.recent(entries))
        asked = [question for question in of_kind(Question, entries) if question.run == run.id]
        whole, deleted = await content.inline(store.db, run.owner, omissions.apply(entries))
        first = await content.expand_frontend(store.db, run.owner, asked[0]) if asked else Question(run.id, [])
        history = cls(store, journal, whole, deleted, first)
        for question, sent in zip(asked, of_kind(Question, history.own_entries), strict=True):
            history.files += await history._attachments(question, sent)
        return history

    @property
    def own_entries(self) -> list[Entry]:
        start = len(self.entries)
        while start and self.entries[start - 1].run == self.journal.run.id:
            start -= 1
        return self.entries[start:]

    def record(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.journal.record(entry)

    async def record_large(self, entry: Answer | Note | Setup) -> None:
        """Record an entry that may be too large for Redis. Only then does it wait, and before it writes anything."""
        recorded = await self._store(NewFiles(self.journal.run), entry)
        self.entries.append(entry)
        self.journal.record(recorded)

    async def record_question(self, question: Question) -> None:
        recorded, sent = await self._store(NewFiles(self.journal.run), question), await self._inline(question)
        self.entries.append(sent)
        self.journal.record(recorded)

    async def replace_question(self, question: Question) -> None:
        """Put the first message, now that it has been screened, in the place of the one that was sent."""
        place = len(self.entries) - len(self.own_entries)
        if question.content != self.question.content:
            self.entries[place] = sent = await self._inline(question)
            self.files[:] = await persist(lambda: self._attachments(question, sent))
        self.question, recorded = question, await self._store(NewFiles(self.journal.run), question)
        self.journal.step(Screened(jsontext.dumps(recorded), question.title if self.journal.run.thread else None))

    async def expand(self, question: Question) -> Question:
        return (await persist(lambda: content.expand(self.store.db, self.journal.run.owner, [question])))[0]

    async def attachments(self, question: Question) -> list[Attachment]:
        sent = await self._inline(question)
        return await persist(lambda: self._attachments(question, sent))

    def record_omission(self, omission: Omission | Withdrawn) -> None:
        self.record(omission)
        self.journal.emit(omission.event())

    async def store_file(self, name: str, media_type: str, content: bytes) -> FileView:
        """Store a file that the run has made for its caller."""
        run = self.journal.run
        file = File(
            new_file_id(),
            run.tenant,
            run.owner,
            Origin.SHOWN,
            name,
            media.essence(media_type),
            len(content),
            run.id,
            run.thread,
        )
        await persist(lambda: files.add_results(self.store, run.id, [NewFile(file, content)]))
        return file.view()

    async def as_sent(self, trying: Sequence[Omission]) -> list[Entry]:
        """The entries as the model is sent them, with these omissions beside the recorded ones."""
        entries = omissions.apply(omissions.recent([*self.entries, *trying]))
        if max_side := omissions.largest_image_side(entries):
            return await asyncio.to_thread(self._scaler.scale, entries, max_side)
        return entries

    async def record_result(self, result: Returned) -> Returned:
        """Record a call's result, once its files are stored. Returns it as callers see it, with references to them.

        The model gets the files as they were stored. It waits for the database only if there are any.
        """
        gathered = NewFiles(self.journal.run)
        shown = await gathered.admit_result(result, self.store.settings.max_tool_result_chars)
        recorded = await self._store(gathered, shown)
        whole = await self._inline(shown)
        await self.journal.keep_up()
        self.entries.append(whole)
        self.journal.record(recorded)
        return shown

    async def _inline(self, entry: E) -> E:
        (whole,), deleted = await persist(lambda: content.inline(self.store.db, self.journal.run.owner, [entry]))
        self.deleted_files += deleted
        return whole

    async def _attachments(self, question: Question, sent: Question) -> list[Attachment]:
        """The files of a message, by its references and by the blocks that the model is `sent` for them."""
        pairs = [
            (asked, block) for asked, block in zip(question.content, sent.content, strict=False) if "source" in block
        ]
        ids = [file_id for asked, _ in pairs if (file_id := media.referenced_file(asked))]
        known = await db_files.get(self.store.db, ids) if ids else {}
        found = []
        for asked, block in pairs:
            file, source = known.get(media.referenced_file(asked) or ""), block["source"]
            name = block.get("title") or (file.name if file else "")
            media_type = file.media_type if file else source.get("media_type", "")
            found.append(
                Attachment(
                    name=name, media_type=media_type, id=file.id if file else None, url=source.get("url"), source=source
                )
            )
        return found

    async def _store(self, gathered: NewFiles, entry: E) -> E:
        """Store the files that an entry needs. Returns the entry as Redis is to have it."""
        has_room = self.journal.run.entry_bytes + self._added_bytes < _RUN_BYTES
        recorded = gathered.shrink(entry, content.INLINE_BYTES if has_room else _SMALL_BYTES)
        self._added_bytes += len(msgspec.json.encode(recorded))
        await persist(lambda: files.add_results(self.store, self.journal.run.id, gathered.files))
        return recorded


def _without_unscreened_reasons(entries: list[Entry], run_id: str) -> list[Entry]:
    """The entries, less callers' reasons for denials in earlier runs that had `on_input`.

    A reason that has passed is in its call's result. A run that ended sooner has only the one that was sent.
    """
    guarded = {question.run for question in of_kind(Question, entries) if question.screened} - {run_id}
    if not guarded:
        return entries
    return [
        replace(one, reason=None) if type(one) is Decided and one.run in guarded and one.reason != SUPERSEDED else one
        for one in entries
    ]
