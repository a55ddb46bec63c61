"""Every Redis key and channel, spelled once. The Lua scripts are given these as `KEY` and `SCOPE`.

A name that a caller chose (a user, a thread, an idempotency key) enters a key only as a digest.
"""

import hashlib
from dataclasses import dataclass

import msgspec


def digest(*parts: object) -> str:
    """Different parts give different digests, whatever characters they hold."""
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:32]


@dataclass(frozen=True)
class Pattern:
    stem: str

    def __call__(self, *parts: str | int) -> str:
        return ":".join((self.stem, *map(str, parts)))


class Scope:
    """A set of runs that is counted, limited or listed together."""

    fleet = Pattern("fleet")
    tenant = Pattern("tenant")  # (tenant)
    owner = Pattern("owner")  # (digest of tenant and user)
    agent = Pattern("agent")  # (agent)


class Keys:
    def __init__(self, prefix: str) -> None:
        def key(name: str) -> Pattern:
            return Pattern(f"{prefix}:{name}")

        self.format = key("format")  # string: the version of all that follows

        # Runs
        self.run = key("run")  # (run) hash: its record
        self.input = key("input")  # (run) list: its question, until it starts
        self.log = key("log")  # (run) stream: frames, under the number of the last in each entry
        self.text = key("text")  # (run) string: the text of its finished turns
        self.timeline = key("timeline")  # (run) list: what happened when, for operators
        self.runs = key("runs")  # (scope[, status]) sorted set: runs by creation
        self.alarms = key("alarms")  # sorted set: runs by their next deadline
        self.idempotency = key("idempotency")  # (digest) string: a run and its request's digest

        # Threads
        self.thread = key("thread")  # (thread) hash: its record
        self.history = key("history")  # (thread, or run without one) list: entries
        self.line = key("line")  # (thread) list: its unended runs, the active one first
        self.thread_runs = key("thread-runs")  # (thread) sorted set: all its runs by creation
        self.offsets = key("offsets")  # (thread) hash: where in the history each run begins
        self.threads = key("threads")  # (scope) sorted set: threads by last use

        # The queue
        self.job = key("job")  # (run) string: its arq job
        self.tries = key("tries")  # (run) string: arq's count of starts
        self.lane = key("lane")  # (agent, priority, tenant) sorted set: runs by creation
        self.rota = key("rota")  # (agent, priority) sorted set: tenants by when they were last served
        self.parked = key("parked")  # (scope) sorted set: runs held back by their user's limit
        self.backlog = key("backlog")  # (agent) sorted set: runs by when they began to wait
        self.wake = key("wake")  # (agent or worker) list: tokens that idle workers block on
        self.leases = key("leases")  # sorted set: running runs by when their lease lapses
        self.claimed = key("claimed")  # (lease) string: what that claim took, should its reply be lost
        self.paused = key("paused")  # set: scopes that an operator has paused
        self.backoff = key("backoff")  # (model) string: exists while the provider wants a rest

        # Processes
        self.processes = key("processes")  # hash: what each gateway and worker last said of itself
        self.alive = key("alive")  # sorted set: processes by when their lease lapses
        self.channel = key("channel")  # (process) pub/sub: frames for a gateway, revocations for a worker
        self.viewers = key("viewers")  # (gateway) hash: its viewers' runs and scopes
        self.audience = key("audience")  # (run) hash: viewers per gateway
        self.agents = key("agents")  # hash: the catalogue
        self.agents_seen = key("agents-seen")  # sorted set: agents by when a worker last served them
        self.pulse = key("pulse")  # string: when anyone last swept
        self.calm = key("calm")  # string: exists while processes find their way back after an outage

        # Callers and money
        self.api_keys = key("api-keys")  # hash: keys by id, with hashed secrets
        self.token = key("token")  # (hash of token) string: what a user token grants
        self.tokens = key("tokens")  # (scope) sorted set: a user's tokens by expiry
        self.tenants = key("tenants")  # set: names
        self.tenant = key("tenant")  # (tenant) hash: limits that differ from the defaults
        self.served = key("served")  # hash: when each tenant last had a run started
        self.recent = key("recent")  # (scope) sorted set: runs admitted in the last minute
        self.streams = key("streams")  # (scope) set: open viewers
        self.ledger = key("ledger")  # (day, scope) hash: nanodollars spent and reserved
        self.usage = key("usage")  # (day, scope) hash: counts by owner and key
        self.user_names = key("user-names")  # (tenant) hash: users by owner digest

        # Metrics
        self.totals = key("totals")  # hash: counters since the store was made
        self.minute = key("minute")  # (minute) hash: the same counters for one minute
