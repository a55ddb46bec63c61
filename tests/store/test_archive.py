"""What the database has when Redis is lost at an awkward moment of an archive."""

from contextlib import suppress

from redis.exceptions import RedisError

from tests.store.driver import close_turn, complete, open_turn


def finish(store, **request):
    """Admits a run of the thread "t", and takes it to its end."""
    run = store.admit(thread="t", **request)
    store.write(*store.claim(), open_turn(), close_turn(1), complete())
    return run


def lose_redis(store):
    store.wipe()
    store.restore()


def history(store):
    return [entry.run for entry in store.history("acme", None, "t")]


def test_a_run_that_is_archived_after_the_runs_that_rewound_it_stays_rewound(store):
    kept = finish(store)
    rewound = store.admit(thread="t")
    [lease] = store.claim()
    store.catch_up()
    second = store.admit(thread="t", rewind_to=rewound)
    third = store.admit(thread="t", rewind_to=second)
    store.write(lease, complete())
    for _ in (second, third):
        store.write(*store.claim(), complete())
    store.acknowledge(store.commit_batch(2))  # The two admissions, whose runs have ended by now.
    store.acknowledge(store.commit_batch(1))  # The end of the run before them.
    lose_redis(store)
    assert store.archive().runs[rewound].status == "completed"
    assert history(store) == [kept, third]
    assert store.archive().chapters[rewound] == 0


def test_a_run_that_redis_loses_while_it_is_read_is_not_archived_as_completed(store):
    run = store.admit(thread="t")
    [lease] = store.claim()
    store.catch_up()
    store.write(lease, open_turn(), close_turn(1), complete())
    with suppress(RedisError):
        store.archive_through_wipe()
    store.restore()
    outcome = store.archive().runs[run]
    assert (outcome.status, outcome.error) == ("failed", "data_lost")


def test_an_acknowledgement_during_a_read_hides_no_later_item(store):
    finish(store)
    items = store.commit_batch()
    later = finish(store)
    store.archive_through_acknowledgement(items)
    assert store.archive().chapters[later] > 0


def test_a_thread_can_be_rewound_to_a_run_that_was_lost(store):
    kept, lost = finish(store), store.admit(thread="t")
    store.claim()
    store.catch_up()
    lose_redis(store)
    again = finish(store, rewind_to=lost)
    assert history(store) == [kept, again]
