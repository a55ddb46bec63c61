"""A thread as a frontend library sees it: named by the client, and addressed by message ids instead of runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from fastapi import Response

from regie.live import runs
from regie.live import threads as live_threads
from regie.live.records import Run
from regie.store import threads
from regie.wire.digests import digest
from regie.wire.frontend import Frontend
from regie.wire.history import Entry, Question
from regie_gateway.http.context import RequestContext
from regie_gateway.http.problems import Problem
from regie_gateway.http.replies import stream
from regie_gateway.http.requests import DecisionRequest, RunRequest
from regie_gateway.protocols.posted import PostedMessage, checked, question_id
from regie_gateway.protocols.translation import Translation
from regie_gateway.runs.admission import start
from regie_gateway.runs.confirmation import confirm
from regie_gateway.runs.following import Joined, watch

_STEERED = (
    "This message steered an answer under way, and only a whole run can be replaced. "
    "Edit or regenerate the message that began the run, or send a new one."
)


@dataclass(frozen=True)
class Chat:
    context: RequestContext
    agent: str
    id: str
    takes_frontend: bool

    @classmethod
    async def of(cls, context: RequestContext, agent: str, id: str) -> Self:
        chosen = await context.gateway.catalogue.choose(agent.strip(), context.caller)
        if await threads.agent_of(context.store, context.caller.owner.name(id)) not in (None, chosen.name):
            raise Problem("thread_has_other_agent")
        return cls(context, chosen.name, id, chosen.frontend)

    @property
    def thread(self) -> str:
        return self.context.caller.owner.name(self.id)

    async def line(self) -> list[str]:
        return await live_threads.line(self.context.live, self.thread)

    async def history(self) -> list[Entry]:
        return await threads.history(self.context.store, self.thread)

    async def history_with(self, line: list[str]) -> list[Entry]:
        """The history as it will be once the runs in line have started."""
        in_line = await live_threads.entries(self.context.live, line)
        # Read second, so that a run that starts meanwhile is in one or the other.
        unarchived = await live_threads.chapters(self.context.live, self.thread, as_passed=line)
        entries = await threads.history(self.context.store, self.thread, unarchived)
        started = {entry.run for entry in entries}
        for question in (of_run[0] for of_run in in_line if of_run):
            if isinstance(question, Question) and question.run not in started:
                replaced = find_question(entries, question.label)
                entries = [*entries[: entries.index(replaced) if replaced else None], question]
        return entries

    async def ask(
        self,
        message: PostedMessage,
        *,
        replacing: bool = False,
        attempt: str | None = "",
        frontend: Frontend | None = None,
    ) -> Joined:
        """The same message in the same `attempt` joins its run again. With None it is always a new one."""
        fields = {**message.options, "input": message.blocks, "agent": self.agent, "thread_id": self.id}
        if replacing:
            replaced = find_question(await self.history(), message.id)
            if replaced and replaced.steer:
                raise Problem("invalid_request", _STEERED)
            fields |= {"if_busy": "interrupt", "rewind_to": replaced and replaced.run}
        wanted = checked(RunRequest, fields, "the message")
        once = digest(self.id, message.id, message.blocks, attempt) if message.id and attempt is not None else None
        while True:
            try:
                return await start(self.context, wanted, label=message.id, key=once, frontend=frontend)
            except Problem as problem:
                if problem.view.code != "run_erased" or self.context.idempotency_key:
                    raise
            once = digest(once)  # Its run was erased with the thread, so it is a new message.

    async def answering(self, offered: Sequence[DecisionRequest]) -> tuple[Run, list[DecisionRequest]]:
        """The run that these are for, and those of them that answer its pause, or repeat an answer."""
        line = await self.line()
        run_id = line[0] if line else next((entry.run for entry in reversed(await self.history())), None)
        if not run_id:
            raise Problem("run_not_waiting")
        run = await self.context.run(run_id)
        pending, decided = {call.id for call in run.pending}, {decision.id for decision in run.decisions}
        return run, [one for one in offered if one.id in pending] or [one for one in offered if one.id in decided]

    async def confirm(self, run: Run, decisions: list[DecisionRequest]) -> Joined:
        if not decisions and not run.pending:
            raise Problem("run_not_waiting")
        return await confirm(self.context, run, decisions)

    async def replay(self, run_id: str) -> Joined:
        return await watch(self.context, run_id, 0)

    async def cancel(self) -> Run | None:
        """Stop every run in line, the newest first so that none of them starts. Returns the newest."""
        line = await self.line()
        await runs.cancel(self.context.live, line[::-1])
        return await runs.get(self.context.live, line[-1]) if line else None

    async def respond(
        self, joined: Joined, translation: Callable[..., Translation], answers: Sequence[DecisionRequest] = ()
    ) -> Response:
        viewer, hub = joined.viewer, self.context.gateway.hub
        try:
            run = await self.context.run(joined.run_id) if viewer and viewer.behind else None
        except BaseException:
            if viewer:
                hub.release(viewer)
            raise
        supplied = [answer.id for answer in answers if answer.approve is None]
        judged = {answer.id for answer in answers if answer.approve is not None}
        dialect = translation(
            joined.run_id,
            backend=self.context.caller.is_backend,
            replay_to=run.seq if run else 0,
            supplied=supplied,
            handed_down=[one for one in run.decisions if one.for_sub_agent and one.id in judged] if run else [],
        )
        return stream(self.context, joined, dialect)


def find_question(entries: Sequence[Entry], message_id: str | None) -> Question | None:
    questions = (entry for entry in reversed(entries) if isinstance(entry, Question))
    return next((question for question in questions if question_id(question) == message_id), None)
