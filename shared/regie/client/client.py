"""The API's routes, as methods."""

import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Literal, Self, TypedDict, Unpack

import httpx2

from regie.client.batches import BatchRoutes
from regie.client.decisions import Decision
from regie.client.routes import once
from regie.client.run import Run
from regie.client.schedules import ScheduleRoutes
from regie.client.thread import thread_events
from regie.client.transport import Transport, file_path, header, run_path, thread_path, view, with_query
from regie.wire.events import Event
from regie.wire.views import FileView, MemoryView, Page, RunView, ThreadSummary, ThreadView

Input = str | Sequence[Mapping[str, Any]]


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


class Client(BatchRoutes, ScheduleRoutes):
    """`key` is an API key or a user token; with an API key, `user` is the one to act for.

    A request is repeated for `patience` seconds while no gateway answers. A connection that carries nothing for
    `silence` seconds, not even a heartbeat, is taken for dead. Other options go to `httpx2.AsyncClient`.
    """

    def __init__(
        self, url: str, key: str, *, user: str | None = None, patience: float = 30, silence: float = 40, **http: Any
    ) -> None:
        self._transport = Transport(url, key, user=user, patience=patience, silence=silence, http=http)
        self.url = self._transport.url

    @property
    def patience(self) -> float:
        return self._transport.patience

    @patience.setter
    def patience(self, seconds: float) -> None:
        self._transport.patience = seconds

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._transport.aclose()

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

    async def import_thread(
        self, thread_id: str, messages: Sequence[Mapping[str, Any]], *, agent: str, title: str | None = None
    ) -> ThreadSummary:
        """Make a new thread of messages that each have a `role` and a `text`."""
        body = {"agent": agent, "title": title, "messages": messages}
        return view(await self._transport.send("PUT", thread_path(thread_id), body, once(None)), ThreadSummary)

    async def update_thread(
        self, thread_id: str, *, title: str | None = None, agent: str | None = None
    ) -> ThreadSummary:
        body = {"title": title, "agent": agent}
        return view(await self._transport.send("PATCH", thread_path(thread_id), body), ThreadSummary)

    async def get_thread(self, thread_id: str, *, limit: int | None = None, cursor: str | None = None) -> ThreadView:
        """A thread with all its messages or, given a `limit`, the newest ones."""
        path = with_query(thread_path(thread_id), limit=limit, cursor=cursor)
        return view(await self._transport.send("GET", path), ThreadView)

    def follow_thread(self, thread_id: str, *, after: str | None = None) -> AsyncIterator[Event]:
        """The events of whatever runs on a thread, without end: from its active run's first, or `after` a run."""
        return thread_events(self._transport, thread_id, after)

    async def list_threads(
        self, *, limit: int = 20, cursor: str | None = None, all_users: bool = False
    ) -> Page[ThreadSummary]:
        path = with_query("/v1/threads", limit=limit, cursor=cursor, all_users=all_users)
        return view(await self._transport.send("GET", path), Page[ThreadSummary])

    async def delete_thread(self, thread_id: str) -> None:
        await self._transport.send("DELETE", thread_path(thread_id))

    async def upload_file(self, name: str, content: bytes, media_type: str | None = None) -> FileView:
        """Store a file. Without a `media_type`, its name decides that."""
        return view(await self._transport.send("POST", "/v1/files", file=(name, content, media_type)), FileView)

    async def list_files(self, *, limit: int = 20, cursor: str | None = None) -> Page[FileView]:
        path = with_query("/v1/files", limit=limit, cursor=cursor)
        return view(await self._transport.send("GET", path), Page[FileView])

    async def read_file(self, file_id: str) -> bytes:
        return (await self._transport.send("GET", f"{file_path(file_id)}/content")).content

    async def delete_file(self, file_id: str) -> None:
        await self._transport.send("DELETE", file_path(file_id))

    async def list_memories(
        self, *, agent: str | None = None, path: str | None = None, limit: int = 20, cursor: str | None = None
    ) -> Page[MemoryView]:
        """What agents remember of the owner. `path` is a file or a directory."""
        query = with_query("/v1/memories", agent=agent, path=path, limit=limit, cursor=cursor)
        return view(await self._transport.send("GET", query), Page[MemoryView])

    async def delete_memories(self, *, agent: str | None = None, path: str | None = None) -> None:
        """Delete what `list_memories` has: with no argument, everything."""
        if "" in (agent, path):
            raise ValueError("An agent or a path cannot be empty. Leave it out to delete all.")
        await self._transport.send("DELETE", with_query("/v1/memories", agent=agent, path=path))

    async def create_token(
        self,
        user: str,
        *,
        claims: Mapping[str, Any] | None = None,
        agents: Sequence[str] | None = None,
        ttl: float = 3600,
    ) -> str:
        """A user token, for that user's browser."""
        body = {"user": user, "claims": claims or {}, "agents": agents, "ttl": ttl}
        return view(await self._transport.send("POST", "/v1/tokens", body), dict[str, str])["token"]

    async def _admit(self, input: Input, mode: str, options: RunOptions) -> httpx2.Response:
        if unknown := options.keys() - RunOptions.__annotations__.keys():
            raise TypeError(f"{unknown.pop()!r} is not one of {', '.join(RunOptions.__annotations__)}.")
        body = {"input": input, "mode": mode, **options}
        key = header("idempotency_key", options.get("idempotency_key") or secrets.token_hex(16))
        body.pop("idempotency_key", None)
        return await self._transport.send("POST", "/v1/runs", body, {b"idempotency-key": key}, stream=mode == "stream")
