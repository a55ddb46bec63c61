"""Every kind of Redis key and channel. The Lua scripts name theirs by these attributes, and are checked against them.

A key is `<prefix>:{<partition>}:<kind>:<parts>`. The braces are a hash tag, so all of a partition lies in one slot of
a Redis Cluster, where a script stays atomic. A lone Redis has one partition. A name that a caller chose (a user, a
thread, an idempotency key) enters a key only as a digest.
"""

import secrets
from dataclasses import dataclass

from regie.wire.digests import digest


@dataclass(frozen=True)
class Pattern:
    stem: str

    def __call__(self, *parts: str | int) -> str:
        return ":".join((self.stem, *map(str, parts)))


class Scope:
    """A set of runs that is counted or limited together."""

    fleet = Pattern("fleet")
    tenant = Pattern("tenant")  # (tenant)
    owner = Pattern("owner")  # (digest of tenant and user)
    agent = Pattern("agent")  # (agent)


def new_run_id(group: str | None) -> str:
    """An id whose last byte names its partition, modulo their number. Runs of one `group` share that byte."""
    return f"run_{secrets.token_hex(11)}{digest(group)[:2] if group else secrets.token_hex(1)}"


class Keys:
    def __init__(self, prefix: str, partition: int = 0) -> None:
        def key(kind: str) -> Pattern:
            return Pattern(f"{prefix}:{{{partition}}}:{kind}")

        # These two stand outside the partitions, where every release looks for them.
        self.format = f"{prefix}:format"  # string: the version of all that follows
        self.migration = f"{prefix}:migration"  # string: exists until `regie migrate` has finished

        # Copied from the database
        self.fleet = key("fleet")  # hash: the database's id, the epoch, the policy's version, the fleet's settings
        self.limits = key("limits")  # hash: by tenant, the limits that differ from the defaults
        self.paused = key("paused")  # set: scopes that an operator has paused
        self.credential = key("credential")  # (key's id or token's hash) string: for while the database is away

        # Runs
        self.run = key("run")  # (run) hash: its record
        self.entries = key("entries")  # (run) list: its part of the history, from its question on
        self.log = key("log")  # (run) stream: frames, under the number of the last in each entry
        self.text = key("text")  # (run) string: the text of its finished turns
        self.draft = key("draft")  # (run) string: the text of its open turn, but for the last few seconds
        self.inbox = key("inbox")  # (run) list: steering messages that it has yet to take
        self.family = key("family")  # (run) list: its children, and theirs
        self.timeline = key("timeline")  # (run) list: what happened when, for operators
        self.pauses = key("pauses")  # (run) hash: how it stood at each pause that is in the outbox, by the item's id
        self.active = key("active")  # (scope, status) set: runs that have not ended
        self.alarms = key("alarms")  # sorted set: runs by their next deadline
        self.idempotency = key("idempotency")  # (digest) string: a run and its request's digest
        self.outbox = key("outbox")  # stream: changed runs and their bills, until the database has them

        # Threads that are in use
        self.thread = key("thread")  # (thread) hash: its agent, and when its last run was created
        self.line = key("line")  # (thread) list: its unended runs, the active one first
        self.unarchived = key("unarchived")  # (thread) sorted set: its started runs whose end is not archived

        # The queue
        self.lane = key("lane")  # (agent, priority, tenant) sorted set: runs by creation
        self.rota = key("rota")  # (agent, priority) sorted set: tenants by when they were last served
        self.served = key("served")  # hash: when each tenant last had a run started
        self.benched = key("benched")  # (tenant) set: the rotas that it has left while it may start no run
        self.held = key("held")  # (line) sorted set: runs that a user's limit, a budget or the provider holds back
        self.parked = key("parked")  # (owner) set: the agents whose runs their limit holds back
        self.backlog = key("backlog")  # (agent) sorted set: runs by when they began to wait
        self.wake = key("wake")  # (agent or worker) list: tokens that idle workers block on
        self.leases = key("leases")  # sorted set: running runs by when their lease lapses
        self.claimed = key("claimed")  # (lease) string: what that claim took, should its reply be lost
        self.chores = key("chores")  # sorted set: work for the sweep, by when it is due
        self.dropped = key("dropped")  # set: runs whose records were found missing, until a process has logged them

        # The provider
        self.backoff = key("backoff")  # (pause) string: exists while that pause lasts
        self.failing = key("failing")  # (pause) set: who has failed under it; (model) string: someone has, lately
        self.headroom = key("headroom")  # (model) string: what is left of its rate limits
        self.paced = key("paced")  # (agent) string: the model for whose headroom its background runs wait

        # Processes
        self.processes = key("processes")  # hash: what each gateway and worker last said of itself
        self.alive = key("alive")  # sorted set: processes by when their lease lapses
        self.channel = key("channel")  # (process) pub/sub: frames for a gateway, revocations for a worker
        self.viewers = key("viewers")  # (gateway) hash: its viewers' runs and scopes
        self.audience = key("audience")  # (run or thread) hash: viewers per gateway
        self.agents = key("agents")  # hash: the catalogue
        self.agents_seen = key("agents_seen")  # sorted set: agents by when a worker last served them
        self.last_sweep = key("last_sweep")  # string: when anyone last swept
        self.reconnecting = key("reconnecting")  # string: exists while processes find their way back after an outage
        self.duty = key("duty")  # (name) string: exists while some process has just done that duty

        # Limits and money
        self.recent = key("recent")  # (scope) sorted set: runs admitted in the last minute
        self.requests = key("requests")  # (owner, kind) string: a browser's requests that started no run, for a minute
        self.streams = key("streams")  # (scope) set: open viewers
        self.ledger = key("ledger")  # (day, scope) hash: nanodollars spent and reserved

        # Metrics
        self.totals = key("totals")  # hash: counters since this Redis was set up
        self.minute = key("minute")  # (minute) hash: the same counters for one minute

        self.declared = (self.fleet(), key("absent")())
        """What every script declares. They place it in the partition's slot. The second never exists, so that a
        Cluster which is moving the slot turns the script away before it has written anything."""
