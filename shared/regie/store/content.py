"""Keeps large content out of Redis and out of the history: it is stored once, as a file, and named by a reference.

An image or a document in base64 becomes a file that its block refers to, also in what callers read back. An entry
that is large even so has its content stored as a hidden file, which only `expand` ever sees.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import msgspec
import pybase64
from msgspec.structs import replace

from regie.db import Database, files
from regie.db.files import File, NewFile, Origin, new_file_id
from regie.live.records import Run
from regie.media import UnfitError, intake
from regie.media.intake import Media
from regie.wire import media
from regie.wire.frontend import Frontend
from regie.wire.history import Answer, Block, Decided, E, Entry, Note, Question, Returned, Setup, is_summary, text_block

INLINE_BYTES = 256 * 1024
"""The largest entry that passes through Redis, which serves nobody else while it copies one."""
_FRONTEND_BYTES = 8 * 1024
"""Only its own run needs what a page posted, so later runs should not have to read much of it."""
_CONTENT: dict[type, str] = {
    Question: "content",
    Answer: "content",
    Returned: "content",
    Decided: "result",
    Note: "text",
    Setup: "system",
}
"""The entries that can be large, and the field that makes them so."""
DELETED = "[A file that was here has been deleted.]"


@dataclass
class NewFiles:
    """Gathers the files that one run's entries give rise to."""

    run: Run
    files: list[NewFile] = field(default_factory=list)

    async def admit(self, block: Block, origin: Origin) -> Block:
        """The block as the model takes it, with a reference in the place of its base64. Raises `UnfitError`.

        The file is named after the block's title, unless that has yet to pass `on_input`.
        """
        admitted, file = await intake.read_block(block)
        title = None if self.run.unscreened and origin is Origin.INPUT else block.get("title")
        return media.reference(admitted, self._add(origin, title, file)) if file else admitted

    async def admit_result(self, result: Returned, most_characters: int) -> Returned:
        """The result with its blocks admitted, and a note in the place of each that cannot be."""
        if isinstance(result.content, str):
            return result
        blocks = []
        for block in result.content:
            try:
                admitted = await self.admit(block, _origin(result))
            except UnfitError as unfit:
                admitted = text_block(f"[One {block['type']} was left out: {unfit}.]")
            match block, admitted:
                case {"source": {"type": "base64" | "url"}}, {"source": {"data": text}} if len(text) > most_characters:
                    admitted["source"]["data"] = f"{text[:most_characters]}\n[Cut: the file was too long.]"
            blocks.append(admitted)
        return replace(result, content=blocks)

    def refer(self, entry: E) -> E:
        """An entry of an earlier release, with references in the place of its base64. No file is read or changed."""
        if isinstance(entry, Question | Returned) and isinstance(entry.content, list):
            return replace(entry, content=[self._refer(block, _origin(entry)) for block in entry.content])
        return entry

    def shrink(self, entry: E, most_bytes: int = INLINE_BYTES) -> E:
        """The entry as it is or, if it is too large for Redis, without its content."""
        if isinstance(entry, Question) and len(posted := msgspec.json.encode(entry.frontend)) > _FRONTEND_BYTES:
            stored = self._add(Origin.HIDDEN, "", Media(posted, "application/json"))
            entry = replace(entry, frontend=Frontend(stored=stored))
        name = _CONTENT.get(type(entry))
        if not name or len(encoded := msgspec.json.encode(getattr(entry, name))) <= most_bytes:
            return entry
        stored = self._add(Origin.HIDDEN, "", Media(encoded, "application/json"))
        return replace(entry, **{name: _outline(entry), "stored": stored})

    def _refer(self, block: Block, origin: Origin) -> Block:
        match block.get("source"):
            case {"type": "base64", "media_type": str(media_type), "data": str(data)} if (
                media_type in (*media.IMAGE_TYPES, media.PDF) and (content := _decode_base64(data)) is not None
            ):
                return media.reference(block, self._add(origin, block.get("title"), Media(content, media_type)))
        return block

    def _add(self, origin: Origin, title: object, new: Media) -> str:
        run, about = self.run, (str(title or ""), new.media_type, len(new.content))
        file = File(new_file_id(), run.tenant, run.owner, origin, *about, run.id, run.thread, new.pages)
        self.files.append(NewFile(file, new.content))
        return file.id


