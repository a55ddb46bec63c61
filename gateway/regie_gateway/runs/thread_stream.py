"""A thread's event stream: its runs one after another, in the order of their creation, and through their pauses.

One viewer of the thread counts against the limits, and is woken by each new run. A second reads the present run.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Self

from fastapi import Response
from starlette.types import Receive, Scope, Send

from regie.db import runs as stored_runs
from regie.db.threads import Thread
from regie.live import threads, viewers
from regie.live.records import RefusedError, Run
from regie.live.viewers import Following
from regie.runtime.retry import OUTAGES
from regie.store import runs
from regie.wire.events import EventId
from regie_gateway.http.context import RequestContext
from regie_gateway.http.problems import Problem
from regie_gateway.relay.streaming import DIRECT_SEND, EVENT_STREAM_HEADERS, Dialect
from regie_gateway.relay.viewer import RidingViewer, ThreadViewer, Viewer
from regie_gateway.runs.following import watch

_BEGINNING = EventId("run_0", 0)
"""The place before a thread's first run."""


class ThreadStream(Response):
    _waiter: Viewer

    def __init__(self, context: RequestContext, thread: Thread) -> None:
        self.status_code, self.background = 200, None
        self.init_headers(EVENT_STREAM_HEADERS)
        self._context, self._thread, self._hub = context, thread, context.gateway.hub
        self._reader: Viewer | None = None
        self._opening = Dialect().opening()
        self._after_us = 0
        """The creation of the last run that it has taken up."""

    @classmethod
    async def open(cls, context: RequestContext, thread: Thread, after_run: str | None) -> Self:
        """From `Last-Event-ID`, or after a run, or from the start of the active run, or from now."""
        stream = cls(context, thread)
        place = context.last_event or await stream._first_place(after_run)
        run = None if place == _BEGINNING else await stream._own(place.run)
        stream._after_us = run.created_us if run else 0
        with stream._hub.adding(thread.thread, 1, ThreadViewer) as stream._waiter:
            await viewers.follow(context.live, stream._following())
        try:
            if run:
                stream._reader = (await watch(context, run.id, place.number, RidingViewer)).viewer
            await stream._move_on()
        except BaseException:
            stream._release()
            raise
        if not context.last_event:  # So that a client which has had no event yet can resume too.
            stream._opening += f"id: {place.run}:{place.number}\n\n".encode()
        return stream

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def notice_hang_up() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            self._release()

        watcher = asyncio.create_task(notice_hang_up())
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            with suppress(Problem, RefusedError, *OUTAGES):  # The client comes back, and is then told what is wrong.
                async for body in self._frames():
                    await scope[DIRECT_SEND]({"type": "http.response.body", "body": body, "more_body": True})
        finally:
            watcher.cancel()
            self._release()
        await send({"type": "http.response.body", "body": b""})

    async def _frames(self) -> AsyncIterator[bytes]:
        yield self._opening
        is_checked = False
        while not self._waiter.dismissed:
            reader = self._reader
            if (frames := await (reader or self._waiter).read()) is None:
                if not (reader and reader.done):
                    return
                self._hub.release(reader)
                self._reader, is_checked = None, False
                await self._move_on()
            elif not reader and ThreadViewer.NEWS in frames:
                is_checked = False
                await self._move_on()
            else:
                if not is_checked and b"event: " in frames:  # The stream may outlast its credentials.
                    await self._context.gateway.auth.identify(self._context.request, allow_cookie=True)
                    is_checked = True
                is_checked &= b"\nevent: done\n" not in frames
                yield frames

    async def _move_on(self) -> None:
        """Take up the next run, if there is one. Redis is asked first, so one that is archived meanwhile is found."""
        context, thread = self._context, self._thread
        while not self._reader and not self._waiter.dismissed:
            live = await viewers.follow(context.live, self._following())
            stored = await stored_runs.next_of_thread(
                context.store.db, thread.owner, thread.tenant, thread.thread_id, self._after_us
            )
            if not (live or stored):
                break
            self._after_us, run_id = min(filter(None, (live, stored)))
            self._reader = (await watch(context, run_id, 0, RidingViewer)).viewer
        if self._waiter.dismissed:  # It may have been counted again after it left.
            self._hub.resync()

    async def _first_place(self, after_run: str | None) -> EventId:
        context, thread = self._context, self._thread
        if after_run:
            run = await self._own(after_run)
        elif active := await threads.active_run(context.live, thread.thread):
            return EventId(active, 0)
        else:
            wanted = stored_runs.Filter(tenant=thread.tenant, owner=context.caller.owner, thread_id=thread.thread_id)
            if not (newest := (await runs.page(context.store, wanted, 1, None)).data):
                return _BEGINNING
            run = await self._own(newest[0].id)
        return EventId(run.id, run.seq if run.status.ended or after_run else 0)

    async def _own(self, run_id: str) -> Run:
        run = await self._context.run(run_id)
        if run.thread != self._thread.thread:
            raise Problem("invalid_request", f"The run {run.id} is not of this thread.")
        return run

    def _following(self) -> Following:
        thread, owner = self._thread, self._context.caller.owner
        return Following(thread.thread, owner.tenant, owner.id, self._waiter.id, self._after_us, owner.user)

    def _release(self) -> None:
        for viewer in filter(None, (self._reader, self._waiter)):
            self._hub.release(viewer)
