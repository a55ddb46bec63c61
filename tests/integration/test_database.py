"""What the database keeps: listings and their filters, pages of messages, any text, and the tables themselves."""

import json

from sqlalchemy import update

from regie.db import tables, usage
from regie.live.outbox import Bill
from regie.live.records import DAY_MS
from regie.testing import Call, Say, Stall
from regie_worker.model.prompt import UNREADABLE
from tests.support.api import problem
from tests.support.docs import snippets
from tests.support.fleet import redis_key

ODD = "a\0b \x10 \x100 \\u0000 % _ ' 😀"


def ids(api, path, **params):
    """The ids of all pages, which must be the same in pages of one."""

    def walk(**page):
        answer = api.get(path, params=params | page).raise_for_status().json()
        rest = walk(**page | {"cursor": answer["next_cursor"]}) if answer["next_cursor"] else []
        return [item["id"] for item in answer["data"]] + rest

    whole = walk()
    assert whole == walk(limit=1)
    return whole


def forget(fleet, run_id):
    """Have Redis let go of an archived run now, as it does when its log expires."""
    fleet.sql("SELECT 1")
    fleet.redis.delete(*(redis_key(kind, run_id) for kind in ("run", "text", "log")))


def test_runs_are_found_by_thread_and_by_metadata(api, fleet):
    ana = api.acting_for("ana")
    one = api.ask("x", thread_id="t", metadata={"order": 42, "rush": True, "nested": {"a": 1}}).run_id
    two = ana.ask("x", thread_id="t", metadata={"order": "42", "sum": "a=b"}).run_id
    three = ana.ask("x", metadata={"order": 420}).run_id
    fleet.api().ask("x", thread_id="t", metadata={"order": 42})

    assert ids(api, "/v1/runs", thread_id="t") == ids(api, "/v1/runs", metadata="order=42") == [two, one]
    assert ids(ana, "/v1/runs", thread_id="t") == ids(ana, "/v1/runs", metadata="order=42") == [two]
    assert ids(api, "/v1/runs", metadata=["order=42", "rush=true"]) == [one]
    assert ids(api, "/v1/runs", metadata="sum=a=b", thread_id="t") == [two]
    assert ids(api, "/v1/runs", metadata="order=420", status="completed") == [three]
    assert ids(api, "/v1/runs", metadata=["order=42", "order=420"]) == ids(api, "/v1/runs", thread_id="T") == []
    assert problem(api.get("/v1/runs?metadata=order")) == (422, "invalid_request")

    listed = fleet.cli("runs", "list", "--tenant", api.tenant, "--thread", "t", "--metadata", "rush=true", "--json")
    assert [run["id"] for run in json.loads(listed.stdout)] == [one]


def test_a_backslash_escapes_an_equals_sign_in_a_key_of_metadata(api):
    runs = [api.ask("x", metadata=one).run_id for one in ({"a=b": "c"}, {"a": "b=c"}, {"a\\": "b=c"}, {"a\\b": "\\="})]
    found = [ids(api, "/v1/runs", metadata=text) for text in (r"a\=b=c", "a=b=c", r"a\\=b=c", r"a\b=\=")]
    assert found == [[run_id] for run_id in runs]
    assert problem(api.get("/v1/runs", params={"metadata": r"a\=b"})) == (422, "invalid_request")


def test_what_a_newer_release_stored_is_read_and_never_dropped_in_silence(api, fleet, model, tag):
    run_id = api.ask("one", thread_id=tag).run_id
    forget(fleet, run_id)
    ((entries,),) = fleet.sql("SELECT entries FROM regie_chapters WHERE run_id = :id", id=run_id)
    entries = json.dumps([*json.loads(entries), {"kind": "invented", "run": run_id, "text": "new"}])

    async def rewrite(store):
        async with store.db.transaction() as transaction:
            await transaction.execute(update(tables.chapters).filter_by(run_id=run_id).values(entries=entries))
            await transaction.execute(update(tables.runs).filter_by(id=run_id).values(error="invented"))

    fleet.in_store(rewrite)
    assert api.run(run_id)["error"] == api.get("/v1/runs").json()["data"][0]["error"]
    assert api.run(run_id)["error"] == {"reason": "invented", "message": "The run failed."}
    assert api.ask("two", thread_id=tag).text == "OK."
    assert [block["text"] for block in model.requests[-1].messages[-1]["content"]] == [UNREADABLE, "two"]
    assert [mark["reason"] for mark in api.thread(tag)["messages"][0]["omitted"]] == ["unreadable"]


