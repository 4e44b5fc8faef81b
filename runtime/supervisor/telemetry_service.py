"""Hold what agents measure until the daemon collects it, and count the supervisor's work for the metrics."""

from __future__ import annotations

from collections import Counter

from shoal.runtime.base.metrics import Counts
from shoal.runtime.base.waits import Waits
from shoal.runtime.protocol.messages import Result
from shoal.runtime.protocol.telemetry import Gauges, Measurements, TelemetryReport, Tracing
from shoal.runtime.supervisor.admission import Admission
from shoal.runtime.supervisor.loaded_swarm import LoadedSwarm
from shoal.runtime.supervisor.placement import Placement
from shoal.runtime.supervisor.scheduler import Scheduler
from shoal.runtime.supervisor.swarm_cache import SwarmCache
from shoal.runtime.supervisor.tracer import Tracer

MAX_UNCOLLECTED = 20_000
"""The most agents whose totals are held. Only a daemon that has stopped collecting lets so many build up."""


class TelemetryService:
    """`counts` are the supervisor's own totals. No method reads the store or visits the agents that are not loaded."""

    def __init__(
        self, counts: Counts, swarms: SwarmCache, scheduler: Scheduler, admission: Admission, waits: Waits
    ) -> None:
        self._counts = counts
        self._tracer: Tracer | None = None
        self._swarms = swarms
        self._scheduler = scheduler
        self._admission = admission
        self._waits = waits
        self._changed: dict[int, Counts] = {}
        scheduler.on_measurements = self._record

    def set_tracing(self, tracing: Tracing) -> None:
        self._scheduler.tracing = tracing
        self._tracer = None if tracing == "off" else Tracer(has_content=tracing == "content")

    def _record(self, placement: Placement, measurements: Measurements) -> None:
        self._changed[placement.agent_epoch.epoch] = self._latest(placement, measurements.counts)
        if len(self._changed) > MAX_UNCOLLECTED:
            del self._changed[next(iter(self._changed))]
        if self._tracer:
            self._tracer.add(placement.swarm.state, placement.member, measurements.spans)

    def _latest(self, placement: Placement, counts: Counts) -> Counts:
        """Statuses may arrive out of order. Totals only grow, so the larger are the later."""
        held = self._changed.get(placement.agent_epoch.epoch)
        return held if held and sum(held.values()) > sum(counts.values()) else counts

    def assignment_ended(self, swarm: LoadedSwarm, result: Result) -> None:
        self._counts.add("results", result.outcome)
        if self._tracer:
            self._tracer.assignment_ended(swarm.state, result)

    async def collect(self) -> TelemetryReport:
        """Hand over the totals that have changed and the spans that have ended since the last call."""
        own_epoch = -self._swarms.log.epoch  # no agent has a negative epoch
        counts, self._changed = self._changed | {own_epoch: Counts(self._counts)}, {}
        return TelemetryReport(
            counts,
            {own_epoch, *(placement.agent_epoch.epoch for placement in self._scheduler.placements.values())},
            self._tracer.spans.take() if self._tracer else [],
            self._gauges(),
            wait.text if (wait := self._waits.reason()) else None,
        )

    def _gauges(self) -> Gauges:
        scheduler = self._scheduler
        swarms = [swarm for swarm in self._swarms.loaded.values() if swarm.state.config]
        unsettled = [swarm.pause for swarm in swarms if swarm.state.is_working]
        agents = Counter(running=0, waiting=0, idle=0, queued=len(scheduler.queue))
        agents.update(map(_state_of, scheduler.placements.values()))
        agents["waiting"] += sum(
            chunk.busy and chunk.waits_for_provider and chunk.id not in scheduler.placements
            for swarm in swarms
            for chunk in swarm.state.batching.values()
        )
        return Gauges(
            agents=dict(agents),
            queue=sum(count for *_, count in scheduler.queue.loadable_counts()),
            working_swarms=unsettled.count(None),
            paused_swarms=dict(Counter(pause.cause.code for pause in unsettled if pause)),
            waiting_calls=self._admission.waiting_calls,
            slots=sum(load.node.max_running for load in scheduler.node_selector.by_id.values()),
        )


def _state_of(placement: Placement) -> str:
    if placement.member.busy and placement.running:
        return "running"
    return "waiting" if placement.member.busy or placement.member.open else "idle"
