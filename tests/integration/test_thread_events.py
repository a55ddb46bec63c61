"""One stream for whatever runs on a thread."""

from contextlib import aclosing

from regie.client import Client, Done, RunStarted
from regie.store import credentials
from regie.testing import Call
from tests.support.api import problem
from tests.support.waiting import eventually


def follow(api, thread, last=None, **query):
    return api.open(
        "GET", f"/v1/threads/{thread}/events", headers={"last-event-id": last} if last else {}, params=query
    )


def stored(stream):
    return [event for event in stream.events if event.id]


def test_it_goes_through_a_pause_and_on_to_other_callers_runs(api, other_gateway, model, tag):
    ana, backend = api.browser("ana"), other_gateway.acting_for("ana")
    model.on(tag, Call("refund", label=tag, amount=500), "Refunded.")
    first = ana.ask(tag, thread_id=tag)
    page = follow(ana, tag)
    assert page.until("done")["status"] == "waiting"
    rest = other_gateway.confirm(first.run_id, {"id": first.of("tool_use")[0]["id"], "approve": True}).finish()
    assert page.until("done")["status"] == "completed"
    later = []
    for _ in range(2):
        later += stored(backend.ask("more", thread_id=tag))
        page.until("done")
    everything = stored(first) + stored(rest) + later
    assert stored(page) == everything
    page.hang_up()

    for place in range(len(stored(first)) - 1, len(everything) - 1):
        resumed = follow(backend, tag, everything[place].id)
        while not stored(resumed) or resumed.last_id != everything[-1].id:
            resumed.until("done")
        assert stored(resumed) == everything[place + 1 :]
        resumed.hang_up()


def test_an_idle_thread_opens_with_an_id_to_resume_by(api, tag):
    first = api.ask("one", thread_id=tag)
    with api.stream("GET", f"/v1/threads/{tag}/events") as response:
        assert next(line for line in response.iter_lines() if line.startswith("id: ")) == f"id: {first.last_id}"
    missed = api.ask("two", thread_id=tag)
    for stream in (follow(api, tag, first.last_id), follow(api, tag, after=first.run_id)):
        assert stream.until("run")["run_id"] == missed.run_id
        stream.hang_up()


def test_it_counts_as_one_stream_until_it_hangs_up(fleet, model, tag):
    api, path = fleet.api(max_streams=2), f"/v1/threads/{tag}/events"
    model.on(tag, Call("gated", label=tag))
    api.await_status(api.submit(tag, thread_id=tag, mode="background").json()["id"], "waiting")
    pages = [follow(api, tag), follow(api, tag)]
    assert [page.until("done")["status"] for page in pages] == ["waiting"] * 2
    assert problem(api.get(path)) == (429, "limit_exceeded")
    for page in pages:
        page.hang_up()
    eventually(lambda: api.get("/v1/usage").json()["now"]["streams"] == 0)


def test_refusals(api, tag):
    assert problem(api.get(f"/v1/threads/{tag}/events")) == (404, "thread_not_found")
    api.ask("hi", thread_id=tag)
    other = api.ask("hi", thread_id=f"{tag}/events")
    assert problem(api.get(f"/v1/threads/{tag}/events", params={"after": other.run_id})) == (422, "invalid_request")
    assert api.thread(f"{tag}%2Fevents")["id"] == f"{tag}/events"


def test_it_does_not_outlast_its_key(api, fleet, tag):
    api.ask("hi", thread_id=tag)
    revoked = fleet.api(api.tenant)
    page = follow(revoked, tag)
    fleet.in_store(lambda store: credentials.revoke_key(store, credentials.key_id(revoked.key)))
    eventually(lambda: revoked.get("/v1/agents").status_code == 401)
    api.ask("private", thread_id=tag)
    assert page.finish().events == []


async def test_the_python_client_follows(api, tag):
    first = api.ask("one", thread_id=tag).run_id
    later, seen = [api.ask("more", thread_id=tag).run_id for _ in range(2)], []
    async with Client(api.url, api.key) as client, aclosing(client.follow_thread(tag, after=first)) as events:
        while sum(isinstance(event, Done) for event in seen) < 2:
            seen.append(await anext(events))
    assert [event.run_id for event in seen if isinstance(event, RunStarted)] == later


def test_an_imported_thread_is_followed_from_its_end(api, tag):
    api.put(f"/v1/threads/{tag}", json={"agent": "plain", "messages": [{"role": "user", "text": "Old"}]})
    page = follow(api, tag)
    assert api.ask("new", thread_id=tag).run_id == page.until("run")["run_id"]
    page.hang_up()