def test_metadata_finds_a_run_by_its_agent_and_by_how_it_ended_later(api, model, tag):
    model.on(tag, Call("gated", label=tag))
    paused = api.ask(tag, metadata={"order": 1}).run_id
    thought = api.ask("x", agent="thinker", metadata={"order": 1}).run_id
    assert ids(api, "/v1/runs", metadata="order=1", agent="Thinker") == [thought]
    assert ids(api, "/v1/runs", metadata="order=1", status="waiting") == [paused]
    api.cancel(paused)
    assert ids(api, "/v1/runs", metadata="order=1", status="cancelled") == [paused]
    assert ids(api, "/v1/runs", metadata="order=1") == [thought, paused]


def test_a_tenants_key_lists_its_users_threads(api, fleet):
    ana, bob = api.browser("ana"), api.browser("bob", agents=["Thinker"])
    for caller, name, agent in ((api, "own", "plain"), (ana, "hers", "plain"), (bob, "his", "thinker")):
        caller.ask("x", thread_id=name, agent=agent)
    api.acting_for("bob").ask("x", thread_id="hidden from his token")
    fleet.api().acting_for("ana").ask("x", thread_id="another tenant's")

    assert ids(api, "/v1/threads") == ["own"]
    assert ids(api, "/v1/threads", user="ana") == ids(ana, "/v1/threads", all_users=True) == ["hers"]
    assert ids(api, "/v1/threads", all_users=True, agent="THINKER") == ids(bob, "/v1/threads") == ["his"]
    assert ids(ana, "/v1/threads", user="bob") == ids(bob, "/v1/threads", agent="plain") == []
    assert len(ids(bob, "/v1/runs")) == 1
    everyone = api.get("/v1/threads?all_users=true").json()["data"]
    assert [thread["user"] for thread in everyone] == ["bob", "bob", "ana", None]


def test_a_thread_comes_in_pages_from_its_newest_message(api, model, tag):
    model.on("silent", [])
    model.on("open", Say(["so far", Stall()]))
    run_ids = [api.ask(prompt, thread_id=tag).run_id for prompt in ("one", "silent", "three", "rewound")]
    api.ask("four", thread_id=tag, rewind_to=run_ids[-1])
    active = api.start("open", thread_id=tag)
    active.until("text")
    whole = api.thread(tag)["messages"]
    assert [message["text"] for message in whole] == ["one", "OK.", "silent", "three", "OK.", "four", "OK.", "open"]

    for limit in range(1, 10):
        pages, params = [], {"limit": limit}
        while params.get("cursor", "first"):
            page = api.get(f"/v1/threads/{tag}", params=params).raise_for_status().json()
            pages.insert(0, page["messages"])
            params["cursor"] = page["next_cursor"]
        assert [message for page in pages for message in page] == whole
        assert all(len(page) == limit for page in pages[1:]) and 0 < len(pages[0]) <= limit
    api.cancel(active.run_id)


def test_usage_comes_in_pages_with_one_total(api):
    for user in ("b", "Z", "a", "é"):
        api.acting_for(user).ask("x")
    whole, first = api.get("/v1/usage").json(), api.get("/v1/usage?limit=3").json()
    second = api.get("/v1/usage", params={"limit": 3, "cursor": first["next_cursor"]}).json()
    assert [row["user"] for row in whole["data"]] == ["Z", "a", "b", "é"]
    assert first["data"] + second["data"] == whole["data"] and first["total"] == second["total"] == whole["total"]
    assert whole["next_cursor"] is second["next_cursor"] is None