def _outline(entry: Entry) -> str | list[Block]:
    """What stands for stored content. An answer keeps the blocks that the shape of the history depends on."""
    if not isinstance(entry, Answer):
        return [] if isinstance(entry, Question) else ""
    calls: list[Block] = [block | {"input": {}} for block in entry.content if block["type"] == "tool_use"]
    return [*filter(is_summary, entry.content), *calls]


def _origin(entry: Question | Returned) -> Origin:
    return Origin.INPUT if isinstance(entry, Question) else Origin.SHOWN if entry.shown else Origin.HIDDEN


def _decode_base64(data: str) -> bytes | None:
    """The bytes of base64, which may have line breaks; None for anything else."""
    try:
        return pybase64.b64decode("".join(data.split()) if "\n" in data else data, validate=True)
    except ValueError:
        return None


async def expand(database: Database, owner: str, entries: Iterable[E]) -> list[E]:
    """The entries with the content that `shrink` took from them."""
    return [await _expand(database, owner, entry) if getattr(entry, "stored", None) else entry for entry in entries]


async def _expand(database: Database, owner: str, entry: E) -> E:
    found, name = await files.read(database, getattr(entry, "stored", ""), owner), _CONTENT[type(entry)]
    gone = [text_block(DELETED), *getattr(entry, name)] if isinstance(entry, Question | Answer) else DELETED
    return replace(entry, **{name: msgspec.json.decode(found[1]) if found else gone, "stored": None})


def stored_and_shown(entry: Entry) -> str | None:
    """The file with the entry's content, if it has one that callers see."""
    return (
        entry.stored if isinstance(entry, Question | Answer) or (isinstance(entry, Returned) and entry.shown) else None
    )


async def expand_shown(database: Database, owner: str, entries: Iterable[E]) -> list[E]:
    return [await _expand(database, owner, entry) if stored_and_shown(entry) else entry for entry in entries]


async def expand_frontend(database: Database, owner: str, question: Question) -> Question:
    """The question with what `shrink` took from its `frontend`."""
    if not question.frontend or not question.frontend.stored:
        return question
    found = await files.read(database, question.frontend.stored, owner)
    return replace(question, frontend=msgspec.json.decode(found[1], type=Frontend) if found else None)


async def inline(database: Database, owner: str, entries: Sequence[E]) -> tuple[list[E], list[str]]:
    """The entries with each file in the place of its reference; and the files that are gone, which a note replaces."""
    sources: dict[str, Block | None] = {}

    async def resolve(block: Block) -> Block:
        if not (file_id := media.referenced_file(block)):
            return block
        if file_id not in sources:
            found = await files.read(database, file_id, owner)
            sources[file_id] = found and _source(*found)
        if not (source := sources[file_id]):
            return text_block(DELETED)
        fits = media.block_type(source["media_type"]) == block["type"]
        return (
            block | {"source": source}
            if fits
            else text_block(f"[One {block['type']} was left out: the file is not one.]")
        )

    whole = list(entries)
    for place, entry in enumerate(entries):
        if blocks := _blocks_with_files(entry):
            whole[place] = replace(entry, content=[await resolve(block) for block in blocks])
    return whole, [file_id for file_id, source in sources.items() if not source]


def _blocks_with_files(entry: Entry) -> list[Block] | None:
    """The blocks of a question or a result, if one of them is an image or a document."""
    if (type(entry) is Question or type(entry) is Returned) and isinstance(entry.content, list):
        for block in entry.content:
            if "source" in block:
                return entry.content
    return None


def _source(file: File, content: bytes) -> Block:
    if media.is_text(file.media_type):
        return {"type": "text", "media_type": "text/plain", "data": content.decode("utf-8-sig")}
    return {"type": "base64", "media_type": file.media_type, "data": pybase64.b64encode_as_string(content)}
