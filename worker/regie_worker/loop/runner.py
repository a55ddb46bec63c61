"""Runs a claimed run, from its first read to its last write."""

import asyncio
from contextlib import suppress

import structlog
from opentelemetry.trace import SpanKind

from regie import Blocked
from regie.live.leases import Claimed
from regie.live.steps import Finish, Step
from regie.runtime import tracing
from regie.runtime.retry import persist
from regie.store import Store
from regie.wire.reasons import Reason
from regie.wire.states import Status
from regie_worker.loop import agent_loop
from regie_worker.loop.attempt import Attempt, Interrupted, failed
from regie_worker.loop.history import RunHistory
from regie_worker.loop.messages import blocked_message
from regie_worker.loop.turns import TakesTurns, Turns
from regie_worker.model.served import ServedAgent
from regie_worker.queue.journal import Journal, LeaseLostError
from regie_worker.queue.quarantine import Phases, Quarantine
from regie_worker.tools.calls import Calls

log = structlog.get_logger()


class Runner:
    def __init__(
        self, store: Store, served: dict[str, ServedAgent], turns: Turns, economy: TakesTurns, draining: asyncio.Event
    ) -> None:
        self._store, self._served, self._turns, self._draining = store, served, turns, draining
        self._economy, self._quarantine = economy, Quarantine()

    async def __call__(self, claimed: Claimed, journal: Journal) -> None:
        run, brief = journal.run, journal.run.brief
        structlog.contextvars.bind_contextvars(
            run_id=run.id, request_id=brief.request_id, agent=run.agent, tenant=run.tenant
        )
        about = {"gen_ai.agent.name": run.agent, "regie.run_id": run.id}
        with tracing.span(f"queue {run.agent}", {**about}, parent=brief.traceparent, start_ms=run.enqueued):
            pass
        with (
            tracing.span(
                f"invoke_agent {run.agent}", {**about}, parent=brief.traceparent, kind=SpanKind.CONSUMER
            ) as span,
            suppress(LeaseLostError),
        ):
            last = await self._advance(claimed, journal)
            if isinstance(last, Finish) and last.error:
                tracing.fail(span, last.error.value)
                log.warning("run failed", reason=last.error.value)
            await journal.close(last)

    async def _advance(self, claimed: Claimed, journal: Journal) -> Step:
        phases, attempt = Phases(journal, self._quarantine), None
        try:
            await phases.enter("start")
            history = await persist(lambda: RunHistory.load(self._store, claimed, journal))
            if not history.own_entries:
                return failed(Reason.DATA_LOST)
            attempt = Attempt(journal, self._served[claimed.run.agent], history, phases, self._draining)
            return await agent_loop.advance(
                attempt, self._economy if claimed.run.economy else self._turns, Calls(attempt)
            )
        except Interrupted as interruption:
            return interruption.last
        except Blocked as blocked:
            return Finish(Status.FAILED, error=Reason.BLOCKED, message=blocked_message(blocked))
        except LeaseLostError:
            raise
        except (Exception, SystemExit) as error:
            log.exception("unexpected error")
            if attempt:
                await attempt.hooks.tell_of(error, attempt.context)
            return failed(Reason.INTERNAL)
        finally:
            phases.leave()
