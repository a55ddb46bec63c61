"""Calls the store in any order, and checks after each call what the scripts and the archiver promise."""

import itertools
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from regie.wire.history import Question
from tests.store import driver
from tests.store.driver import Outcome, Refused, Viewer

TENANTS, AGENTS, WORKERS, GATEWAYS = ("acme", "zeta"), ("a", "b"), ("w1", "w2"), ("g1", "g2")
OWNERS = [("acme", "ann"), ("acme", "ann"), ("acme", "ann"), ("acme", "bob"), ("acme", None), ("zeta", "ann")]
"""One user is busier than the others, so that she reaches her limits."""
LIMITS = {
    "max_running": 2,
    "max_queued": 5,
    "max_streams": 5,
    "daily_budget": 190,
    "user_max_running": 1,
    "user_max_queued": 3,
    "user_max_streams": 4,
    "user_daily_budget": 150,
}
MOVES = {
    None: {"queued"},
    "queued": {"running", "failed", "cancelled"},
    "running": {"queued", "waiting", "completed", "failed", "cancelled"},
    "waiting": {"queued", "failed", "cancelled"},
}
TIMEOUTS = {"queued": "queue_timeout", "running": "run_timeout", "waiting": "confirm_timeout"}
DEEP_STATES = (
    *("parked", "held for a budget", "granted", "benched"),
    *("in line", "paused", "confirmed", "taken over", "turn cut", "in grace", "refused", "fenced"),
    *("archived twice", "history in both", "rewound an archived run", "erased before its archive", "lost", "expired"),
)

picks = st.sampled_from(range(12))
"""Stands for one of whatever there is to choose from at that step."""
gateways = st.sampled_from(GATEWAYS)
requests = st.fixed_dictionaries({
    "owner": st.sampled_from(OWNERS),
    "agent": st.sampled_from(AGENTS),
    "thread": st.sampled_from([None, None, "t1", "t1", "t2"]),
    "if_busy": st.sampled_from(["enqueue", "enqueue", "enqueue", "interrupt", "reject"]),
    "gateway": st.sampled_from([*GATEWAYS, None]),
    "grace": st.sampled_from([True, True, False]),
    "keep": st.booleans(),
})  # fmt: skip


def one_of(choices, pick):
    choices = list(choices)
    return choices[pick % len(choices)]


def scopes(tenant, user):
    return [("tenant", tenant), *([("user", tenant, user)] if user else [])]


def payers(run):
    return scopes(run.tenant, run.user)


def accounts(run):
    return [("fleet",), *payers(run)]


def outcome(run):
    return Outcome(run.status, run.cost, run.error, run.stop_reason)


def grouped(pairs):
    groups = defaultdict(set)
    for group, member in pairs:
        groups[group].add(member)
    return groups


def with_runs(*statuses):
    return precondition(lambda self: self.runs(*statuses))


