"""One turn of a run with `economy`: its call is stored for a batch, and the next worker reads the answer."""

import secrets

import msgspec
import structlog

from regie.db import deferred
from regie.live import runs as live_runs
from regie.live.steps import CloseTurn, OpenTurn, Retry
from regie.model_names import ModelName
from regie.runtime.retry import persist
from regie.settings import Settings
from regie.store import Store
from regie.wire import jsontext
from regie.wire.history import Omission
from regie.wire.reasons import Reason
from regie_worker.loop.attempt import Attempt, Interrupted, failed, over_budget
from regie_worker.loop.model_call import ModelCall, Reply
from regie_worker.loop.turns import opening_of
from regie_worker.model.definition import Request
from regie_worker.model.estimates import Estimator
from regie_worker.model.failures import ModelError
from regie_worker.model.prices import Prices
from regie_worker.model.providers import Providers
from regie_worker.model.recovery import Recovery

log = structlog.get_logger()

UNCONFIRMED = b'{"type":"unconfirmed"}'
"""The result of a call that the provider may or may not have."""
_MOST_REPAIRS = 5


class _Note(msgspec.Struct):
    """What the worker that reads the answer has to know of the call."""

    definition: str
    tried: tuple[list[Omission], list[Omission]]
    failures: int


class EconomyTurns:
    def __init__(self, providers: Providers, settings: Settings) -> None:
        self._providers, self._settings = providers, settings
        self._prices, self._estimator = Prices(settings.prices, share=0.5), Estimator(providers)

    async def take(self, attempt: Attempt, number: int, *, tools_off: bool) -> Reply:
        """The answer, if it has come. Otherwise the run loses its lease here, and comes back when it has."""
        if cloud := ModelName.of(attempt.definition.model).cloud:
            raise Interrupted(failed(Reason.REJECTED, detail=f" {cloud.title()} has no batches, which economy needs."))
        recovery, failures = Recovery(attempt.definition, attempt.run.id), 0
        if call_id := attempt.deferred:
            attempt.deferred = None
            result, note = await _answer_of(attempt.history.store, call_id)
            recovery.resume(note.tried)
            call = ModelCall(attempt, recovery, self._providers.of(attempt.definition.model), self._prices)
            try:
                reply = await call.replay(_message_of(result), note.definition, number)
                return reply._replace(is_capped="is_capped" in jsontext.loads(attempt.run.turn_json or "{}"))
            except ModelError as error:
                failures = note.failures + 1
                log.warning("model call failed", turn=number, **error.facts(), error_text=error.text)
                request = await attempt.request(recovery.omissions, tools_off=tools_off)
                self._take_back(attempt, error, recovery, request, failures)
        while True:
            request = await attempt.request(recovery.omissions, tools_off=tools_off)
            if not recovery.foresee(request):
                opening = await opening_of(attempt, request, number, self._estimator, self._prices)
                refusal = await _defer(attempt, opening, request, _Note(request.definition, recovery.tried, failures))
                raise Interrupted(over_budget(refusal.partition(" ")[0]))

    def _take_back(
        self, attempt: Attempt, error: ModelError, recovery: Recovery, request: Request, failures: int
    ) -> None:
        """Close a failed call's turn, and give the run up unless the call is worth making again."""
        is_repaired = failures <= _MOST_REPAIRS and recovery.repair(error, request)
        if not (is_repaired or (error.is_passing and failures <= self._settings.model_retries)):
            attempt.journal.step(CloseTurn(unbilled=True))
            raise Interrupted(failed(recovery.failure or error.reason))
        attempt.journal.step(CloseTurn(unbilled=True, reset=recovery.failure or error.reason))
        attempt.journal.step(Retry(error.reason, attempt.definition.model, 0))


async def _defer(attempt: Attempt, opening: OpenTurn, request: Request, note: _Note) -> str:
    """Store the call, and then open its turn. It returns only if a budget refuses, and then the call is never sent."""
    store, run, call_id = attempt.history.store, attempt.run, f"call_{secrets.token_hex(12)}"
    body, betas = request.fields_json.replace(b'"stream":true,', b"", 1), request.headers.get("anthropic-beta", "")
    await persist(lambda: deferred.add(store.db, call_id, run.id, run.agent, betas, body, jsontext.dumps(note)))
    if (now := await persist(lambda: live_runs.get(store.live, run.id))) is None or now.status.ended:
        async with store.db.transaction() as transaction:  # Its end, or its erasure, may have missed the call.
            await deferred.delete_of_runs(transaction, [run.id])
    refused = await attempt.pass_gate(msgspec.structs.replace(opening, deferred=call_id))
    assert refused
    return refused.detail


async def _answer_of(store: Store, call_id: str) -> tuple[bytes, _Note]:
    if not (found := await persist(lambda: deferred.answer_of(store.db, call_id))):
        raise Interrupted(failed(Reason.DATA_LOST))
    return found[0], msgspec.json.decode(found[1], type=_Note)


def _message_of(result: bytes) -> object:
    """The message in a batch's result. Raises ModelError if it has none."""
    match jsontext.loads(result):
        case {"type": "succeeded", "message": message}:
            return message
        case {"type": "errored", "error": error}:
            raise ModelError.from_body(error)
        case {"type": "unconfirmed"}:
            raise ModelError(Reason.UNCONFIRMED, "the provider did not confirm the batch")
        case other:
            raise ModelError(Reason.STALLED, f"the request was {other.get('type')} in its batch")
