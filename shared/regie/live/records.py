"""Runs, owners and limits, as Python and Lua both see them.

Times are milliseconds on Redis's clock, or microseconds if their name ends in `_us`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET, Struct

from regie.live.keys import Scope
from regie.wire.digests import digest
from regie.wire.events import Error, PendingCall, Usage
from regie.wire.reasons import Reason
from regie.wire.states import Status
from regie.wire.views import DecisionView, Feedback, RunView, moment

NANO = 10**9
"""Money is counted in whole nanodollars."""
DAY_MS = 86_400_000
BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)
"""The upper bounds, in seconds, of every histogram."""
TOKEN_COUNTS = ("input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
LOST_EVENTS = 1_000_000
"""How many numbers a run skips when Redis has forgotten events of it, so that its last ones are new to every viewer."""


@dataclass(frozen=True)
class Owner:
    tenant: str
    user: str | None = None

    @cached_property
    def id(self) -> str:
        return digest(self.tenant, self.user)

    @property
    def scope(self) -> str:
        """The runs within its reach: a user's own or, with no user, all of the tenant's."""
        return Scope.tenant(self.tenant) if self.user is None else Scope.owner(self.id)

    def name(self, chosen: str) -> str:
        """A name of the owner's choosing, made unique among all owners."""
        return digest(self.id, chosen)


class Limits(Struct, frozen=True):
    """A tenant's limits, and those of each of its users."""

    runs_per_minute: int = 3000
    max_running: int = 500
    max_queued: int = 5000
    max_streams: int = 5000
    daily_budget_usd: float = 200
    max_stored_mb: float = 100_000
    user_runs_per_minute: int = 60
    user_max_running: int = 5
    user_max_queued: int = 20
    user_max_streams: int = 20
    user_daily_budget_usd: float = 20
    user_max_stored_mb: float = 500


class Brief(Struct, frozen=True, omit_defaults=True):
    """What the worker needs from the request, beside its input. It is dropped when the run ends."""

    claims: dict[str, Any] = {}
    system: str | None = None
    request_id: str | None = None
    traceparent: str | None = None
    max_cost_usd: float | None = None
    root_call: tuple[str, str] | None = None
    """For a sub-agent: the id and the name of the root run's call that it works for."""


class Tokens(Struct, frozen=True):
    """A model call's token counts, and its cost in nanodollars."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0
    cost: int = 0

    def as_usage(self, *, estimated: bool = False) -> Usage:
        counts = {name: getattr(self, name) for name in TOKEN_COUNTS}
        return Usage(**counts, cost_usd=self.cost / NANO, estimated=estimated)


class HeldCall(Struct, frozen=True):
    """A pending call as it is stored. `call` is its JSON, which Lua thus never has to encode again."""

    id: str
    backend: bool
    call: str
    tool: str | None = None
    run: str | None = None
    """The sub-agent's run that made it, if any did."""
    schema_json: str | None = None
    """What an approver's edit of its input has to meet."""


class DecisionRecord(Struct, frozen=True, omit_defaults=True):
    """Who answered a pending call. `answer` is a digest of all that they sent, and `after` the pause's last event."""

    id: str
    approve: bool
    key: str
    user: str | None = None
    tool: str | None = None
    at: int = 0
    answer: str | None = None
    after: int | None = None
    by: str | None = None
    reason: str | None = None
    input_json: str | None = None
    for_sub_agent: bool = False

    def view(self) -> DecisionView:
        edited = msgspec.json.decode(self.input_json or "null")
        return DecisionView(self.id, self.approve, self.key, self.user, moment(self.at), self.by, self.reason, edited)


class Crashes(Struct, frozen=True):
    """The workers that died while a run was doing one thing, since it last came through that."""

    count: int = 0
    crowd: int | None = None
    """How many runs were on trial together at the last."""
    alone: int = 0
    """How many died while it was on trial alone."""


class Milestone(NamedTuple):
    """One line of a run's timeline."""

    at: int
    what: str
    detail: str


