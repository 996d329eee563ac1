"""Spans as OTLP JSON, written by hand or taken from the SDK."""

import base64

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

EPOCH = 1_750_000_000
AGENT = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "bot"}


def tool(name):
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.call.result": "private"}


def usage(given, output):
    return {"gen_ai.usage.input_tokens": given, "gen_ai.usage.output_tokens": output}


def chat(given, output):
    return {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o", **usage(given, output)}


def pairs(attributes):
    return [
        {"key": key, "value": {"intValue" if isinstance(value, int) else "stringValue": str(value)}}
        for key, value in attributes.items()
    ]


def raised(kind, message):
    event = {"name": "exception", "attributes": pairs({"exception.type": kind, "exception.message": message})}
    return {"status": {"code": 2}, "events": [event]}


def span(id, parent, start, end, attributes, trace=7, **more):
    """Times are in seconds."""
    return {
        "traceId": f"{trace:032x}",
        "spanId": f"{id:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": "span",
        "startTimeUnixNano": str((EPOCH + start) * 10**9),
        "endTimeUnixNano": str((EPOCH + end) * 10**9),
        "attributes": pairs(attributes),
    } | more


def in_base64(one):
    ids = ("traceId", "spanId", "parentSpanId")
    return one | {key: base64.b64encode(bytes.fromhex(one[key])).decode() for key in ids}


def document(spans, scope="framework", service="unknown_service:python"):
    resource = {"attributes": pairs({"service.name": service})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": {"name": scope}, "spans": spans}]}]}


def traced(processor):
    """A provider with this processor, and a function that gives the spans so far as OTLP documents."""
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(processor)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider, lambda: [_as_otlp(one) for one in exporter.get_finished_spans()]


def _as_otlp(one):
    written = span(one.context.span_id, one.parent and one.parent.span_id, 0, 0, one.attributes, one.context.trace_id)
    written |= {
        "name": one.name,
        "startTimeUnixNano": one.start_time,
        "endTimeUnixNano": one.end_time,
        "status": {"code": one.status.status_code.value, "message": one.status.description},
        "events": [{"name": event.name, "attributes": pairs(event.attributes)} for event in one.events],
    }
    return document([written], one.instrumentation_scope.name)
