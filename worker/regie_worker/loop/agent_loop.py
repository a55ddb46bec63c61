"""The agent loop: call the model, run the tools that it asks for, and repeat until it has answered.

Where a run stands is read from its entries, so a fresh run, a confirmed one and a takeover all start here.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import structlog
from msgspec.structs import replace
from pydantic import BaseModel, ValidationError

from regie import Blocked
from regie.live.steps import CloseTurn, Finish, Step
from regie.wire import jsontext
from regie.wire.events import FileMade, Result, ToolUse
from regie.wire.history import CUT_SHORT, PAUSED, Answer, Exchange, Note, Omission, Why, Withdrawn, is_summary, moments
from regie.wire.reasons import Reason
from regie.wire.states import Status
from regie_worker.loop import messages
from regie_worker.loop.attempt import Attempt, Interrupted, failed, over_budget
from regie_worker.loop.model_call import Reply
from regie_worker.loop.screening import Screen
from regie_worker.loop.turns import TakesTurns
from regie_worker.model import output as outputs
from regie_worker.model.prompt import current_container
from regie_worker.tools import posted
from regie_worker.tools.calls import Calls

log = structlog.get_logger()

_DISCARDED = {"refusal": Reason.REFUSAL, "schema_enforcement_failed": Reason.INVALID_OUTPUT}


async def advance(attempt: Attempt, turns: TakesTurns, calls: Calls) -> Step:
    """Take the run as far as it can go, and return the step that ends it or has it wait."""
    await messages.begin(attempt)
    while True:
        exchanges = [moment for moment in list(moments(attempt.history.own_entries)) if isinstance(moment, Exchange)]
        if exchanges and (wait := await calls.settle(exchanges[-1].calls.values())):
            return wait
        turn = len(exchanges) + 1
        attempt.relay(f"{attempt.agent.name} is working", {"turn": turn})
        is_last_turn = turn >= attempt.agent.max_turns
        is_continued = bool(exchanges) and exchanges[-1].answer.stop_reason in PAUSED
        try:
            reply = await turns.take(attempt, turn, tools_off=is_last_turn and not is_continued)
        except Interrupted as interruption:
            if _is_correcting(attempt) and interruption.last == failed(Reason.REJECTED):
                return failed(Reason.INVALID_OUTPUT)
            raise
        if ending := await _conclude(attempt, reply, is_last_turn=is_last_turn):
            return _with_result(attempt, reply, ending) if attempt.run.parent else ending


async def _conclude(attempt: Attempt, reply: Reply, *, is_last_turn: bool) -> Finish | None:
    """Store the reply, and return the run's ending if this is it. From its first step on, all is one write."""
    stop_reason, output = reply.message.stop_reason, attempt.agent.output
    if stop_reason in _DISCARDED:
        return _discard(attempt, reply, _DISCARDED[stop_reason])

    with _taking_back(attempt, reply):
        await reply.events.release()

    uses = [block for block in reply.message.content if block["type"] == "tool_use" and stop_reason == "tool_use"]
    if uses or stop_reason in PAUSED:
        if is_last_turn:
            await _keep(attempt, reply, "max_turns")
            return failed(Reason.INVALID_OUTPUT, "max_turns") if output else Finish(Status.COMPLETED, "max_turns")
        await _keep(attempt, reply, stop_reason)
        for use in uses:
            tool = attempt.definition.tools.get(use["name"])
            made = ToolUse(use["id"], use["name"], use["input"])
            attempt.journal.emit(posted.as_asked(tool, made.id, made.input) if tool and tool.client else made)
            attempt.relay(f"{attempt.agent.name} calls {use['name']}", {"tool": use["name"]})
        return None

    texts = [block["text"] for block in reply.message.content if block["type"] == "text" and block["text"].strip()]
    if stop_reason == "max_tokens" and reply.is_capped:
        await _keep(attempt, reply, stop_reason)
        return over_budget("max_cost_usd")
    if stop_reason in CUT_SHORT and not texts:
        await _keep(attempt, reply, stop_reason)
        return failed(Reason.NO_ANSWER, stop_reason)
    if output:
        is_whole = texts and stop_reason in ("end_turn", "stop_sequence")
        return (
            await _deliver(attempt, reply, output, texts[-1])
            if is_whole
            else _discard(attempt, reply, Reason.INVALID_OUTPUT)
        )
    await _keep(attempt, reply, stop_reason)
    return Finish(Status.COMPLETED, stop_reason)


