"""Idempotency keys, the listing of runs, and the erasure of a user."""

import json
from urllib.parse import quote

import pytest

from regie.live.records import Owner
from regie.testing import Call, Gate, Say, Stall
from tests.support.api import problem
from tests.support.crowd import crowd, outcomes
from tests.support.leaks import everything_stored
from tests.support.waiting import eventually


def test_simultaneous_submits_with_one_idempotency_key_make_one_run(fleet, model, tag):
    api = fleet.api(runs_per_minute=1)
    with crowd(fleet, api, 50, {"idempotency-key": tag}, input=tag, mode="wait") as responses:
        runs = [json.load(response) for response in responses]
    assert len({run["id"] for run in runs}) == len(model.requests) == 1
    assert {run["text"] for run in runs} == {"OK."}


def test_a_repeated_key_joins_the_stream_and_never_restarts_the_run(api, other_gateway, model, tag):
    gate, key = Gate(), {"idempotency-key": tag}
    model.on(tag, Say(["one ", gate, "two", Stall()]))
    first = api.start(tag, key)
    first.until("text")
    second = other_gateway.start(tag, key)
    gate.set()
    second.until_text("one two")
    api.cancel(first.run_id)
    assert first.finish().events == second.finish().events == api.start(tag, key).finish().events
    assert problem(api.submit("another", key)) == (422, "idempotency_key_reused")
    assert len(model.requests) == 1


@pytest.mark.parametrize("mode", ["stream", "wait", "background"])
def test_a_repeated_key_does_not_bring_back_a_deleted_run(api, model, tag, mode):
    key = {"idempotency-key": tag}
    api.await_status(api.submit(tag, key, thread_id=tag, mode=mode).headers["location"].rpartition("/")[2], "completed")
    api.delete(f"/v1/threads/{tag}").raise_for_status()
    assert problem(api.submit(tag, key, thread_id=tag, mode=mode)) == (410, "run_erased")
    assert len(model.requests) == 1


def listed(api, **params):
    """The ids of all pages, oldest first."""
    page = api.get("/v1/runs", params=params).raise_for_status().json()
    assert len(page["data"]) <= params.get("limit", 20)
    older = listed(api, **params | {"cursor": page["next_cursor"]}) if page["next_cursor"] else []
    return older + [run["id"] for run in reversed(page["data"])]


def test_runs_are_listed_by_status_agent_user_and_time(api, model, tag):
    ana, bob = api.acting_for("ana"), api.browser("bob")
    model.on(tag, Call("gated", label=tag))
    ids = [
        one.run_id for one in (api.ask("x"), ana.ask("x", agent="thinker"), ana.ask(tag), bob.ask("x"), ana.ask("x"))
    ]
    third = api.run(ids[2])["created_at"]

    def places(caller, **params):
        whole = listed(caller, **params)
        assert whole == listed(caller, **params, limit=1)
        return [ids.index(run_id) for run_id in whole]

    assert places(api) == [0, 1, 2, 3, 4]
    assert places(api, user=" ana ") == places(ana) == [1, 2, 4]
    assert places(api, status="Waiting") == [2]
    assert places(api, agent="THINKER") == [1]
    assert places(api, agent="plain", user="ana", status="completed") == [4]
    assert (places(api, since=third), places(api, until=third)) == ([2, 3, 4], [0, 1])
    assert (
        places(api, since="2000-01-01") == places(api, since="0001-01-01T00:00:00", until="9999-12-31") == places(api)
    )
    assert places(bob) == [3]
    assert places(bob, user="ana") == places(api, agent="plain:waiting") == places(api, user="nobody") == []
    for bad in ({"status": "asleep"}, {"limit": 0}, {"cursor": "x"}, {"since": "yesterday"}):
        response = api.get("/v1/runs", params=bad)
        assert problem(response) == (422, "invalid_request") and response.json()["detail"].startswith(*bad)


def test_after_a_users_erasure_the_store_holds_none_of_their_text(fleet, model, tag):
    secret, api = f"PRIVATE{tag}", fleet.api(user_runs_per_minute=500, user_max_queued=500, user_max_streams=500)
    user = f"ana/{secret}@example.com"
    backend, browser = api.acting_for(user), api.browser(user, claims={"email": secret})
    kept = api.acting_for("bob").ask(f"KEPT{tag}", thread_id="same")
    model.on("one", Call("echo", text=secret), secret)
    browser.ask(f"one {secret}", thread_id="same", metadata={secret: secret}, headers={"idempotency-key": secret})
    browser.patch("/v1/threads/same", json={"title": secret}).raise_for_status()
    browser.post("/v1/files", files={"file": (f"{secret}.txt", secret)}).raise_for_status()
    browser.ask(secret * 20_000, store=True)
    model.on("two", Call("gated", label=secret))
    browser.ask(f"two {secret}", thread_id=secret)
    model.on("three", [secret, Stall()])
    running = browser.start(f"three {secret}", thread_id="busy")
    running.until("text")
    with crowd(fleet, backend, 120, input=secret, thread_id="busy", mode="background") as responses:
        assert outcomes(responses) == {"admitted": 120}
    with crowd(fleet, backend, 120, input=secret, agent="thinker", system=secret, mode="wait") as responses:
        assert outcomes(responses) == {"admitted": 120}
    assert secret.encode() in everything_stored(fleet)

    assert api.delete(f"/v1/users/{quote(user)}%20").status_code == 204
    assert running.done["status"] == "cancelled"
    left = everything_stored(fleet)
    assert secret.encode() not in left and f"KEPT{tag}".encode() in left
    assert listed(api) == [kept.run_id] and backend.get("/v1/threads").json()["data"] == []
    eventually(lambda: browser.get("/v1/runs").status_code == 401)

    report = api.get("/v1/usage").json()
    assert [(row["user"], row["runs"]) for row in report["data"]] == [(None, 244), ("bob", 1)]
    assert backend.get("/v1/usage").json()["now"]["spent_usd"] == report["data"][0]["usage"]["cost_usd"] > 0


def test_erasure_needs_a_name_and_stays_within_the_tenant(api, fleet):
    run_id = api.acting_for("ana").ask("hi").run_id
    assert problem(api.delete("/v1/users/")) == (422, "invalid_request")
    assert problem(api.acting_for("bob").delete("/v1/users/ana")) == (403, "forbidden")
    assert fleet.api().delete("/v1/users/ana").status_code == 204
    assert listed(api) == [run_id]


def test_users_who_come_and_go_leave_nothing_that_lasts(api, fleet, tag):
    stays = api.acting_for("stays").post("/v1/files", files={"file": ("a.txt", "kept")})
    for user in ("erased", "tidy"):
        browser = api.browser(user)
        browser.ask("hi", thread_id=tag)
        file = browser.post("/v1/files", files={"file": ("a.txt", "text")}).json()
    for path in (f"/v1/threads/{tag}", f"/v1/files/{file['id']}"):
        browser.delete(path).raise_for_status()
    api.delete("/v1/users/erased").raise_for_status()

    sums = fleet.sql("SELECT owner, bytes FROM regie_storage WHERE tenant = :tenant", tenant=api.tenant)
    assert dict(sums) == dict.fromkeys(("", Owner(api.tenant, "stays").id), stays.json()["size"])
    names = [name for user in ("erased", "tidy") for name in fleet.redis.keys(f"*{Owner(api.tenant, user).id}*")]
    assert names and [name for name in names if fleet.redis.ttl(name) == -1] == []
