"""What the daemon collects from the real supervisor and agents, on a virtual clock."""

import asyncio
import contextlib
import json
from collections import Counter

import pytest

from shoal.cluster.monitoring.totals import Totals
from shoal.runtime.base.metrics import MAX_MODELS, Counts
from shoal.runtime.errors import Unreachable
from shoal.runtime.models.failures import Throttled
from shoal.runtime.models.types import AssistantText, Reply, ToolCall, Usage
from shoal.runtime.protocol import telemetry
from shoal.runtime.protocol.telemetry import Span, SpanBuffer
from tests.runtime.supervisor.test_provider_batch_maps import ROW_COST, BatchMap
from tests.simulation import clock
from tests.simulation.cluster import ServiceProxy, SimulatedCluster
from tests.support.ask_maps import start_ask_map, until_ended
from tests.support.batch_providers import OpenAIProvider
from tests.support.swarms import swarm_config
from tests.support.virtual_swarms import VirtualSwarms

MODEL = "compatible/test"


class Daemon:
    """Collects once a second, as the daemon does."""

    def __init__(self, cluster, tracing="off"):
        cluster.supervisor_config.tracing = tracing
        self.totals, self.spans = Totals(), []
        self._service = ServiceProxy(cluster, "telemetry")
        self._task = asyncio.create_task(self._run())

    async def _run(self):
        while True:
            await asyncio.sleep(1)
            with contextlib.suppress(Unreachable):
                await self.collect()

    async def collect(self):
        report = await self._service.collect()
        self.totals.update(report.counts, report.epochs)
        self.spans += report.spans
        return report

    def count(self, *key):
        return self.totals.counts.get(key, 0)


class Provider:
    """It throttles every seventh request, and counts for itself."""

    def __init__(self):
        self.counts = Counter()

    async def attempt(self, request, on_chunk=None):
        await asyncio.sleep(1)
        if self.counts.total() % 7 == 6:
            self.counts["throttled"] += 1
            raise Throttled("private error")
        self.counts["ok"] += 1
        calls = (ToolCall(id="1", code="private code"),) if request.offers_tool else ()
        return Reply(AssistantText(text="4", calls=calls), Usage(calls=1, input_tokens=10, output_tokens=3, cost=0.5))

    def check(self, daemon):
        assert self.counts["throttled"] and self.counts["ok"]
        assert {outcome: daemon.count("model_calls", MODEL, outcome) for outcome in self.counts} == self.counts
        assert daemon.count("model_tokens", MODEL, "input") == 10 * self.counts["ok"]
        assert daemon.count("model_cost", MODEL, "") == 0.5 * self.counts["ok"]


def run_family(tracing):
    """Run a root and three children that each ask for long enough to outlast a supervisor, which is killed."""

    async def cell(kernel):
        if kernel.context is None:
            return sum(await kernel.map("private prompt", [1, 2, 3], name="private-name"))
        for number in range(3):
            await kernel.ask_all([f"private ask {number}"] * 4)
            await asyncio.sleep(10)
        return 1

    async def main():
        provider = Provider()
        swarms = VirtualSwarms(cell, provider.attempt)
        daemon = Daemon(swarms.cluster, tracing)
        await swarms.start()
        while provider.counts["ok"] < 16:
            await asyncio.sleep(1)
        await asyncio.sleep(3)
        during = await daemon.collect()
        provider.check(daemon)
        swarms.cluster.supervisor_process.kill()
        assert await swarms.result() == 3
        await daemon.collect()
        return provider, daemon, during.gauges

    return clock.run(main)


def test_calls_are_counted_while_agents_run_and_only_once_through_a_restart():
    provider, daemon, gauges = run_family("off")
    provider.check(daemon)
    assert gauges.agents == {"running": 3, "waiting": 1, "idle": 0, "queued": 0} and gauges.working_swarms == 1
    assert daemon.count("results", "done", "") == 4 and not daemon.spans


