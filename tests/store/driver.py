"""Calls the store's scripts one at a time, and reads back what they stored.

Only this file knows key names, stored fields and the Python store API. Tests see plain values: a run is its id,
and a scope is `("fleet",)`, `("agent", agent)`, `("tenant", tenant)` or `("user", tenant, user)`.
Nothing falls due by itself: times are far off until a test moves one into the past.
"""

import asyncio
import itertools
import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from redis import Redis
from regie.history import Question
from regie.reasons import Reason
from regie.states import Status
from regie.store.keys import Scope
from regie.store.records import NANO, Owner, Process, RefusedError, Tokens

from regie.settings import Settings
from regie.store import Store, fleet, leases, operations, runs, tenants, threads, viewers

_HOUR = 3600
_LONG_AGO = 1
_MODEL = "model"
_PENDING = json.dumps([{"id": "call", "backend": False, "call": "{}"}])
_FRAME = re.compile(r"id: \S+:(\d+)\nevent: (\w+)\ndata: (.*)\n\n")
_DUMP = """
local reads = {hash = {'HGETALL'}, set = {'SMEMBERS'}, list = {'LRANGE', 0, -1}, zset = {'ZRANGE', 0, -1},
  stream = {'XRANGE', '-', '+'}}
local dump = {}
for _, name in ipairs(redis.call('KEYS', '*')) do
  for _, stem in ipairs(ARGV) do
    if name == stem or string.sub(name, 1, #stem + 1) == stem .. ':' then
      local read = reads[redis.call('TYPE', name).ok]
      dump[#dump + 1] = {stem, string.sub(name, #stem + 2), redis.call(read[1], name, unpack(read, 2))}
      break
    end
  end
end
return cjson.encode(dump)
"""


class Refused(Exception):
    """`reason` is the limit that was exceeded, or else the refusal's code."""

    def __init__(self, reason):
        super().__init__(reason)
        self.reason = reason


class Viewer(NamedTuple):
    gateway: str
    id: str


class Event(NamedTuple):
    number: int
    name: str
    data: dict


class Page(NamedTuple):
    events: list[Event]
    last: int
    more: bool


class Turn(NamedTuple):
    reservation: int
    prompt_cost: int


@dataclass
class Lease:
    """A worker's hold on a run, with the number of the last write that it knows of."""

    run: str
    id: str
    writes: int


@dataclass
class Run:
    id: str
    tenant: str
    user: str | None
    agent: str
    thread: tuple | None
    """Tenant, user and the thread's id."""
    status: str
    background: bool
    priority: str | None
    lease: str | None
    worker: str | None
    seq: int
    writes: int
    cost: int
    turn: Turn | None
    in_grace: bool
    has_deadline: bool
    gateways: set[str]
    suspect: bool
    error: str | None
    stop_reason: str | None


@dataclass
class Snapshot:
    """All that the store holds of runs at one moment, less the times. Empty collections and zeros are left out."""

    runs: dict = field(default_factory=dict)
    logs: dict = field(default_factory=dict)  # run: events
    statuses: dict = field(default_factory=dict)  # (scope, status): runs that have not ended
    lines: dict = field(default_factory=dict)  # thread: runs, in order
    lanes: dict = field(default_factory=dict)  # (agent, priority, tenant): runs, in order
    rotas: dict = field(default_factory=dict)  # (agent, priority): tenants
    parked: dict = field(default_factory=dict)  # scope: runs
    backlogs: dict = field(default_factory=dict)  # agent: runs
    leased: set = field(default_factory=set)
    alarms: set = field(default_factory=set)
    seats: dict = field(default_factory=dict)  # viewer: run
    audiences: dict = field(default_factory=dict)  # (run, gateway): how many viewers
    streams: dict = field(default_factory=dict)  # scope: ids of viewers
    reserved: Counter = field(default_factory=Counter)  # scope: nanodollars
    spent: Counter = field(default_factory=Counter)  # scope: nanodollars


