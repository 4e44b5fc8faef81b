"""Health checks, metrics and traces of a real daemon."""

import asyncio
import json
import logging
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

import psutil
import pytest

from shoal.cluster.monitoring.trace_settings import start_tracing
from shoal.runtime.base.metrics import Counts
from shoal.runtime.errors import StoreUnavailable
from shoal.runtime.protocol.telemetry import Span
from shoal.runtime.storage.probe import REUSE_SECONDS, StoreProbe
from tests.simulation import clock
from tests.support import seaweed
from tests.support.memory_store import MemoryStore
from tests.support.model import Refuse, Say, echo
from tests.support.monitoring import Collector, Scrape, get
from tests.support.shoal import Shoal, until

PAGE = Path(__file__).parents[2] / "docs/monitoring.md"


def health(shoal, code):
    return json.loads(shoal("status", "--check", "--json", code=code).stdout)["state"]


def test_the_metrics_equal_what_the_model_server_saw(shoal, model):
    shoal.env |= {"SHOAL_MODEL": "compatible/counted", "SHOAL_PRICE": "2,10"}
    replies = iter([Refuse(429, "slow down", {"retry-after": "0"})])
    ask = model.script(lambda _: next(replies, Say("yes")))
    shoal.cell(f"await rlm.ask({ask!r})")
    scrape, ours = Scrape(shoal), {"model": "compatible/counted"}
    tokens = sum(request.tokens for request in model.seen) - model.requests(ask)[0].tokens
    assert scrape("model_calls_total", **ours) == len(model.seen) == 4
    assert scrape("model_calls_total", outcome="throttled", **ours) == 1
    assert scrape("model_call_duration_seconds_count", **ours) == 3
    assert scrape("model_tokens_total", type="input", **ours) == tokens
    assert scrape("model_cost_dollars_total", **ours) == pytest.approx((2 * tokens + 10 * 30) / 1e6)
    assert scrape("store_operation_duration_seconds_count", operation="write") > 4
    assert scrape("nodes", state="ready") == scrape("healthy") == 1
    assert set(re.findall(r"# TYPE (\w+)", scrape.text)) == set(re.findall(r"`(shoal_\w+)`", PAGE.read_text()))
    assert get(shoal, "/healthz").text == shoal("status", "--check").stdout == "ok\n"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("promtool"), reason="it needs promtool, which comes with Prometheus")
def test_promtool_accepts_the_metrics_and_the_examples(shoal, tmp_path):
    shoal.cell("1")
    subprocess.run(["promtool", "check", "metrics"], input=Scrape(shoal).text, text=True, check=True)
    examples = re.findall(r"```yaml\n(.*?)```", PAGE.read_text(), re.DOTALL)
    for command, text in zip((["config", "--syntax-only"], ["rules"]), examples, strict=True):
        (tmp_path / "example.yaml").write_text(text)
        subprocess.run(["promtool", "check", *command, tmp_path / "example.yaml"], check=True)


def test_many_probes_share_one_write_and_a_hung_write_is_not_repeated():
    async def main():
        store, writes = MemoryStore(), []
        probe = StoreProbe(store, Counts())
        assert await asyncio.gather(*(probe.problem() for _ in range(50))) == [None] * 50
        assert await probe.problem() is None and store.writes == 1

        async def hang_and_fail(*_):
            writes.append(await asyncio.sleep(60))
            raise StoreUnavailable("read-only")

        store.put = hang_and_fail
        for _ in range(3):
            await asyncio.sleep(REUSE_SECONDS + 1)
            assert "has not finished within 3 s" in await probe.problem()
        while not writes:
            await asyncio.sleep(1)
        assert await probe.problem() == "cannot write to the store: read-only"
        await asyncio.sleep(100)
        assert len(writes) == 1

    clock.run(main)