def test_a_family_is_one_trace_through_a_restart_and_holds_no_content():
    provider, daemon, _ = run_family("on")
    spans = {span.span_id: span for span in daemon.spans}
    edges = Counter((span.name, span.parent_id and spans[span.parent_id].name) for span in daemon.spans)
    assert edges == {
        ("invoke_agent s1", None): 1,
        ("chat test", "invoke_agent s1"): 1,
        ("execute_tool ipython", "invoke_agent s1"): 1,
        ("invoke_agent", "invoke_agent s1"): 3,
        ("chat test", "invoke_agent"): provider.counts.total() - 1,
        ("execute_tool ipython", "invoke_agent"): 3,
    }
    assert len({span.trace_id for span in daemon.spans}) == 1 and "private" not in repr(daemon.spans)
    assert Counter(span.error for span in daemon.spans)["throttled"] == provider.counts["throttled"]
    assert all(spans[span.parent_id].start <= span.start for span in daemon.spans if span.parent_id)


def test_spans_hold_content_when_that_is_asked_for():
    spans = run_family("content")[1].spans
    assert json.loads(spans[0].content["gen_ai.output.messages"])[0]["parts"][1]["arguments"] == {
        "code": "private code"
    }
    assert all(f"private{word}" in repr(spans) for word in (" prompt", " ask 2", " error", "-name"))


def test_a_map_of_asks_is_counted_and_is_one_trace():
    async def main():
        provider = Provider()
        cluster = SimulatedCluster(0, lambda lease: provider, None)
        daemon = Daemon(cluster, "on")
        await start_ask_map(cluster, swarm_config(), rows=20, chunk_rows=10)
        await until_ended(cluster)
        await daemon.collect()
        provider.check(daemon)
        return daemon.spans

    spans = clock.run(main)
    (root,) = [span for span in spans if span.parent_id is None]
    assert root.name == "invoke_workflow root" and {span.trace_id for span in spans} == {root.trace_id}
    assert [span.name for span in spans if span.parent_id == root.span_id] == ["chunk", "chunk"]


def test_a_paused_swarm_is_counted_by_its_cause_and_leaves_the_queue():
    async def main():
        swarms = VirtualSwarms(lambda kernel: kernel.map("go", range(30)), max_running=2)
        daemon = Daemon(swarms.cluster)
        await swarms.start()
        while (before := (await daemon.collect()).gauges).queue < 2:
            await asyncio.sleep(1)
        await swarms.users.pause("s1")
        return before, (await daemon.collect()).gauges

    before, after = clock.run(main)
    assert before.queue == before.agents["queued"] > 20 and before.slots == 2
    assert (after.queue, after.working_swarms, after.paused_swarms) == (0, 0, {"user": 1}) and after.agents["queued"]


def test_a_provider_batch_is_counted_once(monkeypatch):
    async def main():
        batch_map = BatchMap(monkeypatch, OpenAIProvider)
        daemon = Daemon(batch_map.cluster)
        await batch_map.start(chunks=2, rows=4)
        await batch_map.until(lambda _: batch_map.provider.batches)
        assert (await daemon.collect()).gauges.agents["waiting"]
        await batch_map.end()
        await daemon.collect()
        return daemon

    daemon = clock.run(main)
    assert daemon.count("model_calls", "host/m", "ok") == 8
    assert daemon.count("model_cost", "host/m", "") == pytest.approx(8 * ROW_COST)


def test_a_late_report_changes_no_total_and_models_are_bounded():
    totals, key = Totals(), ("model_calls", "a/b", "ok")
    for amount in (2, 5, 3, 5):
        totals.update({1: Counts({key: amount})}, {1})
    assert totals.counts == {key: 5}
    names = ["a/has a space", *(f"a/{number}" for number in range(2 * MAX_MODELS))]
    totals.update({2: Counts({("model_calls", name, "ok"): 1 for name in names})}, set())
    assert len(totals.counts) == MAX_MODELS + 1 and totals.counts["model_calls", "other", "ok"] == MAX_MODELS + 2


def test_spans_that_nobody_takes_are_dropped_oldest_first(monkeypatch):
    monkeypatch.setattr(telemetry, "MAX_BUFFERED_BYTES", 3 * telemetry.SPAN_BYTES)
    spans = SpanBuffer()
    for name in "abcde":
        spans.add(Span(name, 0, 0, {}))
    assert [span.name for span in spans.take()] == ["c", "d", "e"] and not spans.take()