# The steps of a write


def say(text):
    return leases.Events([_text_frame(text)])


def open_turn(reservation=100, *, prompt_cost=10, output_price=0, max_tokens=1000):
    prompt = Tokens(input_tokens=1, cost=prompt_cost)
    return leases.OpenTurn(1, _MODEL, reservation, prompt, output_price, max_tokens)


def close_turn(cost):
    return leases.CloseTurn(tokens=Tokens(input_tokens=1, output_tokens=1, cost=cost), text="whole")


def drop_turn():
    """The model refused the call, which costs nothing."""
    return leases.CloseTurn(unbilled=True, reset=Reason.OVERLOADED)


def start_tool():
    return leases.StartCalls([leases.StartedCall("tool", "{}")])


def pause():
    return leases.Pause(_PENDING)


def hand_over():
    return leases.Requeue("handover")


def complete():
    return leases.Finish(Status.COMPLETED, stop_reason="end_turn")


def fail():
    return leases.Finish(Status.FAILED, error=Reason.REFUSAL)


class Driver:
    def __init__(self, url):
        self._loop = asyncio.new_event_loop()
        self._store = Store(Settings(redis_url=url, lease_seconds=_HOUR, queue_timeout=_HOUR))
        self._keys = self._store.keys
        self._redis = Redis.from_url(url, decode_responses=True)
        self.reset()

    def close(self):
        self._loop.run_until_complete(self._store.redis.aclose())
        self._loop.close()
        self._redis.close()

    def reset(self):
        self._redis.flushall()
        self._numbers = itertools.count(1)
        self._scopes = {Scope.fleet(): ("fleet",)}
        self._threads = {}
        self._last = None

    # Actions

    def repeat(self):
        """Makes the last call again, as a process does that lost the reply."""
        return self._call(self._last)

    def add_worker(self, worker, agents, slots):
        self._call(lambda: fleet.beat(self._store, Process(worker, "worker", "host", 1, list(agents), slots), []))

    def admit(self, tenant="acme", user=None, agent="a", *, thread=None, if_busy="enqueue", viewer=None, grace=True,
              idempotency_key=None, request="request"):  # fmt: skip
        """The run's id. With no viewer it is a background run."""
        owner, run = Owner(tenant, user), f"run_{next(self._numbers):04}"
        self._scopes |= {Scope.tenant(tenant): ("tenant", tenant), Scope.agent(agent): ("agent", agent)}
        self._scopes[Scope.owner(owner.id)] = ("user", tenant, user)
        if thread:
            self._threads[owner.name(thread)] = (tenant, user, thread)
        new = runs.NewRun(
            id=run,
            tenant=tenant,
            owner=owner.id,
            user=user,
            key="key",
            agent=agent,
            history=owner.name(thread) if thread else run,
            thread_id=thread,
            background=not viewer,
            grace=_HOUR * 1000 if grace else 0,
        )
        admission = runs.Admission(
            run=new,
            first_event="event: run\ndata: {}\n\n",
            title="title",
            if_busy=if_busy,
            backend=False,
            least_reservation=1,
            viewer=_seat(viewer),
            idempotency_key=idempotency_key and owner.name(idempotency_key),
            request_digest=request,
        )
        return self._call(lambda: runs.admit(self._store, admission, Question(run, [{"type": "text", "text": "?"}])))

    def claim(self, worker="w1", agents=("a", "b"), *, limit=100, has_suspect=False):
        """A lease for each run that the worker is given, in order."""
        models, lease = dict.fromkeys(agents, _MODEL), f"lease{next(self._numbers)}"
        wanted = leases.Claim(worker=worker, lease=lease, models=models, limit=limit, has_suspect=has_suspect)

        async def claim():
            return [Lease(run.id, run.lease, run.writes) for run in await leases.claim(self._store, wanted)]

        return self._call(claim)

    def write(self, lease, *steps, texts=(), number=None):
        """The verdict, if any. `texts` follow the steps. With no `number`, it is the lease's next write."""
        verdict = self.write_batch([(lease, number or lease.writes + 1, steps, texts)]).get(0)
        if not number and verdict != leases.LOST:
            lease.writes += 1
        return verdict

    def write_batch(self, writes):
        """Takes (lease, number, steps, texts) for each write, and returns the verdicts by place."""
        batch = [(held.run, held.id, n, list(map(_text_frame, texts)), steps) for held, n, steps, texts in writes]
        return self._call(lambda: leases.write(self._store, batch))

    def renew(self, held):
        """Those of the leases that are lost."""
        lost = self._call(lambda: leases.renew(self._store, [(lease.run, lease.id) for lease in held]))
        return [lease for lease in held if (lease.run, lease.id) in lost]

    def confirm(self, run, pause, viewer=None):
        """Approves the pause whose `done` was event number `pause`. Returns the event after which the run goes on."""
        confirmation = runs.Confirmation(
            run=run,
            seq=pause,
            pending_json=_PENDING,
            decisions=[runs.Ruling("call", True, "{}")],
            digest=f"approve-{pause}",
            key="key",
            user=None,
            viewer=_seat(viewer),
        )
        return self._call(lambda: runs.confirm(self._store, confirmation))

    def cancel(self, run):
        self._call(lambda: runs.cancel(self._store, run))

    def watch(self, run, viewer, after=0):
        """The run's status, or None if there is nothing left to see."""
        return self._call(lambda: viewers.watch(self._store, run, _seat(viewer), after))

    def leave(self, viewer, *, moving=False):
        self._call(lambda: viewers.attend(self._store, viewer.gateway, left=[(viewer.id, moving)]))

    def sweep(self):
        self._call(lambda: fleet.sweep(self._store))

    def erase_thread(self, tenant, user, thread):
        self._call(lambda: threads.erase(self._store, Owner(tenant, user), thread))

    def pause_tenant(self, tenant, paused=True):
        self.set_limits(tenant)  # Only a tenant that is known can be paused.
        self._call(lambda: operations.set_paused(self._store, "tenant", tenant, paused=paused))

    def set_limits(self, tenant, **limits):
        """`daily_budget` and `user_daily_budget` are in nanodollars."""
        for name in limits.keys() & {"daily_budget", "user_daily_budget"}:
            limits[f"{name}_usd"] = limits.pop(name) / NANO
        self._call(lambda: tenants.set_limits(self._store, tenant, limits))

    # The passing of time. The next sweep acts on what has fallen due.

    def lapse_lease(self, run):
        assert self._redis.zadd(self._keys.leases(), {run: _LONG_AGO}, xx=True, ch=True)

    def lapse_gateway(self, gateway):
        self._redis.zadd(self._keys.alive(), {gateway: _LONG_AGO}, xx=True)

    def pass_deadline(self, run):
        self._pass(run, "deadline")

    def pass_grace(self, run):
        self._pass(run, "cancel_at")

    def age_turn(self, run, seconds):
        turn = json.loads(self._redis.hget(self._keys.run(run), "turn_json"))
        self._redis.hset(self._keys.run(run), "turn_json", json.dumps(turn | {"at": turn["at"] - seconds * 1000}))

    def _pass(self, run, time):
        """Moves the alarm only if it was set for that time or earlier, so that a wrong alarm still rings late."""
        due, alarm = self._redis.hget(self._keys.run(run), time), self._redis.zscore(self._keys.alarms(), run)
        self._redis.hset(self._keys.run(run), time, _LONG_AGO)
        if alarm is not None and alarm <= int(due):
            self._redis.zadd(self._keys.alarms(), {run: _LONG_AGO})

    # Inspections

    def read(self, run, after=0):
        """A page of the log, or None if the log cannot continue from there."""
        page = self._loop.run_until_complete(viewers.read(self._store, run, after))
        return None if page.lost else Page(_events(page.frames), page.last, page.more)

    def positions(self, run_ids):
        return self._loop.run_until_complete(viewers.positions(self._store, list(run_ids)))

    def run(self, run):
        return self._run(self._redis.hgetall(self._keys.run(run)))

    def snapshot(self):
        now, stored = Snapshot(), self._dump()
        now.runs = {run: self._run(_fields(flat)) for run, flat in sorted(stored["run"].items())}
        now.logs = {run: _events("".join(entry[1][1] for entry in log)) for run, log in stored["log"].items()}
        for name, ids in stored["runs"].items():
            scope, _, status = name.rpartition(":")
            if status in ("queued", "running", "waiting"):
                now.statuses[self._scopes[scope], status] = set(ids)
        now.lines = {self._threads[name]: ids for name, ids in stored["line"].items()}
        now.lanes = {tuple(name.split(":")): ids for name, ids in stored["lane"].items()}
        now.rotas = {tuple(name.split(":")): set(names) for name, names in stored["rota"].items()}
        now.parked = {self._scopes[Scope.owner(owner)]: set(ids) for owner, ids in stored["parked"].items()}
        now.backlogs = {agent: set(ids) for agent, ids in stored["backlog"].items()}
        now.leased, now.alarms = set(stored["leases"].get("", ())), set(stored["alarms"].get("", ()))
        for gateway, flat in stored["viewers"].items():
            now.seats |= {Viewer(gateway, viewer): place.split()[0] for viewer, place in _fields(flat).items()}
        for run, flat in stored["audience"].items():
            now.audiences |= {(run, gateway): int(count) for gateway, count in _fields(flat).items()}
        now.streams = {self._scopes[scope]: set(ids) for scope, ids in stored["streams"].items()}
        for name, flat in stored["ledger"].items():
            scope, account = self._scopes[name.partition(":")[2]], _fields(flat)
            now.reserved[scope] += int(account.get("reserved", 0))
            now.spent[scope] += int(account.get("spent", 0))
        return now

    def _dump(self):
        """The values by kind of key, and then by the rest of the key's name. One round trip keeps a snapshot cheap."""
        kinds = "run runs log ledger line lane rota parked backlog leases alarms viewers audience streams"
        stems = {getattr(self._keys, kind)(): kind for kind in kinds.split()}
        stored = defaultdict(dict)
        for stem, rest, value in json.loads(self._redis.eval(_DUMP, 0, *stems)):
            stored[stems[stem]][rest] = value
        return stored

    def _run(self, record):
        turn = json.loads(record.get("turn_json", "null"))
        return Run(
            **{name: record[name] for name in ("id", "tenant", "agent", "status")},
            **{name: record.get(name) for name in ("user", "priority", "lease", "worker", "error", "stop_reason")},
            **{name: int(record.get(name, 0)) for name in ("seq", "writes", "cost")},
            thread=self._threads.get(record["history"]),
            background="background" in record,
            turn=turn and Turn(turn["reservation"], turn["prompt"]["cost"]),
            in_grace="cancel_at" in record,
            has_deadline="deadline" in record,
            gateways=set(record.get("gateways", "").split()),
            suspect="suspect" in record,
        )

    def _call(self, operation):
        self._last = operation
        try:
            return self._loop.run_until_complete(operation())
        except RefusedError as error:
            raise Refused(error.refusal.limit or error.refusal.code) from None


def _seat(viewer):
    return viewer and viewers.Seat(*viewer)


def _text_frame(text):
    return f'event: text\ndata: {{"text":{json.dumps(text)}}}\n\n'


def _events(frames):
    return [Event(int(number), name, json.loads(data)) for number, name, data in _FRAME.findall(frames)]


def _fields(flat):
    return dict(zip(flat[::2], flat[1::2], strict=True))
