"""A call of a sub-agent: the child run that it starts, and the result that comes back."""

from typing import Any

from regie import Agent, ToolError
from regie.live.keys import new_run_id
from regie.live.records import NANO, Brief, NewRun, Run
from regie.runtime import tracing
from regie.wire import jsontext
from regie.wire.events import RunStarted
from regie.wire.history import Decided, Exchange, Question, ToolCall, moments, text_block
from regie.wire.states import Status
from regie_worker.loop.attempt import Attempt
from regie_worker.loop.hooks import AgentHooks

_AT_ONCE, IN_ALL = 16, 64
"""The children of one run."""
_LEAST_SHARE = NANO // 4


def child_of(attempt: Attempt, call: ToolCall, agent: Agent, task: str) -> NewRun:
    """A run with its parent's owner and claims, in its parent's partition."""
    parent, root_call = attempt.run, attempt.brief.root_call or (call.id, call.name)
    brief = Brief(attempt.brief.claims, None, attempt.brief.request_id, tracing.traceparent(), root_call=root_call)
    hooks = AgentHooks(agent.hooks)
    run = Run(
        id=new_run_id(None)[:-2] + parent.id[-2:],
        tenant=parent.tenant,
        owner=parent.owner,
        user=parent.user,
        key=parent.key,
        agent=agent.name,
        parent=parent.id,
        root=parent.root or parent.id,
        call=call.id,
        background=parent.background,
        economy=parent.economy,
        unscreened=hooks.has("on_input"),
        tells_pause=hooks.has("on_pause"),
        tells_end=hooks.has("on_end"),
        brief_json=jsontext.dumps(brief),
        metadata_json=parent.metadata_json,
        status=Status.QUEUED,
    )
    question = Question(run.id, [text_block(task)])
    return NewRun(
        run=run, question_json=jsontext.dumps(question), first_event=RunStarted(run.id, None, agent.name).encode()
    )


def at_once(attempt: Attempt) -> int:
    """How many children a round may have. They share what is left of the run's cap, and each needs room for a call."""
    cap = attempt.max_cost
    return _AT_ONCE if cap is None else max(min((cap - attempt.run.cost) // _LEAST_SHARE, _AT_ONCE), 1)


def started_so_far(attempt: Attempt) -> int:
    tools, exchanges = attempt.definition.tools, list(moments(attempt.history.own_entries))
    calls = (call for one in exchanges if isinstance(one, Exchange) for call in one.calls.values() if call.started)
    return sum(call.name in tools and bool(tools[call.name].agent) for call in calls)


def result_of(agent: Agent, report: Decided) -> Any:
    """What the child answered, as a tool would return it. Raises ToolError if it gave no answer."""
    assert report.result is not None
    if report.is_error:
        raise ToolError(report.result)
    return jsontext.loads(report.result) if agent.output else report.result
