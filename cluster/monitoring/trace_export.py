"""Export spans with OpenTelemetry's SDK, which reads the OTEL_* variables. Only the daemon imports this module."""

from __future__ import annotations

import asyncio
import logging
import os
import re
import time
from urllib.parse import unquote

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_VERSION, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision

import shoal
from shoal.runtime.base.text import one_line
from shoal.runtime.config.environment import is_otlp_headers
from shoal.runtime.protocol.telemetry import Span

logger = logging.getLogger("shoal.daemon")

QUEUE_SIZE = 32_768
"""The default for spans without content. The SDK's own is less than a wide map can end in one second."""
SPANS_PER_SLICE = 100
CLOSE_SECONDS = 3.0
LOG_AGAIN_SECONDS = 60.0
_SHORTEST_SECRET = 4


class TraceExporter:
    """The SDK sends spans from a thread of its own, and drops them when its queue is full."""

    def __init__(self, protocol: str, has_content: bool) -> None:
        sdk_logger = logging.getLogger("opentelemetry")
        sdk_logger.handlers, sdk_logger.propagate = [_RedactingHandler()], False
        defaults = Resource.create({SERVICE_NAME: "shoal", SERVICE_VERSION: shoal.__version__})
        self._ids = _GivenIds()
        self._provider = TracerProvider(
            resource=defaults.merge(OTELResourceDetector().detect()), id_generator=self._ids, shutdown_on_exit=False
        )
        queue_size = None if has_content or os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE") else QUEUE_SIZE
        self._provider.add_span_processor(BatchSpanProcessor(_otlp_exporter(protocol), queue_size))
        self._tracer = self._provider.get_tracer("shoal", shoal.__version__)

    async def add(self, spans: list[Span]) -> None:
        """Queue the spans, and let the gateway serve its clients in between."""
        for count, span in enumerate(spans, 1):
            self._add(span)
            if count % SPANS_PER_SLICE == 0:
                await asyncio.sleep(0)

    def _add(self, span: Span) -> None:
        # Each span asks as the trace's root would, so a sampler that goes by the trace's id keeps all of it or none.
        if self._provider.sampler.should_sample(Context(), span.trace_id, span.name).decision is Decision.DROP:
            return
        context = Context()
        if span.parent_id:
            parent = trace.SpanContext(span.trace_id, span.parent_id, False, trace.TraceFlags(trace.TraceFlags.SAMPLED))
            context = trace.set_span_in_context(trace.NonRecordingSpan(parent), context)
        self._ids.trace_id, self._ids.span_id = span.trace_id, span.span_id
        kind = trace.SpanKind.CLIENT if span.is_client else trace.SpanKind.INTERNAL
        attributes = {**span.attributes, **span.content}
        started = self._tracer.start_span(span.name, context, kind, attributes, start_time=int(span.start * 1e9))
        if span.error:
            started.set_attribute("error.type", span.error)
            started.set_status(trace.StatusCode.ERROR)
        started.end(int(max(span.start, span.end) * 1e9))

    async def close(self) -> None:
        await asyncio.wait([asyncio.create_task(asyncio.to_thread(self._provider.shutdown))], timeout=CLOSE_SECONDS)


def _otlp_exporter(protocol: str) -> SpanExporter:
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc

        return grpc.OTLPSpanExporter()
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as http

    return http.OTLPSpanExporter()


class _GivenIds(IdGenerator):
    """Gives the SDK the ids that the supervisor chose for the next span."""

    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class _RedactingHandler(logging.Handler):
    """Writes each of the SDK's warnings to the daemon's log at most once a minute. They may quote a header or a URL."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        headers = ",".join(value for name, value in os.environ.items() if is_otlp_headers(name))
        words = {word for text in (headers, unquote(headers)) for word in re.split(r"[\s,=:]+", text)}
        secrets = sorted((word for word in words if len(word) >= _SHORTEST_SECRET), key=len, reverse=True)
        self._secret = re.compile("|".join([r"(?<=//)[^/\s]+(?=@)", r"(?<=\?)\S+", *map(re.escape, secrets)]))
        self._logged_at: dict[tuple[str, int], float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        source, now = (record.pathname, record.lineno), time.monotonic()
        if source not in self._logged_at or now - self._logged_at[source] >= LOG_AGAIN_SECONDS:
            self._logged_at[source] = now
            logger.warning("exporting traces: %s", one_line(self._secret.sub("[redacted]", record.getMessage()), 400))
