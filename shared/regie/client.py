"""An async client that follows a run across broken connections and gateways, and never starts it twice."""

import asyncio
import random
import secrets
import time
from collections import deque
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Literal, Self, TypedDict, TypeVar, Unpack
from urllib.parse import quote

import httpx2
import msgspec

from regie.events import (
    Citation,
    ConfirmRequired,
    Done,
    Error,
    Event,
    Frame,
    PendingCall,
    Progress,
    Queued,
    Reset,
    Result,
    RunStarted,
    Text,
    Thinking,
    ToolResult,
    ToolUse,
    Turn,
    Usage,
    decode,
)
from regie.states import Status
from regie.views import MessageView, Page, ProblemView, RunView, ThreadSummary, ThreadView

__all__ = [
    "Citation",
    "Client",
    "ClientError",
    "ConfirmRequired",
    "Decision",
    "Done",
    "Error",
    "Event",
    "MessageView",
    "Page",
    "PendingCall",
    "ProblemError",
    "Progress",
    "Queued",
    "Reset",
    "Result",
    "Run",
    "RunOptions",
    "RunStarted",
    "RunView",
    "Status",
    "Text",
    "Thinking",
    "ThreadSummary",
    "ThreadView",
    "ToolResult",
    "ToolUse",
    "Turn",
    "UnreachableError",
    "Usage",
    "approve",
    "deny",
    "supply",
]

T = TypeVar("T")
Input = str | Sequence[Mapping[str, Any]]
Decision = Mapping[str, Any]

_PASSING = (502, 503, 504)
_FIRST_WAIT, _LONGEST_WAIT = 0.05, 1.0
"""Seconds between tries: short, since a run outlives its last viewer only by its grace."""
_CONNECT_TIMEOUT = 3
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class ClientError(Exception):
    """A request failed. A run that fails is not one: it ends with an `Error` event."""


class ProblemError(ClientError):
    """The server refused. `code` is stable, and is `unexpected_response` for an answer that is not Régie's."""

    def __init__(self, problem: ProblemView) -> None:
        super().__init__(problem)
        self.status, self.code, self.detail = problem.status, problem.code, problem.detail
        self.limit, self.retry_after = problem.limit, problem.retry_after

    def __str__(self) -> str:
        return f"{self.detail} ({self.status} {self.code})"


class UnreachableError(ClientError):
    """No gateway answered within the client's patience."""


class RunOptions(TypedDict, total=False):
    agent: str | None
    thread_id: str | None
    if_busy: Literal["enqueue", "reject", "interrupt"]
    rewind_to: str | None
    disconnect_grace: float | None
    system: str | None
    metadata: Mapping[str, Any] | None
    idempotency_key: str | None


def approve(call: PendingCall) -> Decision:
    return {"id": call.id, "approve": True}


def deny(call: PendingCall, reason: str | None = None) -> Decision:
    return {"id": call.id, "approve": False, "reason": reason}


def supply(call: PendingCall, result: object) -> Decision:
    """The result of a client tool."""
    return {"id": call.id, "result": result}


