"""Making, changing and erasing schedules. tests/slow/test_ticks.py has their runs."""

import pytest

from regie.client import Client
from regie.store import credentials
from tests.support.api import problem
from tests.support.leaks import everything_stored
from tests.support.schedules import FAR_OFF


def create(api, headers=None, **fields):
    return api.post("/v1/schedules", json={"input": "Report", "cron": FAR_OFF, **fields}, headers=headers)


def listed(api):
    return [one["id"] for one in api.get("/v1/schedules").json()["data"]]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"cron": "every day"}, "five fields"),
        ({"cron": "* * * * * *"}, "five fields"),
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "*/0 * * * *"}, "bad minute"),
        ({"cron": "0 0 30 2 *"}, "bad day-of-month"),
        ({"cron": "0 0 */20 * 1L"}, "never due"),
        ({"timezone": "../Paris"}, "time zone"),
        ({"input": "x" * 40_000}, "32,768"),
        ({"input": [{"type": "document", "source": {"type": "text", "data": "x"}}]}, "inline file"),
        ({"input": [{"type": "image", "source": {"type": "file", "file_id": "file_0"}}]}, "no file"),
        ({"agent": "nobody"}, "no agent"),
    ],
)
def test_what_could_never_run_is_refused_at_once(api, fields, cause):
    response = create(api, **fields)
    assert response.is_client_error and cause in response.json()["detail"] and listed(api) == []


def test_only_a_key_makes_them_once_and_not_too_many(api):
    ann, once = api.acting_for("ann"), {"idempotency-key": "k"}
    assert problem(create(api.browser("ann"))) == (403, "forbidden")
    assert create(ann, once).raise_for_status().json() == create(ann, once).json()
    assert problem(create(ann, once, input="Other")) == (422, "idempotency_key_reused")
    assert [create(ann).status_code for _ in range(19)] == [200] * 19
    assert create(ann).json()["limit"] == "user_max_schedules" and create(api).is_success


def test_revoking_a_key_pauses_its_schedules_until_another_resumes_them(api, fleet):
    other = fleet.api(api.tenant)
    path, kept = (f"/v1/schedules/{create(one).json()['id']}" for one in (api, other))
    fleet.in_store(lambda store: credentials.revoke_key(store, credentials.key_id(api.key)))
    paused = other.get(path).json()
    assert (paused["status"], paused["paused_reason"], paused["next_run_at"]) == ("paused", "key_revoked", None)
    resumed = other.post(f"{path}/resume").json()
    assert (resumed["status"], resumed["key"]) == (other.get(kept).json()["status"], credentials.key_id(other.key))
    assert resumed["status"] == "active"


def test_they_go_with_their_thread_and_their_user(api, fleet, tag):
    ann = api.acting_for("ann")
    ann.ask("hi", thread_id=tag)
    assert problem(create(ann, thread_id=tag, agent="thinker")) == (409, "thread_has_other_agent")
    create(ann, thread_id=tag).raise_for_status()
    hers, theirs = create(ann, input=f"PRIVATE-{tag}").json()["id"], create(api, thread_id=tag).json()["id"]
    ann.delete(f"/v1/threads/{tag}")
    assert listed(ann) == [hers]
    api.delete("/v1/users/ann")
    assert listed(api) == [theirs] and f"PRIVATE-{tag}".encode() not in everything_stored(fleet)


async def test_the_client(api):
    async with Client(api.url, api.key) as client:
        made = await client.create_schedule("Report", cron=FAR_OFF, timezone="asia/kolkata")
        assert (made.timezone, f"{made.next_run_at:%H:%M}") == ("Asia/Kolkata", "18:30")
        assert (await client.pause_schedule(made.id)).status == (await client.get_schedule(made.id)).status == "paused"
        assert await client.resume_schedule(made.id) == made and [one async for one in client.iter_schedules()] == [
            made
        ]
        await client.delete_schedule(made.id)
    assert listed(api) == []
