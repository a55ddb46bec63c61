"""A caller's conversations."""

import secrets
from typing import Annotated

from fastapi import Query, Response
from msgspec.structs import asdict
from pydantic import Field

from regie.db.threads import Thread
from regie.live import runs as live_runs
from regie.live import threads as live_threads
from regie.live.records import Owner
from regie.store import erasure, imports, threads
from regie.wire.digests import digest
from regie.wire.views import MessageView, Page, ThreadSummary, ThreadView
from regie_gateway.http import guard
from regie_gateway.http.context import CurrentContext, RequestContext
from regie_gateway.http.openapi import RESUMES, STREAM, answers
from regie_gateway.http.paging import NumberCursor, PageSize, Paging
from regie_gateway.http.problems import Problem
from regie_gateway.http.replies import reply
from regie_gateway.http.requests import MAX_NAME, ThreadChange, ThreadImport, TrimmedName
from regie_gateway.runs import reading
from regie_gateway.runs.thread_stream import ThreadStream

router = guard.router("threads")
event_source = guard.router("threads", cookie=True)
backends = guard.router("threads", guard.Access.BACKENDS)


class ThreadFilter(Paging):
    agent: TrimmedName | None = None
    user: TrimmedName | None = Field(default=None, description="For an API key: that user's threads.")
    all_users: bool = Field(default=False, description="For an API key: all of its tenant's threads.")


@router.get("/v1/threads", responses=answers(Page[ThreadSummary]))
async def list_threads(wanted: Annotated[ThreadFilter, Query()], context: CurrentContext) -> Response:
    """The owner's threads, most recently used first."""
    caller, owner = context.caller, context.caller.owner
    if not caller.may_list(wanted.user):
        return reply(Page([]))
    user = wanted.user or owner.user
    whose = owner.tenant if wanted.all_users and user is None else Owner(owner.tenant, user)
    agents = caller.agents_among(wanted.agent)
    async with context.share.turn():
        return reply(await threads.page(context.store, whose, agents, wanted.limit, wanted.cursor))


@event_source.get(
    "/v1/threads/{thread_id:name}/events", responses=STREAM, response_class=Response, openapi_extra=RESUMES
)
async def get_thread_events(
    thread_id: str,
    context: CurrentContext,
    after: Annotated[str | None, Query(description="A run's id: begin with what follows it.")] = None,
    limit: Annotated[PageSize | None, Query(include_in_schema=False)] = None,
    cursor: Annotated[NumberCursor | None, Query(include_in_schema=False)] = None,
) -> Response:
    """Follow whatever runs on the thread: from the start of its active run, or after `Last-Event-ID`."""
    if context.request.scope["raw_path"].lower().endswith(b"%2fevents"):  # That is the end of a thread's id.
        return await get_thread(f"{thread_id}/events", context, limit, cursor)
    return await ThreadStream.open(context, await _thread(context, thread_id), after)


@router.get("/v1/threads/{thread_id:name}", responses=answers(ThreadView))
async def get_thread(
    thread_id: str,
    context: CurrentContext,
    limit: Annotated[PageSize | None, Query(description="Only so many of the newest messages.")] = None,
    cursor: Annotated[NumberCursor | None, Query()] = None,
) -> Response:
    """A thread with its messages, oldest first."""
    thread = await _thread(context, thread_id)
    # First, so that an answer is never missing both from the messages and as the active run.
    active_id = await live_threads.active_run(context.live, thread.thread)
    active = await live_runs.get(context.live, active_id) if active_id else None
    if limit or cursor:
        messages, next_cursor = await _last_messages(context, thread, limit or Paging().limit, cursor)
    else:
        async with context.share.turn():
            entries = await threads.history(context.store, thread.thread)
        await reading.reserve(context, entries)
        messages, next_cursor = await reading.messages(context, entries), None
    about = asdict(thread.summary())
    return reply(
        ThreadView(**about, messages=messages, active_run=active.view() if active else None, next_cursor=next_cursor)
    )


@router.patch("/v1/threads/{thread_id:name}", responses=answers(ThreadSummary))
async def change_thread(thread_id: str, body: ThreadChange, context: CurrentContext) -> Response:
    """Set its title, or hand it to another agent."""
    thread, agent = await _thread(context, thread_id), None
    if body.agent:
        if not context.caller.is_backend:  # Its messages have passed only its present agent's hooks.
            raise Problem("forbidden", "Only an API key may change a thread's agent.")
        agent = (await context.gateway.catalogue.choose(body.agent, context.caller)).name
    return reply((await threads.change(context.store, thread, title=body.title, agent=agent)).summary())


@backends.put("/v1/threads/{thread_id:name}", responses=answers(ThreadSummary))
async def import_thread(thread_id: str, body: ThreadImport, context: CurrentContext) -> Response:
    """Make a new thread with these messages. With the same `Idempotency-Key` and body, it is safe to repeat."""
    _refuse_user_in_query(context)
    owner = context.caller.owner
    if not 0 < len(thread_id) <= MAX_NAME:
        raise Problem("invalid_request", f"A thread's id is 1 to {MAX_NAME} characters.")
    if body.user not in (None, owner.user):
        raise Problem("forbidden", "This is a user's thread. Name that user in the header Regie-User.")
    agent = await context.gateway.catalogue.choose(body.agent, context.caller)
    messages = [(message.role, message.text or "") for message in body.messages]
    once = digest(context.idempotency_key or secrets.token_hex(), agent.name, body.title, messages)
    thread = await imports.add_thread(context.store, owner, thread_id, agent.name, body.title, messages, once)
    return reply(thread.summary())


@router.delete("/v1/threads/{thread_id:name}", status_code=204)
async def delete_thread(thread_id: str, context: CurrentContext) -> Response:
    """Cancel and erase its runs, and erase the thread with its files."""
    await erasure.erase_thread(context.store, await _thread(context, thread_id))
    return Response(status_code=204)


def _refuse_user_in_query(context: RequestContext) -> None:
    if "user" in context.request.query_params:  # Ignoring it would reach another owner's thread of the same id.
        raise Problem("invalid_request", "user: only a listing takes it. Name the user in the header Regie-User.")


async def _thread(context: RequestContext, thread_id: str) -> Thread:
    _refuse_user_in_query(context)
    thread = await threads.get(context.store, context.caller.owner.name(thread_id))
    if not thread or not context.caller.may_use(thread.agent):
        raise Problem("thread_not_found")
    return thread


async def _last_messages(
    context: RequestContext, thread: Thread, limit: int, cursor: str | None
) -> tuple[list[MessageView], str | None]:
    """A page of messages, and its cursor. A message's place is twice its run's creation, and one more for an answer."""
    until = int(cursor) if cursor else None
    async with context.share.turn():
        chapters, earlier_us = await threads.last_chapters(context.store, thread.thread, until and until // 2, limit)
    await reading.reserve(context, [entry for chapter in chapters for entry in chapter.entries])
    placed: list[tuple[int, MessageView]] = []
    while chapters and len(placed) < limit:
        chapter = chapters.pop()
        messages = await reading.messages(context, chapter.entries)
        placed[:0] = [one for one in enumerate(messages, 2 * chapter.created_us) if until is None or one[0] <= until]
    if chapters or len(placed) > limit:
        return [message for _, message in placed[-limit:]], str(placed[-limit][0] - 1)
    return [message for _, message in placed], str(2 * earlier_us + 1) if earlier_us else None