def test_pages_of_usage_cross_days(api, fleet):
    async def spend(store):
        today = await store.live.now() // DAY_MS
        bills = [Bill(day=today - n // 3, tenant=api.tenant, owner=api.tenant, key=str(n), runs=1) for n in range(8)]
        async with store.db.transaction() as transaction:
            await usage.add(transaction, bills, {})

    def keys(**page):
        answer = api.get("/v1/usage", params=page).json()
        rest = keys(**page | {"cursor": answer["next_cursor"]}) if answer["next_cursor"] else ""
        return "".join(row["key"] for row in answer["data"]) + rest

    fleet.in_store(spend)
    assert keys() == keys(limit=1) == keys(limit=2) == keys(limit=3) == keys(limit=7) == "01234567"


def test_nul_and_half_a_surrogate_pair_come_back_as_before_the_archive(api, fleet, model):
    sent, kept = f"{ODD}\ud83d", f"{ODD}\ufffd"
    token = api.post("/v1/tokens", content=json.dumps({"user": sent, "claims": {sent: sent}})).json()["token"]
    user = type(api)(api.url, token)
    model.script([sent, Call("gated", label=sent)], sent)
    body = {"input": sent, "thread_id": sent, "metadata": {sent: sent}, "mode": "wait"}
    run = user.post("/v1/runs", content=json.dumps(body)).json()
    decision = {"id": run["pending"][0]["id"], "approve": False, "reason": sent}
    run = user.post(
        f"/v1/runs/{run['id']}/confirm", content=json.dumps({"decisions": [decision], "mode": "wait"})
    ).json()
    assert (run["user"], run["thread_id"], run["metadata"]) == (kept, kept, {kept: kept})
    assert run["text"] == f"{kept}\n\n{kept}"

    forget(fleet, run["id"])
    assert user.run(run["id"]) == run
    assert api.get("/v1/runs", params={"user": kept, "thread_id": kept, "metadata": f"{kept}={kept}"}).json()[
        "data"
    ] == [run]
    (thread,) = user.get("/v1/threads").json()["data"]
    assert (thread["id"], thread["title"], thread["user"]) == (kept, kept, kept)
    assert api.get("/v1/usage").json()["data"][0]["user"] == kept
    user.ask("again", thread_id=kept)
    question, answer, result = (message["content"][0] for message in model.requests[-1].messages[:3])
    assert question["text"] == answer["text"] == kept and kept in result["content"]
    assert problem(api.get("/v1/runs/%00")) == (404, "run_not_found")


def test_a_decision_outlives_its_log_and_is_still_known_when_repeated(api, fleet, model, tag):
    model.on(tag, Call("refund", label=tag, amount=500), "Refunded.")
    paused = api.acting_for("ana").ask(tag, thread_id=tag)
    decision = {"id": paused.of("tool_use")[0]["id"], "approve": True}
    rest = api.confirm(paused.run_id, decision).finish()
    forget(fleet, paused.run_id)

    def confirm(**changes):
        return api.post(f"/v1/runs/{paused.run_id}/confirm", json={"decisions": [decision | changes], "mode": "wait"})

    run = confirm().json()
    assert (run["text"], [(one["approve"], one["user"]) for one in run["decisions"]]) == ("Refunded.", [(True, None)])
    assert problem(confirm(approve=False)) == (409, "already_answered") and fleet.executions(tag) == ["finished"]
    assert api.cancel(paused.run_id) == run
    events = f"/v1/runs/{paused.run_id}/events"
    assert problem(api.get(events)) == (410, "events_expired")
    assert api.get(events, headers={"last-event-id": rest.last_id}).status_code == 204


def test_the_queries_in_the_docs_work(api, fleet, model, tag):
    model.on(tag, Call("refund", label=tag, amount=500), "Refunded.")
    paused = api.acting_for("ana").ask(tag, thread_id=tag)
    cost = api.confirm(paused.run_id, {"id": paused.of("tool_use")[0]["id"], "approve": True}).done["usage"]["cost_usd"]

    spending, *approvals = (query.replace("'shop'", f"'{api.tenant}'") for query in snippets("docs/database.md", "sql"))
    ((user, runs, dollars),) = fleet.sql(spending)
    assert (user, runs, round(float(dollars), 9)) == ("ana", 1, round(cost, 9))
    ((run_id, tool, key),) = fleet.sql(approvals[fleet.settings["database_url"].startswith("sqlite")])
    assert (run_id, tool) == (paused.run_id, "refund") and key in api.key


def test_a_nul_in_a_filter_matches_nothing(api, fleet):
    api.ask("x", thread_id="t")
    for path in ("/v1/threads", "/v1/runs"):
        assert ids(api, path, agent="plain\0") == ids(api, path, user="ana\0") == []
    admin = fleet.api(role="admin")
    assert admin.get("/v1/admin/tenants", params={"search": "\0"}).status_code == 200
    for name in ("tenant", "agent"):
        assert admin.get("/v1/admin/runs", params={name: "\0"}).status_code == 404
