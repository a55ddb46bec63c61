"""One turn: a model call, reserved and made; and made again, on the agent's next model, if it fails in passing."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import structlog

from regie.live.records import NANO
from regie.live.steps import CloseTurn, OpenTurn, Requeue, Retry
from regie.settings import Settings
from regie.wire.reasons import Reason
from regie_worker.loop import messages
from regie_worker.loop.attempt import Attempt, Interrupted, failed, over_budget
from regie_worker.loop.model_call import ModelCall, Reply
from regie_worker.model.definition import Request
from regie_worker.model.estimates import Estimator
from regie_worker.model.failures import CROWDED, ModelError, backoff
from regie_worker.model.prices import Prices
from regie_worker.model.prompt import takes_messages
from regie_worker.model.providers import Providers
from regie_worker.model.recovery import Recovery

log = structlog.get_logger()

_CAPPED_TOKENS = 256
"""The least that `lua/lib/budgets.lua` lowers `max_tokens` to, for a cap."""


class TakesTurns(Protocol):
    async def take(self, attempt: Attempt, number: int, *, tools_off: bool) -> Reply: ...


@dataclass
class _Turn:
    number: int
    tools_off: bool
    has_opened: bool = False
    recoveries: dict[str, Recovery] = field(default_factory=dict)
    """By model."""


class _Failure(NamedTuple):
    """A call that failed, and whose turn is still open."""

    error: ModelError
    reason: Reason
    unbilled: bool


class Turns:
    def __init__(self, providers: Providers, prices: Prices, settings: Settings) -> None:
        self._providers, self._prices, self._settings = providers, prices, settings
        self._estimator = Estimator(providers)

    async def take(self, attempt: Attempt, number: int, *, tools_off: bool) -> Reply:
        """Go through the agent's models, from the one that last answered, and round again after a wait."""
        turn, models, rounds = _Turn(number, tools_off), attempt.models_in_order(), 0
        while True:
            failures: list[_Failure] = []
            rounds += 1
            for attempt.definition in models:
                is_last = attempt.definition is models[-1]
                if isinstance(outcome := await self._ask(attempt, turn, has_fallback=not is_last), Reply):
                    return outcome
                if outcome:
                    failures.append(outcome)
                    if is_last or not any(_calls_for_a_fallback(one.error) for one in failures):
                        break
                    self._take_back(attempt, outcome, rounds)
            await attempt.rest(self._retry_in(attempt, failures, rounds))

    async def _ask(self, attempt: Attempt, turn: _Turn, *, has_fallback: bool) -> Reply | _Failure | None:
        """Call one model, again and again while the request can be repaired. None if the provider wants a rest."""
        model = attempt.definition.model
        recovery = turn.recoveries.setdefault(model, Recovery(attempt.definition, attempt.run.id))
        while True:
            request = await attempt.request(recovery.omissions, tools_off=turn.tools_off)
            if recovery.foresee(request):
                continue
            opening = await opening_of(attempt, request, turn.number, self._estimator, self._prices)
            opening.again, opening.has_fallback = turn.has_opened, has_fallback
            opening.takes_messages &= not turn.has_opened
            verdict = await attempt.pass_gate(opening)
            kind = verdict and verdict.kind
            if kind == "resting":
                return None
            if verdict and kind == "over_budget":
                make_affordable(attempt, recovery, request, opening, verdict.detail)
                continue
            if kind == "steered":
                await messages.take_steering(attempt)
                continue
            turn.has_opened, call = True, ModelCall(attempt, recovery, self._providers.of(model), self._prices)
            try:
                reply = await call.make(request, int(verdict.detail) if verdict else opening.max_tokens, turn.number)
                return reply._replace(is_capped=kind == "capped")
            except ModelError as error:
                log.warning("model call failed", turn=turn.number, model=model, **error.facts(), error_text=error.text)
                if call.has_begun or not recovery.repair(error, request):
                    return _Failure(error, recovery.failure or error.reason, not call.has_begun)
                attempt.journal.step(CloseTurn(unbilled=True, reset=recovery.failure or error.reason))

    def _retry_in(self, attempt: Attempt, failures: list[_Failure], rounds: int) -> float:
        """Close the last failure's turn, and return the seconds until the next round. Or else give the run up."""
        settings, passing = self._settings, [one.error for one in failures if one.error.is_passing]
        yields = (attempt.run.background or attempt.run.detached) and any(error.reason in CROWDED for error in passing)
        tries = rounds + (attempt.run.retries if yields else 0)
        wait = min((backoff(error, tries, settings) for error in passing), default=0)
        if not (yields or (passing and rounds <= settings.model_retries and wait <= settings.max_retry_wait)):
            attempt.journal.step(CloseTurn(unbilled=failures[-1].unbilled))
            raise Interrupted(failed(failures[0].reason))
        self._take_back(attempt, failures[-1], tries)
        if yields:
            raise Interrupted(Requeue("backoff", round(wait * 1000)))
        return wait

    def _take_back(self, attempt: Attempt, failure: _Failure, tries: int) -> None:
        error, settings = failure.error, self._settings
        rest = min(backoff(error, tries, settings), settings.max_retry_wait) if error.reason in CROWDED else 0
        attempt.journal.step(CloseTurn(unbilled=failure.unbilled, reset=error.reason))
        attempt.journal.step(Retry(error.reason, attempt.definition.model, round(rest * 1000)))


async def opening_of(attempt: Attempt, request: Request, number: int, estimator: Estimator, prices: Prices) -> OpenTurn:
    """The step that reserves the request's worst case."""
    definition, model = attempt.definition, attempt.definition.model
    prompt = await estimator.prompt(request, model)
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
        takes_messages=takes_messages(attempt.history.own_entries),
    )


def make_affordable(attempt: Attempt, recovery: Recovery, request: Request, opening: OpenTurn, refusal: str) -> None:
    """Trim a thread that has outgrown a whole budget, since no later message could be answered. Or else fail the run.

    A budget that is merely spent, or a request's own cap, says nothing of later messages, and trims nothing.
    """
    name, _, size = refusal.partition(" ")
    whole = int(size) if size else (attempt.agent.max_cost_usd or math.inf) * NANO
    least_output = (opening.least_max_tokens or opening.max_tokens) if size else _CAPPED_TOKENS
    prompt = opening.reservation - opening.max_tokens * opening.output_price
    room = whole - min(least_output, opening.max_tokens) * opening.output_price
    if not (opening.number == 1 and 0 < room < prompt and recovery.shrink(request, room / prompt)):
        raise Interrupted(over_budget(name))


def _calls_for_a_fallback(error: ModelError) -> bool:
    """Whether the model is overloaded, limited or down. A wrong key or request is a fault that should show."""
    return error.is_passing or error.reason in (*CROWDED, Reason.UNAVAILABLE, Reason.BILLING)
