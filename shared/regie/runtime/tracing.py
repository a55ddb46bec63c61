"""One trace per run, from the request to the last tool. Nothing is recorded unless an exporter is set."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from opentelemetry.util.types import AttributeValue

_W3C = TraceContextTextMapPropagator()
_tracer: trace.Tracer | None = None


def configure(service: str) -> None:
    global _tracer
    if not (os.getenv("OTEL_EXPORTER_OTLP_ENDPOINT") or os.getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")):
        return
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider(resource=Resource.create({"service.name": os.getenv("OTEL_SERVICE_NAME", service)}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    # It is not made the global provider: libraries would then export spans that quote URLs and error messages.
    _tracer = provider.get_tracer("regie")


@contextmanager
def span(
    name: str,
    attributes: dict[str, AttributeValue],
    *,
    parent: str | None = None,
    kind: trace.SpanKind = trace.SpanKind.INTERNAL,
    start_ms: int | None = None,
) -> Iterator[trace.Span]:
    """A span under the current one, or under the traceparent `parent`. Of an error it keeps only the type."""
    if _tracer is None:
        yield trace.INVALID_SPAN
        return
    with _tracer.start_as_current_span(
        name,
        context=_W3C.extract({"traceparent": parent}) if parent else None,
        kind=kind,
        attributes=attributes,
        start_time=start_ms and start_ms * 1_000_000,
        record_exception=False,
        set_status_on_exception=False,
    ) as current:
        try:
            yield current
        except Exception as error:
            fail(current, type(error).__name__)
            raise


def fail(failed: trace.Span, error_type: str) -> None:
    failed.set_attribute("error.type", error_type)
    failed.set_status(trace.StatusCode.ERROR)


def traceparent() -> str | None:
    """The current span, in the form that another process continues from."""
    carrier: dict[str, str] = {}
    if _tracer is not None:
        _W3C.inject(carrier)
    return carrier.get("traceparent")
