"""Keys, users, tokens, the cookie and CORS."""

import json
import time
from datetime import datetime

import pytest

from regie.testing import Call, Gate
from tests.support.api import Api, problem
from tests.support.waiting import eventually

UNAUTHORIZED, FORBIDDEN, INVALID = (401, "unauthorized"), (403, "forbidden"), (422, "invalid_request")


def context_seen_by(api, model, tag, **fields):
    model.on(tag, Call("whoami"))
    (result,) = api.ask(tag, **fields).of("tool_result")
    return json.loads(result["content"])


def test_a_key_from_the_command_line_works_until_revoked_with_its_tokens_on_every_gateway(fleet, tag):
    created = fleet.cli("keys", "create", "--tenant", f" Shop-{tag} ")
    (key,) = created.stdout.splitlines()
    backend = Api(fleet.gateways[0].url, key)
    callers = [caller.at(gateway) for caller in (backend, backend.browser("ana")) for gateway in fleet.gateways]
    sibling = fleet.api(f"shop-{tag}")
    assert [caller.get("/v1/runs").status_code for caller in callers] == [200] * 4

    _, key_id, secret = key.split("_")
    assert fleet.cli("keys", "revoke", key_id.upper()).returncode == 0
    eventually(lambda: [caller.get("/v1/runs").status_code for caller in callers] == [401] * 4)
    assert sibling.get("/v1/runs").status_code == 200

    listing = fleet.cli("keys", "list", "--tenant", f"shop-{tag}").stdout
    _, revoked, live = listing.splitlines()
    assert revoked.split()[:3] == [key_id, f"shop-{tag}", "backend"]
    assert live.endswith("-") and not revoked.endswith("-") and secret not in listing


def test_missing_and_wrong_credentials_are_refused_before_any_stream(api, model):
    forged = api.key[:-1] + ("0" if api.key[-1] != "0" else "1")
    wrong = ["Bearer", "Bearer x", f"Bearer {forged}", f"Basic {api.key}", api.key, "Bearer rgt_0", "Bearer a.b.c"]
    nobody = Api(api.url, None)
    for headers in [{}, {"authorization": "Bearer rgk_é".encode()}, *({"authorization": one} for one in wrong)]:
        response = nobody.submit("hi", headers=headers)
        assert problem(response) == UNAUTHORIZED and response.headers["www-authenticate"] == "Bearer"
    assert problem(nobody.get("/agent/stream", params={"q": "hi", "token": api.key})) == UNAUTHORIZED
    assert model.requests == []


def test_a_key_acts_for_the_user_in_regie_user_and_reaches_all_its_tenants_runs(api, model, tag):
    zoe = api.acting_for("Zoë 李")
    context = context_seen_by(zoe, model, tag, metadata={"plan": "gold"})
    assert (context["tenant"], context["user"]) == (api.tenant, "Zoë 李")
    assert (context["claims"], context["metadata"]) == ({}, {"plan": "gold"})
    assert api.run(context["run_id"])["user"] == api.browser("Zoë 李").run(context["run_id"])["user"] == "Zoë 李"
    assert problem(api.acting_for("zoë 李").get(f"/v1/runs/{context['run_id']}")) == (404, "run_not_found")
    assert problem(zoe.get(f"/v1/runs/{api.ask('hi').run_id}")) == (404, "run_not_found")


@pytest.mark.parametrize("names", [[""], ["x" * 257], [b"\xff"], ["ana", "bob"]])
def test_a_bad_regie_user_never_falls_back_to_the_whole_tenant(api, names):
    assert problem(api.get("/v1/runs", headers=[("regie-user", name) for name in names])) == INVALID


def test_a_tokens_user_and_claims_reach_tools(api, model, tag):
    browser = api.browser("ana", claims={"plan": "free", "seats": [1]})
    context = context_seen_by(browser, model, tag, metadata={"claims": {"plan": "gold"}})
    assert (context["user"], context["claims"]) == ("ana", {"plan": "free", "seats": [1]})
    assert problem(browser.submit(tag, claims={"plan": "gold"})) == (403, "forbidden")


def test_a_token_reaches_only_its_agents(api, tag):
    other = api.acting_for("ana").ask("hi", thread_id=tag)
    browser = api.browser("ana", agents=[" Thinker "])
    assert [agent["name"] for agent in browser.get("/v1/agents").json()["data"]] == ["thinker"]
    own = browser.ask("hi", agent="thinker")
    assert problem(browser.submit("hi")) == problem(browser.post("/chat", json={"prompt": "hi"})) == FORBIDDEN
    assert problem(browser.submit("hi", agent="thinker", headers={"last-event-id": other.events[0].id}))[0] == 404
    assert problem(browser.get(f"/v1/threads/{tag}"))[0] == 404
    assert [run["id"] for run in browser.get("/v1/runs").json()["data"]] == [own.run_id]
    assert problem(api.browser("ana", agents=[]).submit("hi")) == FORBIDDEN


def test_a_token_has_none_of_a_backends_powers(api, model, tag):
    browser = api.browser("ana")
    model.on(tag, Call("gated", label=tag))
    paused = browser.ask(tag)
    approval = {"decisions": [{"id": paused.of("tool_use")[0]["id"], "approve": True}], "mode": "background"}
    attempts = [
        browser.submit("hi", mode="background"),
        browser.post(f"/v1/runs/{paused.run_id}/confirm", json=approval),
        browser.post("/v1/tokens", json={"user": "ana"}),
        browser.delete("/v1/users/ana"),
        browser.get("/v1/runs", headers={"regie-user": "bob"}),
        api.acting_for("ana").post("/v1/tokens", json={"user": "bob"}),
    ]
    assert [problem(response) for response in attempts] == [FORBIDDEN] * len(attempts)


