"""The client's methods for runs."""

from collections.abc import AsyncIterator, Mapping
from datetime import datetime
from typing import Any, Literal, TypedDict, Unpack

import httpx2

from regie.client.decisions import Decision
from regie.client.routes import PAGE_SIZE, Input, Routes, check_names, each, once
from regie.client.run import Run
from regie.client.transport import run_path, view, with_query
from regie.wire import jsontext
from regie.wire.states import Status
from regie.wire.views import Page, RunView


class RunOptions(TypedDict, total=False):
    agent: str | None
    thread_id: str | None
    if_busy: Literal["enqueue", "reject", "interrupt", "steer"]
    rewind_to: str | None
    disconnect_grace: float | None
    system: str | None
    metadata: Mapping[str, Any] | None
    store: bool
    claims: Mapping[str, Any] | None
    max_cost_usd: float | None
    idempotency_key: str | None


class RunFilter(TypedDict, total=False):
    status: Status | str | None
    agent: str | None
    user: str | None
    thread_id: str | None
    parent_id: str | None
    metadata: Mapping[str, Any] | None
    since: datetime | None
    until: datetime | None
    feedback: bool | None
    min_score: float | None
    max_score: float | None


class RunRoutes(Routes):
    async def start(self, input: Input, **options: Unpack[RunOptions]) -> Run:
        """Start a run. Iterate over it for its events, or await its `finish()`."""
        response = await self._admit(input, "stream", options)
        return Run(self._transport, response.headers["location"].rpartition("/")[2], response)

    async def submit(self, input: Input, **options: Unpack[RunOptions]) -> RunView:
        """Start a run that goes on unwatched."""
        return view(await self._admit(input, "background", options), RunView)

    def follow(self, run_id: str) -> Run:
        """Any run, from its first event."""
        return Run(self._transport, run_id)

    async def confirm(self, run_id: str, *decisions: Decision) -> Run:
        """Answer all the pending calls of any run. What is returned has the events from there on."""
        return await self.follow(run_id).confirm(*decisions)

    async def cancel(self, run_id: str) -> RunView:
        return await self.follow(run_id).cancel()

    async def get_run(self, run_id: str) -> RunView:
        return view(await self._transport.send("GET", run_path(run_id)), RunView)

    async def set_feedback(self, run_id: str, score: float | None, comment: str | None = None) -> RunView:
        """Rate a run. A score of None removes its feedback."""
        body = {"feedback": None if score is None else {"score": score, "comment": comment}}
        return view(await self._transport.send("PATCH", run_path(run_id), body), RunView)

    async def list_runs(
        self, *, limit: int = 20, cursor: str | None = None, **wanted: Unpack[RunFilter]
    ) -> Page[RunView]:
        """The runs that meet all the conditions, newest first."""
        check_names(wanted, RunFilter)
        pairs = [_pair(name, value) for name, value in (wanted.get("metadata") or {}).items()]
        path = with_query("/v1/runs", limit=limit, cursor=cursor, **{**wanted, "metadata": pairs})
        return view(await self._transport.send("GET", path), Page[RunView])

    def iter_runs(self, **wanted: Unpack[RunFilter]) -> AsyncIterator[RunView]:
        return each(lambda cursor: self.list_runs(**wanted, limit=PAGE_SIZE, cursor=cursor))

    async def _admit(self, input: Input, mode: str, options: RunOptions) -> httpx2.Response:
        check_names(options, RunOptions)
        body, headers = {"input": input, "mode": mode, **options}, once(options.get("idempotency_key"))
        body.pop("idempotency_key", None)
        return await self._transport.send("POST", "/v1/runs", body, headers, stream=mode == "stream")


def _pair(name: str, value: object) -> str:
    """A filter on metadata, as the API takes it."""
    escaped = name.replace("\\", "\\\\").replace("=", "\\=")
    return f"{escaped}={value if isinstance(value, str) else jsontext.dumps(value)}"
