"""The tool calls of one turn: checked, put to the caller if they must be, and run side by side at most once."""

import asyncio
import copy
import dataclasses
import functools
from collections.abc import Collection
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from msgspec import UNSET
from msgspec.structs import replace
from pydantic import ValidationError

from regie import Blocked, Context, Tool, ToolError
from regie.live.records import HeldCall, NewRun
from regie.live.steps import CallEnded, Delegate, Pause, StartCalls, StartedCall
from regie.runtime import tracing
from regie.tools.schemas import parse_strings, without_descriptions
from regie.wire import jsontext
from regie.wire.events import ConfirmRequired, PendingCall, ToolResult, ToolUse
from regie.wire.history import Asked, Block, Decided, Returned, Started, ToolCall
from regie_worker.loop.attempt import Attempt
from regie_worker.loop.hooks import Suspended, unwrapped
from regie_worker.loop.screening import Screen
from regie_worker.model.prompt import OUTCOME_UNKNOWN
from regie_worker.tools import posted, sub_agents, supplied
from regie_worker.tools.invoke import invoke
from regie_worker.tools.progress import ProgressSender
from regie_worker.tools.results import is_block, to_content

Outcome = Literal["ok", "error", "denied"]
VOID = "The tool changed after this call was put to the user, so their answer is void and the call did not run."


class Ready(NamedTuple):
    call: ToolCall
    tool: Tool[..., Any]
    context: Context
    input: dict[str, Any]
    arguments: dict[str, Any]

    @property
    def needs_a_child(self) -> bool:
        return bool(self.tool.agent) and not self.call.started


class Settled(NamedTuple):
    """A call that has its result without running."""

    call: ToolCall
    content: str | list[Block]
    outcome: Outcome


