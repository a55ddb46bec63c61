"""The JSON that the API answers with. The gateway writes these, and the client reads them."""

from datetime import UTC, datetime
from typing import Any, Generic, Literal, Self, TypeVar

import msgspec
from msgspec import Struct

from regie.store.records import AgentInfo, Run, Thread, ToolInfo
from regie.wire.events import Error, PendingCall, Usage
from regie.wire.history import Block
from regie.wire.reasons import Reason
from regie.wire.states import Status

T = TypeVar("T")


def moment(milliseconds: float) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


class Page(Struct, Generic[T]):
    """Pass `next_cursor` as `cursor` for more. There is more exactly when it is not null."""

    data: list[T]
    next_cursor: str | None = None


class DecisionView(Struct):
    """Who answered a pending call: the API key's id, and the user if there was one."""

    id: str
    approve: bool
    key: str
    user: str | None
    at: datetime


class RunView(Struct, kw_only=True):
    """`text` is that of the turns that have ended."""

    id: str
    thread_id: str | None
    agent: str
    tenant: str
    user: str | None
    status: Status
    stop_reason: str | None
    text: str
    output: Any
    usage: Usage
    error: Error | None
    pending: list[PendingCall]
    decisions: list[DecisionView]
    background: bool
    metadata: dict[str, Any]
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None

    @classmethod
    def of(cls, run: Run) -> Self:
        return cls(
            id=run.id,
            thread_id=run.thread_id,
            agent=run.agent,
            tenant=run.tenant,
            user=run.user,
            status=run.status,
            stop_reason=run.stop_reason,
            text=run.text,
            output=msgspec.json.decode(run.output_json),
            usage=run.usage,
            error=Error(run.error, Reason(run.error).message) if run.error else None,
            pending=run.pending,
            decisions=[DecisionView(one.id, one.approve, one.key, one.user, moment(one.at)) for one in run.decisions],
            background=run.background,
            metadata=run.metadata,
            created_at=moment(run.created_us / 1000),
            started_at=moment(run.started) if run.started else None,
            ended_at=moment(run.ended) if run.ended else None,
        )


class MessageView(Struct):
    """A run's input, or all that it answered.

    An answer's `content` has blocks of the types `text`, `thinking`, `tool_use`, `tool_result` and `result`,
    with the fields of the events of those names. `partial` marks an answer that was cut short.
    """

    role: Literal["user", "assistant"]
    run_id: str
    content: list[Block]
    text: str = ""
    partial: bool = False
    label: str | None = None


class ThreadSummary(Struct):
    id: str
    agent: str
    title: str
    created_at: datetime
    updated_at: datetime

    @classmethod
    def of(cls, thread: Thread, **more: Any) -> Self:
        times = moment(thread.created_us / 1000), moment(thread.updated_us / 1000)
        return cls(thread.id, thread.agent, thread.title, *times, **more)


class ThreadView(ThreadSummary):
    messages: list[MessageView]
    active_run: RunView | None


class AgentView(Struct):
    """`served`: a worker for it is alive. `scripted`: the scripted model stands in for Claude."""

    name: str
    description: str
    model: str
    tools: list[ToolInfo]
    output_schema: dict[str, Any] | None
    allow_system: bool
    scripted: bool
    served: bool

    @classmethod
    def of(cls, agent: AgentInfo, *, served: bool) -> Self:
        return cls(
            name=agent.name,
            description=agent.description,
            model=agent.model,
            tools=agent.tools,
            output_schema=agent.output_schema,
            allow_system=agent.allow_system,
            scripted=agent.scripted,
            served=served,
        )


class ProblemView(Struct, omit_defaults=True):
    """An RFC 9457 problem. `code` is stable; `limit` comes with `limit_exceeded`."""

    status: int
    code: str
    title: str
    detail: str
    limit: str | None = None
    retry_after: int | None = None
