"""Traces at a real OTLP/HTTP receiver, and the log lines of the same run."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from regie.store import runs
from regie.testing import Call, Gate, Refuse
from tests.support.fleet import Fleet

TRACE, CALLERS_SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received.append((self.path, self.rfile.read(int(self.headers["content-length"]))))
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()


def spans_in(body):
    for group in ExportTraceServiceRequest.FromString(body).resource_spans:
        service = attributes(group.resource)["service.name"]
        for span in (span for scope in group.scope_spans for span in scope.spans):
            yield SimpleNamespace(
                service=service,
                name=span.name,
                kind=span.SpanKind.Name(span.kind),
                trace=span.trace_id.hex(),
                id=span.span_id.hex(),
                parent=span.parent_span_id.hex(),
                attributes=attributes(span),
            )


def attributes(owner):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in owner.attributes}


@pytest.fixture(scope="module")
def traced():
    """Two runs, and all that was exported and logged once their processes have stopped."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        receiver.received = []
        threading.Thread(target=receiver.serve_forever, args=[0.02], daemon=True).start()
        # With an hour between batches, only the flush at shutdown sends anything.
        otel = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{receiver.server_port}",
            "OTEL_BSP_SCHEDULE_DELAY": "3600000",
        }
        with Fleet(default_agent="plain", retry_base_seconds=0.01) as fleet:
            gateway, worker = fleet.gateway("--drain-seconds", 0, wait=False, env=otel), fleet.worker(env=otel)
            fleet.await_ready(gateway)
            tools = [Call("mark", label="PRIVATE-ARGUMENT"), Call("explode", how="PRIVATE-ERROR")]
            fleet.model.script(Refuse(500, message="PRIVATE-COMPLAINT"), tools, "PRIVATE-ANSWER", "OK.")
            with fleet.api() as api, api.acting_for("PRIVATE-USER") as user:
                run = user.open("GET", "/agent/stream?q=PRIVATE-PROMPT", headers={"x-request-id": "mine"}).finish()
                continued = api.ask("Hi", headers={"traceparent": f"00-{TRACE}-{CALLERS_SPAN}-01"})
            assert run.done["status"] == continued.done["status"] == "completed"
            assert (gateway.stop(), worker.stop()) == (0, 0)
            log = gateway.log + worker.log
        receiver.shutdown()
    assert {path for path, _ in receiver.received} == {"/v1/traces"}
    spans = [span for _, body in receiver.received for span in spans_in(body)]
    return SimpleNamespace(run=run, key=api.key, spans=spans, sent=repr(receiver.received), log=log)


def test_one_run_is_one_connected_trace(traced):
    spans = [span for span in traced.spans if span.trace != TRACE]
    names = {span.id: span.name for span in spans} | {"": None}

    assert len({span.trace for span in spans}) == 1
    assert sorted((span.name, names[span.parent], span.service) for span in spans) == [
        ("GET /agent/stream", None, "regie-gateway"),
        *[("chat claude-opus-4-8", "invoke_agent plain", "regie-worker")] * 3,
        ("execute_tool explode", "invoke_agent plain", "regie-worker"),
        ("execute_tool mark", "invoke_agent plain", "regie-worker"),
        ("invoke_agent plain", "GET /agent/stream", "regie-worker"),
        ("queue plain", "GET /agent/stream", "regie-worker"),
    ]


def test_spans_have_the_run_its_tokens_and_the_types_of_its_errors(traced):
    def values(name):
        return [span.attributes[name] for span in traced.spans if span.trace != TRACE and name in span.attributes]

    assert set(values("regie.run_id")) == {traced.run.run_id}
    assert sum(values("gen_ai.usage.output_tokens")) == traced.run.done["usage"]["output_tokens"]
    assert sorted(values("error.type")) == ["KeyError", "ModelError"]


def test_a_chat_span_is_a_clients_and_its_input_tokens_include_the_cached_ones(traced):
    chats = [span for span in traced.spans if span.trace != TRACE and span.name.startswith("chat ")]
    parts = ("input_tokens", "cache_creation.input_tokens", "cache_read.input_tokens")
    whole, written, read = (sum(span.attributes.get(f"gen_ai.usage.{part}", 0) for span in chats) for part in parts)
    usage = traced.run.done["usage"]
    assert {span.kind for span in chats} == {"SPAN_KIND_CLIENT"}
    assert (written, read) == (usage["cache_creation_input_tokens"], usage["cache_read_input_tokens"])
    assert whole - usage["input_tokens"] == written + read > 0


def test_a_callers_trace_is_continued(traced):
    spans = [span for span in traced.spans if span.trace == TRACE]
    assert [span.name for span in spans if span.parent == CALLERS_SPAN] == ["POST /v1/runs"]
    assert len(spans) == 4


def test_neither_traces_nor_logs_hold_text_or_keys(traced):
    for secret in ("PRIVATE", "HIDDEN-RESULT", "SECRET-SYSTEM-PROMPT", traced.key.rpartition("_")[2]):
        assert secret not in traced.sent and secret not in traced.log


def test_logs_are_json_with_the_request_the_run_and_the_usage_of_each_turn(traced):
    lines = [line for line in map(json.loads, traced.log.splitlines()) if line.get("run_id") == traced.run.run_id]
    turns, billed = [line for line in lines if line["event"] == "turn"], traced.run.of("usage")[-2:]

    assert {line["request_id"] for line in lines} == {"mine"}
    assert {"model call failed", "tool failed", "turn"} <= {line["event"] for line in lines}
    assert [{name: turn[name] for name in usage} for turn, usage in zip(turns, billed, strict=True)] == billed


def test_with_no_endpoint_nothing_is_traced(api, fleet, tag):
    gate = Gate()
    fleet.model.on(tag, [gate, "OK."])
    stream = api.start(tag, headers={"traceparent": f"00-{TRACE}-{CALLERS_SPAN}-01"})
    brief = fleet.in_store(lambda store: runs.get(store, stream.run_id)).brief
    gate.set()
    assert brief.request_id and brief.traceparent is None
    assert stream.done["status"] == "completed"
