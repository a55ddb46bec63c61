"""The runs that schedules start."""

from datetime import UTC, datetime

from regie.store import tenants
from tests.integration.test_schedules import create
from tests.support.schedules import make_due
from tests.support.waiting import eventually


def ticked(api, schedule_id, having="at"):
    def read():
        schedule = api.get(f"/v1/schedules/{schedule_id}").json()
        return (schedule["last_tick"] or {}).get(having) and schedule

    return eventually(read, timeout=60)


def runs(api):
    return api.get("/v1/runs", params={"limit": 200}).json()["data"]


def test_years_of_missed_ticks_make_one_run_even_if_its_record_is_lost(api, fleet, tag):
    ann = api.acting_for("ann")
    made = create(ann, thread_id=tag, metadata={"a": 1}).json()
    make_due(fleet, [made["id"]])
    after = ticked(api, made["id"])
    run = api.await_status(after["last_tick"]["run_id"], "completed")
    assert (run["user"], run["thread_id"], run["background"]) == ("ann", tag, True)
    assert run["metadata"] == {"a": 1, "schedule_id": made["id"], "scheduled_at": "2020-01-01T00:00:00Z"}
    assert after["next_run_at"] == made["next_run_at"]

    make_due(fleet, [made["id"]])  # As a gateway leaves it that dies between the admission and the commit.
    assert ticked(api, made["id"]) == after and len(runs(api)) == 1
    make_due(fleet, [made["id"]], datetime(2021, 1, 1, tzinfo=UTC))
    assert ticked(api, made["id"])["last_tick"]["run_id"] != run["id"]


def test_a_refusal_shows_and_one_that_passes_is_tried_again(fleet):
    api = fleet.api(max_running=0, max_queued=0)
    file = api.post("/v1/files", files={"file": ("a.txt", "hi")}).json()["id"]
    lost = create(api, input=[{"type": "document", "source": {"type": "file", "file_id": file}}]).json()["id"]
    held = create(api).json()["id"]
    api.delete(f"/v1/files/{file}")
    make_due(fleet, [lost, held])
    refused = [
        (one["last_tick"]["error"]["code"], one["refused_ticks"]) for one in (ticked(api, lost), ticked(api, held))
    ]
    assert refused == [("file_not_found", 1), ("limit_exceeded", 0)]
    fleet.in_store(lambda store: tenants.set_limits(store, api.tenant, {"max_running": 5, "max_queued": 5}))
    assert ticked(api, held, "run_id")["last_tick"]["error"] is None and len(runs(api)) == 1


def test_each_tick_starts_one_run_while_gateways_are_killed(own_fleet):
    fleet = own_fleet(default_agent="plain").up()
    api = fleet.api()
    ids = [create(api).json()["id"] for _ in range(150)]
    make_due(fleet, ids)
    for _ in range(2):
        seen = min(len(fleet.model.requests), len(ids) - 1)
        eventually(lambda seen=seen: len(fleet.model.requests) > seen)
        fleet.gateways[-1].kill()
        fleet.gateway()
    api = api.at(fleet.gateway())
    started = {ticked(api, one, "run_id")["last_tick"]["run_id"] for one in ids}
    assert {run["id"] for run in runs(api)} == started and len(started) == len(ids)