class Calls:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._journal = attempt, attempt.journal
        self._most_characters = attempt.history.store.settings.max_tool_result_chars
        self._progress = ProgressSender(attempt)

    async def settle(self, calls: Collection[ToolCall]) -> Delegate | Pause | None:
        """Give each call its result, or return the step by which the run waits: for children, then for its caller."""
        plans = [await self._plan(call) for call in calls if not call.returned]
        for settled in (plan for plan in plans if isinstance(plan, Settled)):
            await self._end(*settled)
        ready = [plan for plan in plans if isinstance(plan, Ready)]
        await self._run_all([one for one in ready if not one.needs_a_child])
        if children := await self._children([one for one in ready if one.needs_a_child]):
            return Delegate(children, self._attempt.max_cost, self._attempt.hooks.has("around_tool"))
        pending = [plan for plan in plans if isinstance(plan, PendingCall)]
        return self._pause(pending, {call.id: call.name for call in calls}) if pending else None

    async def _plan(self, call: ToolCall) -> Ready | PendingCall | Settled:
        tool, decided = self._attempt.definition.tools.get(call.name), call.decided
        result = decided.result if decided else None
        if decided and not decided.approve:
            return Settled(call, await self._denial(decided), "denied")
        if call.started and not (tool and (tool.idempotent or (tool.agent and result is not None))):
            return Settled(call, OUTCOME_UNKNOWN, "error")
        if tool is None:
            return Settled(call, f"There is no tool named {call.name!r}.", "error")
        if result is not None and not tool.agent:
            return await self._supplied(call, result)
        if result is None and decided and call.asked and (tool.has_changed_since(call.asked.schema) or tool.client):
            return Settled(call, VOID, "error")
        context = dataclasses.replace(
            self._attempt.context,
            tool=tool.name,
            idempotency_key=f"{self._attempt.run.id}:{call.id}",
            on_progress=functools.partial(self._progress.send, call),
        )
        try:
            return self._prepare(call, tool, context)
        except ValidationError as invalid:
            problems = (f"{'.'.join(map(str, error['loc']))}: {error['msg']}" for error in invalid.errors())
            why = f"Invalid arguments. {'; '.join(problems)}"
            if call.edited is not None and not call.started:
                original = parse_strings(call.input, tool.schema)
                return PendingCall(call.id, call.name, original, "approval", tool.approver, why[:1000])
            return Settled(call, self._say(why), "error")
        except BaseException as error:  # From the author's validator or `confirm`.
            return Settled(call, await self._explain(error, context), "error")

    async def _denial(self, decided: Decided) -> str:
        """What the model is told. A denial stands, without its reason, if `on_input` refuses that."""
        context, reason = dataclasses.replace(self._attempt.context, source="denial"), None
        try:
            reason = decided.reason and await self._attempt.hooks.screen("on_input", decided.reason, context)
        except Blocked:
            pass
        except Exception as error:
            await self._attempt.report_error("on_input failed", error, context)
        return replace(decided, reason=reason).denial

    async def _supplied(self, call: ToolCall, result: str) -> Settled:
        """A client tool's result, as `on_input` leaves it. If that raises, the call has failed."""
        context = dataclasses.replace(self._attempt.context, source="result", tool=call.name)
        screen, given = Screen(self._attempt.hooks, "on_input", context), supplied.read(result)
        try:
            if isinstance(given, list) and all(map(is_block, given)):
                passed: str | list[Block] = [await screen.block(block) for block in given]
            else:
                passed = await screen.text(given if isinstance(given, str) else jsontext.dumps(given))
        except Exception as error:
            return Settled(call, await self._explain(error, context), "error")
        return Settled(call, to_content(passed, self._most_characters), "ok")

    def _prepare(self, call: ToolCall, tool: Tool[..., Any], context: Context) -> Ready | PendingCall:
        given = parse_strings(call.input, tool.schema) if call.edited is None else call.edited
        arguments = tool.bind(given, context)
        if tool.client or (not call.decided and not call.started and tool.needs_approval(arguments)):
            asked = posted.as_asked(tool, call.id, given)
            return PendingCall(call.id, asked.name, asked.input, "result" if tool.client else "approval", tool.approver)
        return Ready(call, tool, context, given, arguments)

    async def _run_all(self, ready: list[Ready]) -> None:
        run_id, own = self._attempt.run.id, [one for one in ready if not one.tool.agent]
        if starts := [StartedCall(one.tool.name, jsontext.dumps(Started(run_id, one.call.id))) for one in own]:
            await self._attempt.pass_gate(StartCalls(starts))
        async with asyncio.TaskGroup() as group:
            for one in ready:
                group.create_task(self._run(one))

    async def _children(self, ready: list[Ready]) -> list[NewRun]:
        """The runs that these calls start now. A call past those waits for the next round."""
        children: list[NewRun] = []
        room = sub_agents.IN_ALL - sub_agents.started_so_far(self._attempt) if ready else 0
        for one in ready:
            if len(children) >= room:
                await self._end(one.call, f"A run may call sub-agents {sub_agents.IN_ALL} times at most.", "error")
            elif len(children) < sub_agents.at_once(self._attempt):
                children += await self._run(one)
        return children

    def _pause(self, pending: list[PendingCall], names: dict[str, str]) -> Pause:
        """`names` has the model's name for the tool of each call."""
        held = []
        for call in pending:
            tool = self._attempt.definition.tools[names[call.id]]
            self._attempt.history.record(Asked(self._attempt.run.id, call.id, tool.fingerprint))
            schema = None if tool.client else jsontext.dumps(without_descriptions(tool.schema))
            held.append(HeldCall(call.id, call.approver == "backend", jsontext.dumps(call), call.name, None, schema))
        self._journal.emit(ConfirmRequired(pending))
        return Pause(jsontext.dumps(held))

    async def _run(self, ready: Ready) -> list[NewRun]:
        """Run a call inside the hooks, and record its result; or return the child that has to run first."""
        call, tool, hooks = ready.call, ready.tool, self._attempt.hooks
        use = ToolUse(call.id, call.name, copy.deepcopy(ready.input) if hooks.has("around_tool") else ready.input)
        children: list[NewRun] = []
        about = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool.name, "gen_ai.tool.call.id": call.id}
        with tracing.span(f"execute_tool {tool.name}", {**about}) as span:
            try:
                value = await hooks.around_tool(use, ready.context, lambda: self._call(ready, use.input, children))
            except (Exception, Suspended) as error:
                if not children:
                    tracing.fail(span, type(unwrapped(error)).__name__)
                    await self._end(call, await self._explain(error, ready.context), "error")
            else:
                if not children:
                    await self._end(call, await self._report(value, ready.context), "ok")
        return children[:1]

    async def _call(self, ready: Ready, input: dict[str, Any], children: list[NewRun]) -> Any:
        """The tool itself, with its input as the hooks have left it."""
        call, tool = ready.call, ready.tool
        arguments = ready.arguments if input == ready.input else tool.bind(input, ready.context)
        if tool.agent and call.decided and call.started:
            return sub_agents.result_of(tool.agent, call.decided)
        if tool.agent:
            children.append(sub_agents.child_of(self._attempt, call, tool.agent, arguments["input"]))
            raise Suspended
        try:
            async with asyncio.timeout(tool.timeout) as limit:
                return await invoke(tool.function, **arguments)
        except Exception:
            if limit.expired():
                raise ToolError(f"The call timed out after {tool.timeout:g} s, so its outcome is unknown.") from None
            raise

    async def _report(self, value: object, context: Context) -> str | list[Block]:
        try:
            return to_content(value, self._most_characters)
        except BaseException as error:  # Told that the call failed, the model would make it again.
            await self._attempt.report_error("tool failed", error, context)
            return f"The call ran, but its result, of type {type(value).__name__}, cannot be put into JSON."

    async def _explain(self, error: BaseException, context: Context) -> str | list[Block]:
        if isinstance(error, ToolError | Blocked):
            with suppress(Exception):  # Its `__str__` may be broken.
                return self._say(str(error))
        await self._attempt.report_error("tool failed", error, context)
        return f"The tool failed with {type(unwrapped(error)).__name__}."

    def _say(self, text: str) -> str | list[Block]:
        return to_content(text, self._most_characters)

    async def _end(self, call: ToolCall, content: str | list[Block], outcome: Outcome) -> None:
        tool, is_error = self._attempt.definition.tools.get(call.name), outcome != "ok"
        shown = bool(tool and tool.show_result)
        call.returned = Returned(self._attempt.run.id, call.id, content, is_error, shown)
        recorded = await self._attempt.history.record_result(call.returned)
        self._journal.step(CallEnded(posted.label(tool), outcome))
        denied: Any = outcome == "denied" or UNSET
        edited = UNSET if call.edited is None else call.edited
        self._journal.emit(
            ToolResult(call.id, call.name, is_error, recorded.content if shown else UNSET, denied, edited)
        )
