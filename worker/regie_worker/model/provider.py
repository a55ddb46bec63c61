"""The connection to one provider of models: one client for the whole worker, streaming raw bytes."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple
from urllib.parse import quote

import anthropic
import httpx2
import msgspec
import structlog

from regie.errors import SetupError
from regie.model_names import ModelName
from regie.wire.history import Block
from regie.wire.reasons import Reason
from regie_worker.model.failures import ModelError
from regie_worker.model.message_batches import MessageBatches

log = structlog.get_logger()

Feed = Callable[[bytes], Awaitable[object] | None]
"""Takes a piece of the response's server-sent events, and may return what to wait for before the next is read."""
OnHeaders = Callable[[Mapping[str, str]], None]
Client = anthropic.AsyncAnthropic | anthropic.AsyncAnthropicBedrock | anthropic.AsyncAnthropicVertex

_ASIDE_TIMEOUT = 5
"""Seconds for a question that a run can do without."""
_CLOSED_ROUTE = (403, 404, 405, 501)


class Post(NamedTuple):
    path: str
    body: bytes
    headers: Mapping[str, str]


class Provider(ABC):
    """Takes requests and gives events as the Messages API has them. A subclass knows how its provider differs."""

    name: ClassVar[str]
    """As OpenTelemetry spells it."""

    def __init__(self, *, slots: int, stall_timeout: float, scripted_model_url: str | None) -> None:
        pool = httpx2.Limits(max_connections=slots, max_keepalive_connections=slots, keepalive_expiry=30)
        # Retries and the stall time-out are Régie's own, so that they also cover what follows HTTP 200.
        self._client = self._connect(
            scripted_model_url,
            http_client=anthropic.DefaultAioHttpClient(limits=pool, trust_env=not scripted_model_url),
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=10),
            open_telemetry=False,
        )
        self._stall_timeout = stall_timeout
        self._uncounted: set[str] = set()

    async def aclose(self) -> None:
        await self._client.close()

    async def describe(self, model: str) -> Any:
        """What the Models API says of a model, or None. Raises SetupError if there are no credentials for it."""
        await self._sign_in()
        return None

    async def count_tokens(self, model: str, blocks: Sequence[Block]) -> int | None:
        """The provider's count for one user message of these blocks, or None if it will not say."""
        if model in self._uncounted:
            return None
        try:
            with self._as_model_errors():
                async with asyncio.timeout(_ASIDE_TIMEOUT):
                    await self._sign_in()
                    path, body, _ = self._counting(ModelName.of(model), [{"role": "user", "content": blocks}])
                    answer = await self._client.post(path, content=body, cast_to=object)
        except ModelError as error:
            log.info("the provider does not count the tokens", model=model, **error.facts())
            if error.status in _CLOSED_ROUTE or error.reason is Reason.NOT_FOUND:
                self._uncounted.add(model)
            return None
        match answer:
            case {"input_tokens": int(count)} | {"inputTokens": int(count)}:
                return count
        return None

    async def download(self, file_id: str, most_bytes: int) -> tuple[str, str, bytes]:
        """The name, media type and content of a file that the provider keeps."""
        if not isinstance(self._client, anthropic.AsyncAnthropic):
            raise ModelError(Reason.NOT_FOUND, "the provider has no Files API")
        with self._as_model_errors():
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
        with self._as_model_errors():
            async with asyncio.timeout(self._stall_timeout + slow_start) as stall:
                await self._sign_in()
                response = await self._send(self._streaming(body, headers))
                try:
                    if on_headers:
                        on_headers(response.headers)
                    await self._read(response, self._unwrapping(feed), stall)
                except ModelError as error:
                    error.headers = response.headers
                    raise
                finally:
                    await response.aclose()

    @abstractmethod
    def _connect(self, scripted_model_url: str | None, **options: Any) -> Client:
        """The SDK's client, made without any I/O. Raises SetupError for a variable that is missing."""

    async def _sign_in(self) -> None:  # noqa: B027
        """Find the credentials, if that takes I/O and is still to do. Raises SetupError if there are none."""

    def _streaming(self, body: bytes, headers: Mapping[str, str]) -> Post:
        return Post("/v1/messages", body, headers)

    def _counting(self, model: ModelName, messages: list[Block]) -> Post:
        return Post("/v1/messages/count_tokens", msgspec.json.encode({"model": model.id, "messages": messages}), {})

    def _unwrapping(self, feed: Feed) -> Feed:
        """What takes one response's bytes as they come."""
        return feed

    def _meaning_of(self, error: Exception) -> Reason | None:
        """For an error of the library that gets the provider's credentials."""
        return None

    async def _send(self, post: Post) -> httpx2.Response:
        stream = await self._client.post(
            post.path,
            content=post.body,
            options={"headers": post.headers},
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
    def _as_model_errors(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise ModelError(Reason.STALLED, "no byte came in time") from None
        except anthropic.APIStatusError as error:
            raise ModelError.from_body(error.body, error.status_code, error.response.headers) from None
        except (anthropic.CredentialsError, SetupError) as error:
            raise ModelError(Reason.AUTH, str(error)) from None
        except (anthropic.APIError, httpx2.RequestError) as error:
            raise ModelError(Reason.UNAVAILABLE, repr(error.__cause__ or error)) from None
        except Exception as error:
            if reason := self._meaning_of(error):
                raise ModelError(reason, str(error), type=type(error).__name__) from None
            raise


class Anthropic(Provider):
    """Anthropic's own API, or whatever speaks it at `ANTHROPIC_BASE_URL`."""

    name = "anthropic"

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._described: dict[str, Any] = {}

    @property
    def batches(self) -> MessageBatches:
        assert isinstance(self._client, anthropic.AsyncAnthropic)
        return MessageBatches(self._client, self._as_model_errors)

    async def describe(self, model: str) -> Any:
        if model not in self._described:
            try:
                with self._as_model_errors():
                    async with asyncio.timeout(_ASIDE_TIMEOUT):
                        path = f"/v1/models/{quote(ModelName.of(model).id)}"
                        self._described[model] = await self._client.get(path, cast_to=object)
            except ModelError as error:
                log.info(
                    "the Models API does not describe the model, so long threads are trimmed",
                    model=model,
                    **error.facts(),
                )
                self._described[model] = None
        return self._described[model]

    def _connect(self, scripted_model_url: str | None, **options: Any) -> Client:
        if scripted_model_url:
            return anthropic.AsyncAnthropic(base_url=scripted_model_url, api_key="none", **options)
        try:
            client = anthropic.AsyncAnthropic(**options)
        except anthropic.CredentialsError as error:
            raise SetupError(f"A worker needs ANTHROPIC_API_KEY, or a profile that works. {error}") from None
        if not (client.api_key or client.auth_token or client.credentials):
            raise SetupError("A worker needs ANTHROPIC_API_KEY. To try Régie without one, run `regie dev`.")
        return client
