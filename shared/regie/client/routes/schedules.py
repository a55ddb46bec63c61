"""The client's methods for schedules."""

from collections.abc import AsyncIterator, Mapping
from typing import Any, Literal, TypedDict, Unpack

from regie.client.routes import PAGE_SIZE, Input, Routes, each, once
from regie.client.transport import schedule_path, view, with_query
from regie.wire.views import (
    Page,
    ScheduleView,
)


class ScheduleOptions(TypedDict, total=False):
    agent: str | None
    timezone: str | None
    thread_id: str | None
    if_busy: Literal["enqueue", "reject", "interrupt"]
    metadata: Mapping[str, Any] | None
    claims: Mapping[str, Any] | None
    max_cost_usd: float | None


class ScheduleRoutes(Routes):
    async def create_schedule(self, input: Input, *, cron: str, **options: Unpack[ScheduleOptions]) -> ScheduleView:
        body = {"input": input, "cron": cron, **options}
        return view(await self._transport.send("POST", "/v1/schedules", body, once()), ScheduleView)

    async def list_schedules(self, *, limit: int = 20, cursor: str | None = None) -> Page[ScheduleView]:
        path = with_query("/v1/schedules", limit=limit, cursor=cursor)
        return view(await self._transport.send("GET", path), Page[ScheduleView])

    def iter_schedules(self) -> AsyncIterator[ScheduleView]:
        return each(lambda cursor: self.list_schedules(limit=PAGE_SIZE, cursor=cursor))

    async def get_schedule(self, schedule_id: str) -> ScheduleView:
        return view(await self._transport.send("GET", schedule_path(schedule_id)), ScheduleView)

    async def pause_schedule(self, schedule_id: str) -> ScheduleView:
        return view(await self._transport.send("POST", f"{schedule_path(schedule_id)}/pause"), ScheduleView)

    async def resume_schedule(self, schedule_id: str) -> ScheduleView:
        return view(await self._transport.send("POST", f"{schedule_path(schedule_id)}/resume"), ScheduleView)

    async def delete_schedule(self, schedule_id: str) -> None:
        await self._transport.send("DELETE", schedule_path(schedule_id))
