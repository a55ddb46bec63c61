"""One worker's time with one run: what it knows, and the gate before each step that costs or acts."""

import asyncio
import random
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import structlog

from regie import Context
from regie.live.leases import Verdict
from regie.live.records import NANO
from regie.live.steps import Finish, OpenTurn, Relay, Requeue, StartCalls, Step
from regie.wire.events import Progress
from regie.wire.history import Answer, Omission, of_kind
from regie.wire.reasons import Reason
from regie.wire.states import Status
from regie_worker.loop.history import RunHistory
from regie_worker.loop.hooks import AgentHooks, unwrapped
from regie_worker.model.definition import Definition, Request
from regie_worker.model.served import ServedAgent
from regie_worker.queue.journal import Journal
from regie_worker.queue.quarantine import Phases
from regie_worker.tools.memory.files import RunMemory

log = structlog.get_logger()

_GATE_RETRY = 0.2


class Interrupted(Exception):
    """The run leaves this worker now, with this step as its last."""

    def __init__(self, last: Step) -> None:
        self.last = last


def failed(reason: Reason, stop_reason: str | None = None, detail: str | None = None) -> Finish:
    return Finish(Status.FAILED, stop_reason, reason, detail)


def over_budget(limit: str) -> Finish:
    return failed(Reason.BUDGET, detail=f" The limit is {limit}.")


class Attempt:
    def __init__(
        self, journal: Journal, served: ServedAgent, history: RunHistory, phases: Phases, draining: asyncio.Event
    ) -> None:
        self.journal, self.served, self.history = journal, served, history
        self.use(served.usual)
        self.run, self.agent = journal.run, self.definition.agent
        self.brief, self.hooks = self.run.brief, AgentHooks(self.agent.hooks)
        self.deferred = self.run.deferred
        """The model call whose answer has come from a batch, until that is read."""
        self.context = Context(
            tenant=self.run.tenant,
            user=self.run.user,
            run_id=self.run.id,
            thread_id=self.run.thread_id,
            claims=self.brief.claims,
            metadata=self.run.metadata,
            files=history.files,
            state=self.definition.state,
            memory=RunMemory(history.store, self.run) if self.agent.memory else Context.memory,
            idempotency_key=self.run.id,
        )
        self._phases, self._draining = phases, draining

    @property
    def max_cost(self) -> int | None:
        """The lowest of the agent's cap, the request's and its share of its parent's, in nanodollars."""
        caps = [round(cap * NANO) for cap in (self.agent.max_cost_usd, self.brief.max_cost_usd) if cap]
        return min(caps if self.run.max_cost is None else [*caps, self.run.max_cost], default=None)

    def use(self, models: list[Definition]) -> None:
        """Take the agent on its model and on each fallback.

        A run stays with the model that last answered it, which has its cache and can read its reasoning.
        """
        answers = of_kind(Answer, self.history.own_entries)
        last = answers[-1].fallback if answers else None
        self.models = models
        self.definition = next((one for one in models if one.model == last), models[0])

    def models_in_order(self) -> list[Definition]:
        place = self.models.index(self.definition)
        return self.models[place:] + self.models[:place]

    def relay(self, message: str, data: Mapping[str, Any] | None = None) -> None:
        """For a sub-agent: tell the viewers of its root what it is doing, as progress of the root's call."""
        if call := self.brief.root_call:
            about = {**(data or {}), "agent": self.agent.name, "run_id": self.run.id}
            self.journal.step(Relay(Progress(*call, message, about).encode()))

    async def report_error(self, event: str, error: BaseException, context: Context | None = None) -> None:
        """Log an exception of the author's code, and tell the hooks."""
        error, context = unwrapped(error), context or self.context
        try:
            log.error(event, tool=context.tool, exc_info=error)
        except Exception:  # The error's own `__str__` is broken.
            log.error(event, tool=context.tool, exception=type(error).__name__)
        await self.hooks.tell_of(error, context)

    async def request(self, trying: Sequence[Omission], *, tools_off: bool) -> Request:
        """The request for the run's next model call, with these omissions beside the history's own."""
        entries, deleted = await self.history.as_sent(trying), self.history.deleted_files
        return self.definition.request(entries, system=self.brief.system, deleted_files=deleted, tools_off=tools_off)

    async def pass_gate(self, step: OpenTurn | StartCalls) -> Verdict | None:
        """Return Redis's verdict on the step, once the lease is known to hold and someone is watching."""
        await self._phases.enter("model" if isinstance(step, OpenTurn) else step.charges)
        while not self._draining.is_set():
            self.journal.step(step)
            match await self.journal.commit():
                case Verdict("unwatched"):
                    await self.rest(random.uniform(_GATE_RETRY / 2, _GATE_RETRY))
                case verdict:
                    return verdict
        raise Interrupted(Requeue("handover"))

    async def rest(self, seconds: float) -> None:
        """Wait so long, unless a drain cuts it short."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._draining.wait()
