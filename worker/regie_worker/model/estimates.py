"""What a model call may cost, before it is made: its prompt from above, and what its server tools may add."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pybase64

from regie.media import UnfitError, pdfs
from regie.wire.history import Answer, Block, Entry, Note, Omission, Partial, Question, Returned, summary_of, text_block
from regie_worker.model import sizes
from regie_worker.model.definition import Request
from regie_worker.model.providers import Providers

_LEAST_CACHED = 1024
_PAGE_TOKENS, _BLOCK_BYTES = 3500, 64
_REMEMBERED = 1000


class Estimate(NamedTuple):
    """A prompt's tokens: those that have been sent before, which the cache may have, and the others."""

    cached: int
    fresh: int

    @property
    def usage(self) -> Mapping[str, Any]:
        return {"cache_read_input_tokens": self.cached, "input_tokens": self.fresh}


class Estimator:
    """One for each worker. It counts a document once, however many runs have it."""

    def __init__(self, providers: Providers) -> None:
        self._providers = providers
        self._counts: dict[tuple[str, int], asyncio.Task[int]] = {}

    async def prompt(self, request: Request, model: str) -> Estimate:
        """The count that the provider last reported for the thread, and an estimate of what has been added since."""
        last, added = _since_last_count(request)
        size = _size(added) if last else len(request.fields_json)
        total = await self._tokens(added, size, model) + (last.tokens if last else 0)
        if not (new := _new_entries(request.entries)):
            return Estimate(0, total)
        blocks = list(_blocks(new))
        fresh = min(await self._tokens(blocks, _size(blocks), model), total)
        return Estimate(total - fresh, fresh) if total - fresh >= _LEAST_CACHED else Estimate(0, total)

    async def _tokens(self, blocks: list[Block], size: int, model: str) -> int:
        tokens = sizes.tokens(blocks, size)
        for document in sizes.documents(blocks):
            tokens += await self._count(document, model) - sizes.media_tokens(document)
        return tokens

    async def _count(self, document: Block, model: str) -> int:
        source = document["source"]
        key = model, hash(source.get("data") or source["url"])
        if key not in self._counts:
            self._counts = self._counts if len(self._counts) < _REMEMBERED else {}
            self._counts[key] = asyncio.create_task(self._ask(document, model))
        return await asyncio.shield(self._counts[key])

    async def _ask(self, document: Block, model: str) -> int:
        """The provider's count or, if it gives none, one by the document's pages."""
        if count := await self._providers.of(model).count_tokens(model, [document]):
            return count
        try:
            pages = await asyncio.to_thread(lambda: pdfs.count_pages(pybase64.b64decode(document["source"]["data"])))
        except (UnfitError, KeyError, ValueError):
            return sizes.media_tokens(document)
        return pages * _PAGE_TOKENS


def _since_last_count(request: Request) -> tuple[Answer | None, list[Block]]:
    """The last answer, if its count still holds, and the blocks after it; or else all the user's blocks."""
    entries = request.entries
    for place in reversed(range(len(entries))):
        entry = entries[place]
        if isinstance(entry, Answer) and _count_holds(entry, request):
            return entry, list(_blocks(entries[place + 1 :]))
        if isinstance(entry, Answer) or (isinstance(entry, Omission) and entry.changes_the_past):
            break
    return None, request.user_blocks


def _new_entries(entries: Sequence[Entry]) -> Sequence[Entry]:
    """What this run has added since the last answer, if the model has been sent anything before that."""
    for place in reversed(range(len(entries))):
        if isinstance(entries[place], Answer) or entries[place].run != entries[-1].run:
            return entries[place + 1 :]
    return ()


def _size(blocks: list[Block]) -> int:
    return sum(sizes.size(block) + _BLOCK_BYTES for block in blocks)


def _count_holds(answer: Answer, request: Request) -> bool:
    return answer.tokens > 0 and answer.definition == request.definition and summary_of(answer) is None


def _blocks(entries: Sequence[Entry]) -> Iterator[Block]:
    for entry in entries:
        if isinstance(entry, Question | Returned):
            yield from [text_block(entry.content)] if isinstance(entry.content, str) else entry.content
        elif isinstance(entry, Note | Partial):
            yield text_block(entry.text)
