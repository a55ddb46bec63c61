"""One authenticated request, and what it may do to runs. Every protocol starts and follows runs through here."""

from dataclasses import dataclass
from typing import Annotated

import structlog
from fastapi import Depends, Request

from regie.runtime import tracing
from regie.store import Store, runs, viewers
from regie.store.keys import digest
from regie.store.records import AgentInfo, Brief, Run
from regie.store.runs import Admission, Confirmation, NewRun, Ruling
from regie.wire import jsontext
from regie.wire.events import EventId, PendingCall, RunStarted
from regie.wire.history import Block, Decided, Question
from regie.wire.states import Status
from regie_gateway.auth.callers import Caller
from regie_gateway.gateway import Gateway
from regie_gateway.http.problems import Problem
from regie_gateway.http.requests import MAX_NAME, DecisionRequest, RunRequest
from regie_gateway.relay.viewer import Viewer

_TITLE_LENGTH = 80


@dataclass(frozen=True)
class Joined:
    """A run, and the caller's viewer of it: None in background mode, or if the caller has seen its `done`."""

    run_id: str
    viewer: Viewer | None


@dataclass(frozen=True)
class RequestContext:
    gateway: Gateway
    caller: Caller
    request: Request
    request_id: str

    @property
    def store(self) -> Store:
        return self.gateway.store

    @property
    def last_event(self) -> EventId | None:
        if not (header := self.request.headers.get("last-event-id", "").strip()):
            return None
        if not (event_id := EventId.parse(header)):
            raise Problem("invalid_request", "Last-Event-ID is not the id of an event.")
        return event_id

    async def run(self, run_id: str) -> Run:
        """Someone else's run is the same as none."""
        run = await runs.get(self.store, run_id)
        if not run or not self.caller.reaches(run):
            raise Problem("run_not_found")
        structlog.contextvars.bind_contextvars(run_id=run.id)
        return run

    async def start(self, wanted: RunRequest, *, label: str | None = None, once: str | None = None) -> Joined:
        """Admit a run or, given a `Last-Event-ID` or a known `Idempotency-Key`, join the one that it names.

        `once` stands in for that key when the client sends none, and then the bodies are not compared.
        """
        if last := self.last_event:
            return await self.watch(last.run, last.number)
        if self.gateway.store_is_full:
            raise Problem("store_full")
        agent, blocks = await self.gateway.catalogue.choose(wanted.agent, self.caller), wanted.blocks
        admission = self._admission(wanted, agent, _title(blocks))
        if once and not admission.idempotency_key:
            admission.idempotency_key, admission.request_digest = self.caller.owner.name(once), digest(once)
        question = Question(admission.run.id, blocks, label)
        structlog.contextvars.bind_contextvars(run_id=admission.run.id)
        if admission.run.background:
            return Joined(await runs.admit(self.store, admission, question), None)
        with self.gateway.hub.seating(admission.run.id, 0) as viewer:
            admission.viewer, viewer.position = viewer.seat, 0
            run_id = await runs.admit(self.store, admission, question)
        if run_id == viewer.run_id:
            return Joined(run_id, viewer)
        self.gateway.hub.release(viewer)
        return await self.watch(run_id, None if wanted.mode == "wait" else 0)

    async def watch(self, run_id: str, after: int | None) -> Joined:
        """Follow a run from after that event, or from now."""
        run = await self.run(run_id)
        after = run.seq if after is None else after
        with self.gateway.hub.seating(run.id, after) as viewer:
            status = await viewers.watch(self.store, run.id, viewer.seat, after)
        if status is None:
            self.gateway.hub.release(viewer)
            return Joined(run.id, None)
        viewer.behind, viewer.position = True, 0 if status is Status.QUEUED else None
        return Joined(run.id, viewer)

    async def confirm(self, run: Run, decisions: list[DecisionRequest], *, mode: str = "stream") -> Joined:
        """Answer a pause, or join the rest of the run if this very answer was given before."""
        if mode == "background":
            self._may_go_unwatched()
        entries = sorted((_decided(run, decision) for decision in decisions), key=lambda entry: entry.id)
        is_fresh = self._answers_the_pause(run, decisions)
        confirmation = Confirmation(
            run=run.id,
            seq=run.seq if is_fresh else None,
            pending_json=run.pending_json if is_fresh else None,
            decisions=[Ruling(entry.id, entry.approve, jsontext.dumps(entry)) for entry in entries],
            digest=digest(entries),
            key=self.caller.key,
            user=self.caller.owner.user,
            viewer=None,
        )
        if mode == "background":
            await runs.confirm(self.store, confirmation)
            return Joined(run.id, None)
        if not is_fresh:
            after, last = await runs.confirm(self.store, confirmation), self.last_event
            seen = last.number if last and last.run == run.id else 0
            return await self.watch(run.id, None if mode == "wait" else max(after, seen))
        with self.gateway.hub.seating(run.id, -1) as viewer:
            confirmation.viewer = viewer.seat
            after = await runs.confirm(self.store, confirmation)
        viewer.cursor, viewer.behind, viewer.position = after, True, 0
        return Joined(run.id, viewer)

    def _admission(self, wanted: RunRequest, agent: AgentInfo, title: str) -> Admission:
        caller, owner, settings, run_id = self.caller, self.caller.owner, self.gateway.settings, runs.new_run_id()
        if wanted.mode == "background":
            self._may_go_unwatched()
        if wanted.system and not agent.allow_system:
            raise Problem("invalid_request", f"The agent {agent.name!r} does not take a system text.")
        key = self.request.headers.get("idempotency-key", "").strip()
        if len(key) > MAX_NAME:
            raise Problem("invalid_request", f"Idempotency-Key may be {MAX_NAME} characters at most.")
        graces = (wanted.disconnect_grace, agent.disconnect_grace, settings.disconnect_grace)
        grace = min(next(one for one in graces if one is not None), settings.max_disconnect_grace)
        return Admission(
            run=NewRun(
                id=run_id,
                tenant=owner.tenant,
                owner=owner.id,
                user=owner.user,
                key=caller.key,
                agent=agent.name,
                history=owner.name(wanted.thread_id) if wanted.thread_id else run_id,
                thread_id=wanted.thread_id,
                rewind_to=wanted.rewind_to,
                background=wanted.mode == "background",
                grace=round(grace * 1000),
                brief_json=jsontext.dumps(Brief(caller.claims, wanted.system, self.request_id, tracing.traceparent())),
                metadata_json=jsontext.dumps(wanted.metadata or {}),
            ),
            first_event=RunStarted(run_id, wanted.thread_id, agent.name).encode(),
            title=title,
            if_busy=wanted.if_busy,
            backend=caller.is_backend,
            least_reservation=agent.least_reservation,
            viewer=None,
            idempotency_key=owner.name(key) if key else None,
            request_digest=digest(wanted.model_dump()) if key else None,
        )

    def _answers_the_pause(self, run: Run, decisions: list[DecisionRequest]) -> bool:
        """False for what can only be an answer to an earlier pause, which the store then judges."""
        pending = {call.id: call for call in run.pending}
        if sorted(pending) == sorted(decision.id for decision in decisions):
            for decision in decisions:
                self._check(decision, pending[decision.id])
            return True
        if pending and {one.id for one in run.decisions}.isdisjoint(decision.id for decision in decisions):
            raise Problem("invalid_request", f"Send one decision for each pending call: {', '.join(pending)}.")
        return False

    def _check(self, decision: DecisionRequest, call: PendingCall) -> None:
        if call.approver == "backend" and not self.caller.is_backend:
            raise Problem("forbidden", f"Only an API key may answer the call {call.id}.")
        if decision.approve is (True if call.needs == "result" else None):
            raise Problem(
                "invalid_request", f"The call {call.id} needs {'a result' if call.needs == 'result' else 'approve'}."
            )

    def _may_go_unwatched(self) -> None:
        if not self.caller.is_backend:
            raise Problem("forbidden", "Only an API key may use background mode.")


def _decided(run: Run, decision: DecisionRequest) -> Decided:
    if decision.approve is not None:
        return Decided(run.id, decision.id, decision.approve, decision.reason)
    result = decision.result if isinstance(decision.result, str) else jsontext.dumps(decision.result)
    return Decided(run.id, decision.id, True, result=result)


def _title(blocks: list[Block]) -> str:
    text = next((block["text"] for block in blocks if block["type"] == "text"), "")
    return " ".join(text[: 4 * _TITLE_LENGTH].split())[:_TITLE_LENGTH]


async def _current(request: Request) -> RequestContext:
    context: RequestContext = request.state.context
    return context


CurrentContext = Annotated[RequestContext, Depends(_current)]
