"""Write the daemon's metrics in Prometheus's text format. docs/monitoring.md lists them."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import get_args

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

import shoal
from shoal.cluster.monitoring.monitor import Reading
from shoal.runtime.base.metrics import BUCKETS, SUM, Counts
from shoal.runtime.protocol.constants import CauseCode, Outcome
from shoal.runtime.protocol.telemetry import CallOutcomeName, Gauges

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4
NODE_STATES = ("joining", "ready", "draining", "refused")
STORE_OPERATIONS = ("read", "write", "list", "delete")


def render(reading: Reading, counts: Counts, started_at: float) -> bytes:
    return generate_latest(_Collector(reading, counts, started_at))


@dataclass
class _Collector:
    reading: Reading
    counts: Counts
    started_at: float

    def collect(self) -> Iterator[Metric]:
        report, state = self.reading.report, self.reading.health["state"]
        yield _gauges("build_info", "The version of Shoal that the daemon runs.", "version", {shoal.__version__: 1})
        yield _gauge("start_time_seconds", "When the daemon started, in seconds since the epoch.", self.started_at)
        yield _gauge("healthy", "Whether /healthz answers 200.", state == "ok")
        yield _gauge("store_up", "Whether the store can be used.", state != "store_unavailable")
        yield _gauge("supervisor_up", "Whether the supervisor answered this scrape.", report is not None)
        if report:
            yield from _work(report.gauges)
        if self.reading.nodes:
            nodes = dict.fromkeys(NODE_STATES, 0) | Counter(node["state"] for node in self.reading.nodes)
            yield _gauges("nodes", "Nodes, by state.", "state", nodes)
        yield from self._totals()

    def _totals(self) -> Iterator[Metric]:
        """Every series of a model is there from its first call, as `rate` misses the first value of a new series."""
        models = sorted({subject for metric, subject, _ in self.counts if metric == "model_calls"})
        by_model, by_operation = {"model": models}, {"operation": STORE_OPERATIONS}
        outcomes = by_model | {"outcome": list(get_args(CallOutcomeName))}
        yield self._counter("results", "agent_results", "Assignments that have ended.", {"outcome": get_args(Outcome)})
        yield self._counter("model_calls", "model_calls", "Requests to models, including retries.", outcomes)
        tokens, cache = by_model | {"type": ["input", "output"]}, by_model | {"type": ["read", "write"]}
        yield self._counter("model_tokens", "model_tokens", "Tokens used. Input includes cached tokens.", tokens)
        yield self._counter("model_cache_tokens", "model_cache_tokens", "Input tokens that used a prompt cache.", cache)
        yield self._counter("model_cost", "model_cost_dollars", "The cost of model calls, in US dollars.", by_model)
        yield self._histogram(
            "model_seconds", "model_call_duration_seconds", "How long successful model calls took.", "model", models
        )
        yield self._counter("store_errors", "store_errors", "Store operations that failed.", by_operation)
        yield self._histogram(
            "store_seconds",
            "store_operation_duration_seconds",
            "How long successful store operations took.",
            "operation",
            STORE_OPERATIONS,
        )

    def _counter(self, metric: str, name: str, text: str, labels: Mapping[str, Iterable[str]]) -> Metric:
        family = CounterMetricFamily(f"shoal_{name}", text, labels=list(labels))
        for subject, *rest in itertools.product(*labels.values()):
            family.add_metric([subject, *rest], self.counts.get((metric, subject, "".join(rest)), 0))
        return family

    def _histogram(self, metric: str, name: str, text: str, label: str, subjects: Iterable[str]) -> Metric:
        family = HistogramMetricFamily(f"shoal_{name}", text, labels=[label])
        bounds = [*map(str, BUCKETS), "+Inf"]
        for subject in subjects:
            sizes = (self.counts.get((metric, subject, str(number)), 0) for number in range(len(bounds)))
            buckets = list(zip(bounds, itertools.accumulate(sizes), strict=True))
            family.add_metric([subject], buckets, self.counts.get((metric, subject, SUM), 0))
        return family


def _work(gauges: Gauges) -> Iterator[Metric]:
    paused = dict.fromkeys(get_args(CauseCode), 0) | gauges.paused_swarms
    yield _gauges("agents", "Agents that are loaded or queued, by state.", "state", gauges.agents)
    yield _gauge("agent_slots", "How many agents the nodes can run at once.", gauges.slots)
    yield _gauge("queue_length", "Queued agents that wait only for room on a node.", gauges.queue)
    yield _gauge("swarms_working", "Swarms that have work and are not paused.", gauges.working_swarms)
    yield _gauges("swarms_paused", "Swarms that have work and are paused, by cause.", "cause", paused)
    yield _gauge("model_calls_waiting", "Model calls that a rate limit or a budget holds back.", gauges.waiting_calls)


def _gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"shoal_{name}", text, value=float(value))


def _gauges(name: str, text: str, label: str, values: Mapping[str, int]) -> Metric:
    family = GaugeMetricFamily(f"shoal_{name}", text, labels=[label])
    for label_value, value in values.items():
        family.add_metric([label_value], value)
    return family