def test_an_open_stream_outlives_its_token(api, model, tag):
    gate = Gate()
    model.on(tag, ["Before ", gate, "after."])
    browser = api.browser("ana", ttl=1.5)
    stream = browser.start(tag)
    stream.until("text")
    eventually(lambda: browser.get("/v1/runs").status_code == 401)
    gate.set()
    assert stream.finish().text == "Before after."


def test_a_token_says_when_it_expires(api):
    expires = api.post("/v1/tokens", json={"user": "ana"}).json()["expires_at"]
    assert datetime.fromisoformat(expires).timestamp() == pytest.approx(time.time() + 3600, abs=60)
    for ttl in (0, 31 * 86400, "never"):
        assert problem(api.post("/v1/tokens", json={"user": "ana", "ttl": ttl})) == INVALID


def with_cookie(url, secret):
    page = Api(url, None)
    page.headers["cookie"] = f"theme=dark; regie_token={secret}"
    return page


def test_the_cookie_opens_the_two_event_sources_and_nothing_else(api):
    page, same_origin = with_cookie(api.url, api.browser("ana").key), {"sec-fetch-site": "same-origin"}
    page.headers.update(same_origin)
    stream = page.open("GET", "/agent/stream", params={"q": "hi"}).finish()
    assert page.events(stream.run_id).finish().text == stream.text == "OK."
    assert problem(page.get(f"/v1/runs/{stream.run_id}")) == problem(page.submit("hi")) == UNAUTHORIZED
    assert problem(with_cookie(api.url, api.key).get("/agent/stream?q=hi", headers=same_origin)) == UNAUTHORIZED


def test_the_cookie_counts_only_from_our_own_pages(api, model):
    page = with_cookie(api.url, api.browser("ana").key)
    foreign = [
        {},
        {"origin": "null"},
        {"origin": "https://other.example"},
        {"referer": f"{api.url}0/"},
        {"referer": f"https://other.example/{api.url}"},
        {"sec-fetch-site": "same-site"},
        {"sec-fetch-site": "none"},
        {"sec-fetch-site": "cross-site", "referer": f"{api.url}/"},
    ]
    for headers in foreign:
        assert problem(page.get("/agent/stream?q=hi", headers=headers)) == FORBIDDEN, headers
    assert model.requests == []
    for headers in ({"origin": api.url}, {"referer": f"{api.url}/chat.html"}):
        assert page.get("/agent/stream?q=hi", headers=headers).status_code == 200


def test_cors_is_closed_unless_an_origin_is_listed(fleet, api):
    ours, theirs = "https://app.example", "https://app.example.other.example"

    def allowed(caller, origin):
        asking = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
        responses = [
            Api(caller.url, None).options("/v1/runs", headers={"origin": origin, **asking}),
            caller.submit("hi", headers={"origin": origin}),
            Api(caller.url, "wrong").submit("hi", headers={"origin": origin}),
        ]
        return {response.headers.get("access-control-allow-origin") for response in responses}

    assert allowed(api, ours) == {None}
    gateway = fleet.gateway(cors_origins="HTTPS://App.Example/, http://localhost:3000")
    try:
        assert (allowed(api.at(gateway), ours), allowed(api.at(gateway), theirs)) == ({ours}, {None})
        page = with_cookie(gateway.url, api.browser("ana").key)
        response = page.get("/agent/stream?q=hi", headers={"origin": ours, "sec-fetch-site": "cross-site"})
        assert (response.status_code, response.headers["access-control-allow-credentials"]) == (200, "true")
        assert "Retry-After" in response.headers["access-control-expose-headers"]
        assert problem(page.get("/agent/stream?q=hi", headers={"origin": theirs})) == FORBIDDEN
    finally:
        fleet.gateways.pop().kill()


def test_ids_that_callers_choose_never_collide_across_owners(api, fleet):
    pairs = [("a:b", "c"), ("a", "b:c"), ("a", 'b","c'), ('a","b', "c"), ("a b|c", "*"), ("null", "c"), (None, "c")]
    callers = [(api.acting_for(user), name) for user, name in pairs] + [(fleet.api().acting_for("a:b"), "c")]
    for number, (caller, name) in enumerate(callers):
        assert caller.ask(f"mine {number}", thread_id=name, headers={"idempotency-key": name}).text == "OK."
    for number, (caller, name) in enumerate(callers):
        assert [message["text"] for message in caller.thread(name)["messages"]] == [f"mine {number}", "OK."]


def test_a_browser_sends_a_system_text_only_to_an_agent_that_allows_users(api, model, tag):
    browser, options = api.browser("ana"), {"regie": {"system": tag}}
    message = {"id": "m", "role": "user", "content": "hi", "parts": [{"type": "text", "text": "hi"}]}

    def statuses(caller, agent, thread):
        ag_ui = {"threadId": f"{thread}-ag", "runId": "r", "messages": [message], "forwardedProps": options}
        return {
            caller.submit("hi", agent=agent, system=tag).status_code,
            caller.post(f"/v1/ai-sdk/{agent}", json={"id": thread, "message": message, **options}).status_code,
            caller.post(f"/v1/ag-ui/{agent}", json=ag_ui).status_code,
        }

    assert statuses(browser, "thinker", "one") == {403} and model.requests == []
    assert statuses(api.acting_for("ana"), "thinker", "two") == statuses(browser, "brief", "three") == {200}
    assert [request.body["system"][-1]["text"] for request in model.requests] == [tag] * 6
    allowed = {agent["name"]: agent["allow_system"] for agent in browser.get("/v1/agents").json()["data"]}
    assert (allowed["plain"], allowed["thinker"], allowed["brief"]) == (False, True, "users")