class Run(Tokens, frozen=True, kw_only=True, omit_defaults=True):
    """A run's record, with the tokens that it has used so far. Lua may store these fields, and no others.

    Fields that end in `_json` hold JSON text.
    """

    # From its admission
    id: str
    tenant: str
    owner: str
    user: str | None = None
    key: str
    agent: str
    thread_id: str | None = None
    """The caller's name for its thread."""
    thread: str | None = None
    """That name made unique among all owners."""
    title: str = ""
    """What its thread is called, if this run begins it."""
    rewind_us: int | None = None
    """The runs created from then on leave its thread's history, once it `has_rewound`."""
    store: bool = False
    """Whether its input is kept, though it may have no thread."""
    background: bool = False
    batch: str | None = None
    economy: bool = False
    """Its model calls go through the provider's Message Batches."""
    grace: int | None = None
    brief_json: str = "{}"
    metadata_json: str = "{}"
    unscreened: bool = False
    """Its message has yet to pass the agent's `on_input`, and is not kept unless it does."""
    tells_pause: bool = False
    tells_end: bool = False
    """Whether its agent has `on_pause`, and `on_end`. Its brief then stays until its end is archived."""

    # Among sub-agents
    parent: str | None = None
    root: str | None = None
    call: str | None = None
    """The parent's call that it answers."""
    max_cost: int | None = None
    """Its share of its parent's cap."""
    children: str | None = None

    # Where it stands
    status: Status
    created_us: int = 0
    started: int | None = None
    ended: int | None = None
    seq: int = 0
    """The number of its last event."""
    entry_bytes: int = 0
    outbox_id: str | None = None
    deadline: int | None = None
    """When it has been in its present status for too long."""
    counts_as: str | None = None
    """Set if its limits do not count it under its status."""
    steered: bool = False
    retries: int = 0
    pending_json: str = "[]"
    decisions_json: str = "[]"

    # In the queue
    priority: str | None = None
    enqueued: int | None = None
    wait_until: int | None = None
    held: str | None = None
    needs: int | None = None
    """The reservation that it waits for."""
    grant: int | None = None
    """What is set aside for its next call, on `grant_day`."""
    grant_day: int | None = None
    crashes_json: str = "{}"

    # On a worker
    worker: str | None = None
    lease: str | None = None
    claimed: int | None = None
    ran: int = 0
    """How long it was on earlier workers."""
    writes: int = 0
    """How many writes its workers have made. The last one's verdict is kept, for its repeat."""
    verdict: str | None = None
    verdict_detail: str | None = None
    turn_json: str | None = None
    answering: bool = False
    charges: str | None = None
    """What a crash would count against, separated by spaces."""
    trial: int | None = None
    """How many runs are on trial together, if it is among them."""
    paced: int | None = None
    """The input tokens that its claim counts on, of the provider's limits."""

    # While its model call is in a provider's batch
    deferred: str | None = None
    """The call's id, until its turn is closed."""
    sent: bool = False
    away: bool = False
    """The answer has yet to come."""

    # Its viewers
    gateways: str | None = None
    cancel_at: int | None = None
    """The end of its grace, while it has no viewer."""
    hold_until: int | None = None
    """No grace ends before this, since a viewer is moving to another gateway."""

    detached: bool = False
    """It needs no viewer, since someone other than its user answered its pause."""
    approved: bool = False
    """It has a call that was approved and has not ended, which runs whoever leaves."""

    # Its outcome
    stop_reason: str | None = None
    error: str | None = None
    error_message: str | None = None
    """Set if it is not the reason's usual one."""
    lacked: int | None = None
    """For a batch's item: the reservation that a daily budget had no room for."""
    next_run: str | None = None
    """The run begun by a steering message that came too late for it."""
    estimated: bool = False
    output_json: str = "null"
    feedback_json: str | None = None
    text: str = ""
    """The text of its finished turns. In Redis it has a key of its own."""

    @property
    def has_rewound(self) -> bool:
        """Whether its rewind holds: it has started, and its message has passed `on_input`."""
        return bool(self.rewind_us and self.started) and not self.unscreened

    @property
    def brief(self) -> Brief:
        return msgspec.json.decode(self.brief_json, type=Brief)

    @property
    def metadata(self) -> dict[str, Any]:
        return msgspec.json.decode(self.metadata_json, type=dict[str, Any])

    @property
    def pending(self) -> list[PendingCall]:
        return [msgspec.json.decode(one.call, type=PendingCall) for one in self.held_calls]

    @property
    def held_calls(self) -> list[HeldCall]:
        return msgspec.json.decode(self.pending_json, type=list[HeldCall])

    @property
    def decisions(self) -> list[DecisionRecord]:
        return msgspec.json.decode(self.decisions_json, type=list[DecisionRecord])

    @property
    def crashes(self) -> dict[str, Crashes]:
        return msgspec.json.decode(self.crashes_json, type=dict[str, Crashes])

    def in_us(self, milliseconds: int) -> int:
        """A time of this run in microseconds. In the millisecond of its creation, it does not come before that."""
        return max(milliseconds * 1000, min(self.created_us, milliseconds * 1000 + 999))

    def view(self) -> RunView:
        return RunView(
            id=self.id,
            thread_id=self.thread_id,
            parent_id=self.parent,
            agent=self.agent,
            tenant=self.tenant,
            user=self.user,
            status=self.status,
            stop_reason=self.stop_reason,
            text=self.text,
            output=msgspec.json.decode(self.output_json),
            usage=self.as_usage(estimated=self.estimated),
            error=Error(self.error, self.error_message or Reason.explain(self.error)) if self.error else None,
            pending=self.pending,
            decisions=[one.view() for one in self.decisions],
            background=self.background or self.detached,
            metadata=self.metadata,
            created_at=moment(self.created_us / 1000),
            started_at=moment(self.started) if self.started else None,
            ended_at=moment(self.ended) if self.ended else None,
            batch_id=self.batch or UNSET,
            feedback=msgspec.json.decode(self.feedback_json, type=Feedback) if self.feedback_json else None,
            next_run_id=self.next_run or UNSET,
        )


class NewRun(Struct, kw_only=True):
    run: Run
    question_json: str
    first_event: str


class Refusal(Struct, frozen=True):
    """A reason to turn a request down. For `limit_exceeded`, `limit` names the limit; `retry_after` is in seconds."""

    code: str
    limit: str | None = None
    retry_after: int | None = None


class RefusedError(Exception):
    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal.code)
        self.refusal = refusal
