"""Answering a paused run's pending calls. Every protocol does it through here."""

from msgspec.structs import replace

from regie.live import runs
from regie.live.records import DecisionRecord, RefusedError, Run
from regie.live.runs import Confirmation, Ruling
from regie.store import files
from regie.store.content import INLINE_BYTES, NewFiles
from regie.wire import jsontext
from regie.wire.digests import digest
from regie.wire.events import PendingCall
from regie.wire.history import Decided
from regie_gateway.http.context import RequestContext
from regie_gateway.http.problems import Problem
from regie_gateway.http.requests import DecisionRequest
from regie_gateway.runs.edits import MAX_EDITS_BYTES, check_edit
from regie_gateway.runs.following import Joined, watch


async def confirm(
    context: RequestContext, run: Run, decisions: list[DecisionRequest], *, mode: str = "stream"
) -> Joined:
    """Answer a pause, or join the rest of the run if this very answer was given before."""
    context.require_backend_for(mode)
    if run.root:
        raise Problem("run_not_waiting", f"A sub-agent's calls are answered on its root run, {run.root}.")
    if not context.caller.is_backend and any(one.input is not None or one.by for one in decisions):
        raise Problem("forbidden", "Only an API key may send a decision's input or by.")
    if sum(len(jsontext.dumps(one.input).encode()) for one in decisions) > MAX_EDITS_BYTES:
        raise Problem("invalid_request", f"Edited inputs may be {MAX_EDITS_BYTES} bytes of JSON at most.")
    entries = sorted((_decided(run, decision) for decision in decisions), key=lambda entry: entry.id)
    answer = digest(entries)
    if _answers_the_pause(context, run, decisions):
        try:
            return await _answer(context, run, decisions, entries, answer, watched=mode != "background")
        except RefusedError as refused:
            if refused.refusal.code != "run_not_waiting":
                raise
        run = await context.run(run.id)  # Another request has come first.

    after = next((decision.after for decision in run.decisions if decision.answer == answer), None)
    if after is None:
        raise Problem("already_answered" if run.decisions else "run_not_waiting")
    if mode == "background":
        return Joined(run.id, None)
    seen = last.number if (last := context.last_event) and last.run == run.id else 0
    return await watch(context, run.id, None if mode == "wait" else max(after, seen))


async def _answer(
    context: RequestContext,
    run: Run,
    decisions: list[DecisionRequest],
    entries: list[Decided],
    answer: str,
    *,
    watched: bool,
) -> Joined:
    caller, gathered, tools = context.caller, NewFiles(run), {call.id: call.name for call in run.pending}
    makers = {held.id: held.run or run.id for held in run.held_calls}
    names = {one.id: one.by for one in decisions}
    rulings = [
        Ruling(
            DecisionRecord(
                one.id,
                one.approve,
                caller.key,
                caller.owner.user,
                tools[one.id],
                answer=answer,
                after=run.seq,
                by=names[one.id],
                reason=one.reason,
                input_json=None if one.input is None else jsontext.dumps(one.input),
                for_sub_agent=makers[one.id] != run.id,
            ),
            makers[one.id],
            jsontext.dumps(gathered.shrink(replace(one, run=makers[one.id]), INLINE_BYTES // len(entries))),
        )
        for one in entries
    ]
    await files.add_results(context.store, run.id, gathered.files)
    is_its_user = run.user is not None and caller.owner.user == run.user
    detached = not is_its_user or any(call.approver == "backend" for call in run.pending)
    confirmation = Confirmation(
        run=run.id, seq=run.seq, pending_json=run.pending_json, rulings=rulings, detached=detached
    )
    try:
        if not watched:
            await runs.confirm(context.live, confirmation)
            return Joined(run.id, None)
        with context.gateway.hub.adding(run.id, -1) as viewer:
            confirmation.viewer = viewer.id
            await runs.confirm(context.live, confirmation)
    except RefusedError:  # It may be this very answer whose reply was lost, and then the history needs its files.
        if all(decision.answer != answer for decision in (await context.run(run.id)).decisions):
            await files.discard(context.store, gathered.files)
        raise
    viewer.cursor, viewer.behind, viewer.may_wait = run.seq, True, True
    return Joined(run.id, viewer)


def _answers_the_pause(context: RequestContext, run: Run, decisions: list[DecisionRequest]) -> bool:
    """False for what can only be an answer to an earlier pause."""
    pending = {call.id: call for call in run.pending}
    if sorted(pending) == sorted(decision.id for decision in decisions):
        for decision in decisions:
            _check(context, decision, pending[decision.id])
            if decision.input is not None:
                check_edit(next(held for held in run.held_calls if held.id == decision.id), decision.input)
        return True
    given = {decision.id for decision in decisions}
    if pending and (given & pending.keys() or given.isdisjoint(one.id for one in run.decisions)):
        raise Problem("invalid_request", f"Send one decision for each pending call: {', '.join(pending)}.")
    return False


def _check(context: RequestContext, decision: DecisionRequest, call: PendingCall) -> None:
    if call.approver == "backend" and not context.caller.is_backend:
        raise Problem("forbidden", f"Only an API key may answer the call {call.id}.")
    if decision.approve is (True if call.needs == "result" else None):
        raise Problem(
            "invalid_request", f"The call {call.id} needs {'a result' if call.needs == 'result' else 'approve'}."
        )


def _decided(run: Run, decision: DecisionRequest) -> Decided:
    if decision.approve is not None:
        return Decided(run.id, decision.id, decision.approve, decision.reason, input=decision.input)
    result = decision.result if isinstance(decision.result, str) else jsontext.dumps(decision.result)
    return Decided(run.id, decision.id, True, result=result)
