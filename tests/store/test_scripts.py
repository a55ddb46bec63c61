"""What single scripts promise, by example."""

import pytest

from tests.store.driver import Refused, Viewer, close_turn, complete, open_turn, pause, say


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
    suspect = start(store)
    crash(store, suspect)
    crash(store, *store.claim())
    background = store.admit()
    older, newer = store.admit(viewer=viewer("v2")), store.admit(viewer=viewer("v3"))
    crash(store, displaced)
    assert claimed(store) == [suspect.run, displaced.run, older, newer, background]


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


@pytest.mark.parametrize(("in_a_turn", "until_suspect", "until_failed"), [(False, 2, 3), (True, 4, 6)])
def test_a_run_is_blamed_less_for_crashes_during_a_model_call(store, in_a_turn, until_suspect, until_failed):
    run, suspected = store.admit(), []
    for _ in range(until_failed):
        [lease] = store.claim()
        if in_a_turn:
            store.write(lease, open_turn())
        crash(store, lease)
        suspected.append(store.run(run).suspect)
    assert suspected.index(True) + 1 == until_suspect
    assert store.run(run).error == "worker_crashed"


def test_a_worker_is_given_one_suspect_at_a_time(store):
    first, second = store.admit(), store.admit()
    for _ in range(2):
        crash(store, *store.claim())
    innocent = store.admit()
    assert claimed(store) == [first, innocent]
    assert claimed(store, has_suspect=True) == []
    assert claimed(store, worker="w2") == [second]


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


def test_a_reservation_holds_the_budget_until_its_turn_is_settled(store):
    store.set_limits("acme", user_daily_budget=150)
    first, second = start(store, user="ann"), start(store, user="ann")
    assert store.write(first, open_turn(100)) is None
    assert store.write(second, open_turn(100)) == "user_daily_budget_usd"
    store.write(first, close_turn(30))
    assert store.write(second, open_turn(100)) is None
