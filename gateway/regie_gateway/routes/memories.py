"""What agents remember of a caller."""

from typing import Annotated

from fastapi import Query, Response
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from regie.db import memories
from regie.db.cursors import Cursor
from regie.wire import memory_paths
from regie.wire.views import MemoryView, Page
from regie_gateway.http import guard
from regie_gateway.http.context import CurrentContext
from regie_gateway.http.openapi import answers
from regie_gateway.http.paging import Paging
from regie_gateway.http.replies import reply
from regie_gateway.http.requests import Name

router = guard.router("memories")

_LONGEST_PAGE = 50
"""Files, each with its content."""


class Choice(BaseModel):
    model_config = ConfigDict(extra="forbid")  # A misspelt filter would delete everything.

    agent: Name | None = None
    path: Annotated[str, AfterValidator(memory_paths.normal)] = Field(
        memory_paths.ROOT, description="A file, or a directory."
    )


class Listing(Choice, Paging):
    pass


@router.get("/v1/memories", responses=answers(Page[MemoryView]))
async def list_memories(wanted: Annotated[Listing, Query()], context: CurrentContext) -> Response:
    """The files that agents keep for the owner, with their content, newest first."""
    owner, agents = context.caller.owner, context.caller.agents_among(wanted.agent)
    limit, cursor = min(wanted.limit, _LONGEST_PAGE), Cursor.parse(wanted.cursor)
    async with context.share.turn():
        found, following = await memories.page(context.store.db, owner, agents, wanted.path, limit, cursor)
    return reply(Page(found, following and str(following)))


@router.delete("/v1/memories", status_code=204)
async def delete_memories(wanted: Annotated[Choice, Query()], context: CurrentContext) -> Response:
    """Delete the files that the same listing has, if it has any."""
    owner, agents = context.caller.owner, context.caller.agents_among(wanted.agent)
    async with context.share.turn(), context.store.db.transaction() as transaction:
        await memories.delete_of_owner(transaction, owner, agents, wanted.path)
    return Response(status_code=204)
