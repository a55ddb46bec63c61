"""One caller asks for far too much, and the gateway and Redis stay small and serve the others."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from threading import Event

import psutil
import pytest

from regie.db import usage
from regie.live.outbox import Bill
from regie.live.records import DAY_MS
from regie.testing import Call
from tests.support.api import problem
from tests.support.crowd import answer, connect, head
from tests.support.fleet import Fleet
from tests.support.samples import b64, pdf

MB = 2**20
LIMIT = "user_requests_per_minute"


@pytest.fixture(scope="module")
def fleet():
    with Fleet(default_agent="plain", user_requests_per_minute=40) as fleet:
        yield fleet.up(gateways=2)


@contextmanager
def unharmed(fleet, *, most_mb):
    """Another tenant chats throughout, Redis stays small, and the gateway grows by so much at most."""
    gateway, over, other = psutil.Process(fleet.gateways[0].pid), Event(), fleet.api()
    before = gateway.memory_info().rss

    def chat():
        peak = 0
        while True:
            assert other.ask("Hello", thread_id=str(peak)).text == "OK."
            assert fleet.redis.info("memory")["used_memory"] < 20 * MB
            peak = max(peak, gateway.memory_info().rss)
            if over.wait(0.1):
                return peak

    with ThreadPoolExecutor(1) as pool:
        chatting = pool.submit(chat)
        try:
            yield
        finally:
            over.set()
        assert chatting.result() - before < most_mb * MB


def document(content):
    return {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": b64(content)}}


def test_a_browser_that_polls_too_much_can_still_start_confirm_resume_and_cancel(fleet, api, tag):
    ana = api.browser("ana")
    gateways = [ana, ana.at(fleet.gateways[1])]
    assert Counter(gateways[n % 2].get("/v1/threads").status_code for n in range(50)) == {200: 40, 429: 10}
    refusal = api.browser("ana").get("/v1/agents")
    assert refusal.json()["limit"] == LIMIT and 0 < int(refusal.headers["retry-after"]) <= 60
    assert api.browser("bob").get("/v1/threads").is_success and api.acting_for("ana").get("/v1/threads").is_success

    fleet.model.on(tag, Call("gated", label=tag))
    paused = ana.ask(tag, thread_id=tag)
    assert ana.get(f"/v1/ai-sdk/plain/{tag}/stream").status_code == 200
    assert ana.confirm(paused.run_id, {"id": paused.of("tool_use")[0]["id"], "approve": True}).finish().text == "OK."
    assert ana.events(paused.run_id).done["status"] == ana.cancel(paused.run_id)["status"] == "completed"
    assert ana.post(f"/v1/ai-sdk/plain/{tag}/cancel").status_code == 204


def test_refused_starts_are_limited_too_and_leave_reading_and_resuming_alone(api):
    ana = api.browser("ana")
    done = ana.ask("hi")
    assert Counter(ana.submit("hi", agent="nobody").status_code for _ in range(45)) == {404: 40, 429: 5}
    assert ana.submit("hi").json()["limit"] == LIMIT
    assert ana.get("/v1/runs").is_success
    assert ana.ask("hi", headers={"last-event-id": done.events[0].id}).text == "OK."


def test_a_message_over_a_limit_is_refused_before_its_files_are_read(fleet):
    ana, damaged = fleet.api(user_runs_per_minute=1).browser("ana"), [document(pdf()[:200])]
    assert problem(ana.submit(damaged)) == (422, "invalid_request")
    ana.ask("hi")
    assert ana.submit(damaged).json()["limit"] == "user_runs_per_minute"


def test_25_pdfs_of_24_mb_from_one_token_end_at_its_quota(fleet, api):
    ana, content = api.browser("ana"), pdf(padding=23_990_000)
    with unharmed(fleet, most_mb=400):
        responses = [ana.post("/v1/files", files={"file": ("a.pdf", content)}).json() for _ in range(25)]
    assert Counter(one.get("limit") for one in responses) == {None: 21, "user_max_stored_mb": 4}
    api.delete("/v1/users/ana").raise_for_status()


def test_large_invalid_bodies_do_not_pile_up(fleet, api):
    body = json.dumps({"input": "x" * 30_000_000, "unknown": 1}).encode()
    with unharmed(fleet, most_mb=400):
        assert {api.post("/v1/runs", content=body).status_code for _ in range(25)} == {422}


def test_downloads_that_nobody_reads_wait_instead_of_filling_the_gateway(fleet, api):
    ana, content = api.browser("ana"), pdf(padding=23_000_000)
    path = f"/v1/files/{ana.post('/v1/files', files={'file': ('a.pdf', content)}).json()['id']}/content"
    with unharmed(fleet, most_mb=400), ExitStack() as stack:
        connections = [stack.enter_context(connect(fleet.gateways[0])) for _ in range(30)]
        for connection in connections:
            connection.sendall(head(ana, "GET", path))
        for _ in range(5):
            assert api.get(path).content == content
        with ThreadPoolExecutor(30) as pool:
            assert all(pool.map(lambda one: sum(iter(reader(answer(one)), 0)) == len(content), connections))


def reader(response):
    return lambda: len(response.read(MB))


def test_six_reads_at_once_of_a_thread_with_162_mb_of_files(fleet, api, tag):
    ana, contents = api.browser("ana"), [pdf(seed, padding=18_000_000) for seed in range(9)]
    for content in contents:
        file_id = ana.post("/v1/files", files={"file": ("a.pdf", content)}).json()["id"]
        assert ana.ask([{"type": "document", "source": {"type": "file", "file_id": file_id}}], thread_id=tag).text
        fleet.model.requests.clear()
    with unharmed(fleet, most_mb=500), ThreadPoolExecutor(6) as pool:
        threads = list(pool.map(ana.get, [f"/v1/threads/{tag}"] * 6))
        chats = list(pool.map(ana.get, [f"/v1/ai-sdk/plain/{tag}"] * 6))
    assert all(one.is_success and len(one.content) < MB for one in threads)
    assert len({one.content for one in chats}) == 1
    *older, newest = (message["parts"][0] for message in chats[0].json() if message["role"] == "user")
    assert newest["url"] == f"data:application/pdf;base64,{b64(contents[-1])}"
    assert [ana.get(part["url"]).content for part in older] == contents[:-1]


def test_a_30_mb_client_result_is_taken_and_is_not_loaded_to_show_its_thread(fleet, api, tag):
    ana = api.browser("ana")
    fleet.model.on(tag, Call("locate"))
    paused = ana.ask(tag, thread_id=tag)
    with unharmed(fleet, most_mb=400):
        rest = ana.confirm(paused.run_id, {"id": paused.of("tool_use")[0]["id"], "result": "x" * 30_000_000})
        assert rest.done["status"] == "completed"
        assert len(json.dumps(ana.thread(tag))) < MB


def test_a_long_usage_report_equals_its_pages(fleet, api):
    async def spend(store):
        today = await store.live.now() // DAY_MS
        amounts = {"input_tokens": 1, "output_tokens": 2, "cache_creation_input_tokens": 3, "runs": 5, "cost": 10**6}
        bills = [
            Bill(day=today - day, tenant=api.tenant, owner=f"{api.tenant}{user}", key="k", **amounts)
            for day in (0, 2, 29, 30)
            for user in range(2000)
        ]
        async with store.db.transaction() as transaction:
            await usage.add(transaction, bills, {bill.owner: bill.owner for bill in bills})

    def rows(**page):
        found = api.get("/v1/usage", params={"days": 30, "limit": 1000, **page}).json()
        return found["data"] + (rows(cursor=found["next_cursor"]) if found["next_cursor"] else [])

    fleet.in_store(spend)
    whole = api.get("/v1/usage?days=30").json()
    assert whole["data"] == rows() and len(whole["data"]) == 6000 and whole["total"]["cost_usd"] == 6
    assert (whole["data"][0]["runs"], *whole["data"][0]["usage"].values()) == (5, 1, 2, 3, 0, 0.001, False)