@pytest.fixture
def silent_collector():
    """A collector that accepts connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        yield server


@pytest.mark.slow
def test_the_check_says_what_is_wrong_and_a_silent_collector_holds_up_nothing(silent_collector, own_shoal):
    shoal = own_shoal
    shoal.env |= {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent_collector.getsockname()[1]}",
        "OTEL_EXPORTER_OTLP_TIMEOUT": "1000",
        "OTEL_BSP_SCHEDULE_DELAY": "50",
    }
    assert shoal.refusal("status", "--check", code=1) == "shoal: the daemon is not running"
    assert shoal("status").stdout == "the daemon is not running\n"
    shoal.cell("1")
    daemon, supervisor = (psutil.Process(shoal.status()[name]) for name in ("pid", "supervisor_pid"))

    (shoal.home / "store/tmp").rmdir()
    (shoal.home / "store/tmp").touch()  # reads still work, but writes fail even for root
    assert "cannot write to the store" in shoal.refusal("status", "--check", code=1)
    response = get(shoal, "/healthz")
    assert (response.status_code, response.text) == (503, "store_unavailable\n")
    (shoal.home / "store/tmp").unlink()

    daemon.suspend()
    assert health(shoal, code=1) == "unreachable"
    daemon.resume()
    until(lambda: get(shoal, "/healthz").status_code == 200, "the daemon to be well")

    supervisor.suspend()
    scrape = Scrape(shoal)
    assert (scrape("supervisor_up"), scrape("store_up"), scrape("model_calls_total")) == (0, 1, 2)
    supervisor.kill()
    until(lambda: get(shoal, "/healthz").status_code == 200, "a new supervisor")
    assert Scrape(shoal)("model_calls_total") == 2

    with silent_collector.accept()[0]:
        assert shoal.cell("2") == "2"
        shoal("down")


@pytest.mark.slow
def test_a_trace_spans_two_nodes_and_a_member_checks_its_head(own_shoal, model, tmp_path):
    head, (port, gateway_port) = own_shoal, seaweed.free_ports(2)
    with Collector() as collector, Shoal(tmp_path / "member", tmp_path / "elsewhere", model) as member:
        member.env["SHOAL_TOKEN"] = head.env["SHOAL_TOKEN"] = "a-token-for-the-tests-only"
        head.env |= collector.environment | {"OTEL_EXPORTER_OTLP_HEADERS": "x-key=header-secret,broken-secret"}
        head("cluster", "head", "--host", "127.0.0.1", "--port", port, "--gateway-port", gateway_port)
        member("cluster", "join", f"127.0.0.1:{port}", "--label", "zone=b")
        assert health(member, code=0) == "ok" and "without prompts" in head("status").stdout

        child = model.script("raise ValueError('private')", "rlm.finish('private')")
        cell = f"import os; await rlm.map('private {child}', [1], labels={{'zone': 'b'}}); print(*os.environ.values())"
        assert "secret" not in head.run(cell, echo, name="traced")[-1].output
        (root,) = until(lambda: collector.named("invoke_agent traced"), "the root's span")
        (item,) = [span for span in collector.named("invoke_agent") if span.parent == root.id]
        errors = [span.attributes.get("error.type") for span in collector.named("execute") if span.parent == item.id]
        assert errors == ["exception", None] and {span.trace for span in collector.spans} == {root.trace}
        tokens = [span.attributes["gen_ai.usage.input_tokens"] for span in collector.named("chat scripted")]
        assert sorted(tokens) == sorted(request.tokens for request in model.seen)
        assert b"private" not in collector.raw and collector.headers["x-key"] == "header-secret"
        assert not any(b"-secret" in path.read_bytes() for path in head.home.rglob("*") if path.is_file())
        assert not any("-secret" in str(process.environ()) for process in head.processes_by_kind()["raylet"])

        supervisor = psutil.Process(head.status()["supervisor_pid"])
        supervisor.suspend()
        assert "has not heard from its head" in member.refusal("status", "--check", code=1)
        supervisor.resume()


@pytest.fixture
def otel(monkeypatch):
    """Start tracing in this process, with only the given OTEL_* variables."""

    def start(**variables):
        others = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
        monkeypatch.setattr(os, "environ", others | variables)
        return start_tracing()

    monkeypatch.setattr(logging.getLogger("opentelemetry"), "handlers", [])
    return start


def test_settings_that_cannot_work_turn_tracing_off_and_say_why(otel):
    endpoint = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}
    for quiet in ({}, endpoint | {"OTEL_SDK_DISABLED": "TRUE"}, endpoint | {"OTEL_TRACES_EXPORTER": "none"}):
        assert (otel(**quiet).tracing, otel(**quiet).description) == ("off", None)
    for name, value, words in [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json", "must be http/protobuf or grpc"),
        ("OTEL_TRACES_EXPORTER", "zipkin", "must be otlp"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "0", "is invalid"),
    ]:
        traces = otel(**endpoint, **{name: value})
        assert traces.tracing == "off" and words in traces.description


async def test_a_sampler_keeps_whole_traces(otel):
    with Collector() as collector:
        sampler = {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.5"}
        exporter = otel(**collector.environment, **sampler).exporter
        for name, trace in (("kept", 1), ("dropped", 2**64 - 1)):
            await exporter.add(
                [Span(name, 1, 2, {}, trace_id=trace, span_id=n + 1, parent_id=n or None) for n in (0, 1)]
            )
        await exporter.close()
    assert [span.name for span in collector.spans] == ["kept", "kept"]
