"""The Message Batches API, which only Anthropic has."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any
from urllib.parse import quote

import anthropic
import httpx2
import msgspec

from regie.wire.reasons import Reason
from regie_worker.model.failures import ModelError

_PATH = "/v1/messages/batches"
_TIMEOUT = httpx2.Timeout(120, connect=10)


class NeverSentError(ModelError):
    """No connection was made, so the provider cannot have the request."""


class _Line(msgspec.Struct):
    custom_id: str
    result: msgspec.Raw


class MessageBatches:
    """Each method raises ModelError."""

    def __init__(
        self, client: anthropic.AsyncAnthropic, as_model_errors: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self._client, self._as_model_errors = client, as_model_errors

    async def create(self, requests: Mapping[str, bytes], betas: str) -> str:
        """Submit the bodies of Messages requests, by the id that each result will have. Returns the batch's id."""
        items = [{"custom_id": id, "params": msgspec.Raw(body)} for id, body in requests.items()]
        options: Any = {"headers": {"anthropic-beta": betas} if betas else {}, "timeout": _TIMEOUT}
        with self._as_model_errors():
            try:
                made = await self._client.post(
                    _PATH, content=msgspec.json.encode({"requests": items}), options=options, cast_to=object
                )
            except anthropic.APIConnectionError as error:
                if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
                    raise NeverSentError(Reason.UNAVAILABLE, repr(error.__cause__)) from None
                raise
        return _field(made, "id")

    async def has_ended(self, batch_id: str) -> bool:
        with self._as_model_errors():
            about = await self._client.get(f"{_PATH}/{quote(batch_id)}", options={"timeout": _TIMEOUT}, cast_to=object)
        return _field(about, "processing_status") == "ended"

    async def results(self, batch_id: str) -> AsyncIterator[tuple[str, bytes]]:
        """Each request's id and its result, in no order."""
        with self._as_model_errors():
            stream = await self._client.get(
                f"{_PATH}/{quote(batch_id)}/results",
                options={"timeout": _TIMEOUT},
                cast_to=object,
                stream=True,
                stream_cls=anthropic.AsyncStream[object],
            )
            try:
                rest = b""
                async for chunk in stream.response.aiter_bytes():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for line in filter(bytes.strip, lines):
                        yield _parse(line)
                if rest.strip():
                    yield _parse(rest)
            finally:
                await stream.response.aclose()

    async def cancel(self, batch_id: str) -> None:
        with self._as_model_errors():
            await self._client.post(f"{_PATH}/{quote(batch_id)}/cancel", options={"timeout": _TIMEOUT}, cast_to=object)

    async def delete(self, batch_id: str) -> None:
        with self._as_model_errors():
            await self._client.delete(f"{_PATH}/{quote(batch_id)}", options={"timeout": _TIMEOUT}, cast_to=object)


def _field(answer: object, name: str) -> str:
    if not (isinstance(answer, dict) and isinstance(value := answer.get(name), str)):
        raise ModelError(Reason.UNAVAILABLE, f"the answer has no {name}")
    return value


def _parse(line: bytes) -> tuple[str, bytes]:
    try:
        parsed = msgspec.json.decode(line, type=_Line)
    except msgspec.DecodeError as error:
        raise ModelError(Reason.UNAVAILABLE, f"malformed results: {error}") from None
    return parsed.custom_id, bytes(parsed.result)
