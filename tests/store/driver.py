"""Calls the store one operation at a time, and reads back what Redis and the database hold.

Only this file knows key names, stored fields and the Python store API. Tests see plain values: a run is its id,
a thread is `(tenant, user, its id)`, and a scope is `("fleet",)`, `("agent", agent)`, `("tenant", tenant)` or
`("user", tenant, user)`. Nothing is archived or falls due by itself: times are far off until a test moves one into
the past.
"""

import asyncio
import itertools
import json
import re
import tempfile
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from redis import Redis
from sqlalchemy import delete, select

from regie.db import tables
from regie.db.files import File, NewFile, Origin, new_file_id
from regie.db.threads import Thread
from regie.live import Live, fleet, leases, records, runs, steps, viewers
from regie.live.keys import Scope
from regie.live.outbox import Batch, Item
from regie.live.records import NANO, DecisionRecord, Owner, RefusedError, Tokens
from regie.runtime.local_redis import LocalRedis
from regie.settings import Settings
from regie.store import Store, erasure, files, pairing, tenants, threads
from regie.store.archiver import Archiver
from regie.wire import jsontext
from regie.wire.history import Answer, Decided, Note, Question, decode_entry
from regie.wire.reasons import Reason
from regie.wire.states import Status
from tests.support.postgres import new_database

_HOUR = 3600
_LONG_AGO = 1
_MODEL = "model"
_PENDING = json.dumps([{"id": "call", "backend": False, "call": "{}"}])
_FRAME = re.compile(r"id: \S+:(\d+)\nevent: (\w+)\ndata: (.*)\n\n")
_DUMP = """
local reads = {hash = {'HGETALL'}, set = {'SMEMBERS'}, list = {'LRANGE', 0, -1}, zset = {'ZRANGE', 0, -1},
  stream = {'XRANGE', '-', '+'}}
local wanted, dump = cjson.decode(ARGV[1]), {}
for _, name in ipairs(redis.call('KEYS', '*')) do
  local kind, rest = string.match(name, '}:([%w_]+):?(.*)')
  if wanted[kind] then
    local read = reads[redis.call('TYPE', name).ok]
    local value = redis.call(read[1], name, unpack(read, 2))
    for _, item in ipairs(kind == 'outbox' and value or {}) do item[2][4] = cmsgpack.unpack(item[2][4]) end
    dump[#dump + 1] = {kind, rest, value, redis.call('PTTL', name) >= 0}
  end
end
return cjson.encode(dump)
"""
_DUMPED = """run active log entries timeline outbox ledger thread line unarchived lane rota benched held chores backlog
leases alarms viewers audience streams"""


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
    held: list[str]
    grant: int
    approved: bool
    detached: bool
    crashes: dict
    error: str | None
    stop_reason: str | None
    started: bool
    outbox_id: str | None


class Outcome(NamedTuple):
    """What Redis and the database both know of a run."""

    status: str
    cost: int
    error: str | None
    stop_reason: str | None


class Change(NamedTuple):
    """An item of the outbox. `billed` counts by tenant, user, and "runs" or "cost"."""

    id: str
    position: int
    run: str
    billed: Counter


@dataclass
class Snapshot:
    """All that Redis holds of runs at one moment, less the times. Empty collections and zeros are left out."""

    runs: dict = field(default_factory=dict)
    logs: dict = field(default_factory=dict)  # run: events
    statuses: dict = field(default_factory=dict)  # (scope, status): runs that have not ended
    lines: dict = field(default_factory=dict)  # thread: runs, in order
    lanes: dict = field(default_factory=dict)  # (agent, priority, tenant): runs, in order
    rotas: dict = field(default_factory=dict)  # (agent, priority): tenants
    benched: set = field(default_factory=set)  # (agent, priority, tenant)
    held: dict = field(default_factory=dict)  # line: runs, in order
    chores: set = field(default_factory=set, compare=False)
    backlogs: dict = field(default_factory=dict)  # agent: runs
    leased: set = field(default_factory=set)
    alarms: set = field(default_factory=set)
    seats: dict = field(default_factory=dict)  # viewer: run
    audiences: dict = field(default_factory=dict)  # (run, gateway): how many viewers
    streams: dict = field(default_factory=dict)  # scope: ids of viewers
    reserved: Counter = field(default_factory=Counter)  # scope: nanodollars
    spent: Counter = field(default_factory=Counter)  # scope: nanodollars
    entries: dict = field(default_factory=dict)  # run: its entries as JSON
    timelines: set = field(default_factory=set)  # runs
    threads: set = field(default_factory=set)
    unarchived: dict = field(default_factory=dict)  # thread: runs, in order
    outbox: list = field(default_factory=list)
    expiring: set = field(default_factory=set)  # runs and threads


