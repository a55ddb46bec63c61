"""Applies a history's omissions: the entries as the model is sent them. What is stored never changes. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from regie.wire.history import Answer, Block, Entry, Omission, Question, Returned, Why, is_summary, of_kind, text_block

_CUT = "\n[Cut: the rest is left out, because the conversation is too long.]"
_NO_CONTEXT = "[The message that was here is left out, because it could not be processed.]"
_BECAUSE = {
    Why.REJECTED: "the API refused it",
    Why.NOT_FETCHED: "it was given by its address, which you cannot fetch",
    Why.TRIMMED: "the conversation is too long",
}


class Part(NamedTuple):
    """A question, a call's result or an answer, under the name by which an omission refers to it."""

    name: str
    entry: Question | Returned | Answer

    @property
    def blocks(self) -> list[Block]:
        content = self.entry.content
        return [{"type": "text", "text": content}] if isinstance(content, str) else content


def parts(entries: Sequence[Entry]) -> Iterator[tuple[int, Part]]:
    """Each part, after its place among the entries."""
    answers: Counter[str] = Counter()
    for place, entry in enumerate(entries):
        if isinstance(entry, Answer):
            answers[entry.run] += 1
            yield place, Part(f"answer {answers[entry.run]}", entry)
        elif isinstance(entry, Returned):
            yield place, Part(entry.id, entry)
        elif isinstance(entry, Question):
            yield place, Part(f"question {entry.steer}" if entry.steer else "question", entry)


def recent(entries: Sequence[Entry]) -> list[Entry]:
    """The entries of the runs that have been neither trimmed away nor summarised."""
    firsts = {omission.of_run for omission in of_kind(Omission, entries) if omission.trims}
    firsts |= {answer.run for answer in of_kind(Answer, entries) for block in answer.content if is_summary(block)}
    if not firsts:
        return list(entries)
    questions = ((place, entry) for place, entry in enumerate(entries) if isinstance(entry, Question))
    starts = (place for place, question in questions if question.run in firsts and not question.steer)
    return list(entries[max(starts, default=0) :])


def apply(entries: Sequence[Entry]) -> list[Entry]:
    """`recent` entries, with a note in the place of each block that is left out. A second time changes nothing."""
    kept = list(entries)
    if not of_kind(Omission, kept):
        return kept
    omissions = [(place, entry) for place, entry in enumerate(kept) if isinstance(entry, Omission)]
    by_part = defaultdict(list)
    for _, omission in omissions:
        by_part[omission.of_run, omission.part].append(omission)
    last_change = max((place for place, omission in omissions if omission.changes_the_past), default=-1)
    for place, part in list(parts(kept)):
        entry = part.entry
        for omission in by_part.get((entry.run, part.name), ()):
            entry = _without(Part(part.name, entry), omission)
        if isinstance(entry, Answer) and place < last_change:  # Its thinking is bound to what has changed.
            entry = replace(entry, definition="")
        kept[place] = entry
    return kept


def largest_image_side(entries: Sequence[Entry]) -> int | None:
    """The size to which the thread's images have to be scaled, if the API has asked for that."""
    return min((omission.max_side for omission in of_kind(Omission, entries) if omission.max_side), default=None)


def text_of(block: Block) -> str | None:
    """The text of a block that can be cut."""
    match block:
        case {"type": "text", "text": str(text)} | {"source": {"type": "text", "data": str(text)}}:
            return text
    return None


def _without(part: Part, omission: Omission) -> Question | Returned | Answer:
    if isinstance(part.entry, Answer):  # It is sent as it would be under another agent: as its text and its calls.
        return replace(part.entry, features="")
    blocks = [text_block(_NO_CONTEXT)] if omission.why is Why.NO_CONTEXT else list(part.blocks)
    if omission.block is not None and omission.block < len(blocks):
        blocks[omission.block] = _replacement(blocks[omission.block], omission)
    if len({block["type"] == "search_result" for block in blocks}) > 1:  # The API takes search results only alone.
        blocks = [_as_search_result(block) for block in blocks]
    return replace(part.entry, content=blocks)


def _replacement(block: Block, omission: Omission) -> Block:
    text, characters = text_of(block), omission.characters
    if characters and block["type"] == "text" and text:
        return block | {"text": text[:characters] + _CUT}
    if characters and text:
        return block | {"source": block["source"] | {"data": text[:characters] + _CUT}}
    if characters and block.get("source", {}).get("type") == "file":  # It is cut once its text has been read.
        return block
    return {
        "type": "text",
        "text": f"[The {omission.what} that was here is left out, because {_BECAUSE[omission.why]}.]",
    }


def _as_search_result(block: Block) -> Block:
    if block["type"] != "text":
        return block
    return {"type": "search_result", "source": "note", "title": "Left out", "content": [block]}
