"""The connection to the model: one client for the whole worker, streaming raw bytes."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import anthropic
import httpx2

from regie.errors import SetupError
from regie.wire.reasons import Reason
from regie_worker.model.failures import ModelError

Feed = Callable[[bytes], Awaitable[object] | None]
"""Takes a piece of the response, and may return what to wait for before the next is read."""


class Provider:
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

    async def aclose(self) -> None:
        await self._client.close()

    async def stream(self, body: bytes, headers: Mapping[str, str], feed: Feed) -> None:
        """Give `feed` the response as it arrives. Cancelling this closes the connection."""
        try:
            async with asyncio.timeout(self._stall_timeout) as stall:
                await self._read(await self._send(body, headers), feed, stall)
        except TimeoutError:
            raise ModelError(Reason.STALLED, f"no byte for {self._stall_timeout} s") from None
        except anthropic.APIStatusError as error:
            raise ModelError.from_body(
                error.body, error.status_code, error.response.headers.get("retry-after")
            ) from None
        except (anthropic.APIConnectionError, httpx2.RequestError) as error:
            raise ModelError(Reason.UNAVAILABLE, repr(error.__cause__ or error)) from None
        except anthropic.CredentialsError as error:
            raise ModelError(Reason.AUTH, str(error)) from None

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
        try:
            async for chunk in response.aiter_bytes():
                if read_delay := feed(chunk):
                    await read_delay
                if (now := clock()) > next_step:
                    next_step = now + step
                    stall.reschedule(next_step + self._stall_timeout)
        finally:
            await response.aclose()
