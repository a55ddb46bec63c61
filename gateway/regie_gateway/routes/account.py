"""What a caller may use and has used, and a backend's users."""

import time
from datetime import datetime
from typing import Annotated

import msgspec
from fastapi import Query, Response
from msgspec import Struct

from regie.db import usage
from regie.db.credentials import Grant
from regie.live.records import DAY_MS, Owner
from regie.store import credentials, erasure, tenants
from regie.wire.views import AgentView, Page, UsageView, moment
from regie_gateway.http import guard
from regie_gateway.http.context import CurrentContext, RequestContext
from regie_gateway.http.openapi import answers
from regie_gateway.http.paging import NumberCursor
from regie_gateway.http.problems import Problem
from regie_gateway.http.replies import reply
from regie_gateway.http.requests import TokenRequest, TrimmedName

router = guard.router("account")
backends = guard.router("account", guard.Access.BACKENDS)

_MOST_ROWS = 1000
_ROWS_AT_ONCE = 5000
"""A longer report is read and encoded a day at a time, so that the gateway's streams go on in between."""
_ROW_BYTES = 300


class TokenView(Struct):
    token: str
    expires_at: datetime


@router.get("/v1/agents", responses=answers(Page[AgentView]))
async def list_agents(context: CurrentContext) -> Response:
    return reply(Page(await context.gateway.catalogue.listing(context.caller)))


@router.get("/v1/usage", responses=answers(UsageView))
async def get_usage(
    context: CurrentContext,
    days: Annotated[int, Query(ge=1, le=usage.DAYS)] = 7,
    limit: Annotated[int | None, Query(ge=1, le=_MOST_ROWS, description="Only so many rows of `data`.")] = None,
    cursor: Annotated[NumberCursor | None, Query()] = None,
) -> Response:
    """Spending by UTC day, user and key: the tenant's or, for a user, their own."""
    store, owner = context.store, context.caller.owner
    async with context.share.turn():
        await store.archiver.catch_up()
        today = await context.live.now() // DAY_MS
        first_day = today - days + 1
        total = await usage.totals(store.db, owner, first_day)
        limits = msgspec.structs.asdict(await tenants.limits(store, owner.tenant))
        report = UsageView(
            limits={name: value for name, value in limits.items() if owner.user is None or name.startswith("user_")},
            now=(await tenants.standings(store, [owner]))[0],
            total=total.usage,
            data=[],
            next_cursor=None,
        )
        if limit or cursor:
            report.data, following = await usage.page(store.db, owner, first_day, limit or _MOST_ROWS, int(cursor or 0))
            report.next_cursor = str(following) if following else None
            return reply(report)
        if total.rows <= _ROWS_AT_ONCE:
            report.data = await usage.between(store.db, owner, first_day, today)
            return reply(report)
    await context.share.reserve(total.rows * _ROW_BYTES)
    each_day = [await _encoded_rows(context, day) for day in range(today, first_day - 1, -1)]
    return reply(msgspec.structs.replace(report, data=[msgspec.Raw(rows) for rows in each_day if rows]))


async def _encoded_rows(context: RequestContext, day: int) -> bytes:
    """A day's rows in JSON, without the brackets around them."""
    async with context.share.turn():
        return msgspec.json.encode(await usage.between(context.store.db, context.caller.owner, day, day))[1:-1]


@backends.post("/v1/tokens", responses=answers(TokenView))
async def create_token(body: TokenRequest, context: CurrentContext) -> Response:
    """A token for one user's browser. It dies with the key that made it."""
    owner, expires = _user(context, body.user), time.time() + body.ttl
    grant = Grant(context.caller.key, body.user, body.claims, body.agents, expires)
    return reply(TokenView(await credentials.create_token(context.store, owner.tenant, grant), moment(expires * 1000)))


@backends.delete("/v1/users/{user:name}", status_code=204)
async def erase_user(user: TrimmedName, context: CurrentContext) -> Response:
    """Erase the user's threads, runs, files, memories and tokens. What they spent stays on the bill, under no name."""
    await erasure.erase_user(context.store, _user(context, user))
    return Response(status_code=204)


def _user(context: RequestContext, user: str) -> Owner:
    if context.caller.owner.user not in (None, user):
        raise Problem("forbidden", "Regie-User names another user.")
    return Owner(context.caller.owner.tenant, user)
