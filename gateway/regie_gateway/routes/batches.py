"""Batches: many inputs for one agent, which wait in the database and run in the background."""

import sys
from collections.abc import AsyncIterator
from typing import Annotated

import msgspec
from fastapi import Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from regie.db import batches, fleet, items
from regie.db.batches import Batch, Stage
from regie.db.cursors import Cursor
from regie.store import batches as stored_batches
from regie.store import erasure
from regie.wire.states import Status
from regie.wire.views import BatchView, Page, ResultView
from regie_gateway.batches import intake
from regie_gateway.batches.requests import MAX_VALUES, BatchRequest, MoreItemsRequest
from regie_gateway.http import guard
from regie_gateway.http.context import CurrentContext, RequestContext
from regie_gateway.http.openapi import JSON_LINES, answers, headers, lines_of
from regie_gateway.http.paging import NumberCursor, Paging
from regie_gateway.http.problems import Problem
from regie_gateway.http.replies import reply

router = guard.router("batches", guard.Access.BACKENDS, max_values=MAX_VALUES)

_ONCE = headers(Idempotency_Key="While the batch is kept, the same key and body give the same batch.")


class ResultRange(BaseModel):
    model_config = ConfigDict(extra="forbid")

    cursor: NumberCursor = Field(default="0", description="That of the last result which the caller has.")
    limit: int | None = Field(default=None, ge=1)


@router.post("/v1/batches", responses=answers(BatchView), openapi_extra=_ONCE)
async def create_batch(body: BatchRequest, context: CurrentContext) -> Response:
    """Run each item in the background. If an item is bad, it is named and nothing is kept."""
    async with context.share.turn():
        return _to_feed(context, await intake.create(context, body))


@router.get("/v1/batches", responses=answers(Page[BatchView]))
async def list_batches(wanted: Annotated[Paging, Query()], context: CurrentContext) -> Response:
    """The batches within the caller's reach, newest first."""
    owner, cursor = context.caller.owner, Cursor.parse(wanted.cursor)
    async with context.share.turn():
        found, following = await batches.page(context.store.db, owner, wanted.limit, cursor)
    return reply(Page([batch.view() for batch in found], following and str(following)))


@router.get("/v1/batches/{batch_id}", responses=answers(BatchView))
async def get_batch(batch_id: str, context: CurrentContext) -> Response:
    return reply((await _batch(context, batch_id)).view())


@router.get("/v1/batches/{batch_id}/results", responses=lines_of(ResultView), response_class=Response)
async def get_batch_results(
    batch_id: str, wanted: Annotated[ResultRange, Query()], context: CurrentContext
) -> Response:
    """The run of each item that has ended so far, in the order of their ends."""
    batch, encoder = await _batch(context, batch_id), msgspec.json.Encoder()

    async def lines() -> AsyncIterator[bytes]:
        async for some in stored_batches.results(context.store, batch, int(wanted.cursor), wanted.limit or sys.maxsize):
            yield encoder.encode_lines(some)

    return StreamingResponse(lines(), headers={"cache-control": "no-store"}, media_type=JSON_LINES)


@router.post("/v1/batches/{batch_id}/items", responses=answers(BatchView))
async def add_batch_items(batch_id: str, body: MoreItemsRequest, context: CurrentContext) -> Response:
    """Add items, also to a batch that has ended. Those that it has already are passed over."""
    async with context.share.turn():
        return _to_feed(context, await intake.extend(context, await _batch(context, batch_id), body.items))


@router.post("/v1/batches/{batch_id}/start", responses=answers(BatchView))
async def start_batch(batch_id: str, context: CurrentContext) -> Response:
    """Let a draft run. Any other batch stays as it is."""
    return _to_feed(context, await _advance(context, batch_id, Stage.RUNNING, Stage.DRAFT))


@router.post("/v1/batches/{batch_id}/retry", responses=answers(BatchView))
async def retry_batch(batch_id: str, context: CurrentContext) -> Response:
    """Run the failed items again. Their new results take the place of the old."""
    await _batch(context, batch_id)
    async with fleet.locked(context.store.db) as (transaction, _):
        batch = await intake.load(transaction, batch_id)
        if batch.count(Status.FAILED):
            await intake.reopen(transaction, batch)
            await items.retry(transaction, batch)
            await batches.save(transaction, [batch])
    return _to_feed(context, batch)


@router.post("/v1/batches/{batch_id}/cancel", responses=answers(BatchView))
async def cancel_batch(batch_id: str, context: CurrentContext) -> Response:
    """Cancel every item that has not ended. A large batch ends a little later."""
    await _advance(context, batch_id, Stage.STOPPING, Stage.DRAFT, Stage.RUNNING)
    await stored_batches.stop_some(context.store, batch_id)
    return _to_feed(context, await _batch(context, batch_id))


@router.delete("/v1/batches/{batch_id}", status_code=204)
async def delete_batch(batch_id: str, context: CurrentContext) -> Response:
    """Cancel a batch, and erase it with its items, runs and inline files."""
    await erasure.erase_batch(context.store, (await _batch(context, batch_id)).id)
    return Response(status_code=204)


async def _batch(context: RequestContext, batch_id: str) -> Batch:
    """One of the caller's batches, with all that has happened to its runs. Someone else's is the same as none."""
    await context.store.archiver.catch_up()
    batch, owner = await batches.get(context.store.db, batch_id), context.caller.owner
    if not batch or batch.tenant != owner.tenant or owner.user not in (None, batch.user_name):
        raise Problem("batch_not_found")
    return batch


async def _advance(context: RequestContext, batch_id: str, stage: Stage, *earlier: Stage) -> Batch:
    """Move a batch to a stage, if it is at one of those earlier ones."""
    await _batch(context, batch_id)
    async with fleet.locked(context.store.db) as (transaction, _):
        batch = await intake.load(transaction, batch_id)
        if batch.stage in earlier:
            batch.stage = stage
            await batches.save(transaction, [batch])
    return batch


def _to_feed(context: RequestContext, batch: Batch) -> Response:
    context.gateway.has_batches.set()
    return reply(batch.view())