class Machine(RuleBasedStateMachine):
    def __init__(self, store, tally):
        super().__init__()
        store.reset()
        self.store, self.tally, self.reached = store, tally, set()
        self.limits = {tenant: dict(LIMITS) for tenant in TENANTS}
        self.paused_tenants = set()
        self.leases = []
        self.seats = {}
        self.pauses = defaultdict(set)
        self.billed = Counter()
        self.known = {}  # run: as Redis last had it, until it is erased
        self.entries = {}  # run: as Redis last had them
        self.rewinds = {}  # run: the run that it rewinds to
        self.histories = defaultdict(list)  # thread: the runs whose chapters stand
        self.files = {}  # file: its run
        self.erased, self.nameless = set(), set()
        self.unacknowledged = []
        self.viewer_ids = (f"v{number}" for number in itertools.count())
        for tenant in TENANTS:
            store.set_limits(tenant, **LIMITS)
        self.add_workers()
        self.before = self.now = store.snapshot()
        self.archive_before = self.archive = store.archive()

    def add_workers(self):
        for worker in WORKERS:
            self.store.add_worker(worker, AGENTS, slots=2)

    def teardown(self):
        self.tally.update(self.reached)

    def runs(self, *statuses):
        """With no status given, all that have not ended."""
        return [run for run in self.now.runs.values() if run.status in (statuses or MOVES)]

    def holds(self, lease):
        return lease.run in self.now.runs and self.now.runs[lease.run].lease == lease.id

    def held(self):
        return [lease for lease in self.leases if self.holds(lease)]

    def stale(self):
        return [lease for lease in self.leases if not self.holds(lease)]

    def new_viewer(self, gateway):
        return gateway and Viewer(gateway, next(self.viewer_ids))

    def limit(self, scope, name):
        return self.limits[scope[1]]["user_" + name if scope[0] == "user" else name]

    def settle(self):
        """Checks every invariant. A rule that makes several calls does this after each."""
        self.before, self.now = self.now, self.store.snapshot()
        self.archive_before, self.archive = self.archive, self.store.archive()
        self.follow()
        for name in vars(Machine):
            if name.startswith("check_"):
                getattr(self, name)()

    def follow(self):
        """Brings the model of bills and histories up to date with what the runs did."""
        for run in self.now.runs.values():
            earlier = self.known.get(run.id)
            self.billed[run.tenant, run.user, "runs"] += not earlier
            self.billed[run.tenant, run.user, "cost"] += run.cost - (earlier.cost if earlier else 0)
            if run.thread and run.started and not earlier.started:
                history, cut = self.histories[run.thread], self.rewinds.get(run.id, run.id)
                if any(self.archive.chapters.get(other) for other in history if other >= cut):
                    self.reached.add("rewound an archived run")
                history[:] = [*(other for other in history if other < cut), run.id]
            self.known[run.id] = run
        for run, entries in self.now.entries.items():
            if entries != self.before.entries.get(run):
                earlier, self.entries[run] = self.entries.get(run, []), driver.decoded(entries)
                assert self.entries[run][: len(earlier)] == earlier

    def threads(self):
        return sorted({run.thread for run in self.known.values() if run.thread}, key=str)

    def assert_unchanged(self):
        assert self.store.snapshot() == self.now

    # Callers

    @initialize(first=st.lists(requests, min_size=3, max_size=5))
    def begin_with_work(self, first):
        for request in first:
            self.admit(request)
        self.claim("w1", AGENTS, 3)

    @rule(request=requests)
    def admit(self, request):
        viewer, thread = self.new_viewer(request["gateway"]), request["thread"]
        agent = {"t1": "a", "t2": "b"}.get(thread, request["agent"])
        try:
            run = self.store.admit(
                *request["owner"],
                agent,
                thread=thread,
                if_busy=request["if_busy"],
                viewer=viewer,
                grace=request["grace"],
                keep=request.get("keep", False),
                rewind_to=request.get("rewind_to"),
            )
        except Refused:
            self.reached.add("refused")
            self.assert_unchanged()
            return
        if viewer:
            self.seats[viewer] = run
        self.rewinds[run] = request.get("rewind_to", run)
        self.nameless.discard(request["owner"])
        self.settle()
        for scope in payers(self.now.runs[run]):
            queued, running = (len(self.before.statuses.get((scope, status), ())) for status in ("queued", "running"))
            assert queued < self.limit(scope, "max_queued") + max(self.limit(scope, "max_running") - running, 0)

    @rule(request=requests, worker=st.sampled_from(WORKERS))
    def admit_and_claim(self, request, worker):
        self.admit(request)
        self.claim(worker, AGENTS, 2)

    @precondition(lambda self: self.now.lines)
    @rule(pick=picks, gateway=st.none() | gateways, take_back=st.booleans())
    def follow_up(self, pick, gateway, take_back):
        """Sends a message to a busy thread, and may then cancel the last run in its line."""
        thread = one_of(sorted(self.now.lines, key=str), pick)
        where = {"owner": thread[:2], "thread": thread[2], "agent": None}
        self.admit(where | {"if_busy": "enqueue", "gateway": gateway, "grace": True})
        if take_back:
            self.store.cancel(self.now.lines[thread][-1])
            self.settle()

    @precondition(lambda self: self.threads())
    @rule(pick=picks, if_busy=st.sampled_from(["interrupt", "interrupt", "enqueue"]), archived=st.booleans())
    def rewind(self, pick, if_busy, archived):
        """With `archived`, the runs that it interrupts reach the database before it starts."""
        target = one_of([run for run in self.known.values() if run.thread], pick)
        where = {"owner": target.thread[:2], "thread": target.thread[2], "agent": None, "rewind_to": target.id}
        self.admit(where | {"if_busy": if_busy, "gateway": "g1", "grace": True})
        if archived:
            self.catch_up()
        self.claim("w1", AGENTS, 2)

    @with_runs("waiting")
    @rule(pick=picks, gateway=st.none() | gateways)
    def confirm(self, pick, gateway):
        run, viewer = one_of(self.runs("waiting"), pick), self.new_viewer(gateway)
        try:
            self.store.confirm(run.id, run.seq, viewer, detached=pick % 3 == 0)
        except Refused as refused:
            assert refused.reason.endswith("max_streams")
            self.assert_unchanged()
            return
        if viewer:
            self.seats[viewer] = run.id
        self.settle()
        assert self.now.runs[run.id].status == "queued"
        self.reached.add("confirmed")

    @precondition(lambda self: self.now.runs)
    @rule(pick=picks)
    def cancel(self, pick):
        run = one_of(reversed(self.now.runs.values()), pick)
        self.store.cancel(run.id)
        self.settle()
        assert self.now.runs[run.id].status == ("cancelled" if run.status in MOVES else run.status)

    @precondition(lambda self: self.threads())
    @rule(pick=picks, after_a_message=st.booleans())
    def erase_thread(self, pick, after_a_message):
        """The message is taken back before it starts."""
        thread = one_of(self.threads(), pick)
        if after_a_message and thread in self.now.lines:
            self.follow_up(sorted(self.now.lines, key=str).index(thread), None, True)
        self.store.erase_thread(*thread)
        self.settle_erasure([run for run in self.known.values() if run.thread == thread])
        assert thread not in self.now.threads and self.store.history(*thread) == []

    @rule(owner=st.sampled_from([("acme", "ann"), ("acme", "bob"), ("zeta", "ann")]))
    def erase_user(self, owner):
        self.store.erase_user(*owner)
        self.nameless.add(owner)
        self.settle_erasure([run for run in self.known.values() if (run.tenant, run.user) == owner])

    def settle_erasure(self, erased):
        ids = {run.id for run in erased}
        for run in erased:
            self.billed[run.tenant, run.user, "cost"] += run.turn.prompt_cost if run.turn else 0
            self.histories.pop(run.thread, None)
            del self.known[run.id]
        if ids - self.archive.runs.keys():
            self.reached.add("erased before its archive")
        self.erased |= ids
        self.settle()
        assert self.before.runs.keys() - self.now.runs.keys() <= ids

    # The archiver

    @precondition(lambda self: self.now.outbox)
    @rule(most=st.sampled_from([1, 2, 5, None]), acknowledged=st.booleans())
    def archive_a_batch(self, most, acknowledged):
        """An archiver that does not acknowledge has crashed, or has stalled and will do so late."""
        if self.now.outbox[0].position <= self.archive.position:
            self.reached.add("archived twice")
        self.unacknowledged.append(self.store.commit_batch(most))
        self.settle()
        assert self.now == self.before
        if acknowledged:
            self.acknowledge(-1)

    @precondition(lambda self: self.unacknowledged)
    @rule(pick=picks)
    def acknowledge(self, pick):
        items = self.unacknowledged.pop(pick % len(self.unacknowledged))
        self.store.acknowledge(items)
        self.settle()
        assert self.now.outbox == [item for item in self.before.outbox if item.id not in {one["id"] for one in items}]

    @rule()
    def catch_up(self):
        self.store.catch_up()
        self.settle()
        assert {run.id: outcome(run) for run in self.known.values()} == self.archive.runs
        assert self.archive.usage == self.billed

    @precondition(lambda self: self.now.expiring)
    @rule()
    def expire(self):
        self.store.expire()
        self.settle()
        self.reached.add("expired")

    @precondition(lambda self: len(self.known) > 5)
    @rule(archived=st.sampled_from([True, True, False]))
    def wipe_and_restore(self, archived):
        """All that was archived stays. A run that the database knew as unended fails, and any other is gone."""
        if archived:
            self.catch_up()
        stored = self.archive
        self.store.wipe()
        self.store.restore()
        self.add_workers()
        lost = {run for run, was in stored.runs.items() if was.status in MOVES}
        failed = {run: Outcome("failed", stored.runs[run].cost, "data_lost", None) for run in lost}
        assert self.store.archive().runs == stored.runs | failed
        self.known = {
            run: replace(self.known[run], turn=None, **was._asdict()) for run, was in (stored.runs | failed).items()
        }
        for thread, history in self.histories.items():
            self.follow_what_was_kept(thread, [run for run in history if run in stored.runs.keys() - lost])
        self.billed, self.seats = stored.usage.copy(), {}
        self.files = {file: run for file, run in self.files.items() if run in self.known}
        self.settle()
        if lost:
            self.reached.add("lost")

    def follow_what_was_kept(self, thread, whole):
        """The chapters of ended runs are whole. Beside them may be pauses, and what a lost run had rewound."""
        kept = {}
        for entry in self.store.history(*thread):
            if isinstance(entry, Question):
                chapter = kept[entry.run] = []
            chapter.append(entry)
        assert list(kept) == sorted(kept)
        assert [kept.get(run) for run in whole] == [self.entries[run] for run in whole]
        self.histories[thread][:] = kept
        self.entries |= kept

    # Viewers

    @with_runs()
    @rule(pick=picks, gateway=gateways)
    def watch(self, pick, gateway):
        run, viewer = one_of(self.runs(), pick), self.new_viewer(gateway)
        with suppress(Refused):
            assert self.store.watch(run.id, viewer) == run.status
            self.seats[viewer] = run.id
        self.settle()

    @precondition(lambda self: self.seats)
    @rule(pick=picks, how=st.sampled_from(["leaves", "leaves", "moves", "loses its gateway"]))
    def leave(self, pick, how):
        viewer = one_of(self.seats, pick)
        if how == "loses its gateway":
            self.store.lapse_gateway(viewer.gateway)
            self.store.sweep()
            self.seats = {other: run for other, run in self.seats.items() if other.gateway != viewer.gateway}
        else:
            self.store.leave(viewer, moving=how == "moves")
            del self.seats[viewer]
        self.settle()

    # Workers

    @with_runs("queued")
    @rule(worker=st.sampled_from(WORKERS), agents=st.sampled_from([AGENTS, ("a",), ("b",)]), limit=st.integers(1, 3))
    def claim(self, worker, agents, limit):
        claimed = self.store.claim(worker, agents, limit=limit)
        self.leases += claimed
        self.settle()
        started = [run for run in self.runs("running") if self.before.runs[run.id].status != "running"]
        assert sorted(lease.run for lease in claimed) == [run.id for run in started]
        assert len(started) <= limit
        for run in started:
            assert run.worker == worker and run.agent in agents and run.tenant not in self.paused_tenants

    @with_runs("running")
    @rule(pick=picks, cost=st.sampled_from([30, 100, None]))
    def open_or_close_turn(self, pick, cost):
        lease = one_of(self.held(), pick)
        run = self.now.runs[lease.run]
        if run.turn:
            assert self.store.write(lease, driver.close_turn(cost) if cost else driver.drop_turn()) is None
            self.settle()
            assert (self.now.runs[run.id].turn, self.now.runs[run.id].cost) == (None, run.cost + (cost or 0))
        else:
            verdict = self.store.write(lease, driver.open_turn(), texts=["so far"])
            self.settle()
            assert (verdict == "unwatched") == run.in_grace
            assert (verdict == "lost") == (self.now.runs[run.id].status == "queued")
            assert (verdict is None) == bool(self.now.runs[run.id].turn)

    @with_runs("running")
    @rule(one_gives_way=st.booleans())
    def compete_for_the_budget(self, one_gives_way):
        for lease in self.held():
            if not self.now.runs[lease.run].turn:
                self.open_or_close_turn(self.held().index(lease), None)
        if one_gives_way and self.held():
            self.open_or_close_turn(0, 1)

    @with_runs("running")
    @rule(pick=picks, tool=st.booleans())
    def stream(self, pick, tool):
        lease = one_of(self.held(), pick)
        run = self.now.runs[lease.run]
        verdict = self.store.write(lease, *([driver.start_tool()] if tool else []), texts=["one", "two"])
        self.settle()
        assert verdict == ("unwatched" if tool and run.in_grace and not run.approved else None)
        assert self.now.runs[run.id].seq == run.seq + 2

    @with_runs("running")
    @rule(pick=picks, size=st.sampled_from([1, 1000]), shown=st.booleans())
    def return_a_file(self, pick, size, shown):
        lease = one_of(self.held(), pick)
        file = self.store.add_file(lease.run, size, shown=shown)
        self.files[file] = lease.run
        assert self.store.write(lease, driver.note(file)) is None
        self.settle()
        assert self.archive.files[file] == size

    @with_runs("running")
    @rule(pick=picks, answered=st.booleans(), gateway=st.none() | gateways)
    def pause(self, pick, answered, gateway):
        lease = one_of(self.held(), pick)
        closing = [driver.close_turn(30)] if self.now.runs[lease.run].turn else []
        assert self.store.write(lease, *closing, driver.ask(), driver.pause()) is None
        self.settle()
        assert self.now.runs[lease.run].status == "waiting"
        if answered:
            self.confirm(pick, gateway)

    @with_runs("running")
    @rule(pick=picks, status=st.sampled_from(["completed", "queued", "failed"]))
    def let_go(self, pick, status):
        lease = one_of(self.held(), pick)
        step = {"completed": driver.complete, "queued": driver.hand_over, "failed": driver.fail}[status]
        assert self.store.write(lease, step()) is None
        self.settle()
        assert self.now.runs[lease.run].status == status

    @precondition(lambda self: self.stale())
    @rule(pick=picks)
    def write_under_a_stale_lease(self, pick):
        """It prefers a run that is running again, where only the lease tells the two workers apart."""
        running = {run.id for run in self.runs("running")}
        lease = one_of([lease for lease in self.stale() if lease.run in running] or self.stale(), pick)
        assert self.store.write(lease, texts=["late"]) == "lost"
        assert self.store.write(lease, driver.complete()) == "lost"
        self.assert_unchanged()
        if lease.run in running:
            self.reached.add("fenced")

    @precondition(lambda self: self.leases)
    @rule()
    def renew(self):
        assert self.store.renew(self.leases) == self.stale()
        self.assert_unchanged()

    # Time, operators and the network

    @with_runs("running")
    @rule(pick=picks, in_a_turn=st.booleans(), only_stalled=st.booleans())
    def take_over(self, pick, in_a_turn, only_stalled):
        """A worker that had only stalled writes again after the next claim."""
        lease = one_of(self.held(), pick)
        if in_a_turn and not self.now.runs[lease.run].turn:
            self.open_or_close_turn(pick, None)
        if not self.holds(lease):
            return
        self.store.lapse_lease(lease.run)
        self.store.sweep()
        self.settle()
        run = self.now.runs[lease.run]
        assert run.status == "queued" or run.error == "worker_crashed"
        self.reached.add("taken over")
        if only_stalled:
            self.claim("w2", AGENTS, 1)
            self.write_under_a_stale_lease(pick)

    @with_runs()
    @rule(pick=picks)
    def time_out(self, pick):
        run = one_of([run for run in self.runs() if run.in_grace or run.has_deadline], pick)
        is_abandoned = run.in_grace and not run.approved
        (self.store.pass_grace if is_abandoned else self.store.pass_deadline)(run.id)
        self.store.sweep()
        self.settle()
        ended = self.now.runs[run.id]
        expected = ("cancelled", "abandoned") if is_abandoned else ("failed", TIMEOUTS[run.status])
        assert (ended.status, ended.error or ended.stop_reason) == expected

    @rule(
        tenant=st.sampled_from(TENANTS),
        name=st.sampled_from(["user_max_running", "max_running", "user_max_queued", "user_max_streams"]),
        value=st.integers(1, 3),
    )
    def set_limit(self, tenant, name, value):
        self.limits[tenant][name] = value
        self.store.set_limits(tenant, **{name: value})
        self.store.do_chores()
        self.settle()

    @rule(tenant=st.sampled_from(TENANTS))
    def pause_or_resume_tenant(self, tenant):
        self.paused_tenants ^= {tenant}
        self.store.pause_tenant(tenant, tenant in self.paused_tenants)
        self.store.do_chores()
        self.settle()

    @rule()
    def do_chores(self):
        self.store.do_chores()
        self.settle()

    @invariant()
    def repeat_the_last_call(self):
        """Changes nothing. As an invariant it follows every rule, so that each kind of call is repeated often."""
        with suppress(Refused):
            self.store.repeat()
        self.assert_unchanged()

    # What holds after every call

    def check_moves(self):
        for run in self.now.runs.values():
            earlier = self.before.runs.get(run.id)
            status = earlier and earlier.status
            assert run.status == status or run.status in MOVES.get(status, ())
            if earlier and earlier.turn and run.status not in ("running", "waiting"):
                assert run.cost == earlier.cost + earlier.turn.prompt_cost
                self.reached.add("turn cut")

    def check_status_sets(self):
        assert self.now.statuses == grouped(
            ((scope, run.status), run.id) for run in self.runs() for scope in [*payers(run), ("agent", run.agent)]
        )

    def check_lines(self):
        """A line has its thread's unended runs, oldest first, and all but the first stay out of the queue."""
        expected = grouped((run.thread, run.id) for run in self.runs() if run.thread)
        assert self.now.lines == {thread: sorted(ids) for thread, ids in expected.items()}
        behind = {run for line in self.now.lines.values() for run in line[1:]}
        for run in self.now.runs.values():
            assert run.id not in behind or run.status == "queued"
            assert bool(run.priority) == (run.status == "queued" and run.id not in behind)
        if behind:
            self.reached.add("in line")

    def check_queue(self):
        """A run with a priority is in its backlog, and in its lane or held. A tenant with a lane gets its turn."""
        queue = [run for run in self.runs() if run.priority]
        lanes = grouped(((run.agent, run.priority, run.tenant), run.id) for run in queue if not run.held)
        assert self.now.lanes == {lane: sorted(ids) for lane, ids in lanes.items()}
        held = grouped((line, run.id) for run in self.now.runs.values() for line in run.held)
        assert {line: set(ids) for line, ids in self.now.held.items()} == held
        assert held.keys() <= self.now.chores and set().union(*held.values()) <= {run.id for run in queue}
        in_rotas = {(*rota, tenant) for rota, tenants in self.now.rotas.items() for tenant in tenants}
        assert in_rotas <= lanes.keys() <= in_rotas | self.now.benched
        for *_, tenant in lanes.keys() - in_rotas:
            running = len(self.now.statuses.get((("tenant", tenant), "running"), ()))
            assert tenant in self.paused_tenants or running >= self.limits[tenant]["max_running"]
            self.reached.add("benched")
        assert self.now.backlogs == grouped((run.agent, run.id) for run in queue)

    def check_held_runs_have_a_way_out(self):
        """Some other run's next move lets them in: one of their user's, or one that has a reservation."""
        for run in self.runs("queued"):
            if run.held and run.held[0].startswith("limit"):
                others = [one for one in self.runs() if payers(one) == payers(run) and one.held != run.held]
                assert any(one.status == "running" or (one.priority and one.agent == run.agent) for one in others)
                self.reached.add("parked")
            elif run.held:
                assert self.now.reserved["tenant", run.tenant] > 0
                self.reached.add("held for a budget")

    def check_leases(self):
        running = {run.id for run in self.runs("running")}
        assert self.now.leased == running == {lease.run for lease in self.held()}
        for run in self.now.runs.values():
            assert bool(run.lease) == bool(run.worker) == (run.id in running)
        for lease in self.held():
            assert self.now.runs[lease.run].writes == lease.writes

    def check_alarms(self):
        """Every unended run has a deadline, unless it is behind another in its thread."""
        for run in self.runs():
            assert run.has_deadline == (run.status != "queued" or bool(run.priority))
            assert (run.id in self.now.alarms) == (run.has_deadline or run.in_grace)

    def check_ledger(self):
        reserved, spent = Counter(), Counter()
        for run in self.now.runs.values():
            assert not run.turn or run.status == "running"
            reserved.update(dict.fromkeys(accounts(run), run.turn.reservation if run.turn else run.grant))
            assert not run.grant or (not run.turn and not run.held and run.status in ("queued", "running"))
            if run.grant and run.status == "queued":
                self.reached.add("granted")
        for (tenant, user, what), amount in self.billed.items():
            if what == "cost":
                spent.update(dict.fromkeys([("fleet",), *scopes(tenant, user)], amount))
        assert (self.now.reserved, self.now.spent) == (reserved, spent)

    def check_viewers(self):
        assert self.now.seats == self.seats
        assert self.now.audiences == Counter((run, viewer.gateway) for viewer, run in self.seats.items())
        for run in self.now.runs.values():
            watching = [viewer for viewer, watched in self.seats.items() if watched == run.id]
            assert run.gateways == {viewer.gateway for viewer in watching}
            for scope in payers(run):
                assert {viewer.id for viewer in watching} <= self.now.streams.get(scope, set())
            assert run.in_grace == (
                run.status in ("queued", "running") and not (run.background or run.detached or watching)
            )
            if run.in_grace:
                self.reached.add("in grace")
        assert set().union(*self.now.streams.values()) == {viewer.id for viewer in self.seats}

    def check_limits(self):
        """Nothing grows past its limit. It may stay past one that was lowered."""
        before, now = self.before, self.now
        for scope in {scope for run in now.runs.values() for scope in payers(run)}:
            running, streams = now.statuses.get((scope, "running"), set()), now.streams.get(scope, set())
            if running - before.statuses.get((scope, "running"), set()):
                assert len(running) <= self.limit(scope, "max_running")
            if streams - before.streams.get(scope, set()):
                assert len(streams) <= self.limit(scope, "max_streams")
            assert now.spent[scope] + now.reserved[scope] <= self.limit(scope, "daily_budget")

    def check_logs(self):
        """Numbers have no gap but the `done` of a past pause. A paused or ended run has one `done`, which is last."""
        assert self.now.logs.keys() == self.now.runs.keys()
        for run in self.now.runs.values():
            log, removed = self.now.logs[run.id], self.pauses[run.id]
            if run.status == "waiting":
                removed = removed - {run.seq}
                self.pauses[run.id].add(run.seq)
                self.reached.add("paused")
            assert [event.number for event in log] == [n for n in range(1, run.seq + 1) if n not in removed]
            done = [(event.number, event.data["status"]) for event in log if event.name == "done"]
            assert done == ([] if run.status in ("queued", "running") else [(run.seq, run.status)])
            kept = [event for event in self.before.logs.get(run.id, []) if event.number not in removed]
            assert log[: len(kept)] == kept

    def check_outbox(self):
        """A run has an item, the last of which it names, or else the database has it as it is."""
        last = {item.run: item.id for item in self.now.outbox}
        for run in self.now.runs.values():
            if run.id in last:
                assert run.outbox_id == last[run.id]
            else:
                assert self.archive.runs[run.id] == outcome(run)

    def check_what_lingers(self):
        """An ended run stays whole until its last item is acknowledged. Then it keeps no history, and expires."""
        awaited = {item.run for item in self.now.outbox}
        whole = [run for run in self.now.runs.values() if run.status in MOVES or run.id in awaited]
        ids, in_use = {run.id for run in whole}, {run.thread for run in whole if run.thread}
        assert self.now.entries.keys() == self.now.timelines == ids
        unarchived = grouped((r.thread, r.id) for r in whole if r.thread and (r.started or r.status not in MOVES))
        assert self.now.unarchived == {
            thread: sorted(runs, key=lambda run: (self.now.runs[run].started, run))
            for thread, runs in unarchived.items()
        }
        assert in_use <= self.now.threads
        assert self.now.expiring == (self.now.runs.keys() - ids) | (self.now.threads - in_use)

    def check_archive(self):
        """The database has every run that Redis has let go, and never changes one that has ended."""
        for run in self.known.values():
            stored = self.archive.runs.get(run.id)
            if run.id not in self.now.runs or (stored and stored.status not in MOVES):
                assert stored == outcome(run)
        assert self.archive.threads == {self.known[run].thread for run in self.archive.runs} - {None}

    def check_usage(self):
        """Each bill is in the usage or still to be added, and never both."""
        to_come = [item.billed for item in self.now.outbox if item.position > self.archive.position]
        assert sum(to_come, self.archive.usage) == self.billed

    def check_storage(self):
        assert self.archive.storage == self.archive.sizes

    def check_histories(self):
        """Reads those that the last call can have changed."""
        before, now = self.before, self.now
        touched = {
            run.thread
            for run in now.runs.values()
            if run.status != getattr(before.runs.get(run.id), "status", None)
            or now.entries.get(run.id) != before.entries.get(run.id)
        }
        for thread in self.threads():
            if thread in touched or self.archive != self.archive_before:
                history = self.histories[thread]
                assert self.store.history(*thread) == [entry for run in history for entry in self.entries[run]]
                if len({run in now.entries for run in history}) == 2:
                    self.reached.add("history in both")

    def check_nothing_erased_comes_back(self):
        with_files = {self.files.get(file) for file in self.archive.files}
        assert self.erased.isdisjoint([*self.now.runs, *self.archive.runs, *self.archive.chapters, *with_files])
        assert self.nameless.isdisjoint(self.archive.named)


@pytest.mark.timeout(600)
def test_invariants_hold_in_any_order_of_calls(store):
    """It also fails if the sequences stop reaching a deep state, since the invariants would then prove little."""
    tally = Counter()
    search = settings(
        max_examples=4,
        stateful_step_count=45,
        phases=[Phase.generate],  # Shrinking is slow. Add Phase.shrink to study a failure.
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    for number in range(30):  # One long search would spend most of its time on variants of a few sequences.
        run_state_machine_as_test(seed(number)(lambda: Machine(store, tally)), settings=search)
        rare = [state for state in DEEP_STATES if tally[state] < 3]
        if number >= 8 and not rare:
            break
    print("Sequences that reached each state:", dict(tally))
    assert rare == []
