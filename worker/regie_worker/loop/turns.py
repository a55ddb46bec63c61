"""One turn: a model call, reserved and streamed, and made again if it fails in passing or can be repaired."""

from collections.abc import Awaitable, Mapping
from typing import Any, NamedTuple

import msgspec
import structlog
from opentelemetry.trace import SpanKind

from regie.live.records import Tokens
from regie.live.steps import Accepted, CloseTurn, OpenTurn, RateLimit, Requeue, Retry
from regie.runtime import tracing
from regie.settings import Settings
from regie.wire.history import Omission, Why, files_made
from regie.wire.views import FileView
from regie_worker.loop import messages
from regie_worker.loop.attempt import Attempt, Interrupted, failed
from regie_worker.loop.turn_events import TurnEvents
from regie_worker.model import rate_limits
from regie_worker.model.definition import Request
from regie_worker.model.estimates import Estimator
from regie_worker.model.failures import CROWDED, ModelError, backoff
from regie_worker.model.message import MessageBuilder
from regie_worker.model.prices import Prices
from regie_worker.model.prompt import takes_messages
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
    is_capped: bool
    """Whether the run's `max_cost_usd` lowered its `max_tokens`."""


class ModelCall:
    """Takes in one response, and passes on what it tells."""

    def __init__(self, attempt: Attempt, recovery: Recovery, prices: Prices) -> None:
        self._attempt, self._recovery, self._prices = attempt, recovery, prices
        self._limits: dict[str, RateLimit] = {}
        self.events = TurnEvents(attempt)
        self.message = MessageBuilder(self._on_start, self.events.on_delta, self.events.on_block)

    def on_headers(self, headers: Mapping[str, str]) -> None:
        self._limits = rate_limits.read(headers)

    def feed(self, chunk: bytes) -> Awaitable[object] | None:
        self.message.feed(chunk)
        return self._attempt.journal.read_delay() if len(chunk) < _TRICKLE else None

    def _on_start(self, usage: dict[str, Any]) -> None:
        for omission in self._recovery.accepted():
            self._attempt.history.record_omission(omission)
        prompt = self._prices.bill(self._attempt.definition.model, usage | {"output_tokens": 0})
        self._attempt.journal.step(Accepted(prompt, self._limits), urgent=False)


class Turns:
    def __init__(self, providers: Providers, prices: Prices, settings: Settings) -> None:
        self._providers, self._prices, self._settings = providers, prices, settings
        self._estimator = Estimator(providers)

    async def take(self, attempt: Attempt, number: int, *, tools_off: bool) -> Reply:
        recovery, failures, again = Recovery(attempt.definition, attempt.run.id), 0, False
        while True:
            request = await attempt.request(recovery.omissions, tools_off=tools_off)
            if recovery.foresee(request):
                continue
            opening = await self._opening(attempt, request, number, again=again)
            if (verdict := await attempt.pass_gate(opening)) and verdict.kind == "steered":
                await messages.take_steering(attempt)
                continue
            again, max_tokens = True, int(verdict.detail) if verdict else opening.max_tokens
            call = ModelCall(attempt, recovery, self._prices)
            try:
                tokens = await self._call(attempt, request, max_tokens, call, number)
                files, is_capped = await self._fetch_files(attempt, call.message), verdict and verdict.kind == "capped"
                return Reply(call.message, tokens, call.events, request.definition, files, bool(is_capped))
            except ModelError as error:
                log.warning("model call failed", turn=number, **error.facts(), error_text=error.text)
                if not call.message.usage and recovery.repair(error, request):
                    attempt.journal.step(CloseTurn(unbilled=True, reset=recovery.failure or error.reason))
                    continue
                failures += 1
                wait = self._retry_in(attempt, error, failures, unbilled=not call.message.usage)
                if wait is None:
                    raise Interrupted(failed(recovery.failure or error.reason)) from None
            await attempt.rest(wait)

    async def _opening(self, attempt: Attempt, request: Request, number: int, *, again: bool) -> OpenTurn:
        definition, model, prices = attempt.definition, attempt.definition.model, self._prices
        prompt = await self._estimator.prompt(request, model)
        prompt = prompt._replace(fresh=min(prompt.fresh, definition.context_window))
        return OpenTurn(
            number=number,
            model=model,
            reservation=prices.worst_case(model, sum(prompt), definition.max_tokens, attempt.agent.server_tools),
            prompt=prices.bill(model, prompt.usage),
            output_price=prices.rates(model, sum(prompt)).output,
            max_tokens=definition.max_tokens,
            least_max_tokens=definition.least_max_tokens,
            max_cost=attempt.max_cost,
            again=again,
            takes_messages=not again and takes_messages(attempt.history.own_entries),
        )

    async def _call(self, attempt: Attempt, request: Request, max_tokens: int, call: ModelCall, number: int) -> Tokens:
        model, slow_start = attempt.definition.model, _SCHEMA_COMPILATION if attempt.agent.output else 0
        provider, message = self._providers.of(model), call.message
        about = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": provider.name, "gen_ai.request.model": model}
        with tracing.span(f"chat {model}", {**about, "regie.turn": number}, kind=SpanKind.CLIENT) as span:
            await provider.stream(
                request.body(max_tokens), request.headers, call.feed, slow_start=slow_start, on_headers=call.on_headers
            )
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
            raise Interrupted(Requeue("backoff", round(wait * 1000)))
        return wait
