"""What an operator's logs, metrics and traces hold, under default settings and at the most talkative level."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from regie.testing import Call, Fail, Refuse, Think
from tests.support.api import Api
from tests.support.leaks import everything_stored

SECRET = "CONFIDENTIAL"


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received.append(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        self.end_headers()


@pytest.fixture
def collector():
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        server.received = []
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def use_everything(api, browser, model):
    """Every way that a caller's, a tool's or the provider's text passes through, in success and in failure."""
    calls = [Call("echo", text=SECRET), Call("mark", label=SECRET), Call("echo", times=SECRET), Call(SECRET)]
    calls += [Call("explode", how=SECRET), Call("too_slow", label=SECRET), Call("whoami")]
    model.script([Think(SECRET), SECRET, *calls], [SECRET, Fail(message=SECRET)], Call("gated", label=SECRET))
    paused = browser.ask(SECRET, thread_id=SECRET, metadata={SECRET: SECRET}, headers={"idempotency-key": SECRET})
    denial = {"id": paused.of("confirm_required")[0]["calls"][0]["id"], "approve": False, "reason": SECRET}
    assert browser.confirm(paused.run_id, denial).done["status"] == "completed"
    model.script(Refuse(400, message=SECRET), f'{{"vendor": "{SECRET}", "total": "{SECRET}"}}')
    assert browser.ask(SECRET, agent="brief", system=SECRET).reason == "model_rejected_request"
    assert browser.ask(SECRET, agent="extractor").reason == "invalid_output"
    statuses = [
        browser.get("/agent/stream", params={"q": SECRET}),
        browser.patch(f"/v1/threads/{SECRET}", json={"title": SECRET}),
        browser.submit(SECRET, agent=SECRET),
        browser.submit(SECRET, mode=SECRET),
        browser.post("/v1/runs", content=SECRET),
        browser.get(f"/{SECRET}?key={api.key}"),
        Api(api.url, f"rgk_{SECRET}_{SECRET}").submit(SECRET),
    ]
    assert [response.status_code for response in statuses] == [200, 200, 404, 422, 400, 404, 401]


def test_no_key_token_prompt_or_tool_output_is_logged_counted_or_traced(own_fleet, collector):
    tracing = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}"}
    fleet = own_fleet(log_level="debug", default_agent="plain")
    nodes = [fleet.gateway(env=tracing), fleet.worker(env=tracing)]
    api, monitor = fleet.api(), fleet.api(role="monitor")
    browser = api.browser(SECRET, claims={SECRET: SECRET})
    use_everything(api, browser, fleet.model)
    secrets = [caller.key.rpartition("_")[2].encode() for caller in (api, monitor, browser)]
    assert not any(secret in everything_stored(fleet) for secret in secrets)
    api.delete(f"/v1/users/{SECRET}").raise_for_status()
    metrics = monitor.get("/metrics").content
    for node in nodes:
        node.stop()

    logs, traces = "".join(node.log for node in nodes).encode(), b"".join(collector.received)
    assert b"tool failed" in logs and b"KeyError" in logs and b"/v1/users/{user}" in logs
    assert b"explode" in metrics and b"execute_tool explode" in traces and b"GET /agent/stream" in traces
    for secret in (SECRET.encode(), b"SECRET-SYSTEM-PROMPT", *secrets):
        assert [secret in told for told in (logs, metrics, traces)] == [False] * 3, secret
