"""Read a daemon's metrics with Prometheus's parser, and receive its traces over OTLP."""

from dataclasses import dataclass

import httpx
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import loopback


def get(shoal, path):
    with httpx.Client(transport=httpx.HTTPTransport(uds=str(shoal.home / "daemon.sock")), timeout=30) as client:
        return client.get(f"http://shoal{path}")


class Scrape:
    """One scrape. Calling it adds up the samples that have this name and these labels."""

    def __init__(self, shoal):
        self.text = get(shoal, "/metrics").raise_for_status().text
        self.samples = [sample for family in text_string_to_metric_families(self.text) for sample in family.samples]

    def __call__(self, name, **labels):
        matching = (one for one in self.samples if one.name == f"shoal_{name}" and labels.items() <= one.labels.items())
        return sum(sample.value for sample in matching)


@dataclass
class ReceivedSpan:
    name: str
    trace: bytes
    id: bytes
    parent: bytes
    attributes: dict


class Collector(loopback.Server):
    """An OTLP receiver for HTTP. It keeps the spans, the raw bodies and the latest request's headers."""

    def __init__(self):
        self.spans, self.raw, self.headers = [], b"", {}
        super().__init__(_Handler)
        self.environment = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": self.url.removesuffix("/v1"),
            "OTEL_BSP_SCHEDULE_DELAY": "50",
        }

    def named(self, prefix):
        return [span for span in self.spans if span.name.startswith(prefix)]


class _Handler(loopback.Handler):
    def do_POST(self):
        body = self.body()
        self.server.raw, self.server.headers = self.server.raw + body, self.headers
        self.server.spans += [
            ReceivedSpan(span.name, span.trace_id, span.span_id, span.parent_span_id, _attributes(span))
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        ]
        self.send(200, "application/x-protobuf", "")


def _attributes(span):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes}
