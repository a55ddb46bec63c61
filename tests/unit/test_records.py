"""A run's record, as callers see it."""

from regie.live.records import Run
from regie.wire.states import Status


def test_a_run_that_starts_and_ends_in_the_millisecond_of_its_creation_does_so_after_it():
    now = 1_800_000_000_000
    times = {"created_us": now * 1000 + 123, "started": now, "ended": now}
    view = Run(id="run", tenant="acme", owner="owner", key="key", agent="a", status=Status.COMPLETED, **times).view()
    assert view.created_at == view.started_at == view.ended_at
