"""What single scripts promise, by example."""

import pytest

from regie.live.steps import Cleared, Confined, Draft, OnTrial
from tests.store.driver import Refused, Viewer, close_turn, complete, open_turn, pause, say, start_tool


def viewer(name):
    return Viewer("g1", name)


def claimed(store, **options):
    return [lease.run for lease in store.claim(**options)]


def start(store, **request):
    store.admit(**request)
    [lease] = store.claim()
    return lease


def crash(store, *leases):
    for lease in leases:
        store.lapse_lease(lease.run)
    store.sweep()


def numbers(page):
    return [event.number for event in page.events]


def texts(store, run):
    return [event.data["text"] for event in store.read(run).events if event.name == "text"]


# Admission


def test_an_idempotency_key_gives_the_same_run_only_for_the_same_request(store):
    run = store.admit(idempotency_key="once")
    assert store.admit(idempotency_key="once") == run
    with pytest.raises(Refused, match="idempotency_key_reused"):
        store.admit(idempotency_key="once", request="another")
    assert claimed(store) == [run]


def test_runs_that_a_worker_could_take_at_once_do_not_count_as_queued(store):
    store.set_limits("acme", max_queued=1)
    store.add_worker("w1", ["a"], slots=2)
    for _ in range(3):
        store.admit()
    with pytest.raises(Refused, match=r"^max_queued"):
        store.admit()


# Claims and positions


def test_a_claim_goes_by_priority_and_then_by_age(store):
    displaced = start(store, viewer=viewer("v1"))
    background = store.admit()
    older, newer = store.admit(viewer=viewer("v2")), store.admit(viewer=viewer("v3"))
    crash(store, displaced)
    assert claimed(store) == [displaced.run, older, newer, background]


@pytest.mark.parametrize("limit", [1, 5])
def test_tenants_take_turns_within_and_across_claims(store, limit):
    a1, a2, a3 = (store.admit("acme") for _ in range(3))
    z1, z2 = (store.admit("zeta") for _ in range(2))
    assert [run for _ in range(5) for run in claimed(store, limit=limit)] == [a1, z1, a2, z2, a3]


def test_a_user_at_their_limit_holds_up_nobody_and_goes_on_when_a_run_ends(store):
    store.set_limits("acme", user_max_running=1)
    first, second, other = store.admit(user="ann"), store.admit(user="ann"), store.admit(user="bob")
    leases = store.claim()
    assert [lease.run for lease in leases] == [first, other]
    store.write(leases[0], complete())
    assert claimed(store) == [second]


def test_a_repeated_claim_gives_the_same_runs_and_takes_no_more(store):
    for _ in range(3):
        store.admit()
    leases = store.claim(limit=2)
    assert len(leases) == 2
    assert store.repeat() == leases
    assert len(claimed(store)) == 1


def test_positions_foretell_the_order_of_claims(store):
    runs = [store.admit(tenant) for tenant in ("acme", "acme", "acme", "zeta", "zeta")]
    runs.append(store.admit("zeta", viewer=viewer("v1")))
    store.admit(agent="b")
    assert store.positions(runs) == [2, 4, 6, 3, 5, 1]
    store.cancel(runs.pop())
    positions = dict(zip(runs, store.positions(runs), strict=True))
    assert [positions[run] for run in claimed(store, agents=["a"])] == [1, 2, 3, 4, 5]


def test_a_run_that_is_parked_or_in_line_has_its_position_there(store):
    store.set_limits("acme", user_max_running=1)
    in_line = [store.admit(user="ann", thread="t") for _ in range(3)]
    parked = [store.admit(user="ann") for _ in range(2)]
    store.claim()
    assert store.positions([*in_line, *parked, "unknown"]) == [0, 1, 2, 1, 2, 0]
    assert store.reasons(*in_line[:2], parked[0], "unknown") == ["none", "thread", "limit", "lost"]


# Reading


def test_a_read_begins_after_the_given_event_even_within_one_write(store):
    lease = start(store)
    store.write(lease, texts="abc")
    assert [numbers(store.read(lease.run, after)) for after in range(5)] == [[1, 2, 3, 4], [2, 3, 4], [3, 4], [4], []]
    assert store.read(lease.run, 5) is None
    assert store.read("unknown") is None


