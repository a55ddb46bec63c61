"""The items of batches. Each waits here for its run, and then has that run's status.

An item is given its run's id before Redis hears of the run, and has one run at a time. That is why it has one result.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Select, bindparam, delete, insert, select, update

from regie.db import Database, Row, Transaction, batches, storage
from regie.db.batches import PENDING, Batch
from regie.db.lookups import Lookup
from regie.db.tables import items
from regie.live.keys import new_run_id
from regie.live.records import Run, Tokens
from regie.runtime.batches import batched
from regie.wire.reasons import Reason
from regie.wire.states import TRANSITIONS, Status

_AT_ONCE = 500


class NewItem(NamedTuple):
    id: str
    digest: str
    """Of the item as it was sent."""
    content: str
    """Its blocks, as JSON. It is dropped once a run has completed, which then has the input."""
    metadata: str


class Item(NamedTuple):
    batch_id: str
    id: str
    status: str
    size: int
    run_id: str | None
    admit_by: int | None
    """Until the database has seen its run: the time on Redis's clock after which that can no longer be admitted."""
    epoch: str | None
    """That of the Redis which its run was meant for."""
    needs: int
    """The reservation that a daily budget last had no room for."""
    ending: int | None
    """Its place among its batch's results."""

    def without_run(self) -> "Item":
        return self._replace(status=PENDING, run_id=None, admit_by=None)


_ITEMS = select(*(items.c[name] for name in Item._fields))
_THIS_ONE = items.c.batch_id == bindparam("of_batch"), items.c.id == bindparam("of_id")
_UPDATE = update(items).where(*_THIS_ONE)
_CONTENT = Lookup(select(items.c.content, items.c.metadata).where(*_THIS_ONE))


async def digests(transaction: Transaction, batch_id: str, ids: Sequence[str]) -> dict[str, str]:
    """Of those of these items that the batch has, by id."""
    found: dict[str, str] = {}
    for some in batched(ids, _AT_ONCE):
        query = select(items.c.id, items.c.digest).where(items.c.batch_id == batch_id, items.c.id.in_(some))
        found |= {row.id: row.digest for row in await transaction.execute(query)}
    return found


async def add(transaction: Transaction, batch: Batch, new: Sequence[NewItem]) -> None:
    """Put items at the end of a batch, which is left to save."""
    stored = 0
    for some in batched(new, _AT_ONCE):
        sizes, common = (
            [len((one.id + one.content + one.metadata).encode()) for one in some],
            {"batch_id": batch.id, "status": PENDING},
        )
        rows = [
            one._asdict() | common | {"place": place, "size": size, "needs": 0}
            for place, (one, size) in enumerate(zip(some, sizes, strict=True), batch.total)
        ]
        await transaction.execute(insert(items), rows)
        batch.shift(len(rows), None, PENDING)
        stored += sum(sizes)
    await storage.count(transaction, [(batch.tenant, batch.owner.id, stored)])


async def content(database: Database, item: Item) -> Row | None:
    """Its `content` and `metadata`, unless it has been erased."""
    rows = await database.look_up(_CONTENT, of_batch=item.batch_id, of_id=item.id)
    return rows[0] if rows else None


async def take(transaction: Transaction, batch: Batch, most: int, admit_by: int, epoch: str | None) -> list[Item]:
    """Give the first items that wait the ids of their runs, and save the batch."""
    waiting = _ITEMS.where(items.c.batch_id == batch.id, items.c.status == PENDING).order_by(items.c.place)
    group = batch.owner.id if batch.user_name else None
    moves = {
        item: item._replace(status=Status.QUEUED, run_id=new_run_id(group), admit_by=admit_by, epoch=epoch)
        for item in await _read(transaction, waiting.limit(most))
    }
    await _move(transaction, {batch.id: batch}, moves)
    return list(moves.values())


async def unseen(transaction: Transaction, run_ids: Collection[str]) -> list[Item]:
    """The items that have one of these runs, if the database has yet to see it."""
    return [item for item in await _of_runs(transaction, run_ids) if item.admit_by]


async def overdue(database: Database, now: int) -> list[str]:
    """Runs that can no longer be admitted, and that the database has not seen."""
    return [row[0] for row in await database.read(select(items.c.run_id).where(items.c.admit_by < now).limit(_AT_ONCE))]


async def put_back(transaction: Transaction, taken: Sequence[Item]) -> None:
    """Have items wait again, whose runs were never admitted."""
    if taken:
        theirs = await batches.load(transaction, {item.batch_id for item in taken})
        await _move(transaction, theirs, {item: item.without_run() for item in taken})


