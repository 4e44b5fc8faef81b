"""Read the OTEL_* variables that turn tracing on, and start the exporter if they do."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from shoal.runtime.protocol.telemetry import Tracing

if TYPE_CHECKING:
    from shoal.cluster.monitoring.trace_export import TraceExporter

PROTOCOLS = ("http/protobuf", "grpc")


@dataclass(frozen=True)
class Traces:
    tracing: Tracing = "off"
    exporter: TraceExporter | None = None
    description: str | None = None
    """What `shoal status` says. It is None if nobody asked for traces."""


def start_tracing() -> Traces:
    """Wrong settings turn tracing off and do not stop the daemon, as they may be meant for another program."""
    exporters = _variable("TRACES_EXPORTER").replace(" ", "").split(",")
    has_endpoint = _variable("EXPORTER_OTLP_TRACES_ENDPOINT") or _variable("EXPORTER_OTLP_ENDPOINT")
    if _variable("SDK_DISABLED") == "true" or "none" in exporters or not (has_endpoint or "otlp" in exporters):
        return Traces()
    protocol = _variable("EXPORTER_OTLP_TRACES_PROTOCOL") or _variable("EXPORTER_OTLP_PROTOCOL") or PROTOCOLS[0]
    if exporters != [""] and "otlp" not in exporters:
        return Traces(description="off, because OTEL_TRACES_EXPORTER must be otlp")
    if protocol not in PROTOCOLS:
        return Traces(description=f"off, because OTEL_EXPORTER_OTLP_PROTOCOL must be {' or '.join(PROTOCOLS)}")
    has_content = _variable("INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT") in ("true", "span_only", "span_and_event")
    try:
        from shoal.cluster.monitoring.trace_export import TraceExporter

        exporter = TraceExporter(protocol, has_content)
    except ImportError:
        return Traces(description="off, because the extra is missing; install shoal[otel] and restart the daemon")
    except (ValueError, OSError) as error:
        return Traces(description=f"off, because an OTEL_* variable is invalid: {error}")
    description = f"exported over OTLP ({protocol}), {'with' if has_content else 'without'} prompts, code and output"
    return Traces("content" if has_content else "on", exporter, description)


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()
