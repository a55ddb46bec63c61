"""Loads what a thread keeps outside its history, as far as its caller sees it and within the caller's share."""

from collections.abc import Sequence

from regie.db import files
from regie.store import content
from regie.wire import media, transcript
from regie.wire.history import Block, Entry, Question
from regie.wire.views import MessageView
from regie_gateway.http.context import RequestContext

INLINE_BYTES = 24_000_000
"""The most of a chat's files that one reply holds: as much as one message may have."""


async def reserve(context: RequestContext, entries: Sequence[Entry], more: int = 0) -> None:
    """Wait for room for the large content that these entries show, and for so many more bytes."""
    ids = [file_id for file_id in map(content.stored_and_shown, entries) if file_id]
    found = await files.get(context.store.db, ids) if ids else {}
    await context.share.reserve(more + sum(file.size for file in found.values()))


async def messages(context: RequestContext, entries: Sequence[Entry]) -> list[MessageView]:
    """The entries as messages. No result is loaded that the caller does not see."""
    whole, owner = list(entries), context.caller.owner.id
    for place, entry in enumerate(entries):
        if content.stored_and_shown(entry):
            async with context.share.turn():
                (whole[place],) = await content.expand(context.store.db, owner, [entry])
    return transcript.messages(whole)


async def messages_with_files(context: RequestContext, entries: Sequence[Entry]) -> list[MessageView]:
    """The entries as messages, with the user's newest files inline. Older ones keep a reference, with its `file`."""
    await reserve(context, entries, INLINE_BYTES if any(map(_may_have_files, entries)) else 0)
    found, left = await messages(context, entries), INLINE_BYTES
    questions = [message for message in reversed(found) if message.role == "user"]
    wanted = {file_id for one in questions for file_id in map(media.referenced_file, one.content) if file_id}
    known = await files.get(context.store.db, wanted) if wanted else {}
    for question in questions:
        blocks = list(question.content)
        for place, block in enumerate(blocks):
            if not (file_id := media.referenced_file(block)):
                continue
            if (file := known.get(file_id)) and (left := left - file.size) < 0:
                blocks[place] = block | {"file": file.view()}
            else:
                blocks[place] = await _inline(context, question.run_id, block)
        question.content = blocks
    return found


async def _inline(context: RequestContext, run_id: str, block: Block) -> Block:
    async with context.share.turn():
        (question,), _ = await content.inline(context.store.db, context.caller.owner.id, [Question(run_id, [block])])
    return question.content[0]


def _may_have_files(entry: Entry) -> bool:
    return isinstance(entry, Question) and bool(entry.stored or any(map(media.referenced_file, entry.content)))
