"""Every route that the OpenAPI description has, called by each kind of stranger. A new route is walked unasked."""

import re
from types import SimpleNamespace
from typing import NamedTuple

import httpx2
import pytest
from fastapi.routing import iter_route_contexts

from regie.settings import Settings
from regie.store import credentials
from regie.testing import Call
from regie_gateway.app import App
from tests.support import batches
from tests.support.api import Api, problem
from tests.support.schedules import FAR_OFF
from tests.support.waiting import eventually

OPEN = {"/healthz", "/readyz"}
FOR_MONITORS = {"/metrics"}
FOR_OPERATORS = ("/v1/admin", "/metrics")
SECRET = "ANAS-SECRET"


class Victim(NamedTuple):
    api: Api
    run: dict
    thread: dict
    file: dict
    schedule: dict
    batch: dict


@pytest.fixture
def victim(api, model, tag):
    """Ana, with a file, and a thread whose run is waiting for her approval."""
    ana = api.acting_for("ana")
    model.on(tag, [SECRET, Call("gated", label=tag)])
    run_id = ana.ask(f"{SECRET} {tag}", thread_id=tag).run_id
    file = ana.post("/v1/files", files={"file": (f"{SECRET}.txt", SECRET)}).json()
    schedule = ana.post("/v1/schedules", json={"input": SECRET, "cron": FAR_OFF}).json()
    batch = batches.ended(ana, batches.create(ana, [{"id": SECRET, "input": "hi"}]))
    return Victim(ana, ana.run(run_id), ana.thread(tag), file, schedule, batch)


def requests_at(victim):
    """For each operation: its path, and a valid request that aims at the victim's run, thread or name."""
    run, call_id = victim.run, victim.run["pending"][0]["id"]
    names = {
        "run_id": run["id"],
        "schedule_id": victim.schedule["id"],
        "user": "ana",
        "agent": "plain",
        "tenant": run["tenant"],
        "file_id": victim.file["id"],
        "batch_id": victim.batch["id"],
    }
    message = {"id": "m", "role": "user"}
    fields = {
        "input": "hi",
        "prompt": "hi",
        "items": [{"id": "i", "input": "hi"}],
        "title": "taken",
        "user": "ana",
        "decisions": [{"id": call_id, "approve": True}],
        "messages": [message | {"content": "hi", "text": "hi", "parts": [{"type": "text", "text": "hi"}]}],
        "runId": "r",
        "cron": FAR_OFF,
        "feedback": {"score": 1},
        "agent": "plain",
        **dict.fromkeys(("thread_id", "threadId", "id"), run["thread_id"]),
    }
    described = victim.api.get("/openapi.json").json()
    for path, operations in described["paths"].items():
        url = re.sub(r"{(\w+)}", lambda name: names.get(name[1], run["thread_id"]), path)
        for method, operation in operations.items():
            body, takes = None, operation.get("requestBody", {}).get("content", {})
            files = {"file": ("note.txt", "hi")} if "multipart/form-data" in takes else None
            if "application/json" in takes:
                schema = takes["application/json"]["schema"]
                schema = described["components"]["schemas"].get(schema.get("$ref", "").rpartition("/")[2], schema)
                body = {name: fields[name] for name in fields if name in schema.get("properties", fields)}
            taken = {parameter["name"] for parameter in operation.get("parameters", ()) if parameter["in"] == "query"}
            query = {name: value for name, value in {"q": "hi", "user": "ana"}.items() if name in taken}
            if path not in OPEN:
                yield path, {"method": method, "url": url, "json": body, "files": files, "params": query}


def send(caller, request, **options):
    """The response. A thread's stream has no end, so it is read up to a run's `done`."""
    if not re.fullmatch("/v1/threads/.*/events", request["url"]):
        return caller.request(**request, **options)
    with caller.stream(**request, **options) as response:
        text, is_stream = "", response.status_code == 200
        if is_stream:  # Its thread may be idle.
            caller.submit("hi", thread_id=request["url"].split("/")[3], mode="wait", if_busy="reject")
        for chunk in response.iter_text():
            if "event: done" in (text := text + chunk):
                break
    return httpx2.Response(response.status_code, headers=response.headers, text=text)


