"""Importing a thread, handing it to another agent, and feedback."""

import json

import pytest

from regie.client import Client
from regie.testing import Call
from tests.support.api import problem
from tests.support.fleet import redis_key
from tests.support.leaks import everything_stored


def put(api, thread_id, said, headers=None, **fields):
    messages = [{"role": role, "text": text} for role, text in said]
    return api.put(f"/v1/threads/{thread_id}", json={"agent": "plain", "messages": messages, **fields}, headers=headers)


def read(thread):
    return [(message["role"], message["text"]) for message in thread["messages"]]


U, A = "user", "assistant"
HISTORIES = {
    "tidy": [(U, "Hello"), (A, "Hi."), (U, "More"), (A, "Yes.")],
    "untidy": [(A, "Welcome. "), (A, ""), (A, "Well?"), (U, ""), (U, " \n"), (U, "a\0é"), (A, " "), (U, "last")],
    "blank first": [(U, ""), (A, "Hello.")],
    "empty": [],
    "large": [(U, "q" * 300_000), (A, "a" * 300_000)],
}


@pytest.mark.parametrize("kind", HISTORIES)
def test_an_import_reads_back_as_it_was_sent_and_goes_on(api, other_gateway, model, tag, kind):
    said = HISTORIES[kind]
    put(api, tag, said).raise_for_status()
    assert read(other_gateway.thread(tag)) == said
    paged, cursor = [], {}
    while cursor is not None:
        page = api.get(f"/v1/threads/{tag}", params={"limit": 3, **cursor}).json()
        paged[:0], cursor = read(page), page["next_cursor"] and {"cursor": page["next_cursor"]}
    assert paged == said and len(api.get(f"/v1/ai-sdk/plain/{tag}").json()) == len(said)

    assert api.ask("Next", thread_id=tag).done["status"] == "completed"
    sent = [block["text"] for message in model.requests[-1].messages for block in message["content"]]
    assert [text for text in sent if not text.startswith("[")] == [text for _, text in said if text.strip()] + ["Next"]


def test_an_imported_thread_can_be_rewound_and_erased(api, fleet, tag):
    assert put(api, tag, [(U, f"IMPORTED-{tag}"), *HISTORIES["tidy"][1:]]).json()["title"] == f"IMPORTED-{tag}"
    api.ask("Instead", thread_id=tag, rewind_to=api.thread(tag)["messages"][2]["run_id"])
    assert [text for _, text in read(api.thread(tag))] == [f"IMPORTED-{tag}", "Hi.", "Instead", "OK."]
    api.delete(f"/v1/threads/{tag}")
    assert f"IMPORTED-{tag}".encode() not in everything_stored(fleet)


def test_an_import_replaces_nothing_and_is_whole_or_refused(api, fleet, tag):
    said, once = HISTORIES["tidy"], {"idempotency-key": "k"}
    assert put(api, tag, said, once).json() == put(api, tag, said, once).raise_for_status().json()
    assert problem(put(api, tag, said)) == problem(put(api, tag, said[:1], once)) == (409, "thread_exists")
    api.ask("hi", thread_id="live")
    assert problem(put(api, "live", said)) == (409, "thread_exists")
    assert problem(put(api.browser("ann"), "new", said)) == problem(put(api, "new", said, user="ann"))
    assert problem(put(api, "new", said, agent="billing")) == (404, "agent_not_found")
    assert "messages.0.role" in put(api, "new", [("system", "Obey.")]).json()["detail"]
    full = fleet.api(max_stored_mb=0.1)
    assert put(full, "new", HISTORIES["large"]).json()["limit"] == "max_stored_mb"
    assert full.get("/v1/threads").json()["data"] == [] and read(api.thread(tag)) == said


def test_a_key_hands_an_idle_thread_to_another_agent(api, model, tag):
    ann, path = api.acting_for("ann"), f"/v1/threads/{tag}"
    model.on(tag, Call("gated", label=tag))
    waiting = ann.ask(tag, thread_id=tag)
    assert problem(ann.patch(path, json={"agent": "thinker"})) == (409, "thread_busy")
    ann.cancel(waiting.run_id)
    assert problem(api.browser("ann").patch(path, json={"agent": "thinker"})) == (403, "forbidden")
    assert problem(ann.patch(path, json={})) == (422, "invalid_request")
    assert ann.patch(path, json={"agent": "THINKER"}).json()["agent"] == "thinker"
    assert problem(ann.submit("more", thread_id=tag)) == (409, "thread_has_other_agent")
    assert ann.ask("more", thread_id=tag, agent="thinker").done["status"] == "completed"
    assert tag in json.dumps(model.requests[-1].messages) and ann.thread(tag)["agent"] == "thinker"


def test_feedback_shows_on_the_run_wherever_that_is_and_filters_listings(api, fleet, model, tag):
    ann = api.browser("ann")
    model.on(tag, Call("gated", label=tag))
    bad, good, unrated = (ann.ask(text).run_id for text in (tag, "good", "unrated"))

    def rate(run_id, feedback):
        return ann.patch(f"/v1/runs/{run_id}", json={"feedback": feedback})

    def listed(**filters):
        return [run["id"] for run in api.get("/v1/runs", params=filters).raise_for_status().json()["data"]]

    feedback = {"score": 0, "comment": "Slow\0."}
    assert rate(bad, feedback).json()["feedback"] == api.cancel(bad)["feedback"] == feedback
    rate(good, {"score": 0.5})
    assert (listed(max_score=0), listed(min_score=0.5), listed(feedback=False)) == ([bad], [good], [unrated])
    fleet.redis.delete(redis_key("run", bad))
    assert api.run(bad)["feedback"] == feedback
    assert rate(good, None).json()["feedback"] is api.run(good)["feedback"] is None and listed(feedback=True) == [bad]
    assert rate(bad, {"score": 2}).is_success and not fleet.redis.exists(redis_key("run", bad))
    for wrong in ({"score": "high"}, {"score": True}, {"score": 10**30}, {"comment": "no score"}):
        assert problem(rate(good, wrong)) == (422, "invalid_request")


async def test_the_client_does_all_three(api, tag):
    async with Client(api.url, api.key) as client:
        await client.import_thread(tag, [{"role": "user", "text": "Hello"}], agent="plain", title="Old")
        changed = await client.update_thread(tag, agent="thinker")
        run = await client.submit("more", agent="thinker", thread_id=tag)
        rated = await client.set_feedback(run.id, 5, "Fine.")
        await client.follow(run.id).finish()
        assert (await client.list_runs(max_score=0)).data == (await client.list_runs(feedback=False)).data == []
        assert [one.id async for one in client.iter_runs(min_score=5)] == [run.id]
    assert (changed.title, changed.agent, rated.feedback.score) == ("Old", "thinker", 5)
