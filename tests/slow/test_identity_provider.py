"""A browser that calls with the JWT of its own login, checked against a key server on loopback."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from regie.testing import Call
from tests.support.api import Api, problem
from tests.support.waiting import eventually

ISSUER, AUDIENCE = "https://login.example/", "regie"
KEYS = {
    "old": ("RS256", rsa.generate_private_key(65537, 2048)),
    "new": ("ES256", ec.generate_private_key(ec.SECP256R1())),
}
UNAUTHORIZED, UNAVAILABLE = (401, "unauthorized"), (503, "identity_provider_unavailable")


class KeyServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Publisher)
        self.fetches, self.answering = 0, threading.Event()
        self.answering.set()
        self.publish("old")

    def publish(self, name):
        algorithm, key = KEYS[name]
        public = jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)
        self.answer = 200, json.dumps({"keys": [public | {"kid": name}]})


class Publisher(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.fetches += 1
        self.server.answering.wait()
        status, body = self.server.answer
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())


@pytest.fixture
def provider():
    with KeyServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.answering.set()
        server.shutdown()


@pytest.fixture
def gateway(fleet, api, provider):
    url = f"http://127.0.0.1:{provider.server_port}/jwks.json"
    yield fleet.gateway(jwt_jwks_url=url, jwt_issuer=ISSUER, jwt_audience=AUDIENCE, jwt_tenant=api.tenant)
    fleet.gateways.pop().kill()


def login(name="old", *, kid=None, signer=None, **claims):
    algorithm, key = signer or KEYS[name]
    claims = {"iss": ISSUER, "aud": AUDIENCE, "sub": "auth0|ana", "exp": time.time() + 600} | claims
    payload = json.dumps({name: value for name, value in claims.items() if value is not None})
    return jwt.PyJWS().encode(payload.encode(), key, algorithm, {"kid": kid or name})


def knock(gateway, token):
    with Api(gateway.url, token) as browser:
        return browser.get("/v1/runs")


def test_a_jwt_is_a_user_of_the_configured_tenant(gateway, provider, api, model, tag):
    browser = Api(gateway.url, login(plan="gold", nickname="half \ud83d"))
    model.on(tag, Call("whoami"))
    stream = browser.ask(tag)
    context = json.loads(stream.of("tool_result")[0]["content"])
    assert (context["tenant"], context["user"], context["claims"]["plan"]) == (api.tenant, "auth0|ana", "gold")
    assert api.acting_for("auth0|ana").run(stream.run_id)["status"] == "completed"
    assert Api(gateway.url, login(sub="bob")).get(f"/v1/runs/{stream.run_id}").status_code == 404
    assert browser.post("/v1/tokens", json={"user": "auth0|ana"}).status_code == 403
    assert browser.submit("hi", mode="background").status_code == 403
    cookie = {"cookie": f"regie_token={browser.key}", "origin": gateway.url}
    assert Api(gateway.url, None).get(f"/v1/runs/{stream.run_id}/events", headers=cookie).status_code == 200
    assert provider.fetches == 1
    assert problem(knock(api, browser.key)) == UNAUTHORIZED


def test_a_jwt_that_is_wrong_in_any_way_is_refused(gateway):
    wrong = {
        "issuer": login(iss="https://login.example"),
        "no issuer": login(iss=None),
        "audience": login(aud="another-app"),
        "no audience": login(aud=None),
        "a part of the audience": login(aud=f"{AUDIENCE}-2"),
        "another client": login(aud=None, azp="another-app", client_id="another-app"),
        "our client, for another audience": login(aud="another-app", azp=AUDIENCE, client_id=AUDIENCE),
        "our client, for no one": login(aud=[], azp=AUDIENCE),
        "expired": login(exp=time.time() - 60),
        "no expiry": login(exp=None),
        "expiry of the wrong type": login(exp=[]),
        "not yet valid": login(nbf=time.time() + 600),
        "no user": login(sub=None),
        "empty user": login(sub=""),
        "padded user": login(sub="ana "),
        "numeric user": login(sub=7),
        "long user": login(sub="x" * 257),
        "another key": login(signer=("RS256", rsa.generate_private_key(65537, 2048))),
        "another algorithm": login("new", kid="old"),
        "a shared secret": login(signer=("HS256", "s" * 32)),
        "unsigned": login(signer=("none", None)),
        "garbage": "a.b.c",
    }
    assert knock(gateway, login(aud=["other", AUDIENCE])).status_code == 200
    for fault, token in wrong.items():
        assert problem(knock(gateway, token)) == UNAUTHORIZED, fault


def test_a_jwt_with_no_audience_may_name_its_client_as_those_of_clerk_and_cognito_do(gateway):
    clerk = login(aud=None, azp=AUDIENCE, sid="sess_1", nbf=time.time() - 10)
    cognito = login(aud=None, client_id=AUDIENCE, token_use="access", scope="openid")
    assert knock(gateway, clerk).status_code == knock(gateway, cognito).status_code == 200


def test_a_rotated_key_is_fetched_and_the_withdrawn_one_stops_working(gateway, provider):
    assert knock(gateway, login("old")).status_code == 200
    provider.publish("new")
    eventually(lambda: knock(gateway, login("new")).status_code == 200)
    assert problem(knock(gateway, login("old"))) == UNAUTHORIZED


@pytest.mark.parametrize(
    ("answer", "expected"),
    [(None, UNAUTHORIZED), ((500, ""), UNAVAILABLE), ((200, "<html>"), UNAVAILABLE), ((200, "{}"), UNAVAILABLE)],
)
def test_unknown_key_ids_do_not_cause_a_fetch_each(gateway, provider, answer, expected):
    provider.answer, began = answer or provider.answer, time.monotonic()
    with ThreadPoolExecutor(10) as pool:
        responses = list(pool.map(lambda number: knock(gateway, login(kid=f"unknown-{number}")), range(100)))
    assert set(map(problem, responses)) == {expected}
    assert provider.fetches <= 1 + (time.monotonic() - began) / 3


def test_while_the_provider_is_down_known_keys_work_and_others_get_a_503(gateway, provider):
    assert knock(gateway, login()).status_code == 200
    provider.answering.clear()
    provider.answer = 503, ""
    with ThreadPoolExecutor(1) as pool:
        stuck = pool.submit(eventually, lambda: knock(gateway, login("new")).headers.get("retry-after"))
        eventually(lambda: provider.fetches == 2)
        assert knock(gateway, login()).status_code == 200 and not stuck.done()
        provider.answering.set()
        assert stuck.result() == "3"
    assert knock(gateway, login()).status_code == 200
    provider.publish("new")
    eventually(lambda: knock(gateway, login("new")).status_code == 200)