def assert_untouched(victim):
    assert victim.api.run(victim.run["id"]) == victim.run
    assert victim.api.get(f"/v1/schedules/{victim.schedule['id']}").json() == victim.schedule
    assert victim.api.thread(victim.thread["id"]) == victim.thread
    assert victim.api.get(f"/v1/files/{victim.file['id']}").json() == victim.file
    assert batches.get(victim.api, victim.batch) == victim.batch


def revoked_key(fleet, api):
    caller = fleet.api(api.tenant, "admin")
    fleet.in_store(lambda store: credentials.revoke_key(store, credentials.key_id(caller.key)))
    return caller


def expired_token(fleet, api):
    caller = api.browser("ana", ttl=0.05)
    eventually(lambda: caller.get("/v1/agents").status_code == 401)
    return caller


def no_one(fleet, api):
    return Api(api.url, None)


@pytest.mark.parametrize("make", [no_one, revoked_key, expired_token])
def test_without_valid_credentials_every_route_is_a_401(fleet, api, victim, make):
    stranger = make(fleet, api)
    cookie = {"cookie": f"regie_token={stranger.key}", "sec-fetch-site": "same-origin"}
    for path, request in requests_at(victim):
        assert problem(stranger.request(**request)) == (401, "unauthorized"), path
        assert problem(no_one(fleet, api).request(**request, headers=cookie)) == (401, "unauthorized"), path
    assert_untouched(victim)


def test_a_monitor_key_reads_metrics_and_nothing_else(fleet, api, victim):
    monitor = fleet.api(api.tenant, "monitor")
    for path, request in requests_at(victim):
        assert monitor.request(**request).status_code == (200 if path in FOR_MONITORS else 403), path
    assert_untouched(victim)


def test_the_walk_aims_true(victim):
    for path, request in requests_at(victim):
        if request["method"] == "get" and "{" in path and not path.startswith(FOR_OPERATORS):
            shown = send(victim.api, request).text
            assert (victim.batch["created_at"] if path.endswith("{batch_id}") else SECRET) in shown, path


STRANGERS = {
    "a token that an admin key made": lambda fleet, api: fleet.api(api.tenant, "admin").browser("bob"),
    "another user's token": lambda fleet, api: api.browser("bob"),
    "a key acting for another user": lambda fleet, api: api.acting_for("bob"),
    "another tenant's key": lambda fleet, api: fleet.api(),
    "her namesake in another tenant": lambda fleet, api: fleet.api().acting_for("ana"),
}


@pytest.mark.parametrize("who", STRANGERS)
@pytest.mark.parametrize("resuming", [False, True])
def test_no_route_shows_or_changes_what_is_someone_elses(fleet, model, api, victim, who, resuming):
    stranger = STRANGERS[who](fleet, api)
    headers = {"last-event-id": f"{victim.run['id']}:1"} if resuming else {}
    model.requests.clear()
    for path, request in requests_at(victim):
        response = send(stranger, request, headers=headers)
        assert SECRET not in response.text and victim.run["id"] not in response.text, path
        assert victim.batch["id"] not in response.text, path
        if path.startswith(FOR_OPERATORS):
            assert problem(response) == (403, "forbidden"), path
        elif "{batch_id}" in path:
            assert problem(response) in ((404, "batch_not_found"), (403, "forbidden")), path
        elif "{file_id}" in path:
            assert problem(response) == (404, "file_not_found"), path
        elif "{schedule_id}" in path:
            assert problem(response) in ((404, "schedule_not_found"), (403, "forbidden")), path
        elif "{run_id}" in path:
            assert problem(response) == (404, "run_not_found"), path
        elif response.status_code == 409:  # The stranger's own thread of that name, which the walk has made.
            assert problem(response)[1] in ("thread_exists", "thread_busy"), path
        else:
            assert response.status_code in (200, 204, 403, 404), f"{path} was not reached: {response.text}"
    assert not any(SECRET in str(request.body) for request in model.requests)
    assert_untouched(victim)


def test_the_only_routes_left_out_of_the_description_are_pages_without_data():
    app = App(SimpleNamespace(settings=Settings()))
    hidden = {route.path for route in iter_route_contexts(app.routes) if not getattr(route, "include_in_schema", False)}
    assert {path.split("/")[1] for path in hidden} <= {"openapi.json", "docs", "console", ""}