async def follow(transaction: Transaction, runs: Sequence[Run]) -> None:
    """Give items the status of their runs, which have just been stored."""
    by_id = {run.id: run for run in runs if run.batch}
    if not by_id or not (found := await _of_runs(transaction, by_id)):
        return
    theirs, moves = await batches.load(transaction, {item.batch_id for item in found}), {}
    for item in found:
        run, batch = by_id[item.run_id or ""], theirs[item.batch_id]
        if item.ending:
            continue
        if run.error == Reason.BUDGET and run.lacked and not run.cost:
            moves[item] = item.without_run()._replace(needs=run.lacked)
        elif run.status.ended:
            batch.endings += 1
            batch.spent = Tokens(
                *(getattr(batch.spent, name) + getattr(run, name) for name in Tokens.__struct_fields__)
            )
            batch.estimated |= run.estimated
            size = 0 if run.status is Status.COMPLETED else item.size
            moves[item] = item._replace(status=run.status, admit_by=None, ending=batch.endings, size=size)
        else:
            moves[item] = item._replace(status=run.status, admit_by=None)
    await _move(transaction, theirs, moves)


async def retry(transaction: Transaction, batch: Batch) -> None:
    """Have a batch's failed items wait again. The batch is left to save."""
    failed = update(items).where(items.c.batch_id == batch.id, items.c.status == Status.FAILED)
    await transaction.execute(failed.values(status=PENDING, run_id=None, ending=None, needs=0))
    batch.shift(batch.count(Status.FAILED), Status.FAILED, PENDING)


async def unended_runs(transaction: Transaction, batch_id: str) -> list[str]:
    """Newest first, so that cancelling them in this order starts none."""
    query = select(items.c.place, items.c.run_id).where(
        items.c.batch_id == batch_id, items.c.status.in_([*TRANSITIONS])
    )
    return [run_id for _, run_id in sorted(map(tuple, await transaction.execute(query)), reverse=True)]


async def ended(database: Database, batch_id: str, after: int, until: int, most: int) -> list[Item]:
    """The items whose results come next after that one."""
    query = _ITEMS.where(items.c.batch_id == batch_id, items.c.ending > after, items.c.ending <= until)
    return [Item(*row) for row in await database.read(query.order_by(items.c.ending).limit(most))]


async def metadata(transaction: Transaction, batch_id: str, ids: Collection[str]) -> dict[str, str]:
    query = select(items.c.id, items.c.metadata).where(items.c.batch_id == batch_id, items.c.id.in_(ids))
    return {row.id: row.metadata for row in await transaction.execute(query)}


async def delete_some(transaction: Transaction, batch: Batch) -> bool:
    """Returns whether the batch had any items left."""
    some = select(items.c.id).where(items.c.batch_id == batch.id).limit(_AT_ONCE)
    statement = delete(items).where(items.c.batch_id == batch.id, items.c.id.in_(some)).returning(items.c.size)
    sizes = (await transaction.scalars(statement)).all()
    await storage.count(transaction, [(batch.tenant, batch.owner.id, sum(sizes))], -1)
    return bool(sizes)


async def _move(transaction: Transaction, theirs: Mapping[str, Batch], moves: Mapping[Item, Item]) -> None:
    """Change items, and with them their batches' counts. One whose size is now 0 gives up its content."""
    kept, emptied, freed = [], [], []
    for old, new in moves.items():
        batch = theirs[old.batch_id]
        batch.shift(1, old.status, new.status)
        row = new._asdict()
        row |= {"of_batch": row.pop("batch_id"), "of_id": row.pop("id")}
        if new.size < old.size:
            emptied.append(row | {"content": "", "metadata": ""})
            freed.append((batch.tenant, batch.owner.id, old.size))
        elif new != old:
            kept.append(row)
    for rows in filter(None, (kept, emptied)):
        await transaction.execute(_UPDATE, rows)
    await storage.count(transaction, freed, -1)
    await batches.save(transaction, theirs.values())


async def _of_runs(transaction: Transaction, run_ids: Collection[str]) -> list[Item]:
    return await _read(transaction, _ITEMS.where(items.c.run_id.in_(run_ids)))


async def _read(transaction: Transaction, query: Select[*tuple[Any, ...]]) -> list[Item]:
    return [Item(*row) for row in await transaction.execute(query)]
