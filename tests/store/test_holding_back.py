"""Runs wait in the queue for a budget, a pause of the provider's, or room in its rate limits."""

import itertools

from tests.store.driver import Viewer, accepted, close_turn, complete, open_turn, rate_limited

NAMES = (f"v{number}" for number in itertools.count())


def admit(store, *who, background=False, **how):
    return store.admit(*who, viewer=None if background else Viewer("g1", next(NAMES)), **how)


def start(store, *who, **how):
    run = admit(store, *who, **how)
    [lease] = store.claim()
    assert lease.run == run
    return lease


def call(store, *who, reservation=100, **how):
    """A run that has asked for a model call, and the verdict."""
    lease = start(store, *who, **how)
    return lease, store.write(lease, open_turn(reservation))


def claimed(store):
    return [lease.run for lease in store.claim()]


# Budgets


def test_a_call_waits_with_no_slot_while_only_reservations_are_in_the_way(store):
    store.set_limits("acme", user_daily_budget=150)
    (first, _), (second, verdict) = call(store, "acme", "ann"), call(store, "acme", "ann")
    assert (verdict, store.reasons(second.run), claimed(store)) == ("lost", ["budget"], [])
    assert call(store, "acme", "bob")[1] is None
    store.write(first, close_turn(30))
    [again] = store.claim()
    assert again.run == second.run and store.write(again, open_turn(100)) is None


def test_a_waiting_call_is_refused_by_name_once_the_budget_is_really_spent(store):
    store.set_limits("acme", daily_budget=150)
    (first, _), _ = call(store), call(store)
    store.write(first, close_turn(51))
    assert store.write(*store.claim(), open_turn(100)) == "daily_budget_usd"


def test_small_calls_do_not_pass_a_large_one_even_while_it_is_on_its_way_to_a_worker(store):
    store.set_limits("acme", daily_budget=1000)
    small, _ = call(store)
    large, _ = call(store, reservation=950)
    late = start(store)
    assert store.write(late, open_turn(10)) == "lost"
    latest = start(store)
    store.write(small, close_turn(0))
    assert store.write(latest, open_turn(100)) == "lost"
    leases = store.claim()
    assert [lease.run for lease in leases] == [large.run, late.run]
    assert store.write(leases[0], open_turn(950)) is None


def test_users_take_turns_at_their_tenants_budget(store):
    store.set_limits("acme", daily_budget=150)
    running, _ = call(store, "acme", "ann")
    waiting = [call(store, "acme", user)[0].run for user in ("ann", "ann", "ann", "bob")]
    order = []
    for _ in waiting:
        store.write(running, close_turn(0), complete())
        [running] = store.claim()
        assert store.write(running, open_turn()) is None
        order.append(waiting.index(running.run))
    assert order == [0, 3, 1, 2]


def test_background_work_leaves_half_of_a_budget_to_people_but_may_have_it_all_alone(store):
    store.set_limits("acme", daily_budget=390)
    assert [call(store, background=True)[1] for _ in range(2)] == [None, "lost"]
    assert [call(store)[1] for _ in range(2)] == [None, None]
    store.set_limits("zeta", daily_budget=100)
    assert call(store, "zeta", background=True)[1] is None


def test_economy_runs_leave_room_for_other_background_work_which_passes_them(store):
    store.set_limits("acme", daily_budget=450)
    assert [call(store, background=True, economy=True)[1] for _ in range(3)] == [None, "lost", "lost"]
    assert call(store, background=True)[1] is None


def test_a_grant_that_no_worker_claims_goes_to_the_next_in_line(store):
    store.set_limits("acme", daily_budget=150)
    (first, _), (second, _), (third, _) = (call(store) for _ in range(3))
    store.write(first, close_turn(0))
    assert store.reasons(second.run, third.run) == ["worker", "budget"]
    store.do_chores()
    assert store.reasons(second.run, third.run) == ["worker", "worker"]
    assert store.snapshot().reserved["tenant", "acme"] == 100


def test_a_raised_budget_lets_waiting_runs_go(store):
    store.set_limits("acme", daily_budget=150)
    _, (second, _) = call(store), call(store)
    store.set_limits("acme", daily_budget=200)
    store.do_chores()
    assert claimed(store) == [second.run]


# Pauses


def fail(store, *who, **how):
    lease, _ = call(store, *who, **how)
    store.write(lease, *rate_limited())
    return lease


def test_one_runs_failures_pause_nobody_else(store):
    lease = fail(store, background=True)
    for _ in range(5):
        store.write(lease, open_turn(again=True), *rate_limited())
    assert [call(store, background=how)[1] for how in (True, False)] == [None, None]


def test_background_failures_pause_their_owners_background_runs_until_a_call_succeeds(store):
    for _ in range(3):
        fail(store, background=True)
    held = admit(store, background=True)
    assert (claimed(store), store.reasons(held)) == ([], ["provider"])
    assert [call(store, *who, background=True)[1] for who in (["zeta"], ["acme", "ann"])] == [None, None]
    person, _ = call(store)
    store.write(person, accepted())
    store.sweep()
    assert claimed(store) == [held]


def test_the_failures_of_several_tenants_pause_everyone(store):
    probe, _ = call(store, "early")
    for tenant in ("one", "two", "three"):
        fail(store, tenant)
    held = [admit(store, "zeta", background=True), admit(store, "zeta")]
    assert claimed(store) == []
    store.write(probe, accepted())
    store.sweep()
    assert claimed(store) == held[::-1]


# Rate limits


def test_background_work_stops_short_of_the_last_fifth_of_a_limit_and_goes_on_as_it_refills(store):
    first, _ = call(store)
    store.write(first, accepted(requests=(10, 5)))
    waiting = [admit(store, background=True) for _ in range(6)]
    leases = store.claim()
    assert [store.write(lease, open_turn()) for lease in leases] == [None] * 3
    assert (claimed(store), store.reasons(waiting[3])) == ([], ["provider"])
    assert call(store)[1] is None
    store.age_headroom(18)
    assert claimed(store) == waiting[3:5]


def test_a_large_background_call_waits_for_its_tokens_and_keeps_its_place(store):
    first, _ = call(store)
    store.write(first, accepted(input_tokens=(1000, 400)))
    large = start(store, background=True)
    assert store.write(large, open_turn(input_tokens=900)) == "lost"
    admit(store, background=True)
    assert claimed(store) == []
    store.age_headroom(20)
    [again] = store.claim()
    assert again.run == large.run and store.write(again, open_turn(input_tokens=900)) is None
