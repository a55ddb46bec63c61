"""The history that a run works on: whole in memory for the model, and by reference in what it records."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import msgspec

from regie.db.files import File, NewFile, Origin, new_file_id
from regie.live import threads as live_threads
from regie.live.leases import Claimed
from regie.runtime.retry import persist
from regie.store import Store, content, files, threads
from regie.store.content import NewFiles
from regie.wire import media
from regie.wire.history import Answer, Chapter, E, Entry, Note, Omission, Returned, Withdrawn, decode_entry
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
    _scaler: Scaler = field(default_factory=Scaler)
    _added_bytes: int = 0

    @classmethod
    async def load(cls, store: Store, claimed: Claimed, journal: Journal) -> Self:
        """Read all of the history. It raises while Redis or the database is away, so no run starts on a part."""
        run, own = claimed.run, [decode_entry(claimed.only_entry_json)] if claimed.only_entry_json else None
        if run.thread:
            unarchived = [Chapter(run.id, run.created_us, run.rewind_us, own)] if own else None
            entries = await threads.history(store, run.thread, unarchived)
        else:
            entries = own or (await live_threads.entries(store.live, [run.id]))[0]
        # No file is read that the model is no longer sent.
        whole = omissions.apply(await content.expand(store.db, run.owner, omissions.recent(entries)))
        return cls(store, journal, *await content.inline(store.db, run.owner, whole))

    @property
    def own_entries(self) -> list[Entry]:
        start = len(self.entries)
        while start and self.entries[start - 1].run == self.journal.run.id:
            start -= 1
        return self.entries[start:]

    def record(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.journal.record(entry)

    async def record_large(self, entry: Answer | Note) -> None:
        """Record an entry that may be too large for Redis. Only then does it wait, and before it writes anything."""
        recorded = await self._store(NewFiles(self.journal.run), entry)
        self.entries.append(entry)
        self.journal.record(recorded)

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
        run, gathered = self.journal.run, NewFiles(self.journal.run)
        shown = await gathered.admit_result(result, self.store.settings.max_tool_result_chars)
        recorded = await self._store(gathered, shown)
        whole, deleted = await persist(lambda: content.inline(self.store.db, run.owner, [shown]))
        await self.journal.keep_up()
        self.entries += whole
        self.deleted_files += deleted
        self.journal.record(recorded)
        return shown

    async def _store(self, gathered: NewFiles, entry: E) -> E:
        """Store the files that an entry needs. Returns the entry as Redis is to have it."""
        has_room = self.journal.run.entry_bytes + self._added_bytes < _RUN_BYTES
        recorded = gathered.shrink(entry, content.INLINE_BYTES if has_room else _SMALL_BYTES)
        self._added_bytes += len(msgspec.json.encode(recorded))
        await persist(lambda: files.add_results(self.store, self.journal.run.id, gathered.files))
        return recorded
