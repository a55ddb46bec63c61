"""Requests to a gateway, repeated for as long as the client's patience lasts."""

import asyncio
import random
import time
from collections.abc import Mapping
from typing import Any, TypeVar
from urllib.parse import quote

import httpx2
import msgspec

from regie.client.errors import ProblemError, UnreachableError
from regie.wire.views import ProblemView

T = TypeVar("T")

_PASSING = (502, 503, 504)
_FIRST_WAIT, _LONGEST_WAIT = 0.05, 1.0
"""Seconds between tries: short, since a run outlives its last viewer only by its grace."""
_CONNECT_TIMEOUT = 3
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class Transport:
    def __init__(
        self, url: str, key: str, *, user: str | None, patience: float, silence: float, http: dict[str, Any]
    ) -> None:
        address = _address(url)
        self.url, self.patience = str(address), patience
        headers = {b"authorization": b"Bearer " + header("key", key)}
        if user is not None:
            headers[b"regie-user"] = header("user", user)
        defaults: dict[str, Any] = {
            "timeout": httpx2.Timeout(silence, connect=_CONNECT_TIMEOUT),
            "limits": httpx2.Limits(max_connections=None),
            "trust_env": address.host not in _LOOPBACK,
        }
        self._http = httpx2.AsyncClient(base_url=address, **defaults | http)
        self._http.headers.update(headers)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def send(
        self,
        method: str,
        path: str,
        body: object = None,
        headers: Mapping[bytes, bytes] | None = None,
        *,
        file: tuple[str, bytes, str | None] | None = None,
        stream: bool = False,
        resuming: "Outage | None" = None,
    ) -> httpx2.Response:
        """Send a request until it is answered. Only an event stream is left open and unread."""
        content = None if body is None else msgspec.json.encode(body)
        headers = {**(headers or {}), **({b"content-type": b"application/json"} if content else {})}
        outage = resuming or Outage(self)
        while True:
            try:
                request = self._http.build_request(
                    method, path, content=content, files=file and {"file": file}, headers=headers
                )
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


class Outage:
    """Spaces out the tries after a failure, until the client's patience is used up."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self.end()

    def end(self) -> None:
        self._began: float | None = None
        self._wait = _FIRST_WAIT

    async def wait(self, cause: Exception) -> None:
        self._began = self._began or time.monotonic()
        if time.monotonic() - self._began >= self._transport.patience:
            self.end()
            if isinstance(cause, ProblemError):
                raise cause
            why = str(cause) or type(cause).__name__
            raise UnreachableError(f"Cannot reach {self._transport.url}: {why}") from cause
        await asyncio.sleep(random.uniform(self._wait / 2, self._wait))
        self._wait = min(self._wait * 2, _LONGEST_WAIT)


def view(response: httpx2.Response, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(response.content, type=kind)
    except msgspec.DecodeError:
        raise _problem(response) from None


def header(name: str, value: str) -> bytes:
    if not (value := value.strip()) or any(character < " " or character == "\x7f" for character in value):
        raise ValueError(f"The {name} must be one line of text, and not empty.")
    return value.encode()


def run_path(run_id: str) -> str:
    return f"/v1/runs/{_segment(run_id)}"


def file_path(file_id: str) -> str:
    return f"/v1/files/{_segment(file_id)}"


def schedule_path(schedule_id: str) -> str:
    return f"/v1/schedules/{_segment(schedule_id)}"


def batch_path(batch_id: str) -> str:
    return f"/v1/batches/{_segment(batch_id)}"


def with_query(path: str, /, **parameters: object) -> str:
    """Those that are None or empty are left out."""
    given = {name: value for name, value in parameters.items() if value not in (None, "")}
    return f"{path}?{httpx2.QueryParams(msgspec.to_builtins(given))}".removesuffix("?")


def user_path(user: str) -> str:
    return f"/v1/users/{_segment(user)}"


def thread_path(thread_id: str) -> str:
    return f"/v1/threads/{_segment(thread_id)}"


def _segment(name: str) -> str:
    """Dots too, or `..` would be a step up the path."""
    return quote(name, safe="").replace(".", "%2E")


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