class Client:
    """`key` is an API key or a user token; with an API key, `user` is the one to act for.

    A request is repeated for `patience` seconds while no gateway answers. A connection that carries nothing for
    `silence` seconds, not even a heartbeat, is taken for dead. Other options go to `httpx2.AsyncClient`.
    """

    def __init__(
        self, url: str, key: str, *, user: str | None = None, patience: float = 30, silence: float = 40, **http: Any
    ) -> None:
        address = _address(url)
        self.url, self.patience = str(address), patience
        headers = {b"authorization": b"Bearer " + _header("key", key)}
        if user is not None:
            headers[b"regie-user"] = _header("user", user)
        defaults: dict[str, Any] = {
            "timeout": httpx2.Timeout(silence, connect=_CONNECT_TIMEOUT),
            "limits": httpx2.Limits(max_connections=None),
            "trust_env": address.host not in _LOOPBACK,
        }
        self._http = httpx2.AsyncClient(base_url=address, **defaults | http)
        self._http.headers.update(headers)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._http.aclose()

    async def start(self, input: Input, **options: Unpack[RunOptions]) -> "Run":
        """Start a run. Iterate over it for its events, or await its `finish()`."""
        response = await self._admit(input, "stream", options)
        return Run(self, response.headers["location"].rpartition("/")[2], response)

    async def submit(self, input: Input, **options: Unpack[RunOptions]) -> RunView:
        """Start a run that goes on unwatched."""
        return _view(await self._admit(input, "background", options), RunView)

    def follow(self, run_id: str) -> "Run":
        """Any run, from its first event."""
        return Run(self, run_id)

    async def confirm(self, run_id: str, *decisions: Decision) -> "Run":
        """Answer all the pending calls of any run. What is returned has the events from there on."""
        return await self.follow(run_id).confirm(*decisions)

    async def cancel(self, run_id: str) -> RunView:
        return _view(await self._send("POST", f"{_run_path(run_id)}/cancel"), RunView)

    async def get_run(self, run_id: str) -> RunView:
        return _view(await self._send("GET", _run_path(run_id)), RunView)

    async def get_thread(self, thread_id: str) -> ThreadView:
        return _view(await self._send("GET", f"/v1/threads/{_segment(thread_id)}"), ThreadView)

    async def list_threads(self, *, limit: int = 20, cursor: str | None = None) -> Page[ThreadSummary]:
        query = httpx2.QueryParams({"limit": limit, **({"cursor": cursor} if cursor else {})})
        return _view(await self._send("GET", f"/v1/threads?{query}"), Page[ThreadSummary])

    async def delete_thread(self, thread_id: str) -> None:
        await self._send("DELETE", f"/v1/threads/{_segment(thread_id)}")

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
        return _view(await self._send("POST", "/v1/tokens", body), dict[str, str])["token"]

    async def _admit(self, input: Input, mode: str, options: RunOptions) -> httpx2.Response:
        body = {"input": input, "mode": mode, **options}
        key = _header("idempotency_key", options.get("idempotency_key") or secrets.token_hex(16))
        body.pop("idempotency_key", None)
        return await self._send("POST", "/v1/runs", body, {b"idempotency-key": key}, stream=mode == "stream")

    async def _send(
        self,
        method: str,
        path: str,
        body: object = None,
        headers: Mapping[bytes, bytes] | None = None,
        *,
        stream: bool = False,
        resuming: "_Outage | None" = None,
    ) -> httpx2.Response:
        """Every request of this client is safe to repeat. Only an event stream is left open and unread."""
        content = None if body is None else msgspec.json.encode(body)
        headers = {**(headers or {}), **({b"content-type": b"application/json"} if content else {})}
        outage = resuming or _Outage(self)
        while True:
            try:
                request = self._http.build_request(method, path, content=content, headers=headers)
                response = await self._http.send(request, stream=True)
                if stream and response.headers.get("content-type", "").startswith("text/event-stream"):
                    return response
                await response.aread()
            except httpx2.RequestError as error:
                await outage.wait(error)
                continue
            if response.is_success and not stream:
                return response
            # The gateway may still count the connection that broke against the limit on streams.
            if response.status_code not in _PASSING and not (resuming and response.status_code == 429):
                raise _problem(response)
            await outage.wait(_problem(response))


