"""Collect the supervisor's measurements in the daemon, and judge whether the daemon is healthy.

The daemon keeps the totals, so they outlast any agent or supervisor, and can be read while the supervisor is silent.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from shoal.cluster.monitoring.totals import Totals
from shoal.cluster.monitoring.trace_settings import Traces
from shoal.runtime.errors import ShoalError
from shoal.runtime.protocol.responses import HealthResponse, NodeSummary
from shoal.runtime.protocol.telemetry import TelemetryReport
from shoal.runtime.storage.interface import Store
from shoal.runtime.storage.probe import ANSWER_SECONDS, StoreProbe

if TYPE_CHECKING:
    from shoal.cluster.supervisor_manager import SupervisorManager

COLLECT_SECONDS = 1.0
RAY_SILENCE_SECONDS = 5.0
LEAST_GAP_SECONDS = 0.1
"""The least time between two calls to the supervisor, since anyone may call /healthz as often as they like."""


@dataclass(frozen=True)
class Reading:
    """The outcome of one health check."""

    health: HealthResponse
    report: TelemetryReport | None
    """It is None if the supervisor did not answer."""
    nodes: list[NodeSummary]


class Monitor:
    def __init__(self, store: Store, supervisor: SupervisorManager) -> None:
        self.totals = Totals()
        self.started_at = time.time()
        self.traces = Traces()
        self._probe = StoreProbe(store, self.totals.counts)
        self._supervisor = supervisor
        self._collecting: asyncio.Task[TelemetryReport | None] | None = None
        self._collected_at = 0.0
        self._is_ray_silent = False

    async def run(self) -> None:
        """Collect regularly, so that little is lost with a supervisor that dies."""
        while True:
            await asyncio.sleep(COLLECT_SECONDS)
            await self._collect_soon()

    async def close(self) -> None:
        """Send the last spans, unless that takes more than a few seconds."""
        if self.traces.exporter:
            await self._collect_soon()
            await self.traces.exporter.close()

    async def read(self, with_nodes: bool = False) -> Reading:
        """Check the store and the supervisor, within ANSWER_SECONDS."""
        store_problem, report, nodes = await asyncio.gather(
            self._probe.problem(), self._collect_soon(), self._nodes() if with_nodes else asyncio.sleep(0, [])
        )
        store_problem = store_problem or (report.store_trouble if report else None)
        health = HealthResponse(state="ok", reason=None)
        if store_problem:
            health = HealthResponse(state="store_unavailable", reason=store_problem)
        elif report is None and self._supervisor.supervisor_pid is None:
            health = HealthResponse(state="starting", reason="the supervisor is starting")
        elif report is None:
            reason = f"the supervisor has not answered within {ANSWER_SECONDS:.0f} s"
            health = HealthResponse(state="supervisor_unresponsive", reason=reason)
        elif self._is_ray_silent:
            reason = f"Ray's head has not answered for {RAY_SILENCE_SECONDS:.0f} s, so no agent can be loaded"
            health = HealthResponse(state="ray_unavailable", reason=reason)
        return Reading(health, report, nodes)

    async def _nodes(self) -> list[NodeSummary]:
        if not self._supervisor.waits.reason():  # otherwise each scrape would leave a call queued at the supervisor
            with contextlib.suppress(ShoalError, TimeoutError):
                return await asyncio.wait_for(self._supervisor.node_registry.summaries(), ANSWER_SECONDS)
        return []

    async def _collect_soon(self) -> TelemetryReport | None:
        """Return a report, or None if it is late. There is one call at a time, and a late answer still counts."""
        if self._collecting is None or self._collecting.done():
            self._collecting = asyncio.create_task(self._collect())
        collecting = self._collecting
        await asyncio.wait([collecting], timeout=ANSWER_SECONDS)
        return collecting.result() if collecting.done() else None

    async def _collect(self) -> TelemetryReport | None:
        await asyncio.sleep(self._collected_at + LEAST_GAP_SECONDS - time.monotonic())
        self._collected_at = time.monotonic()
        try:
            if self._supervisor.config.is_attached:  # the daemon itself restarts a Ray that it has started
                self._is_ray_silent = await self._supervisor.node_registry.seconds_since_poll() > RAY_SILENCE_SECONDS
            report = await self._supervisor.telemetry.collect()
        except ShoalError:
            return None
        self.totals.update(report.counts, report.epochs)
        if self.traces.exporter:
            await self.traces.exporter.add(report.spans)
        return report
