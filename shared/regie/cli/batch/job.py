"""One `regie batch run`: check every item, send them as a draft, start that, and collect its results."""

import asyncio
import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial

import msgspec
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from regie.cli.batch.faults import BadInputError
from regie.cli.batch.results import Results
from regie.cli.batch.sources import Entry, Source
from regie.client import BatchView, Client, ProblemError, Status
from regie.errors import SetupError

_REQUEST_BYTES, _REQUEST_ITEMS = 900_000, 2000
"""Within a body's limits, whatever the items hold. A larger item goes alone."""
_ITEM_FAULT = re.compile(r"items\.(\d+)(?: \(id .*?\))?: (.*)", re.DOTALL)
_POLL_SECONDS = 0.5


class Job:
    def __init__(self, agent: str, source: Source, *, economy: bool) -> None:
        self._agent, self._source, self._economy = agent.strip().lower(), source, economy
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._work = {entry.item["id"]: _digest(self._agent, entry) for entry in source.entries()}
        self._total, self._results = len(self._work), Results(source.out)

    async def run(self, client: Client, *, retry: bool) -> bool:
        """Returns whether every item has completed."""
        if self._work != self._results.state.work:
            await self._change_work(client, retry=retry)
        batch = await self._open(client)
        if retry and batch.status == "ended" and batch.counts[Status.CANCELLED]:
            await self._collect(client, batch)
            self._results.begin(self._work)  # The server retries only what has failed.
            batch = await self._open(client)
        if batch.status == "draft":
            batch = await self._fill(client, batch, retry=retry)
        elif retry:
            batch = await client.retry_batch(batch.id)
        self._console.print(f"{self._total:,} items. To stop them: regie batch cancel {batch.id}")
        batch = await self._collect(client, batch)
        self._results.tidy()
        return self._report(batch)

    async def _change_work(self, client: Client, *, retry: bool) -> None:
        """Take up new or edited input, unless that would pay twice or mix results."""
        earlier = await self._earlier_batch(client)
        if earlier and earlier.status == "running":
            raise SetupError(
                "The input, the prompt or the agent has changed, and the batch from before is still running."
                f" Stop it first: regie batch cancel {earlier.id}"
            )
        shares_items = bool(self._work.items() & self._results.state.work.items())
        if retry and shares_items and earlier and earlier.status == "ended":
            await self._collect(client, earlier)
        if self._results.statuses and not (retry and shares_items):
            raise self._results.of_other_work(
                "Or add --retry, to run only what is new, changed or not completed." if shares_items else ""
            )
        if retry and earlier:
            self._economy |= earlier.economy
        self._results.begin(self._work)

    async def _earlier_batch(self, client: Client) -> BatchView | None:
        batch_id = self._results.state.batch_id
        try:
            return await client.get_batch(batch_id) if batch_id else None
        except ProblemError as problem:
            if problem.code != "batch_not_found":
                raise
            return None

    async def _open(self, client: Client) -> BatchView:
        """The batch of these results, which is a new draft the first time."""
        create = partial(
            client.create_batch, [], agent=self._agent, draft=True, idempotency_key=self._results.state.key
        )
        try:
            batch = await create(economy=self._economy)
        except ProblemError as problem:
            if problem.code != "idempotency_key_reused":
                raise
            batch = await create(economy=not self._economy)
            self._console.print(f"This batch began {'with' if batch.economy else 'without'} --economy, and goes on so.")
        self._economy = batch.economy
        self._results.follow(batch.id)
        return batch

    async def _fill(self, client: Client, draft: BatchView, *, retry: bool) -> BatchView:
        """Send the items that have no result yet, and start them."""
        done = {item for item, status in self._results.statuses.items() if status is Status.COMPLETED or not retry}
        with self._progress() as progress:
            bar = progress.add_task("Sending", total=self._total, completed=len(done), note="")
            try:
                for entries in _requests(one for one in self._source.entries() if one.item["id"] not in done):
                    await _send(client, draft, entries)
                    progress.advance(bar, len(entries))
            except BadInputError:
                await client.delete_batch(draft.id)
                raise
        return await client.start_batch(draft.id)

    async def _collect(self, client: Client, batch: BatchView) -> BatchView:
        """Write the results as they come, until the batch has ended."""
        cursor, held_by, has_waited = self._results.cursor(batch.id), None, False
        with self._progress() as progress:
            bar = progress.add_task("Running", total=self._total, note="")
            while True:
                async for result in client.iter_batch_results(batch.id, cursor=cursor):
                    self._results.add(result)
                    cursor = result.cursor
                unended = sum(number for status, number in batch.counts.items() if not status.ended)
                progress.update(bar, completed=self._total - unended, note=_note(batch))
                if batch.status == "ended":
                    return batch
                if batch.held_by not in (None, held_by):
                    self._console.print(f"The batch is held by {batch.held_by}, and goes on by itself after that.")
                    held_by = batch.held_by
                if batch.counts[Status.WAITING] and not has_waited:
                    self._console.print("Some items are waiting for an approval or an answer, and the batch with them.")
                    has_waited = True
                await asyncio.sleep(_POLL_SECONDS)
                batch = await client.get_batch(batch.id)

    def _progress(self) -> Progress:
        columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
        is_seen = self._console.is_terminal
        note = TextColumn("{task.fields[note]}")
        return Progress(*columns, note, console=self._console, transient=True, disable=not is_seen)

    def _report(self, batch: BatchView) -> bool:
        counts = Counter(self._results.statuses.values())
        outcome = ", ".join(f"{counts[status]:,} {status}" for status in Status if counts[status])
        print(f"{outcome}, for {_cost(batch)}. The results are in {self._results.path}")
        if cut := self._results.cut_short:
            print(f"{cut:,} of the answers stopped short, at max_tokens or a full context window.")
        if left := self._total - counts[Status.COMPLETED]:
            self._console.print(f"Add --retry to run again the {left:,} that did not complete.")
        return not left


def _digest(agent: str, entry: Entry) -> str:
    return hashlib.sha256(msgspec.json.encode([agent, entry.item])).hexdigest()[:32]


def _requests(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    some: list[Entry] = []
    total = 0
    for entry in entries:
        size = len(msgspec.json.encode(entry.item))
        if some and (total + size > _REQUEST_BYTES or len(some) == _REQUEST_ITEMS):
            yield some
            some, total = [], 0
        some.append(entry)
        total += size
    if some:
        yield some


async def _send(client: Client, draft: BatchView, entries: list[Entry]) -> None:
    try:
        await client.add_batch_items(draft.id, [entry.item for entry in entries])
    except ProblemError as problem:
        if fault := _ITEM_FAULT.match(problem.detail):
            raise BadInputError(entries[int(fault[1])].where, fault[2]) from None
        if problem.status not in (400, 413, 422):
            raise
        if len(entries) == 1:
            raise BadInputError(entries[0].where, problem.detail) from None
        for half in (entries[: len(entries) // 2], entries[len(entries) // 2 :]):  # Too large, or one of them is bad.
            await _send(client, draft, half)


def _note(batch: BatchView) -> str:
    notable = (Status.FAILED, Status.WAITING)
    return ", ".join([_cost(batch), *(f"{batch.counts[one]:,} {one}" for one in notable if batch.counts[one])])


def _cost(batch: BatchView) -> str:
    return f"${batch.usage.cost_usd:,.{2 if batch.usage.cost_usd >= 1 else 4}f}"
