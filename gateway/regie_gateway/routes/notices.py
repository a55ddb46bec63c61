"""The operator's view of the notices that webhooks and hooks have not taken."""

from typing import Annotated

import structlog
from fastapi import Query, Response
from msgspec import Struct
from pydantic import Field

from regie.settings import AnyCase
from regie.store import notices
from regie.store.notices import FailedNotice
from regie.wire.views import Page
from regie_gateway.http import guard
from regie_gateway.http.context import CurrentContext
from regie_gateway.http.openapi import answers
from regie_gateway.http.paging import Paging
from regie_gateway.http.replies import reply
from regie_gateway.http.requests import MAX_BLOCKS, Body, Name, TrimmedName

log = structlog.get_logger()
router = guard.router("operators", guard.Access.ADMINS)


class NoticeFilter(Paging):
    tenant: Annotated[TrimmedName, AnyCase] | None = None


class ReplayRequest(Body):
    tenant: Annotated[TrimmedName, AnyCase] | None = None
    ids: list[Name] | None = Field(default=None, max_length=MAX_BLOCKS)


class ReplayedView(Struct):
    replayed: int


@router.get("/v1/admin/notices", responses=answers(Page[FailedNotice]))
async def admin_list_notices(wanted: Annotated[NoticeFilter, Query()], context: CurrentContext) -> Response:
    """The notices whose last attempt failed, newest first."""
    return reply(await notices.failed(context.store, wanted.tenant, wanted.limit, wanted.cursor))


@router.post("/v1/admin/notices/replay", responses=answers(ReplayedView))
async def admin_replay_notices(body: ReplayRequest, context: CurrentContext) -> Response:
    """Try failed notices again now, and for another day: these, a tenant's, or all."""
    count = await notices.replay(context.store, body.tenant, body.ids)
    log.info("an operator replayed notices", key=context.caller.key, tenant=body.tenant, notices=count)
    return reply(ReplayedView(count))
