"""Calls the scripts in any order, and checks after each call what their comments promise."""

import itertools
from collections import Counter, defaultdict
from contextlib import suppress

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

from tests.store import driver
from tests.store.driver import Refused, Viewer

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
DEEP_STATES = ("parked", "in line", "paused", "confirmed", "taken over", "turn cut", "in grace", "refused", "fenced")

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
})  # fmt: skip


def one_of(choices, pick):
    choices = list(choices)
    return choices[pick % len(choices)]


def payers(run):
    return [("tenant", run.tenant), *([("user", run.tenant, run.user)] if run.user else [])]


def accounts(run):
    return [("fleet",), *payers(run)]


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
        self.erased_cost = Counter()
        self.viewer_ids = (f"v{number}" for number in itertools.count())
        for tenant in TENANTS:
            store.set_limits(tenant, **LIMITS)
        for worker in WORKERS:
            store.add_worker(worker, AGENTS, slots=2)
        self.before = self.now = store.snapshot()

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
        for name in vars(Machine):
            if name.startswith("check_"):
                getattr(self, name)()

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
            )
        except Refused:
            self.reached.add("refused")
            self.assert_unchanged()
            return
        if viewer:
            self.seats[viewer] = run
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

    @with_runs("waiting")
    @rule(pick=picks, gateway=st.none() | gateways)
    def confirm(self, pick, gateway):
        run, viewer = one_of(self.runs("waiting"), pick), self.new_viewer(gateway)
        try:
            assert self.store.confirm(run.id, run.seq, viewer) == run.seq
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

    @precondition(lambda self: self.now.lines)
    @rule(pick=picks)
    def erase_thread(self, pick):
        thread = one_of(sorted(self.now.lines, key=str), pick)
        erased = [run for run in self.now.runs.values() if run.thread == thread]
        for run in erased:
            self.erased_cost.update(dict.fromkeys(accounts(run), run.cost + (run.turn.prompt_cost if run.turn else 0)))
        self.store.erase_thread(*thread)
        self.settle()
        assert self.before.runs.keys() - self.now.runs.keys() == {run.id for run in erased}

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
        assert sum(run.suspect for run in started) <= 1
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
            assert (verdict is None) == bool(self.now.runs[run.id].turn)

    @with_runs("running")
    @rule()
    def compete_for_the_budget(self):
        for pick, lease in enumerate(self.held()):
            if not self.now.runs[lease.run].turn:
                self.open_or_close_turn(pick, None)

    @with_runs("running")
    @rule(pick=picks, tool=st.booleans())
    def stream(self, pick, tool):
        lease = one_of(self.held(), pick)
        run = self.now.runs[lease.run]
        verdict = self.store.write(lease, *([driver.start_tool()] if tool else []), texts=["one", "two"])
        self.settle()
        assert verdict == ("unwatched" if tool and run.in_grace else None)
        assert self.now.runs[run.id].seq == run.seq + 2

    @with_runs("running")
    @rule(pick=picks, answered=st.booleans(), gateway=st.none() | gateways)
    def pause(self, pick, answered, gateway):
        lease = one_of(self.held(), pick)
        closing = [driver.close_turn(30)] if self.now.runs[lease.run].turn else []
        assert self.store.write(lease, *closing, driver.pause()) is None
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
        (self.store.pass_grace if run.in_grace else self.store.pass_deadline)(run.id)
        self.store.sweep()
        self.settle()
        ended = self.now.runs[run.id]
        expected = ("cancelled", "abandoned") if run.in_grace else ("failed", TIMEOUTS[run.status])
        assert (ended.status, ended.error or ended.stop_reason) == expected

    @rule(
        tenant=st.sampled_from(TENANTS),
        name=st.sampled_from(["user_max_running", "max_running", "user_max_queued", "user_max_streams"]),
        value=st.integers(1, 3),
    )
    def set_limit(self, tenant, name, value):
        self.limits[tenant][name] = value
        self.store.set_limits(tenant, **{name: value})
        self.settle()

    @rule(tenant=st.sampled_from(TENANTS))
    def pause_or_resume_tenant(self, tenant):
        self.paused_tenants ^= {tenant}
        self.store.pause_tenant(tenant, tenant in self.paused_tenants)
        self.settle()

    @rule()
    def sweep_with_nothing_due(self):
        self.store.sweep()
        self.assert_unchanged()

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
            ((scope, run.status), run.id) for run in self.runs() for scope in [*accounts(run), ("agent", run.agent)]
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
        """A run with a priority is in its backlog, and in its lane or parked. A rota has the tenants with a lane."""
        queue = [run for run in self.runs() if run.priority]
        parked = set().union(*self.now.parked.values())
        lanes = grouped(((run.agent, run.priority, run.tenant), run.id) for run in queue if run.id not in parked)
        assert self.now.lanes == {lane: sorted(ids) for lane, ids in lanes.items()}
        assert self.now.parked == grouped((("user", run.tenant, run.user), run.id) for run in queue if run.id in parked)
        assert self.now.rotas == grouped(((agent, priority), tenant) for agent, priority, tenant in lanes)
        assert self.now.backlogs == grouped((run.agent, run.id) for run in queue)

    def check_parked_runs_have_a_way_out(self):
        """Their user has a run that is running, or in a lane of the same agent, whose next move lets them in."""
        for scope, parked in self.now.parked.items():
            others = [run for run in self.runs() if scope in payers(run) and run.id not in parked]
            for agent in {self.now.runs[run].agent for run in parked}:
                assert any(run.status == "running" or (run.priority and run.agent == agent) for run in others)
            self.reached.add("parked")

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
        reserved, spent = Counter(), self.erased_cost.copy()
        for run in self.now.runs.values():
            assert not run.turn or run.status == "running"
            reserved.update(dict.fromkeys(accounts(run), run.turn.reservation if run.turn else 0))
            spent.update(dict.fromkeys(accounts(run), run.cost))
        assert (self.now.reserved, self.now.spent) == (reserved, spent)

    def check_viewers(self):
        assert self.now.seats == self.seats
        assert self.now.audiences == Counter((run, viewer.gateway) for viewer, run in self.seats.items())
        for run in self.now.runs.values():
            watching = [viewer for viewer, watched in self.seats.items() if watched == run.id]
            assert run.gateways == {viewer.gateway for viewer in watching}
            for scope in payers(run):
                assert {viewer.id for viewer in watching} <= self.now.streams.get(scope, set())
            assert run.in_grace == (run.status in ("queued", "running") and not run.background and not watching)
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


def test_invariants_hold_in_any_order_of_calls(store):
    """It also fails if the sequences stop reaching a deep state, since the invariants would then prove little."""
    tally = Counter()
    search = settings(
        max_examples=8,
        stateful_step_count=45,
        phases=[Phase.generate],  # Shrinking is slow. Add Phase.shrink to study a failure.
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    for number in range(9):  # One long search would spend most of its time on variants of a few sequences.
        run_state_machine_as_test(seed(number)(lambda: Machine(store, tally)), settings=search)
    print("Sequences that reached each state:", dict(tally))
    assert [state for state in DEEP_STATES if tally[state] < 3] == []
