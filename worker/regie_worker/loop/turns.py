"""One turn: a model call, reserved and streamed, and made again if it fails in passing or can be repaired."""

from collections.abc import Awaitable
from typing import Any, NamedTuple

import msgspec
import structlog
from opentelemetry.trace import SpanKind

from regie.live.records import Tokens
from regie.live.steps import CloseTurn, OpenTurn, PromptCounted, Requeue, Retry
from regie.runtime import tracing
from regie.settings import Settings
from regie.wire.history import Omission, Why, files_made
from regie.wire.views import FileView
from regie_worker.loop.attempt import Attempt, Interrupted, failed
from regie_worker.loop.turn_events import TurnEvents
from regie_worker.model.definition import Request
from regie_worker.model.failures import CROWDED, ModelError, backoff
from regie_worker.model.message import MessageBuilder
from regie_worker.model.prices import Prices
from regie_worker.model.providers import Providers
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


class Turns:
    def __init__(self, providers: Providers, prices: Prices, settings: Settings) -> None:
        self._providers, self._prices, self._settings = providers, prices, settings

    async def take(self, attempt: Attempt, number: int, *, tools_off: bool) -> Reply:
        recovery, failures = Recovery(attempt.definition, attempt.run.id), 0
        while True:
            request = await attempt.request(recovery.omissions, tools_off=tools_off)
            if recovery.foresee(request):
                continue
            max_tokens = await self._open(attempt, request, number)
            events = TurnEvents(attempt)
            message = MessageBuilder(
                lambda usage: self._begin(attempt, recovery, usage), events.on_delta, events.on_block
            )
            try:
                tokens = await self._call(attempt, request, max_tokens, message, number)
                return Reply(message, tokens, events, request.definition, await self._fetch_files(attempt, message))
            except ModelError as error:
                log.warning("model call failed", turn=number, **error.facts(), error_text=error.text)
                if not message.usage and recovery.repair(error, request):
                    attempt.journal.step(CloseTurn(unbilled=True, reset=recovery.failure or error.reason))
                    continue
                failures += 1
                wait = self._retry_in(attempt, error, failures, unbilled=not message.usage)
                if wait is None:
                    raise Interrupted(failed(recovery.failure or error.reason)) from None
            await attempt.rest(wait)

    async def _open(self, attempt: Attempt, request: Request, number: int) -> int:
        """Reserve the call. Returns the `max_tokens` that the budgets allow it."""
        definition, model = attempt.definition, attempt.definition.model
        prompt_tokens = min(request.prompt_tokens, definition.context_window)
        opening = OpenTurn(
            number=number,
            model=model,
            reservation=self._prices.worst_case(model, prompt_tokens, definition.max_tokens),
            prompt=self._prices.bill(model, {"input_tokens": prompt_tokens}),
            output_price=self._prices.rates(model, prompt_tokens).output,
            max_tokens=definition.max_tokens,
            least_max_tokens=definition.least_max_tokens,
        )
        lowered = await attempt.pass_gate(opening)
        return int(lowered.detail) if lowered else opening.max_tokens

    def _begin(self, attempt: Attempt, recovery: Recovery, usage: dict[str, Any]) -> None:
        for omission in recovery.accepted():
            attempt.history.record_omission(omission)
        prompt = self._prices.bill(attempt.definition.model, usage | {"output_tokens": 0})
        attempt.journal.step(PromptCounted(prompt), urgent=False)

    async def _call(
        self, attempt: Attempt, request: Request, max_tokens: int, message: MessageBuilder, number: int
    ) -> Tokens:
        model, slow_start = attempt.definition.model, _SCHEMA_COMPILATION if attempt.agent.output else 0

        def feed(chunk: bytes) -> Awaitable[object] | None:
            message.feed(chunk)
            return attempt.journal.read_delay() if len(chunk) < _TRICKLE else None

        provider = self._providers.of(model)
        about = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": provider.name, "gen_ai.request.model": model}
        with tracing.span(f"chat {model}", {**about, "regie.turn": number}, kind=SpanKind.CLIENT) as span:
            await provider.stream(request.body(max_tokens), request.headers, feed, slow_start=slow_start)
            message.end()
            tokens = self._prices.bill(model, message.usage)
            span.set_attribute("gen_ai.response.finish_reasons", [message.stop_reason])
            written, read = tokens.cache_creation_input_tokens, tokens.cache_read_input_tokens
            span.set_attribute("gen_ai.usage.input_tokens", tokens.input_tokens + written + read)
            span.set_attribute("gen_ai.usage.cache_creation.input_tokens", written)
            span.set_attribute("gen_ai.usage.cache_read.input_tokens", read)
            span.set_attribute("gen_ai.usage.output_tokens", tokens.output_tokens)
        log.info("turn", turn=number, stop_reason=message.stop_reason, **msgspec.structs.asdict(tokens.as_usage()))
        return tokens

    async def _fetch_files(self, attempt: Attempt, message: MessageBuilder) -> list[FileView]:
        """Store the files that the model's code made, which the provider serves only to the holder of the model key."""
        fetched = []
        for file_id in files_made(message.content):
            try:
                file = await self._providers.of(attempt.definition.model).download(
                    file_id, self._settings.max_body_bytes
                )
            except ModelError as error:
                log.warning("a file cannot be fetched", **error.facts(), error_text=error.text)
                attempt.history.record_omission(Omission(attempt.run.id, Why.FILE_LOST))
            else:
                fetched.append(await attempt.history.store_file(*file))
        return fetched

    def _retry_in(self, attempt: Attempt, error: ModelError, failures: int, *, unbilled: bool) -> float | None:
        """Close the failed call's turn. Returns the seconds until the next try, or None if there is none."""
        settings, journal = self._settings, attempt.journal
        yields = attempt.run.background and error.reason in CROWDED and error.is_passing
        wait = backoff(error, failures + (attempt.run.retries if yields else 0), settings)
        has_patience = failures <= settings.model_retries and wait <= settings.max_retry_wait
        if not (yields or (error.is_passing and has_patience)):
            journal.step(CloseTurn(unbilled=unbilled))
            return None
        shared = min(wait, settings.max_retry_wait) if error.reason in CROWDED else 0
        journal.step(CloseTurn(unbilled=unbilled, reset=error.reason))
        journal.step(Retry(error.reason, attempt.definition.model, round(shared * 1000)))
        if yields:
            raise Interrupted(Requeue("backoff"))
        return wait