async def _deliver(attempt: Attempt, reply: Reply, output: type[BaseModel], text: str) -> Finish | None:
    """End the run with its output or, the first time that this is not valid, tell the model why."""
    stop_reason = reply.message.stop_reason
    with _taking_back(attempt, reply):
        text = await Screen(attempt.hooks, "on_output", attempt.context).text(text)
    try:
        result = outputs.validate(output, text).model_dump(mode="json", by_alias=True)
    except ValidationError as invalid:
        log.warning("invalid output", faults=[(*fault["loc"], fault["type"]) for fault in invalid.errors()[:10]])
        if _is_correcting(attempt):
            return _discard(attempt, reply, Reason.INVALID_OUTPUT)
        await _keep(attempt, reply, stop_reason)
        attempt.history.record(Note(attempt.run.id, outputs.correction(invalid), is_correction=True))
        return None
    output_json = jsontext.dumps(result)
    await _keep(attempt, reply, stop_reason, output_json)
    attempt.journal.emit(Result(result))
    return Finish(Status.COMPLETED, stop_reason, output_json=output_json)


@contextmanager
def _taking_back(attempt: Attempt, reply: Reply) -> Iterator[None]:
    """If a hook raises, the call is billed in full and nothing of it is kept."""
    try:
        yield
    except Exception as error:
        reason = Reason.BLOCKED if isinstance(error, Blocked) else Reason.INTERNAL
        attempt.journal.step(CloseTurn(reply.tokens, reset=reason))
        raise


def _with_result(attempt: Attempt, reply: Reply, ending: Finish) -> Finish:
    """A sub-agent's ending, with what its parent is given: its output, or the text of its last turn."""
    attempt.relay(f"{attempt.agent.name} has {ending.status}", {"status": ending.status})
    if ending.status is not Status.COMPLETED:
        return ending
    is_whole = ending.stop_reason in ("end_turn", "stop_sequence")
    note = "" if is_whole else f"\n[The agent was stopped here: {ending.stop_reason}.]"
    return replace(ending, result=ending.output_json or reply.events.text.strip() + note)


def _is_correcting(attempt: Attempt) -> bool:
    return any(isinstance(entry, Note) and entry.is_correction for entry in attempt.history.own_entries)


async def _keep(attempt: Attempt, reply: Reply, stop_reason: str, output_json: str | None = None) -> None:
    agent, message = attempt.agent, reply.message
    shows: list[Literal["text", "thinking"]] = ["thinking"] if agent.show_thinking else []
    made = [FileMade(file.id, file.name, file.media_type, file.size) for file in reply.files]
    # Each answer names the thread's container, so that it outlasts a summary of the answer that opened it.
    sandbox = message if message.container else current_container(attempt.history.entries, attempt.definition.features)
    await attempt.history.record_large(
        Answer(
            attempt.run.id,
            message.content,
            stop_reason,
            reply.definition,
            attempt.definition.features,
            shows if agent.output else [*shows, "text"],
            container=sandbox.container if sandbox else None,
            container_expires=sandbox.container_expires if sandbox else None,
            output_json=output_json,
            tokens=message.context_tokens,
            breaks=reply.events.breaks,
            cut_calls=message.cut_calls,
            files=made,
            fallback=None if attempt.definition is attempt.models[0] else attempt.definition.model,
            said=reply.events.said,
        )
    )
    if any(map(is_summary, message.content)):
        attempt.journal.emit(Omission(attempt.run.id, Why.COMPACTED).event())
    for event in made:
        attempt.journal.emit(event)
    attempt.journal.step(CloseTurn(reply.tokens, text=reply.events.text))


def _discard(attempt: Attempt, reply: Reply, reason: Reason) -> Finish:
    attempt.journal.step(CloseTurn(reply.tokens, reset=reason))
    if reason is Reason.REFUSAL:
        attempt.history.record_omission(Withdrawn.after(attempt.history.entries))
    return failed(reason, reply.message.stop_reason)
