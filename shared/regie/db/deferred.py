"""Model calls that go through a provider's batch, and those batches.

A call goes from `new` to `sending` in one statement, which only one worker wins. It goes back only when the provider
has said that it took nothing. That is why no call is submitted twice.
"""

from collections.abc import Collection, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import ColumnElement, bindparam, delete, exists, select, update

from regie.db import Database, Transaction
from regie.db.tables import deferred_calls as calls
from regie.db.tables import provider_batches as batches
from regie.db.upserts import upsert


class State(StrEnum):
    NEW = "new"
    SENDING = "sending"
    SENT = "sent"
    ANSWERED = "answered"
    DELIVERED = "delivered"
    """Its run has been queued again."""


class Call(NamedTuple):
    id: str
    run_id: str
    state: str
    holder: str | None
    betas: str
    size: int


class ProviderBatch(NamedTuple):
    id: str
    created_at: int
    is_wanted: bool
    """Whether any run still waits for it."""


async def add(database: Database, id: str, run_id: str, agent: str, betas: str, request: bytes, note: str) -> None:
    row = {"id": id, "run_id": run_id, "agent": agent, "state": State.NEW, "betas": betas, "size": len(request)}
    async with database.transaction() as transaction:
        await upsert(transaction, calls, [row | {"request": request, "note": note}])


async def get(database: Database, ids: Collection[str]) -> list[Call]:
    query = select(*(calls.c[name] for name in Call._fields)).where(calls.c.id.in_(ids))
    return [Call(*row) for row in await database.read(query)]


async def answer_of(database: Database, id: str) -> tuple[bytes, str] | None:
    """A call's result, and the note that was stored with it."""
    rows = await database.read(
        select(calls.c.result, calls.c.note).where(calls.c.id == id, calls.c.result.is_not(None))
    )
    return (rows[0].result, rows[0].note) if rows else None


async def begin_sending(database: Database, ids: Collection[str], worker: str) -> dict[str, bytes]:
    """Take those of these calls that nobody has, and return their requests."""
    taking = (
        update(calls).where(calls.c.id.in_(ids), calls.c.state == State.NEW).values(state=State.SENDING, holder=worker)
    )
    async with database.transaction() as transaction:
        return {row.id: row.request for row in await transaction.execute(taking.returning(calls.c.id, calls.c.request))}


async def give_back(database: Database, ids: Collection[str]) -> None:
    await _update(database, calls.c.id.in_(ids) & (calls.c.state == State.SENDING), state=State.NEW, holder=None)


async def note_sent(database: Database, ids: Collection[str], agent: str, batch_id: str, now_us: int) -> None:
    sending = update(calls).where(calls.c.id.in_(ids), calls.c.state == State.SENDING)
    async with database.transaction() as transaction:
        await transaction.execute(sending.values(state=State.SENT, holder=batch_id, request=None))
        await upsert(transaction, batches, [{"id": batch_id, "agent": agent, "created_at": now_us, "poll_at": now_us}])


async def answer(database: Database, results: Mapping[str, bytes]) -> None:
    """Store results, by call. The first for each stands."""
    unanswered = (calls.c.state == State.SENDING) | (calls.c.state == State.SENT)
    statement = (
        update(calls).where(calls.c.id == bindparam("call"), unanswered).values(state=State.ANSWERED, request=None)
    )
    if results:
        async with database.transaction() as transaction:
            await transaction.execute(statement, [{"call": id, "result": result} for id, result in results.items()])


async def answered(database: Database, agent: str, most: int) -> list[tuple[str, str]]:
    """Calls whose runs have yet to be queued again, each after its run."""
    query = select(calls.c.run_id, calls.c.id).where(calls.c.agent == agent, calls.c.state == State.ANSWERED)
    return [(row.run_id, row.id) for row in await database.read(query.limit(most))]


async def note_delivered(database: Database, ids: Collection[str]) -> None:
    await _update(database, calls.c.id.in_(ids), state=State.DELIVERED)


async def agents_with_work(database: Database) -> set[str]:
    """Those that have a provider's batch, or an answer to deliver."""
    query = select(batches.c.agent).union(select(calls.c.agent).where(calls.c.state == State.ANSWERED))
    return {row.agent for row in await database.read(query)}


async def due_batches(database: Database, agent: str, now_us: int) -> list[ProviderBatch]:
    is_wanted = exists().where(calls.c.holder == batches.c.id, calls.c.state == State.SENT)
    query = select(batches.c.id, batches.c.created_at, is_wanted).where(
        batches.c.agent == agent, batches.c.poll_at <= now_us
    )
    return [ProviderBatch(*row) for row in await database.read(query)]


async def poll_at(database: Database, batch_id: str, at_us: int) -> None:
    async with database.transaction() as transaction:
        await transaction.execute(update(batches).where(batches.c.id == batch_id).values(poll_at=at_us))


async def close_batch(database: Database, batch_id: str, result: bytes) -> None:
    """Forget a batch, and give this result to those of its calls that have none."""
    left = update(calls).where(calls.c.holder == batch_id, calls.c.state == State.SENT)
    async with database.transaction() as transaction:
        await transaction.execute(left.values(state=State.ANSWERED, result=result))
        await transaction.execute(delete(batches).where(batches.c.id == batch_id))


async def delete_of_runs(transaction: Transaction, run_ids: Sequence[str]) -> None:
    if run_ids:
        await transaction.execute(delete(calls).where(calls.c.run_id.in_(run_ids)))


async def _update(database: Database, which: ColumnElement[bool], **values: object) -> None:
    async with database.transaction() as transaction:
        await transaction.execute(update(calls).where(which).values(**values))
