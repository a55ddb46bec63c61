"""A caller's conversations."""

from typing import Annotated

from fastapi import Query, Response

from regie.store import runs, threads
from regie.store.records import Thread
from regie.wire.views import Page, RunView, ThreadSummary, ThreadView
from regie_gateway.http import guard
from regie_gateway.http.context import CurrentContext, RequestContext
from regie_gateway.http.openapi import answers
from regie_gateway.http.paging import Paging
from regie_gateway.http.problems import Problem
from regie_gateway.http.replies import reply
from regie_gateway.http.requests import TitleRequest
from regie_gateway.runs import transcript

router = guard.router("threads")


@router.get("/v1/threads", responses=answers(Page[ThreadSummary]))
async def list_threads(paging: Annotated[Paging, Query()], context: CurrentContext) -> Response:
    """The owner's threads, most recently used first."""
    found, cursor = await threads.find(
        context.store, context.caller.owner, before_us=paging.before_us, limit=paging.limit
    )
    summaries = [ThreadSummary.of(thread) for thread in found if context.caller.may_use(thread.agent)]
    return reply(Page(summaries, str(cursor) if cursor else None))


@router.get("/v1/threads/{thread_id:path}", responses=answers(ThreadView))
async def get_thread(thread_id: str, context: CurrentContext) -> Response:
    thread = await _thread(context, thread_id)
    entries, active_id = await threads.conversation(context.store, context.caller.owner, thread_id)
    active = await runs.get(context.store, active_id) if active_id else None
    return reply(ThreadView.of(thread, messages=transcript.messages(entries), active_run=active and RunView.of(active)))


@router.patch("/v1/threads/{thread_id:path}", responses=answers(ThreadSummary))
async def rename_thread(thread_id: str, body: TitleRequest, context: CurrentContext) -> Response:
    await _thread(context, thread_id)
    await threads.rename(context.store, context.caller.owner, thread_id, body.title)
    return reply(ThreadSummary.of(await _thread(context, thread_id)))


@router.delete("/v1/threads/{thread_id:path}", status_code=204)
async def delete_thread(thread_id: str, context: CurrentContext) -> Response:
    """Cancel and erase its runs, and erase the thread."""
    await _thread(context, thread_id)
    await threads.erase(context.store, context.caller.owner, thread_id)
    return Response(status_code=204)


async def _thread(context: RequestContext, thread_id: str) -> Thread:
    thread = await threads.get(context.store, context.caller.owner, thread_id)
    if not thread or not context.caller.may_use(thread.agent):
        raise Problem("thread_not_found")
    return thread
