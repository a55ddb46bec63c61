"""One call of the model: streamed to the run's viewers, priced and traced."""

from collections.abc import Awaitable, Mapping
from typing import Any, NamedTuple

import msgspec
import structlog
from opentelemetry.trace import SpanKind

from regie.live.records import Tokens
from regie.live.steps import Accepted, RateLimit
from regie.runtime import tracing
from regie.wire.history import Omission, Why, files_made
from regie.wire.views import FileView
from regie_worker.loop.attempt import Attempt
from regie_worker.loop.turn_events import TurnEvents
from regie_worker.model import rate_limits
from regie_worker.model.definition import Request
from regie_worker.model.failures import ModelError
from regie_worker.model.message import MessageBuilder
from regie_worker.model.prices import Prices
from regie_worker.model.provider import Provider
from regie_worker.model.recovery import Recovery

log = structlog.get_logger()

_TRICKLE = 4096
"""A larger chunk means that more is waiting to be read."""
_SCHEMA_COMPILATION = 180
"""Seconds that the API may take over an output's schema, before its first byte."""


class Reply(NamedTuple):
    """A whole message, whose turn is still open."""

    message: MessageBuilder
    tokens: Tokens
    events: TurnEvents
    definition: str
    files: list[FileView]
    is_capped: bool = False
    """Whether the run's `max_cost_usd` lowered its `max_tokens`."""


class ModelCall:
    def __init__(self, attempt: Attempt, recovery: Recovery, provider: Provider, prices: Prices) -> None:
        self._attempt, self._recovery, self._provider, self._prices = attempt, recovery, provider, prices
        self._model = attempt.definition.model
        self._limits: dict[str, RateLimit] = {}
        self._events = TurnEvents(attempt)
        self._message = MessageBuilder(self._on_start, self._events.on_delta, self._events.on_block)

    @property
    def has_begun(self) -> bool:
        """Whether the provider has taken the request, and so bills it."""
        return bool(self._message.usage)

    async def make(self, request: Request, max_tokens: int, turn: int) -> Reply:
        """Raises ModelError."""
        model, message = self._model, self._message
        slow_start = _SCHEMA_COMPILATION if self._attempt.agent.output else 0
        about = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": self._provider.name,
            "gen_ai.request.model": model,
        }
        with tracing.span(f"chat {model}", {**about, "regie.turn": turn}, kind=SpanKind.CLIENT) as span:
            await self._provider.stream(
                request.body(max_tokens),
                request.headers,
                self._feed,
                slow_start=slow_start,
                on_headers=self._on_headers,
            )
            message.end()
            tokens = self._prices.bill(model, message.usage)
            span.set_attribute("gen_ai.response.finish_reasons", [message.stop_reason])
            written, read = tokens.cache_creation_input_tokens, tokens.cache_read_input_tokens
            span.set_attribute("gen_ai.usage.input_tokens", tokens.input_tokens + written + read)
            span.set_attribute("gen_ai.usage.cache_creation.input_tokens", written)
            span.set_attribute("gen_ai.usage.cache_read.input_tokens", read)
            span.set_attribute("gen_ai.usage.output_tokens", tokens.output_tokens)
        return await self._reply(tokens, request.definition, turn)

    async def replay(self, message: object, definition: str, turn: int) -> Reply:
        """Take in a message that has come whole, as if it were streamed."""
        for event in ({"type": "message_start", "message": message}, {"type": "message_stop"}):
            self._message.feed(b"data:%b\n" % msgspec.json.encode(event))
        self._message.end()
        return await self._reply(self._prices.bill(self._model, self._message.usage), definition, turn)

    async def _reply(self, tokens: Tokens, definition: str, turn: int) -> Reply:
        usage = msgspec.to_builtins(tokens.as_usage())
        log.info("turn", turn=turn, stop_reason=self._message.stop_reason, model=self._model, **usage)
        return Reply(self._message, tokens, self._events, definition, await self._fetch_files())

    def _on_headers(self, headers: Mapping[str, str]) -> None:
        self._limits = rate_limits.read(headers)

    def _feed(self, chunk: bytes) -> Awaitable[object] | None:
        self._message.feed(chunk)
        return self._attempt.journal.read_delay() if len(chunk) < _TRICKLE else None

    def _on_start(self, usage: dict[str, Any]) -> None:
        for omission in self._recovery.accepted():
            self._attempt.history.record_omission(omission)
        prompt = self._prices.bill(self._model, usage | {"output_tokens": 0})
        self._attempt.journal.step(Accepted(prompt, self._limits), urgent=False)

    async def _fetch_files(self) -> list[FileView]:
        """Store the files that the model's code made, which the provider serves only to the holder of the model key."""
        history, fetched = self._attempt.history, []
        for file_id in files_made(self._message.content):
            try:
                file = await self._provider.download(file_id, history.store.settings.max_body_bytes)
            except ModelError as error:
                log.warning("a file cannot be fetched", **error.facts(), error_text=error.text)
                history.record_omission(Omission(self._attempt.run.id, Why.FILE_LOST))
            else:
                fetched.append(await history.store_file(*file))
        return fetched
