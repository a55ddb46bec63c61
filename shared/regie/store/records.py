"""What the store holds, as Python sees it. Times are milliseconds on Redis's clock, unless they say otherwise."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import msgspec
from msgspec import Struct

from regie.store.keys import Scope, digest
from regie.wire.events import PendingCall, Usage
from regie.wire.states import Status

NANO = 10**9
"""Money is counted in whole nanodollars."""
USAGE_DAYS = 92
BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)
"""The upper bounds, in seconds, of every histogram."""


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
    user_runs_per_minute: int = 60
    user_max_running: int = 5
    user_max_queued: int = 20
    user_max_streams: int = 20
    user_daily_budget_usd: float = 20


class Brief(Struct, frozen=True, omit_defaults=True):
    """What the worker needs from the request, beside its input. It is dropped when the run ends."""

    claims: dict[str, Any] = {}
    system: str | None = None
    request_id: str | None = None
    traceparent: str | None = None


class Tokens(Struct, frozen=True):
    """A model call's token counts, and its cost in nanodollars."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0
    cost: int = 0


class Held(Struct, frozen=True):
    """A pending call as it is stored. Lua reads `id` and `backend`, and never re-encodes `call`."""

    id: str
    backend: bool
    call: str


class Decision(Struct, frozen=True):
    """Who answered a pending call."""

    id: str
    approve: bool
    at: int
    key: str
    user: str | None = None


class Run(Tokens, frozen=True, kw_only=True):
    """A run's record, with what it has used so far. Fields that end in `_json` hold JSON text."""

    id: str
    tenant: str
    owner: str
    agent: str
    key: str
    status: Status
    created_us: int
    history: str
    """The name of its history: its thread's or, with no thread, its own."""
    user: str | None = None
    thread_id: str | None = None
    background: bool = False
    seq: int = 0
    """The number of its last event."""
    writes: int = 0
    """How many writes its workers have made."""
    lease: str | None = None
    suspect: bool = False
    retries: int = 0
    enqueued: int | None = None
    started: int | None = None
    ended: int | None = None
    stop_reason: str | None = None
    error: str | None = None
    estimated: bool = False
    text: str = ""
    only_entry_json: str | None = None
    """A claim brings along a history that is one short question, which spares the worker a read."""
    brief_json: str = "{}"
    metadata_json: str = "{}"
    output_json: str = "null"
    pending_json: str = "[]"
    decisions_json: str = "[]"

    @property
    def brief(self) -> Brief:
        return msgspec.json.decode(self.brief_json, type=Brief)

    @property
    def metadata(self) -> dict[str, Any]:
        return msgspec.json.decode(self.metadata_json, type=dict[str, Any])

    @property
    def pending(self) -> list[PendingCall]:
        held = msgspec.json.decode(self.pending_json, type=list[Held])
        return [msgspec.json.decode(one.call, type=PendingCall) for one in held]

    @property
    def decisions(self) -> list[Decision]:
        return msgspec.json.decode(self.decisions_json, type=list[Decision])

    @property
    def usage(self) -> Usage:
        return usage_of(self, estimated=self.estimated)


def usage_of(tokens: Tokens, *, estimated: bool = False) -> Usage:
    return Usage(
        tokens.input_tokens,
        tokens.output_tokens,
        tokens.cache_creation_input_tokens,
        tokens.cache_read_input_tokens,
        tokens.cost / NANO,
        estimated,
    )


class Thread(Struct, frozen=True):
    id: str
    agent: str
    title: str
    created_us: int
    updated_us: int


class ToolInfo(Struct, frozen=True):
    name: str
    confirm: bool
    client: bool


class AgentInfo(Struct, frozen=True):
    """An agent as the gateway knows it: nothing of its prompt."""

    name: str
    description: str
    model: str
    tools: list[ToolInfo]
    output_schema: dict[str, Any] | None
    allow_system: bool
    disconnect_grace: float | None
    least_reservation: int
    scripted: bool
    """Whether the scripted model stands in for Claude."""


class Process(Struct, frozen=True):
    """What a gateway or worker last said of itself."""

    id: str
    role: Literal["gateway", "worker"]
    host: str
    pid: int
    agents: list[str] = []
    slots: int = 0
    used: int = 0
    """A worker's runs, or a gateway's viewers."""
    draining: bool = False
    loop_lag: float = 0
    """The longest delay of its event loop in the last few seconds, in seconds."""


class Refusal(Struct, frozen=True):
    """A script's no. For `limit_exceeded`, `limit` names the limit and `retry_after` is in seconds."""

    code: str
    limit: str | None = None
    retry_after: int | None = None


class RefusedError(Exception):
    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal.code)
        self.refusal = refusal
