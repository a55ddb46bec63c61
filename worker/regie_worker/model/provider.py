"""The connection to the model's provider: one client for the whole worker, streaming raw bytes."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import anthropic
import httpx2
import msgspec
import structlog

from regie.errors import SetupError
from regie.wire.history import Block
from regie.wire.reasons import Reason
from regie_worker.model.failures import ModelError

log = structlog.get_logger()

Feed = Callable[[bytes], Awaitable[object] | None]
"""Takes a piece of the response, and may return what to wait for before the next is read."""

OnHeaders = Callable[[Mapping[str, str]], None]

_ASIDE_TIMEOUT = 5
"""Seconds for a question that a run can do without."""
_NO_SUCH_ROUTE = (404, 405, 501)


class Provider:
    name = "anthropic"
    """As OpenTelemetry spells it."""

    def __init__(self, *, slots: int, stall_timeout: float, scripted_model_url: str | None) -> None:
        stand_in: dict[str, Any] = {"base_url": scripted_model_url, "api_key": "none"} if scripted_model_url else {}
        pool = httpx2.Limits(max_connections=slots, max_keepalive_connections=slots, keepalive_expiry=30)
        # Retries and the stall time-out are Régie's own, so that they also cover what follows HTTP 200.
        try:
            self._client = anthropic.AsyncAnthropic(
                http_client=anthropic.DefaultAioHttpClient(limits=pool, trust_env=not scripted_model_url),
                max_retries=0,
                timeout=httpx2.Timeout(None, connect=10),
                open_telemetry=False,
                **stand_in,
            )
        except anthropic.CredentialsError as error:
            raise SetupError(f"A worker needs ANTHROPIC_API_KEY, or a profile that works. {error}") from None
        if not (self._client.api_key or self._client.auth_token or self._client.credentials):
            raise SetupError("A worker needs ANTHROPIC_API_KEY. To try Régie without one, run `regie dev`.")
        self._stall_timeout = stall_timeout
        self._described: dict[str, Any] = {}
        self._uncounted: set[str] = set()

    async def aclose(self) -> None:
        await self._client.close()

    async def describe(self, model: str) -> Any:
        """What the Models API says of a model, or None if it says nothing, as behind a proxy."""
        if model not in self._described:
            try:
                with _as_model_errors():
                    async with asyncio.timeout(_ASIDE_TIMEOUT):
                        self._described[model] = await self._client.get(f"/v1/models/{quote(model)}", cast_to=object)
            except ModelError as error:
                log.info(
                    "the Models API does not describe the model, so long threads are trimmed",
                    model=model,
                    **error.facts(),
                )
                self._described[model] = None
        return self._described[model]

    async def count_tokens(self, model: str, blocks: Sequence[Block]) -> int | None:
        """The provider's count for one user message of these blocks, or None if it will not say."""
        if model in self._uncounted:
            return None
        asked = {"model": model, "messages": [{"role": "user", "content": blocks}]}
        try:
            with _as_model_errors():
                async with asyncio.timeout(_ASIDE_TIMEOUT):
                    content = msgspec.json.encode(asked)
                    answer = await self._client.post("/v1/messages/count_tokens", content=content, cast_to=object)
        except ModelError as error:
            log.info("the provider does not count the tokens", model=model, **error.facts())
            if error.status in _NO_SUCH_ROUTE:
                self._uncounted.add(model)
            return None
        count = answer.get("input_tokens") if isinstance(answer, dict) else None
        return count if isinstance(count, int) else None

    async def download(self, file_id: str, most_bytes: int) -> tuple[str, str, bytes]:
        """The name, media type and content of a file that the provider keeps."""
        with _as_model_errors():
            async with asyncio.timeout(self._stall_timeout):
                about = await self._client.files.retrieve_metadata(file_id)
                if about.size_bytes > most_bytes:
                    raise ModelError(Reason.TOO_LARGE, f"the file has {about.size_bytes} bytes")
                return about.filename, about.mime_type, await (await self._client.files.download(file_id)).read()

    async def stream(
        self,
        body: bytes,
        headers: Mapping[str, str],
        feed: Feed,
        *,
        slow_start: float = 0,
        on_headers: OnHeaders | None = None,
    ) -> None:
        """Give `feed` the response as it arrives, which may begin `slow_start` seconds late. Cancelling closes it."""
        with _as_model_errors():
            async with asyncio.timeout(self._stall_timeout + slow_start) as stall:
                response = await self._send(body, headers)
                try:
                    if on_headers:
                        on_headers(response.headers)
                    await self._read(response, feed, stall)
                except ModelError as error:
                    error.headers = response.headers
                    raise
                finally:
                    await response.aclose()

    async def _send(self, body: bytes, headers: Mapping[str, str]) -> httpx2.Response:
        stream = await self._client.post(
            "/v1/messages",
            content=body,
            options={"headers": headers},
            cast_to=object,
            stream=True,
            stream_cls=anthropic.AsyncStream[object],
        )
        return stream.response

    async def _read(self, response: httpx2.Response, feed: Feed, stall: asyncio.Timeout) -> None:
        # Moving a timer costs as much as reading a delta, so it moves in steps.
        clock, step, next_step = asyncio.get_running_loop().time, self._stall_timeout / 20, 0.0
        async for chunk in response.aiter_bytes():
            if delay := feed(chunk):
                await delay
            if (now := clock()) > next_step:
                next_step = now + step
                stall.reschedule(next_step + self._stall_timeout)


@contextmanager
def _as_model_errors() -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise ModelError(Reason.STALLED, "no byte came in time") from None
    except anthropic.APIStatusError as error:
        raise ModelError.from_body(error.body, error.status_code, error.response.headers) from None
    except anthropic.CredentialsError as error:
        raise ModelError(Reason.AUTH, str(error)) from None
    except (anthropic.APIError, httpx2.RequestError) as error:
        raise ModelError(Reason.UNAVAILABLE, repr(error.__cause__ or error)) from None
