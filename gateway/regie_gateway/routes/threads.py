"""A caller's conversations."""

from typing import Annotated

from fastapi import Query, Response

from regie.store import runs, threads
from regie.store.records import Thread
from regie.views import Page, RunView, ThreadSummary, ThreadView
from regie_gateway import guard, transcript
from regie_gateway.openapi import answers
from regie_gateway.paging import Paging
from regie_gateway.problems import Problem
from regie_gateway.replies import reply
from regie_gateway.requests import TitleRequest
from regie_gateway.visit import CurrentVisit, Visit

router = guard.router("threads")


@router.get("/v1/threads", responses=answers(Page[ThreadSummary]))
async def list_threads(paging: Annotated[Paging, Query()], visit: CurrentVisit) -> Response:
    """The owner's threads, most recently used first."""
    found, cursor = await threads.find(visit.store, visit.caller.owner, before_us=paging.before_us, limit=paging.limit)
    summaries = [ThreadSummary.of(thread) for thread in found if visit.caller.may_use(thread.agent)]
    return reply(Page(summaries, str(cursor) if cursor else None))


@router.get("/v1/threads/{thread_id:path}", responses=answers(ThreadView))
async def get_thread(thread_id: str, visit: CurrentVisit) -> Response:
    thread = await _thread(visit, thread_id)
    entries, active_id = await threads.conversation(visit.store, visit.caller.owner, thread_id)
    active = await runs.get(visit.store, active_id) if active_id else None
    return reply(ThreadView.of(thread, messages=transcript.messages(entries), active_run=active and RunView.of(active)))


@router.patch("/v1/threads/{thread_id:path}", responses=answers(ThreadSummary))
async def rename_thread(thread_id: str, body: TitleRequest, visit: CurrentVisit) -> Response:
    await _thread(visit, thread_id)
    await threads.rename(visit.store, visit.caller.owner, thread_id, body.title)
    return reply(ThreadSummary.of(await _thread(visit, thread_id)))


@router.delete("/v1/threads/{thread_id:path}", status_code=204)
async def delete_thread(thread_id: str, visit: CurrentVisit) -> Response:
    """Cancel and erase its runs, and erase the thread."""
    await _thread(visit, thread_id)
    await threads.erase(visit.store, visit.caller.owner, thread_id)
    return Response(status_code=204)


async def _thread(visit: Visit, thread_id: str) -> Thread:
    thread = await threads.get(visit.store, visit.caller.owner, thread_id)
    if not thread or not visit.caller.may_use(thread.agent):
        raise Problem("thread_not_found")
    return thread
