"""One worker's time with one run: what it knows, and the gate before each step that costs or acts."""

import asyncio
import random
from contextlib import suppress

from regie import Context
from regie.store import leases
from regie.store.leases import Finish, Requeue, Step
from regie.wire.history import Entry
from regie.wire.reasons import Reason
from regie.wire.states import Status
from regie_worker.model.definition import Definition
from regie_worker.queue.journal import Journal

_GATE_RETRY = 0.2


class Interrupted(Exception):
    """The run leaves this worker now, with this step as its last."""

    def __init__(self, last: Step) -> None:
        self.last = last


def failed(reason: Reason, stop_reason: str | None = None, detail: str | None = None) -> Finish:
    return Finish(Status.FAILED, stop_reason, reason, detail)


class Attempt:
    def __init__(self, journal: Journal, definition: Definition, entries: list[Entry], draining: asyncio.Event) -> None:
        self.journal, self.definition, self.entries = journal, definition, entries
        self.run, self.agent = journal.run, definition.agent
        self.brief = self.run.brief
        self.context = Context(
            tenant=self.run.tenant,
            user=self.run.user,
            run_id=self.run.id,
            thread_id=self.run.thread_id,
            claims=self.brief.claims,
            metadata=self.run.metadata,
            state=definition.state,
            idempotency_key=self.run.id,
        )
        self._draining = draining

    @property
    def own_entries(self) -> list[Entry]:
        start = len(self.entries)
        while start and self.entries[start - 1].run == self.run.id:
            start -= 1
        return self.entries[start:]

    def record(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.journal.record(entry)

    async def pass_gate(self, step: Step) -> None:
        """Return once the store has taken the step: the lease holds, someone is watching, the budget allows."""
        while not self._draining.is_set():
            self.journal.step(step)
            match await self.journal.commit():
                case None:
                    return
                case leases.BACKOFF if self.run.background:
                    raise Interrupted(Requeue("backoff"))
                case leases.BACKOFF | leases.UNWATCHED:
                    await self.rest(random.uniform(_GATE_RETRY / 2, _GATE_RETRY))
                case budget:
                    raise Interrupted(failed(Reason.BUDGET, detail=f" The limit is {budget}."))
        raise Interrupted(Requeue("handover"))

    async def rest(self, seconds: float) -> None:
        """A drain cuts it short."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._draining.wait()
