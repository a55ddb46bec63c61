"""Takes items into a batch: all of a request's or, if one is bad, none."""

import asyncio
import secrets
import time
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import ValidationError

from regie.db import Transaction, batches, files, fleet, items, storage
from regie.db.batches import Batch, Stage
from regie.db.files import NewFile
from regie.db.items import NewItem
from regie.live.fleet import AgentInfo
from regie.model_names import ModelName
from regie.runtime.batches import batched
from regie.wire import jsontext
from regie.wire.digests import digest
from regie_gateway.batches.requests import BatchRequest, ItemRequest
from regie_gateway.http.context import CallerContext, RequestContext
from regie_gateway.http.problems import Problem, describe_faults
from regie_gateway.http.requests import blocks_of
from regie_gateway.runs import attachments

MAX_UNENDED = 1000
"""A tenant's batches that have not ended. Every round of feeding reads them all."""
_AT_ONCE = 50
"""Items that are checked before other requests get a turn."""


class _Checked(NamedTuple):
    item: NewItem
    files: list[NewFile]


async def create(context: RequestContext, wanted: BatchRequest) -> Batch:
    """A new batch, or the one that was made with the same `Idempotency-Key`."""
    owner, key = context.caller.owner, context.idempotency_key
    once = owner.name(key) if key else None
    request = digest(wanted.agent, wanted.items, wanted.economy, wanted.draft) if key else ""
    if once:
        async with context.store.db.transaction() as transaction:
            if earlier := await batches.made_with(transaction, once):
                return _repeated(earlier, request)
    agent = await context.gateway.catalogue.choose(wanted.agent, context.caller)
    if wanted.economy and (cloud := ModelName.of(agent.model).cloud):
        raise Problem(
            "invalid_request", f"economy: {cloud.title()} has no batches, and serves the agent {agent.name!r}."
        )
    batch = Batch(
        id=f"batch_{secrets.token_hex(12)}",
        tenant=owner.tenant,
        user_name=owner.user,
        key_id=context.caller.key,
        agent=agent.name,
        economy=wanted.economy,
        once=once,
        request=request,
        stage=Stage.DRAFT if wanted.draft else Stage.RUNNING,
        created_at=time.time_ns() // 1000,
    )
    checked = await _check_all(context, batch, agent, wanted.items, need_ids=False)
    async with fleet.locked(context.store.db) as (transaction, _):
        if earlier := await batches.made_with(transaction, once):
            return _repeated(earlier, request)
        await _check_room(transaction, batch)
        await _store(transaction, batch, checked)
    return batch


async def extend(context: RequestContext, batch: Batch, sent: Sequence[object]) -> Batch:
    """Add items. One that the batch has already is passed over, so that the request is safe to repeat."""
    agent = await context.gateway.catalogue.choose(batch.agent, context.caller)
    for_owner = CallerContext.unattended(context.gateway, batch.owner, batch.key_id)  # It has the owner's files.
    checked = await _check_all(for_owner, batch, agent, sent, need_ids=True)
    async with fleet.locked(context.store.db) as (transaction, _):
        batch = await load(transaction, batch.id)
        known = await items.digests(transaction, batch.id, [item.id for item, _ in checked])
        for place, (item, _) in enumerate(checked):
            if known.get(item.id, item.digest) != item.digest:
                raise Problem("invalid_request", f"items.{place}: the batch has another item with the id {item.id!r}.")
        if new := [one for one in checked if one.item.id not in known]:
            await reopen(transaction, batch)
            await _store(transaction, batch, new)
    return batch


async def load(transaction: Transaction, batch_id: str) -> Batch:
    batch = (await batches.load(transaction, [batch_id])).get(batch_id)
    if not batch or batch.stage is Stage.ERASING:
        raise Problem("batch_not_found")
    return batch


async def reopen(transaction: Transaction, batch: Batch) -> None:
    """Make a batch ready for more work. It is left to save."""
    if batch.stage is Stage.STOPPING:
        raise Problem("batch_stopping")
    if batch.stage is Stage.ENDED:
        await _check_room(transaction, batch)
        batch.stage = Stage.RUNNING


def _repeated(earlier: Batch, request: str) -> Batch:
    if earlier.request != request:
        raise Problem("idempotency_key_reused")
    return earlier


async def _check_room(transaction: Transaction, batch: Batch) -> None:
    if await batches.count_unended(transaction, batch.tenant) >= MAX_UNENDED:
        advice = f"A tenant may have {MAX_UNENDED:,} batches that have not ended. Add items to one of them."
        raise Problem("limit_exceeded", advice, limit="unended_batches")


async def _store(transaction: Transaction, batch: Batch, checked: Sequence[_Checked]) -> None:
    await files.add(transaction, [file for one in checked for file in one.files], time.time_ns() // 1000)
    await items.add(transaction, batch, [one.item for one in checked])
    storage.check((await transaction.execute(storage.QUOTA, storage.quota_of(batch.owner))).one(), batch.owner, 0)
    await batches.save(transaction, [batch])


async def _check_all(
    context: CallerContext, batch: Batch, agent: AgentInfo, sent: Sequence[object], *, need_ids: bool
) -> list[_Checked]:
    given = {str(one.get("id")) for one in sent if isinstance(one, dict)}
    checked: dict[str, _Checked] = {}
    for places in batched(range(len(sent)), _AT_ONCE):
        await asyncio.sleep(0)
        for place in places:
            wanted = _validate(place, sent[place])
            if wanted.id is None and need_ids:
                raise Problem("invalid_request", f"items.{place}: an item that is added to a batch needs an id.")
            item_id = wanted.id or _free_id(str(place), given)
            if item_id in checked:
                raise Problem("invalid_request", f"items.{place}: an earlier item has the id {item_id!r} too.")
            try:
                checked[item_id] = await _check(context, batch, agent, item_id, wanted, digest(sent[place]))
            except Problem as problem:
                raise Problem(problem.view.code, _naming(place, wanted.id, problem.view.detail)) from None
    return list(checked.values())


async def _check(
    context: CallerContext, batch: Batch, agent: AgentInfo, item_id: str, wanted: ItemRequest, as_sent: str
) -> _Checked:
    """The item with references in the place of its inline files, which go with the batch."""
    run = batch.new_run("", jsontext.dumps(wanted.metadata or {}))
    blocks, gathered = await attachments.read(context, agent, run, blocks_of(wanted.input))
    new_files = [NewFile(file._replace(run_id=None, thread=batch.id), content) for file, content in gathered.files]
    return _Checked(NewItem(item_id, as_sent, jsontext.dumps(blocks), run.metadata_json), new_files)


def _validate(place: int, sent: object) -> ItemRequest:
    try:
        return ItemRequest.model_validate(sent)
    except ValidationError as invalid:
        item_id = sent.get("id") if isinstance(sent, dict) else None
        faults = describe_faults([(fault["loc"] or ("item",), fault["msg"]) for fault in invalid.errors()])
        raise Problem("invalid_request", _naming(place, item_id, faults)) from None


def _naming(place: int, item_id: object, fault: str) -> str:
    named = "" if item_id is None else f" (id {item_id!r:.300})"
    return f"items.{place}{named}: {fault}"


def _free_id(wanted: str, taken: set[str]) -> str:
    while wanted in taken:
        wanted += "_"
    return wanted