@pytest.mark.parametrize(("count", "size"), [(1100, 1), (120, 4096)], ids=["many events", "many bytes"])
def test_a_long_log_is_read_in_pages_that_join_up(store, count, size):
    lease = start(store)
    store.write(lease, *[say("x" * size)] * count)
    first = store.read(lease.run)
    second = store.read(lease.run, first.last)
    assert (first.more, second.more) == (True, False)
    assert numbers(first) + numbers(second) == list(range(1, count + 2))


def test_a_replay_runs_through_a_pause_that_was_answered(store):
    lease = start(store)
    store.write(lease, pause())
    store.confirm(lease.run, 2)
    store.write(*store.claim(), say("on"), complete())
    assert [event[:2] for event in store.read(lease.run).events] == [(1, "run"), (3, "text"), (4, "done")]
    with pytest.raises(Refused, match="run_not_waiting"):
        store.confirm(lease.run, 2)
    assert store.run(lease.run).status == "completed"


# Writing


def test_a_write_is_applied_once_and_its_repeat_gets_the_same_verdict(store):
    store.set_limits("acme", daily_budget=50)
    lease = start(store)
    assert store.write(lease, texts=["one"]) is None
    assert store.write(lease, say("two"), open_turn(100)) == "daily_budget_usd"
    store.set_limits("acme", daily_budget=500)
    assert store.write(lease, say("two"), open_turn(100), number=2) == "daily_budget_usd"
    store.write(lease, texts=["one"], number=1)
    assert texts(store, lease.run) == ["one", "two"]
    assert store.run(lease.run).turn is None


def test_a_repeated_write_of_events_does_not_get_the_verdict_of_the_write_before(store):
    store.set_limits("acme", daily_budget=50)
    lease = start(store)
    assert store.write(lease, open_turn(100)) == "daily_budget_usd"
    assert store.write(lease, texts=["one"]) is None
    assert store.repeat() == {}


def test_a_write_sees_what_earlier_ones_of_its_batch_did_to_its_run(store):
    old = start(store)
    crash(store, old)
    [new] = store.claim()
    assert store.write_batch([(old, 5, [], ["after a gap"]), (new, 1, [], ["late"])]) == {0: "lost", 1: "lost"}


def test_a_batch_that_takes_several_calls_keeps_each_verdict_at_its_place(store):
    leases = [start(store) for _ in range(60)]
    store.cancel(*(lease.run for lease in leases[::7]))
    with store.timing() as calls:
        verdicts = store.write_batch([(lease, 1, [open_turn(), close_turn(1), complete()], "") for lease in leases])
    assert len(calls) > 1 and verdicts == dict.fromkeys(range(0, 60, 7), "lost")
    assert [store.run(lease.run).cost for lease in leases] == [int(place not in verdicts) for place in range(60)]


def test_a_gap_in_the_writes_fails_the_run_with_events_past_any_that_were_seen(store):
    lease = start(store)
    assert store.write(lease, texts=["after the gap"], number=2) == "lost"
    _, error, done = store.read(lease.run).events
    assert (error.data["reason"], done.data["status"]) == ("data_lost", "failed")
    assert error.number > 1_000_000


def test_a_faulty_write_does_not_cost_its_neighbour_theirs(store):
    faulty, sound = start(store), start(store)
    verdicts = store.write_batch([(faulty, 1, [close_turn(1)], []), (sound, 1, [], ["kept"])])
    assert list(verdicts) == [0] and "lib/turn.lua" in verdicts[0]
    assert texts(store, sound.run) == ["kept"]


def test_a_pause_ends_the_grace_of_a_run_that_nobody_watches(store):
    lease = start(store, viewer=viewer("v1"))
    store.leave(viewer("v1"))
    assert store.write(lease, open_turn()) == "unwatched"
    store.write(lease, pause())
    assert not store.run(lease.run).in_grace


# Takeovers


def test_after_a_takeover_only_the_new_lease_writes(store):
    old = start(store)
    crash(store, old)
    [new] = store.claim("w2")
    assert store.write(old, texts=["old"]) == "lost"
    assert store.write(new, texts=["new"]) is None
    assert texts(store, new.run) == ["new"]


def test_a_renewed_lease_is_not_taken_over(store):
    renewed, lapsed = start(store), start(store)
    store.lapse_lease(renewed.run)
    assert store.renew([renewed]) == []
    crash(store, lapsed)
    assert store.renew([renewed, lapsed]) == [lapsed]


