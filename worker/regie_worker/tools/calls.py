"""The tool calls of one turn: checked, put to the caller if they must be, and run side by side at most once."""

import asyncio
import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import structlog
from msgspec import UNSET
from pydantic import ValidationError

from regie import Tool, ToolError
from regie.live.steps import CallEnded, StartCalls, StartedCall
from regie.runtime import tracing
from regie.tools.schemas import parse_strings
from regie.wire import jsontext
from regie.wire.events import PendingCall, Progress, ToolResult
from regie.wire.history import Asked, Block, Returned, Started, ToolCall
from regie_worker.loop.attempt import Attempt
from regie_worker.model.prompt import OUTCOME_UNKNOWN
from regie_worker.tools import supplied
from regie_worker.tools.invoke import Escaped, invoke
from regie_worker.tools.results import to_content
from regie_worker.tools.values import to_plain

log = structlog.get_logger()

Outcome = Literal["ok", "error", "denied"]
_PROGRESS_BYTES, _ALL_PROGRESS_BYTES, _FRAME_BYTES = 256 * 1024, 8 * 1024 * 1024, 100
VOID = "The tool changed after this call was put to the user, so their answer is void and the call did not run."


class Ready(NamedTuple):
    call: ToolCall
    tool: Tool[..., Any]
    arguments: dict[str, Any]


class Settled(NamedTuple):
    """A call that has its result without running."""

    call: ToolCall
    content: str | list[Block]
    outcome: Outcome


class Calls:
    def __init__(self, attempt: Attempt, most_characters: int) -> None:
        self._attempt, self._journal = attempt, attempt.journal
        self._tools = attempt.definition.tools
        self._most_characters = most_characters
        self._progress_left = _ALL_PROGRESS_BYTES
        self._loop = asyncio.get_running_loop()

    async def settle(self, calls: Iterable[ToolCall]) -> list[PendingCall]:
        """Give each call its result, except those that are returned: they wait for the caller."""
        plans = [self._plan(call) for call in calls if not call.returned]
        for settled in (plan for plan in plans if isinstance(plan, Settled)):
            await self._end(*settled)
        if ready := [plan for plan in plans if isinstance(plan, Ready)]:
            run_id = self._attempt.run.id
            starts = [StartedCall(one.tool.name, jsontext.dumps(Started(run_id, one.call.id))) for one in ready]
            await self._attempt.pass_gate(StartCalls(starts))
            async with asyncio.TaskGroup() as group:
                for one in ready:
                    group.create_task(self._run(*one))
        pending = [plan for plan in plans if isinstance(plan, PendingCall)]
        for asked in pending:
            self._attempt.history.record(Asked(self._attempt.run.id, asked.id, self._tools[asked.name].fingerprint))
        return pending

    def _plan(self, call: ToolCall) -> Ready | PendingCall | Settled:
        tool, decided = self._tools.get(call.name), call.decided
        if decided and not decided.approve:
            return Settled(call, decided.denial, "denied")
        if call.started and not (tool and tool.idempotent):
            return Settled(call, OUTCOME_UNKNOWN, "error")
        if tool is None:
            return Settled(call, f"There is no tool named {call.name!r}.", "error")
        if decided and decided.result is not None:
            return Settled(call, to_content(supplied.read(decided.result), self._most_characters), "ok")
        if decided and call.asked and (tool.has_changed_since(call.asked.schema) or tool.client):
            return Settled(call, VOID, "error")
        try:
            return self._prepare(call, tool)
        except ValidationError as invalid:
            problems = (f"{'.'.join(map(str, error['loc']))}: {error['msg']}" for error in invalid.errors())
            return Settled(call, self._say(f"Invalid arguments. {'; '.join(problems)}"), "error")
        except BaseException as error:  # From the author's validator or `confirm`.
            return Settled(call, self._explain(tool, error), "error")

    def _prepare(self, call: ToolCall, tool: Tool[..., Any]) -> Ready | PendingCall:
        context = dataclasses.replace(
            self._attempt.context,
            idempotency_key=f"{self._attempt.run.id}:{call.id}",
            on_progress=functools.partial(self._progress, call),
        )
        given = parse_strings(call.input, tool.schema)
        arguments = tool.bind(given, context)
        if tool.client or (not call.decided and not call.started and tool.needs_approval(arguments)):
            return PendingCall(call.id, call.name, given, "result" if tool.client else "approval", tool.approver)
        return Ready(call, tool, arguments)

    async def _run(self, call: ToolCall, tool: Tool[..., Any], arguments: dict[str, Any]) -> None:
        about = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool.name, "gen_ai.tool.call.id": call.id}
        with tracing.span(f"execute_tool {tool.name}", {**about}) as span:
            try:
                async with asyncio.timeout(tool.timeout) as limit:
                    value = await invoke(tool.function, **arguments)
            except Exception as raised:
                error = (raised.__cause__ if isinstance(raised, Escaped) else None) or raised
                tracing.fail(span, type(error).__name__)
                late = f"The call timed out after {tool.timeout:g} s, so its outcome is unknown."
                await self._end(call, late if limit.expired() else self._explain(tool, error), "error")
            else:
                await self._end(call, self._report(tool, value), "ok")

    def _report(self, tool: Tool[..., Any], value: object) -> str | list[Block]:
        try:
            return to_content(value, self._most_characters)
        except BaseException as error:  # Told that the call failed, the model would make it again.
            log.error("tool failed", tool=tool.name, exc_info=error)
            return f"The call ran, but its result, of type {type(value).__name__}, cannot be put into JSON."

    def _explain(self, tool: Tool[..., Any], error: BaseException) -> str | list[Block]:
        try:
            if isinstance(error, ToolError):
                return self._say(str(error))
            log.error("tool failed", tool=tool.name, exc_info=error)
        except Exception:  # The error's own `__str__` is broken.
            log.error("tool failed", tool=tool.name, exception=type(error).__name__)
        return f"The tool failed with {type(error).__name__}."

    def _say(self, text: str) -> str | list[Block]:
        return to_content(text, self._most_characters)

    async def _end(self, call: ToolCall, content: str | list[Block], outcome: Outcome) -> None:
        tool, is_error = self._tools.get(call.name), outcome != "ok"
        shown = bool(tool and tool.show_result)
        call.returned = Returned(self._attempt.run.id, call.id, content, is_error, shown)
        recorded = await self._attempt.history.record_result(call.returned)
        self._journal.step(CallEnded(tool.name if tool else "(unknown)", outcome))
        denied: Any = outcome == "denied" or UNSET
        self._journal.emit(ToolResult(call.id, call.name, is_error, recorded.content if shown else UNSET, denied))

    async def _progress(self, call: ToolCall, message: str, data: dict[str, Any]) -> None:
        if asyncio.get_running_loop() is not self._loop:  # A plain tool has called it with asyncio.run().
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._progress(call, message, data), self._loop))
        elif not call.returned:
            await self._journal.keep_up()
            self._send(Progress(call.id, call.name, jsontext.mend(str(message)), to_plain(data) or None))

    def _send(self, progress: Progress) -> None:
        """Send progress within its limits, by which no tool can fill Redis."""
        if (size := len(progress.encode())) > _PROGRESS_BYTES:
            progress, size = Progress(progress.id, progress.name, "[This progress is too large to send.]"), 0
        was_left, self._progress_left = self._progress_left, self._progress_left - size - _FRAME_BYTES
        if self._progress_left > 0:
            self._journal.emit(progress)
        elif was_left > 0:
            self._journal.emit(Progress(progress.id, progress.name, "[The rest of this run's progress is not sent.]"))