@dataclass
class Archive:
    """All that the database holds of runs at one moment."""

    position: int
    """The bills of the outbox up to here are in `usage`."""
    runs: dict  # run: its outcome
    threads: set
    chapters: dict  # run: bytes
    files: dict  # file: bytes
    usage: Counter  # as `Change.billed`
    named: set  # (tenant, user) whose usage has their name
    storage: Counter  # scope: bytes, as counted
    sizes: Counter  # scope: bytes, summed over chapters and files


# The steps of a write


def say(text):
    return steps.Events([_text_frame(text)])


def note(text):
    return steps.Record(jsontext.dumps(Note("", text)))


def open_turn(reservation=100, *, prompt_cost=10, output_price=0, max_tokens=1000, input_tokens=1, **more):
    prompt = Tokens(input_tokens=input_tokens, cost=prompt_cost)
    return steps.OpenTurn(1, _MODEL, reservation, prompt, output_price, max_tokens, **more)


def accepted(**limits):
    """Each limit is its size and what remains of it."""
    return steps.Accepted(Tokens(cost=10), {name: steps.RateLimit(*told, 0) for name, told in limits.items()})


def rate_limited(seconds=_HOUR):
    """The steps that follow a 429."""
    return drop_turn(), steps.Retry(Reason.RATE_LIMITED, _MODEL, seconds * 1000)


def close_turn(cost):
    return steps.CloseTurn(tokens=Tokens(input_tokens=1, output_tokens=1, cost=cost), text="whole")


def drop_turn():
    """The model refused the call, which costs nothing."""
    return steps.CloseTurn(unbilled=True, reset=Reason.OVERLOADED)


def start_tool():
    return steps.StartCalls([steps.StartedCall("tool", note("tool").entry_json)])


def ask():
    """The answer that makes the call for which a run pauses."""
    call = {"type": "tool_use", "id": "call", "name": "tool", "input": {}}
    return steps.Record(jsontext.dumps(Answer("", [call], "tool_use", "", "", [])))


def pause():
    return steps.Pause(_PENDING)


def hand_over():
    return steps.Requeue("handover")


def complete():
    return steps.Finish(Status.COMPLETED, stop_reason="end_turn")


def fail():
    return steps.Finish(Status.FAILED, error=Reason.REFUSAL)


@contextmanager
def new_driver(*redis_options, prepare=lambda redis: None):
    """A driver with a Redis and a database of its own. `prepare` is given a client before anything else is done."""
    with tempfile.TemporaryDirectory(prefix="regie-") as folder:  # Short enough for a socket's path.
        server = LocalRedis(Path(folder, "redis"), Path(folder, "redis.sock"), "--appendonly", "no", *redis_options)
        server.start()
        try:
            with Redis.from_url(server.url, decode_responses=True) as redis, asyncio.Runner() as runner:
                prepare(redis)
                urls = {"redis_url": server.url, "database_url": new_database(folder)}
                store = Store(Settings(**urls, lease_seconds=_HOUR, queue_timeout=_HOUR))
                try:
                    yield Driver(store, redis, runner.get_loop())
                finally:
                    runner.run(store.__aexit__())
        finally:
            server.stop()


class _Crash(Exception):
    pass


class _ShortLived:
    """A process's view of Redis in which a batch ends after so many items, and the process before it acknowledges."""

    def __init__(self, live: Live, most):
        self._live, self._most = live, most
        self.keys, self.pipeline, self.unacknowledged = live.keys, live.pipeline, []

    async def script(self, name, arg, reply):
        if name == "ack_outbox":
            self.unacknowledged = arg
            raise _Crash
        batch = await self._live.script(name, arg, reply)
        items = batch.items[: self._most]
        return Batch(items, [run for run in batch.runs if run.id in {item.run for item in items}])


class _Interrupted:
    """A process's view of Redis in which something happens just before its first pipeline."""

    def __init__(self, live: Live, action):
        self._live, self._actions = live, [action]
        self.keys, self.script = live.keys, live.script

    async def pipeline(self, commands):
        if self._actions:
            await self._actions.pop()()
        return await self._live.pipeline(commands)