def test_a_crash_counts_against_the_phase_that_a_run_was_in_until_it_is_cleared(store):
    run = store.admit()
    for steps in ([], [open_turn()], [start_tool()], [start_tool()], [Confined()], [Cleared("start"), open_turn()]):
        [lease] = store.claim()
        store.write(lease, *steps)
        crash(store, lease)
    assert {phase: its["count"] for phase, its in store.run(run).crashes.items()} == {"model": 2, "tool:tool": 2}


def test_only_a_run_that_crashes_twice_on_trial_alone_is_guilty(store):
    run, errors = store.admit(), []
    for crowd in (50, 50, 50, 7, 1, 1):
        [lease] = store.claim()
        store.write(lease, Confined(), OnTrial("tool:tool", crowd), start_tool())
        crash(store, lease)
        errors.append(store.run(run).error)
    assert errors == [None] * 5 + ["worker_crashed"]


def test_an_approved_call_starts_and_ends_with_nobody_watching_and_then_the_run_is_abandoned(store):
    lease = start(store, viewer=viewer("v1"), grace=False)
    store.write(lease, pause())
    store.leave(viewer("v1"))
    store.confirm(lease.run, 2, viewer("v2"))
    store.leave(viewer("v2"))
    store.sweep()
    [lease] = store.claim()
    assert store.write(lease, start_tool()) is None
    store.sweep()
    assert store.write(lease, open_turn()) == "unwatched"
    store.sweep()
    assert store.run(lease.run).stop_reason == "abandoned"


def test_a_run_whose_record_is_missing_is_dropped_and_reported_and_holds_up_nobody(store):
    first, behind, other = store.admit(thread="t"), store.admit(thread="t"), store.admit("zeta")
    store.lose_record(first)
    assert claimed(store) == [other]
    assert store.sweep().dropped == [first]
    store.do_chores()
    assert claimed(store) == [behind]


def test_an_interrupt_of_a_long_line_stops_the_active_run_at_once_and_starts_none_of_the_others(store):
    active = start(store, thread="t")
    waiting = [store.admit(thread="t") for _ in range(60)]
    last = store.admit(thread="t", if_busy="interrupt")
    assert (store.run(active.run).status, store.run(waiting[-1]).status, claimed(store)) == ("cancelled", "queued", [])
    store.do_chores()
    assert {store.run(run).status for run in waiting} == {"cancelled"} and claimed(store) == [last]


def test_a_users_runs_for_an_agent_with_no_worker_do_not_hold_up_their_others(store):
    store.set_limits("acme", user_max_running=1, user_max_queued=99)
    running = start(store, user="ann")
    for _ in range(25):
        store.admit(user="ann", agent="b")
    wanted = store.admit(user="ann")
    assert claimed(store) == []
    store.write(running, complete())
    assert claimed(store, agents=["a"]) == [wanted]


def test_a_cancel_keeps_the_text_of_drafts_and_what_came_after(store):
    lease = start(store)
    store.write(lease, open_turn(), say("one "), Draft("one "), say("two "), Draft("two "), texts=["three"])
    store.cancel(lease.run)
    assert '"one two three"' in store.snapshot().entries[lease.run][-1] and not store.redis.keys("*draft*")


# Money


@pytest.mark.parametrize(
    ("characters", "seconds", "least", "most"),
    [(8000, 0, 2000, 2000), (4, 100, 5000, 5500), (4, 1000, 9000, 9000)],
    ids=["by its text", "by the clock", "up to max_tokens"],
)
def test_a_turn_that_is_cut_short_is_billed_by_an_estimate(store, characters, seconds, least, most):
    lease = start(store)
    store.write(lease, say("x" * 20_000), open_turn(20_000, prompt_cost=7, output_price=2, max_tokens=9000))
    store.write(lease, texts=["x" * characters])
    store.age_turn(lease.run, seconds)
    store.cancel(lease.run)
    [usage] = [event.data for event in store.read(lease.run).events if event.name == "usage"]
    assert usage["estimated"] and least <= usage["output_tokens"] <= most
    ledger = store.snapshot()
    assert (ledger.spent["tenant", "acme"], ledger.reserved["tenant", "acme"]) == (7 + 2 * usage["output_tokens"], 0)
