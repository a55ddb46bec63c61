"""One turn: a model call, reserved and streamed, and made again if it fails in passing."""

from collections.abc import Awaitable
from typing import Any, NamedTuple

import msgspec
import structlog

from regie.live.records import Tokens
from regie.live.steps import CloseTurn, OpenTurn, PromptCounted, Requeue, Retry
from regie.runtime import tracing
from regie.settings import Settings
from regie.wire.history import Withdrawn
from regie.wire.reasons import Reason
from regie_worker.loop.attempt import Attempt, Interrupted, failed
from regie_worker.loop.turn_events import TurnEvents
from regie_worker.model.definition import Request
from regie_worker.model.failures import CROWDED, PASSING, UNACCEPTABLE, ModelError, backoff
from regie_worker.model.message import MessageBuilder
from regie_worker.model.prices import Prices
from regie_worker.model.provider import Provider

log = structlog.get_logger()

_TRICKLE = 4096
"""A larger chunk means that more is waiting to be read."""


class Reply(NamedTuple):
    """A whole message, whose turn is still open."""

    message: MessageBuilder
    tokens: Tokens
    shown_text: str
    definition: str


class Turns:
    def __init__(self, provider: Provider, prices: Prices, settings: Settings) -> None:
        self._provider, self._prices, self._settings = provider, prices, settings

    async def take(self, attempt: Attempt, number: int) -> Reply:
        request = attempt.definition.request(
            attempt.history.entries, attempt.brief.system, attempt.history.deleted_files
        )
        failures = 0
        while True:
            await attempt.pass_gate(self._opening(attempt, request, number))
            events = TurnEvents(attempt)
            message = MessageBuilder(lambda usage: self._count_prompt(attempt, usage), events.on_delta, events.on_block)
            try:
                tokens = await self._call(attempt, request, message, number)
                return Reply(message, tokens, events.text, request.definition)
            except ModelError as error:
                failures += 1
                log.warning("model call failed", turn=number, reason=error.reason.value, error_text=str(error))
                wait = self._recover(attempt, request, error, failures, unbilled=not message.usage)
            await attempt.rest(wait)

    def _opening(self, attempt: Attempt, request: Request, number: int) -> OpenTurn:
        model, max_tokens = attempt.definition.model, attempt.agent.max_tokens
        prompt_tokens = min(request.prompt_tokens, self._prices.context_window(model))
        return OpenTurn(
            number=number,
            model=model,
            reservation=self._prices.worst_case(model, prompt_tokens, max_tokens),
            prompt=self._prices.bill(model, {"input_tokens": prompt_tokens}),
            output_price=self._prices.rates(model, prompt_tokens).output,
            max_tokens=max_tokens,
        )

    def _count_prompt(self, attempt: Attempt, usage: dict[str, Any]) -> None:
        prompt = self._prices.bill(attempt.definition.model, usage | {"output_tokens": 0})
        attempt.journal.step(PromptCounted(prompt), urgent=False)

    async def _call(self, attempt: Attempt, request: Request, message: MessageBuilder, number: int) -> Tokens:
        model = attempt.definition.model

        def feed(chunk: bytes) -> Awaitable[object] | None:
            message.feed(chunk)
            return attempt.journal.read_delay() if len(chunk) < _TRICKLE else None

        about = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "anthropic", "gen_ai.request.model": model}
        with tracing.span(f"chat {model}", {**about, "regie.turn": number}) as span:
            await self._provider.stream(request.body, attempt.definition.headers, feed)
            message.end()
            tokens = self._prices.bill(model, message.usage)
            span.set_attribute("gen_ai.response.finish_reasons", [message.stop_reason])
            span.set_attribute("gen_ai.usage.input_tokens", tokens.input_tokens)
            span.set_attribute("gen_ai.usage.output_tokens", tokens.output_tokens)
        log.info("turn", turn=number, stop_reason=message.stop_reason, **msgspec.structs.asdict(tokens.as_usage()))
        return tokens

    def _recover(
        self, attempt: Attempt, request: Request, error: ModelError, failures: int, *, unbilled: bool
    ) -> float:
        """Close the failed call's turn. Returns the seconds until the next try, or raises if there is none here."""
        settings, journal, model = self._settings, attempt.journal, attempt.definition.model
        yields = attempt.run.background and error.reason in CROWDED
        wait = backoff(error, failures + (attempt.run.retries if yields else 0), settings)
        has_patience = failures <= settings.model_retries and wait <= settings.max_retry_wait
        if yields or (error.reason in PASSING and has_patience):
            shared = min(wait, settings.max_retry_wait) if error.reason in CROWDED else 0
            journal.step(CloseTurn(unbilled=unbilled, reset=error.reason))
            journal.step(Retry(error.reason, model, round(shared * 1000)))
            if yields:
                raise Interrupted(Requeue("backoff"))
            return wait

        journal.step(CloseTurn(unbilled=unbilled))
        if error.reason in UNACCEPTABLE:
            attempt.history.record(Withdrawn(attempt.run.id))
        # The API has no code for a prompt that is too long, so that is told by its size.
        too_long = error.reason is Reason.REJECTED and request.prompt_tokens > self._prices.context_window(model)
        raise Interrupted(failed(Reason.CONTEXT_WINDOW if too_long else error.reason))