class Driver:
    def __init__(self, store, redis, loop):
        self._store, self._live, self._keys = store, store.live, store.live.keys
        self.redis, self._wait = redis, loop.run_until_complete
        self._wait(pairing.join(store))
        self.reset()

    def reset(self):
        self._numbers = itertools.count(1)
        self._scopes = {Scope.fleet(): ("fleet",)}
        self._threads = {}
        self._change(self._empty_the_database())
        self.wipe()
        self.restore()

    async def _empty_the_database(self):
        async with self._store.db.transaction() as transaction:
            for name in ("runs", "threads", "chapters", "files", "storage", "usage", "tenants"):
                await transaction.execute(delete(getattr(tables, name)))

    # Actions

    def repeat(self):
        """Makes the last call of a script again, as a process does that lost the reply."""
        return self._last and self._call(self._last)

    def script(self, name, arg):
        return self._call(lambda: self._live.script(name, arg, object))

    def add_worker(self, worker, agents, slots):
        process = fleet.Process(worker, "worker", "host", 1, list(agents), slots)
        self._call(lambda: fleet.heartbeat(self._live, process, []))

    def admit(self, *who, **request):
        """The run's id. It takes what `admission` takes."""
        admission = self.admission(*who, **request)
        return self._call(lambda: runs.admit(self._live, admission))

    def admission(self, tenant="acme", user=None, agent="a", *, thread=None, if_busy="enqueue", viewer=None,
                  grace=True, rewind_to=None, keep=False, idempotency_key=None, request="request",
                  economy=False):  # fmt: skip
        """With no viewer it is for a background run."""
        owner, run = Owner(tenant, user), f"run_{next(self._numbers):04}"
        self._scopes |= {Scope.tenant(tenant): ("tenant", tenant), Scope.agent(agent): ("agent", agent)}
        self._scopes[Scope.owner(owner.id)] = ("user", tenant, user)
        name = thread and owner.name(thread)
        if thread:
            self._threads[name] = (tenant, user, thread)
        rewind_us = rewind_to and self._wait(threads.created_us(self._store, name, rewind_to))
        if rewind_to and not rewind_us:
            raise Refused("rewind_target_not_found")
        new = records.Run(
            id=run,
            tenant=tenant,
            owner=owner.id,
            user=user,
            key="key",
            agent=agent,
            thread=name,
            thread_id=thread,
            rewind_us=rewind_us,
            store=keep,
            background=not viewer,
            economy=economy,
            grace=_HOUR * 1000 if grace else 0,
            status=Status.QUEUED,
        )
        return runs.Admission(
            run=new,
            question_json=jsontext.dumps(Question(run, [{"type": "text", "text": "é?"}])),
            first_event="event: run\ndata: {}\n\n",
            if_busy=if_busy,
            backend=False,
            least_reservation=1,
            viewer=_viewer_id(viewer),
            once=idempotency_key and runs.Once(owner.name(idempotency_key), request),
        )

    def claim(self, worker="w1", agents=("a", "b"), *, limit=100):
        """A lease for each run that the worker is given, in order."""
        models, lease = dict.fromkeys(agents, _MODEL), f"lease{next(self._numbers)}"
        wanted = leases.Claim(
            worker=worker,
            lease=lease,
            lease_ms=self._live.lease_ms,
            models=models,
            limit=limit,
            background_limit=limit,
        )

        async def claim():
            return [Lease(one.run.id, one.run.lease, one.run.writes) for one in await leases.claim(self._live, wanted)]

        return self._call(claim)

    def write(self, lease, *steps, texts=(), number=None):
        """The verdict, if any. `texts` follow the steps. With no `number`, it is the lease's next write."""
        verdict = self.write_batch([(lease, number or lease.writes + 1, steps, texts)]).get(0)
        if not number and verdict != "lost":
            lease.writes += 1
        return verdict

    def write_batch(self, writes):
        """Takes (lease, number, steps, texts) for each write. Returns by place each verdict's detail, or its kind."""
        batch = [
            leases.Write(held.run, held.id, number, list(map(_text_frame, texts)), steps)
            for held, number, steps, texts in writes
        ]
        verdicts = self._call(lambda: leases.write(self._live, batch))
        return {
            place: verdict.detail.split()[0] if verdict.kind == "over_budget" else verdict.detail or verdict.kind
            for place, verdict in verdicts.items()
        }

    def renew(self, held):
        """Those of the leases that are lost."""
        lost = self._call(lambda: leases.renew(self._live, [(lease.run, lease.id) for lease in held]))
        return [lease for lease in held if (lease.run, lease.id) in lost]

    def confirm(self, run, pause, viewer=None, *, detached=False):
        """Approves the pause whose `done` was event number `pause`."""
        ruling = runs.Ruling(DecisionRecord("call", True, "key"), run, jsontext.dumps(Decided(run, "call", True)))
        confirmation = runs.Confirmation(
            run=run, seq=pause, pending_json=_PENDING, rulings=[ruling], viewer=_viewer_id(viewer), detached=detached
        )
        self._call(lambda: runs.confirm(self._live, confirmation))

    def cancel(self, *run_ids):
        self._call(lambda: runs.cancel(self._live, run_ids))

    def watch(self, run, viewer, after=0):
        """The run's status, or None if there is nothing left to see."""
        return self._call(lambda: viewers.watch(self._live, run, _viewer_id(viewer), after))

    def leave(self, *gone, moving=False):
        """They are of one gateway."""
        self._call(lambda: viewers.sync(self._live, gone[0].gateway, left=[(one.id, moving) for one in gone]))

    def sweep(self):
        return self._call(lambda: fleet.sweep(self._live))

    # Actions on the database

    def commit_batch(self, most=None):
        """Archives the oldest items in a process that dies before it acknowledges them. Returns the items."""
        live = _ShortLived(self._live, most)
        with suppress(_Crash):
            self._change(Archiver(live, self._store.db).archive_batch())
        return live.unacknowledged

    def archive_through_wipe(self):
        """Archives a batch, and Redis is wiped between the two reads of it."""
        live = _Interrupted(self._live, self._live.redis.flushall)
        self._change(Archiver(live, self._store.db).archive_batch())

    def archive_through_acknowledgement(self, items):
        """Archives a batch, and another process acknowledges these items between the two reads of it."""
        live = _Interrupted(self._live, lambda: self._live.script("ack_outbox", items, bool))
        self._change(Archiver(live, self._store.db).archive_batch())

    def acknowledge(self, items):
        self.script("ack_outbox", items)

    def catch_up(self):
        self._change(self._store.archiver.catch_up())

    def add_file(self, run, size, *, shown):
        """Stores what a tool of this run returned. Returns the file's id."""
        record = self._wait(runs.get(self._live, run))
        origin = Origin.SHOWN if shown else Origin.HIDDEN
        file = File(new_file_id(), record.tenant, record.owner, origin, "", "image/png", size, run, record.thread)
        self._change(files.add_results(self._store, run, [NewFile(file, bytes(size))]))
        return file.id

    def erase_thread(self, tenant, user, thread):
        """It does not let the archiver catch up first, since a run may always come in between."""
        owner = Owner(tenant, user)
        whole = Thread(owner.name(thread), tenant, owner.id, user, thread, "", "", 0, 0)
        self._change(erasure.erase_thread(self._store, whole))

    def erase_user(self, tenant, user):
        self._change(erasure.erase_user(self._store, Owner(tenant, user)))

    def wipe(self):
        self.redis.flushall()

    def restore(self):
        self._store.archiver = Archiver(self._live, self._store.db)
        self._change(pairing.restore(self._store))
        unlimited = {"at": 0, "buckets": {}}
        self.redis.set(self._keys.headroom(_MODEL), json.dumps(unlimited))

    def pause_tenant(self, tenant, paused=True):
        self._change(tenants.set_tenant_paused(self._store, tenant, paused), archive=False)

    def set_limits(self, tenant, **limits):
        """`daily_budget` and `user_daily_budget` are in nanodollars."""
        for name in limits.keys() & {"daily_budget", "user_daily_budget"}:
            limits[f"{name}_usd"] = limits.pop(name) / NANO
        self._change(tenants.set_limits(self._store, tenant, limits), archive=False)

    # The passing of time. The next sweep acts on what has fallen due.

    def lapse_lease(self, run):
        assert self.redis.zadd(self._keys.leases(), {run: _LONG_AGO}, xx=True, ch=True)

    def lapse_gateway(self, gateway):
        self.redis.zadd(self._keys.alive(), {gateway: _LONG_AGO}, xx=True)

    def do_chores(self):
        """Has all chores fall due, and sweeps."""
        for chore in self.redis.zrange(self._keys.chores(), 0, -1):
            self.redis.zadd(self._keys.chores(), {chore: _LONG_AGO})
        while self.sweep().more:
            pass

    def age_headroom(self, seconds):
        state = json.loads(self.redis.get(self._keys.headroom(_MODEL)))
        self.redis.set(self._keys.headroom(_MODEL), json.dumps(state | {"at": state["at"] - seconds * 1000}))

    def lose_record(self, run):
        self.redis.delete(self._keys.run(run))

    def pass_deadline(self, run):
        self._pass(run, "deadline")

    def pass_grace(self, run):
        self._pass(run, "cancel_at")

    def age_turn(self, run, seconds):
        turn = json.loads(self.redis.hget(self._keys.run(run), "turn_json"))
        self.redis.hset(self._keys.run(run), "turn_json", json.dumps(turn | {"at": turn["at"] - seconds * 1000}))

    def expire(self):
        """Lets every run and thread that has an expiry reach it."""
        for kind in (self._keys.run, self._keys.log, self._keys.text, self._keys.thread):
            for name in self.redis.keys(kind("*")):
                if self.redis.pttl(name) >= 0 and not self._is_log_of_unarchived_run(name):
                    self.redis.delete(name)
        self._last = None

    def _is_log_of_unarchived_run(self, name):
        run = name.removeprefix(self._keys.log(""))
        return self.redis.pttl(self._keys.run(run)) == -1

    def _pass(self, run, time):
        """Moves the alarm only if it was set for that time or earlier, so that a wrong alarm still rings late."""
        due, alarm = self.redis.hget(self._keys.run(run), time), self.redis.zscore(self._keys.alarms(), run)
        self.redis.hset(self._keys.run(run), time, _LONG_AGO)
        if alarm is not None and alarm <= int(due):
            self.redis.zadd(self._keys.alarms(), {run: _LONG_AGO})

    # Inspections

    @contextmanager
    def timing(self):
        """Lists each call of a script, with the milliseconds of CPU that Redis's main thread took for it."""
        calls, script = [], self._live.script

        def used():
            cpu = self.redis.info("cpu")
            return 1000 * (cpu["used_cpu_sys_main_thread"] + cpu["used_cpu_user_main_thread"])

        async def timed(name, *arguments, **options):
            before, reply = used(), await script(name, *arguments, **options)
            calls.append((name, used() - before))
            return reply

        with mock.patch.object(self._live, "script", timed):
            yield calls

    def read(self, run, after=0):
        """A page of the log, or None if the log cannot continue from there."""
        page = self._wait(viewers.read(self._live, run, after))
        return None if page.lost else Page(_events(page.frames), page.last, page.more)

    def positions(self, run_ids):
        return [position.place for position in self._wait(viewers.positions(self._live, list(run_ids)))]

    def reasons(self, *run_ids):
        return [position.reason for position in self._wait(viewers.positions(self._live, list(run_ids)))]

    def run(self, run):
        return self._run(self.redis.hgetall(self._keys.run(run)))

    def history(self, tenant, user, thread):
        return self._wait(threads.history(self._store, Owner(tenant, user).name(thread)))

    def archive(self):
        """It is read again only after an action on the database."""
        self._archive = self._archive or self._wait(self._read_archive())
        return self._archive

    async def _read_archive(self):
        async def rows(table):
            return await self._store.db.read(select(table))

        def owner(row):
            return self._scopes[Scope.owner(row.owner)]

        chapters, stored_files = await rows(tables.chapters), await rows(tables.files)
        sizes, usage, named = Counter(), Counter(), set()
        texts = [(row, 0 if row.entries == "[]" else len(row.entries.encode())) for row in chapters]
        for row, size in [*texts, *((row, row.size) for row in stored_files)]:
            sizes.update({("tenant", row.tenant): size, owner(row): size})
        for row in await rows(tables.usage):
            usage.update(_billed(*owner(row)[1:], row.runs, row.cost_nanousd))
            named |= {(row.tenant, row.user_name)} if row.user_name else set()
        counted = {owner(row) if row.owner else ("tenant", row.tenant): row.bytes for row in await rows(tables.storage)}
        return Archive(
            position=(await rows(tables.fleet))[0].outbox_position,
            runs={r.id: Outcome(r.status, r.cost_nanousd, r.error, r.stop_reason) for r in await rows(tables.runs)},
            threads={self._threads[row.thread] for row in await rows(tables.threads)},
            chapters={row.run_id: row.size for row in chapters},
            files={row.id: row.size for row in stored_files},
            usage=usage,
            named=named,
            storage=Counter(counted),
            sizes=sizes,
        )

    def snapshot(self):
        now, (stored, expiring) = Snapshot(), self._dump()
        now.runs = {run: self._run(_fields(flat)) for run, flat in sorted(stored["run"].items())}
        now.logs = {run: _events("".join(entry[1][1] for entry in log)) for run, log in stored["log"].items()}
        for name, ids in stored["active"].items():
            scope, _, status = name.rpartition(":")
            now.statuses[self._scopes[scope], status] = set(ids)
        now.lines = {self._threads[name]: ids for name, ids in stored["line"].items()}
        now.lanes = {tuple(name.split(":")): ids for name, ids in stored["lane"].items()}
        now.rotas = {tuple(name.split(":")): set(names) for name, names in stored["rota"].items()}
        now.benched = {(*rota.split(), tenant) for tenant, rotas in stored["benched"].items() for rota in rotas}
        now.held, now.chores = stored["held"], set(stored["chores"].get("", ()))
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
            if scope[-1] is not None:  # A restore also gives an account to the owner that is no user.
                now.spent[scope] += int(account.get("spent", 0))
        now.entries, now.timelines = stored["entries"], set(stored["timeline"])
        now.threads = {self._threads[name] for name in stored["thread"]}
        now.unarchived = {self._threads[name]: ids for name, ids in stored["unarchived"].items()}
        now.outbox = [self._item(id, run, bills) for id, (_, run, _, bills, *_) in stored["outbox"].get("", ())]
        now.expiring = expiring["run"] | {self._threads[name] for name in expiring["thread"]}
        return now

    def _dump(self):
        """The values, and the keys that expire, by kind and the rest of the name. One round trip keeps it cheap."""
        stored, expiring = defaultdict(dict), defaultdict(set)
        kinds = json.dumps(dict.fromkeys(_DUMPED.split(), True))
        for kind, rest, value, expires in json.loads(self.redis.eval(_DUMP, 1, self._keys.fleet(), kinds)):
            stored[kind][rest] = value
            if expires:
                expiring[kind].add(rest)
        return stored, expiring

    def _item(self, id, run, bills):
        billed = Counter()
        for bill in bills:
            owner = self._scopes[Scope.owner(bill["owner"])][1:]
            billed.update(_billed(*owner, bill.get("runs", 0), bill.get("cost", 0)))
        return Change(id, Item(id, run, []).position, run, billed)

    def _run(self, record):
        turn = json.loads(record.get("turn_json", "null"))
        return Run(
            **{name: record[name] for name in ("id", "tenant", "agent", "status")},
            **{name: record.get(name) for name in ("user", "priority", "lease", "worker", "error", "stop_reason")},
            **{name: int(record.get(name, 0)) for name in ("seq", "writes", "cost")},
            thread=self._threads.get(record.get("thread")),
            background="background" in record,
            turn=turn and Turn(turn["reservation"], turn["prompt"]["cost"]),
            in_grace="cancel_at" in record,
            has_deadline="deadline" in record,
            gateways=set(record.get("gateways", "").split()),
            held=record.get("held", "").split(),
            grant=int(record.get("grant", 0)),
            approved="approved" in record,
            detached="detached" in record,
            crashes=json.loads(record.get("crashes_json", "{}")),
            started="started" in record,
            outbox_id=record.get("outbox_id"),
        )

    def _change(self, operation, *, archive=True):
        self._last = None
        if archive:
            self._archive = None
        self._wait(operation)

    def _call(self, operation):
        self._last = operation
        try:
            return self._wait(operation())
        except RefusedError as error:
            raise Refused(error.refusal.limit or error.refusal.code) from None


def _viewer_id(viewer):
    return viewer and viewers.ViewerId(*viewer)


def _billed(tenant, user, runs, cost):
    return {(tenant, user, "runs"): runs, (tenant, user, "cost"): cost}


def decoded(entries_json):
    return list(map(decode_entry, entries_json))


def _text_frame(text):
    return f'event: text\ndata: {{"text":{json.dumps(text)}}}\n\n'


def _events(frames):
    return [Event(int(number), name, json.loads(data)) for number, name, data in _FRAME.findall(frames)]


def _fields(flat):
    return dict(zip(flat[::2], flat[1::2], strict=True))
