"""Keeps large content out of Redis and out of the history: it is stored once, as a file, and named by a reference.

An image or a document in base64 becomes a file that its block refers to, also in what callers read back. An entry
that is large even so has its content stored as a hidden file, which only `expand` ever sees.
"""

import binascii
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec
import pybase64
from msgspec.structs import replace

from regie.db import Database, files
from regie.db.files import File, NewFile, Origin, new_file_id
from regie.live.records import Run
from regie.wire import media
from regie.wire.history import Block, Decided, Entry, Question, Returned

E = TypeVar("E", bound=Entry)

INLINE_BYTES = 256 * 1024
"""The largest entry that passes through Redis, which serves nobody else while it copies one."""
DELETED = "[A file that was here has been deleted.]"


@dataclass
class NewFiles:
    """Gathers the files that one run's entries give rise to."""

    run: Run
    files: list[NewFile] = field(default_factory=list)

    def refer(self, entry: E) -> E:
        """The entry with references in the place of its base64. What is not valid base64 stays as it is."""
        if isinstance(entry, Question | Returned) and isinstance(entry.content, list):
            origin = Origin.INPUT if isinstance(entry, Question) else Origin.SHOWN if entry.shown else Origin.HIDDEN
            return replace(entry, content=[self._refer(block, origin) for block in entry.content])
        return entry

    def shrink(self, entry: E) -> E:
        """The entry as it is or, if it is too large for Redis, without its content."""
        if not isinstance(entry, Question | Returned | Decided):
            return entry
        name = "result" if isinstance(entry, Decided) else "content"
        if len(encoded := msgspec.json.encode(getattr(entry, name))) <= INLINE_BYTES:
            return entry
        stored = self._add(Origin.HIDDEN, "", "application/json", encoded)
        return replace(entry, **{name: [] if isinstance(entry, Question) else "", "stored": stored})

    def _refer(self, block: Block, origin: Origin) -> Block:
        match block.get("source"):
            case {"type": "base64", "media_type": str(media_type), "data": str(data)} if (
                media_type in (*media.IMAGE_TYPES, media.PDF) and (content := decode_base64(data)) is not None
            ):
                return media.reference(block, self._add(origin, str(block.get("title") or ""), media_type, content))
        return block

    def _add(self, origin: Origin, name: str, media_type: str, content: bytes) -> str:
        run = self.run
        file = File(new_file_id(), run.tenant, run.owner, origin, name, media_type, len(content), run.id, run.thread)
        self.files.append(NewFile(file, content))
        return file.id


def decode_base64(data: str) -> bytes | None:
    """The bytes of base64, which may have line breaks; None for anything else."""
    try:
        return pybase64.b64decode("".join(data.split()) if "\n" in data else data, validate=True)
    except (binascii.Error, ValueError):
        return None


async def expand(database: Database, owner: str, entries: Iterable[E]) -> list[E]:
    """The entries with the content that `shrink` took from them."""
    return [await _expand(database, owner, entry) if getattr(entry, "stored", None) else entry for entry in entries]


async def _expand(database: Database, owner: str, entry: E) -> E:
    assert isinstance(entry, Question | Returned | Decided) and entry.stored
    found = await files.read(database, entry.stored, owner)
    gone = [_text(DELETED)] if isinstance(entry, Question) else DELETED
    name = "result" if isinstance(entry, Decided) else "content"
    return replace(entry, **{name: msgspec.json.decode(found[1]) if found else gone, "stored": None})


async def inline(database: Database, owner: str, entries: Sequence[E]) -> tuple[list[E], list[str]]:
    """The entries with each file in the place of its reference; and the files that are gone, which a note replaces."""
    sources: dict[str, Block | None] = {}

    async def resolve(block: Block) -> Block:
        if not (file_id := media.referenced_file(block)):
            return block
        if file_id not in sources:
            found = await files.read(database, file_id, owner)
            sources[file_id] = found and _source(*found)
        return block | {"source": source} if (source := sources[file_id]) else _text(DELETED)

    whole = list(entries)
    for place, entry in enumerate(entries):
        blocks = entry.content if isinstance(entry, Question | Returned) else ()
        if isinstance(blocks, list) and any("source" in block for block in blocks):
            whole[place] = replace(entry, content=[await resolve(block) for block in blocks])
    return whole, [file_id for file_id, source in sources.items() if not source]


def _source(file: File, content: bytes) -> Block:
    if media.is_text(file.media_type):
        return {"type": "text", "media_type": "text/plain", "data": content.decode("utf-8-sig")}
    return {"type": "base64", "media_type": file.media_type, "data": pybase64.b64encode_as_string(content)}


def _text(text: str) -> Block:
    return {"type": "text", "text": text}
