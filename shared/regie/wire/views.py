"""The JSON that the API answers with. The gateway writes these, and the client reads them."""

from datetime import UTC, date, datetime
from typing import Any, Generic, Literal, TypeVar

from msgspec import UNSET, Struct, UnsetType

from regie.wire.events import Error, Omitted, PendingCall, Queued, Usage
from regie.wire.history import Block
from regie.wire.states import Status

T = TypeVar("T")


def moment(milliseconds: float) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


class Page(Struct, Generic[T]):
    """Pass `next_cursor` as `cursor` for more. There is more exactly when it is not null."""

    data: list[T]
    next_cursor: str | None = None


class DecisionView(Struct):
    """Who answered a pending call: the API key's id, the user if there was one, and the name that the key gave.

    `input` is set if they edited the call's arguments.
    """

    id: str
    approve: bool
    key: str
    user: str | None
    at: datetime
    by: str | None = None
    reason: str | None = None
    input: dict[str, Any] | None = None


class Feedback(Struct):
    score: int | float
    comment: str | None = None


class RunView(Struct, kw_only=True):
    """`text` is that of the turns that have ended.

    A run that is read by its id also has `input`, if it has `store`, and `queued`, while it waits.
    """

    id: str
    thread_id: str | None
    parent_id: str | None = None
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
    feedback: Feedback | None = None
    input: list[Block] | UnsetType = UNSET
    queued: Queued | UnsetType = UNSET
    batch_id: str | UnsetType = UNSET
    next_run_id: str | UnsetType = UNSET


class ResultView(RunView, kw_only=True):
    """The run of a batch's `item`. Pass `cursor` to get the results after it."""

    item: str
    cursor: str


class BatchView(Struct, kw_only=True):
    """`counts` has its items by their runs' status, and `usage` is that of all its runs that have ended.

    `held_by` names what keeps it from starting runs, such as a budget that is spent.
    """

    id: str
    agent: str
    user: str | None
    economy: bool
    status: Literal["draft", "running", "ended"]
    held_by: str | None
    total: int
    counts: dict[Status, int]
    usage: Usage
    created_at: datetime
    ended_at: datetime | None


class MessageView(Struct):
    """A run's input, or all that it answered.

    An answer's `content` has blocks of the types `text`, `thinking`, `tool_use`, `tool_result`, `file` and `result`,
    with the fields of the events of those names. `partial` marks an answer that was cut short. On a run's input,
    `omitted` has what the model is no longer sent since that run.
    """

    role: Literal["user", "assistant"]
    run_id: str
    content: list[Block]
    text: str = ""
    partial: bool = False
    label: str | None = None
    omitted: list[Omitted] = []


class ThreadSummary(Struct):
    id: str
    agent: str
    title: str
    created_at: datetime
    updated_at: datetime
    user: str | None = None


class ThreadView(ThreadSummary, kw_only=True):
    """With a `limit`, `messages` has the newest ones, and `next_cursor` leads to those before them."""

    messages: list[MessageView]
    active_run: RunView | None
    next_cursor: str | None = None


class FileView(Struct):
    """`size` is in bytes."""

    id: str
    name: str
    media_type: str
    size: int


class MemoryView(Struct):
    """A file that an agent keeps for an owner. `size` is in bytes."""

    agent: str
    path: str
    size: int
    updated_at: datetime
    content: str


class ToolInfo(Struct, frozen=True):
    name: str
    confirm: bool
    client: bool


class AgentView(Struct):
    """`served`: a worker for it is alive. `scripted`: the scripted model stands in for Claude."""

    name: str
    description: str
    model: str
    tools: list[ToolInfo]
    output_schema: dict[str, Any] | None
    allow_system: bool | Literal["users"]
    scripted: bool
    served: bool


class UsageRowView(Struct, gc=False):
    """`user` is null for runs without one, and for users who have been erased."""

    day: date
    user: str | None
    key: str
    runs: int
    usage: Usage


class Standing(Struct):
    """How much of each limit is in use."""

    runs_last_minute: int
    running: int
    queued: int
    streams: int
    spent_usd: float
    reserved_usd: float
    stored_mb: float = 0


class UsageView(Struct):
    """`limits` are those that apply to the caller; `now` is how much of each is in use; `total` covers all pages."""

    limits: dict[str, float]
    now: Standing
    total: Usage
    data: list[UsageRowView]
    next_cursor: str | None


class ProblemView(Struct, omit_defaults=True):
    """An RFC 9457 problem. `code` is stable; `limit` comes with `limit_exceeded`."""

    status: int
    code: str
    title: str
    detail: str
    limit: str | None = None
    retry_after: int | None = None


class TickView(Struct):
    """The time that a tick was for, and the run that it started or why it was refused."""

    at: datetime
    run_id: str | None = None
    error: ProblemView | None = None


PausedReason = Literal["requested", "key_revoked"]


class ScheduleView(Struct, kw_only=True):
    """`key` is the id of the API key whose runs it starts. `refused_ticks` counts the ticks that never started one."""

    id: str
    agent: str
    input: str | list[Block]
    cron: str
    timezone: str
    thread_id: str | None
    metadata: dict[str, Any]
    user: str | None
    key: str
    status: Literal["active", "paused"]
    paused_reason: PausedReason | None
    next_run_at: datetime | None
    last_tick: TickView | None
    refused_ticks: int
    created_at: datetime