class Run:
    """A run as far as its events have been read, with each `reset` applied to `text` and `thinking`.

    Iteration ends with `Done`. Leaving it early hangs up, which starts the run's grace; iterating again resumes.
    """

    def __init__(self, client: Client, id: str, response: httpx2.Response | None = None) -> None:
        self.id = id
        self.text = self.thinking = ""
        self.output: Any = None
        self.pending: list[PendingCall] = []
        self.error: Error | None = None
        self.done: Done | None = None
        self._client, self._outage = client, _Outage(client)
        self._connection = _Connection(response) if response else None
        self._last_id: str | None = None
        self._decisions: Sequence[Decision] = ()
        self._before_turn = (0, 0)

    async def __aiter__(self) -> AsyncIterator[Event]:
        try:
            while not self.done:
                frame = await self._next_frame()
                self._last_id = frame.id or self._last_id
                self._apply(frame.event)
                yield frame.event
        finally:
            await self._hang_up()

    async def finish(self) -> Self:
        """Read on until the run ends or pauses."""
        async for _ in self:
            pass
        return self

    async def confirm(self, *decisions: Decision) -> Self:
        """Answer all the pending calls. Iteration then goes on with the rest of the run."""
        if self._last_id and not self.pending:
            raise ValueError("The run has no pending calls.")
        connection = await self._answer(decisions)
        await self._hang_up()
        self._connection, self._decisions = connection, decisions
        self._last_id, self.pending, self.done = None, [], None
        return self

    async def cancel(self) -> RunView:
        """Stop the run for good. Iteration then goes on to its `Done`."""
        view = await self._client.cancel(self.id)
        if self.done and self.done.status is Status.WAITING:
            self.pending, self.done = [], None
        return view

    async def _next_frame(self) -> Frame:
        while True:
            connection = self._connection = self._connection or await self._resume()
            try:
                frame = await connection.read()
            except (httpx2.RequestError, EOFError) as error:
                await self._hang_up()
                await self._outage.wait(error)
                continue
            self._outage.end()
            if frame:
                return frame

    async def _answer(self, decisions: Sequence[Decision], resuming: "_Outage | None" = None) -> "_Connection":
        path, body = f"{_run_path(self.id)}/confirm", {"decisions": decisions}
        return _Connection(await self._client._send("POST", path, body, stream=True, resuming=resuming))

    async def _resume(self) -> "_Connection":
        if self._decisions and not self._last_id:  # Only the server knows where the pause ended.
            return await self._answer(self._decisions, self._outage)
        headers = {b"last-event-id": self._last_id.encode()} if self._last_id else {}
        path = f"{_run_path(self.id)}/events"
        return _Connection(await self._client._send("GET", path, None, headers, stream=True, resuming=self._outage))

    async def _hang_up(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.close()

    def _apply(self, event: Event) -> None:
        match event:
            case Text(text):
                self.text += text
            case Thinking(text):
                self.thinking += text
            case Turn():
                self._before_turn = len(self.text), len(self.thinking)
            case Reset():
                self.text, self.thinking = self.text[: self._before_turn[0]], self.thinking[: self._before_turn[1]]
            case Result(output):
                self.output = output
            case Error():
                self.error = event
            case Done():
                self.done = event
        # A replay runs through the pauses that have been answered since.
        if not (isinstance(event, Done) and event.status is Status.WAITING):
            self.pending = event.calls if isinstance(event, ConfirmRequired) else []


class _Connection:
    """The frames of one response."""

    def __init__(self, response: httpx2.Response) -> None:
        self._response, self._chunks = response, response.aiter_bytes()
        self._frames: deque[Frame] = deque()
        self._partial = b""
        self._opened = False

    async def read(self) -> Frame | None:
        """The next frame, or None for a heartbeat. The opening comment alone is no sign that the stream works."""
        while not self._frames:
            if (chunk := await anext(self._chunks, None)) is None:
                raise EOFError("the stream ended before the run did")
            whole, end, self._partial = (self._partial + chunk).rpartition(b"\n\n")
            self._frames.extend(decode(whole + end))
            if end and self._opened and not self._frames:
                return None
            self._opened |= bool(end)
        return self._frames.popleft()

    async def close(self) -> None:
        await self._response.aclose()


class _Outage:
    """Spaces out the tries after a failure, until the client's patience is used up."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.end()

    def end(self) -> None:
        self._began: float | None = None
        self._wait = _FIRST_WAIT

    async def wait(self, cause: Exception) -> None:
        self._began = self._began or time.monotonic()
        if time.monotonic() - self._began >= self._client.patience:
            self.end()
            if isinstance(cause, ProblemError):
                raise cause
            raise UnreachableError(f"Cannot reach {self._client.url}: {str(cause) or type(cause).__name__}") from cause
        await asyncio.sleep(random.uniform(self._wait / 2, self._wait))
        self._wait = min(self._wait * 2, _LONGEST_WAIT)


def _view(response: httpx2.Response, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(response.content, type=kind)
    except msgspec.DecodeError:
        raise _problem(response) from None


def _problem(response: httpx2.Response) -> ProblemError:
    try:
        return ProblemError(msgspec.json.decode(response.content, type=ProblemView))
    except msgspec.DecodeError:
        detail = f"The answer from {response.url} is not a Régie gateway's."
        return ProblemError(ProblemView(response.status_code, "unexpected_response", response.reason_phrase, detail))


def _address(url: str) -> httpx2.URL:
    try:
        address = httpx2.URL(url.strip())
    except httpx2.InvalidURL:
        address = httpx2.URL()
    if address.scheme not in ("http", "https") or not address.host or address.userinfo or (address.port or 0) > 65535:
        raise ValueError("The URL must look like https://regie.example.com or http://127.0.0.1:8000.")
    return address.copy_with(query=None, fragment=None)


def _header(name: str, value: str) -> bytes:
    if not (value := value.strip()) or any(character < " " or character == "\x7f" for character in value):
        raise ValueError(f"The {name} must be one line of text, and not empty.")
    return value.encode()


def _run_path(run_id: str) -> str:
    return f"/v1/runs/{_segment(run_id)}"


def _segment(name: str) -> str:
    """Dots too, or `..` would be a step up the path."""
    return quote(name, safe="").replace(".", "%2E")
