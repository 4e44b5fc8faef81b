"""Keep the timelines that `shoal web` shows up to date, by reading only what has been added to each log."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from shoal.runtime.agent.events import AgentEvent
from shoal.runtime.agent.state import AGENT_LOG
from shoal.runtime.base.tasks import Clock, map_concurrently
from shoal.runtime.errors import Damaged, NewerFormat
from shoal.runtime.protocol.responses import TimelineResponse
from shoal.runtime.report import timeline
from shoal.runtime.report.activity import AgentActivity
from shoal.runtime.report.log_reader import IncrementalReader
from shoal.runtime.report.spans import KINDS, Span, WorkingTime, milliseconds
from shoal.runtime.report.work_intervals import WorkIntervals
from shoal.runtime.storage import layout
from shoal.runtime.storage.interface import Store
from shoal.runtime.swarm.state import SWARM_LOG, SwarmState

SPANS_PER_LANE = 1000
MAX_TIMELINES = 8
KEEP_SECONDS = 300.0
"""A timeline that nobody has asked for in this long is dropped from memory."""


@dataclass
class _AgentLog:
    reader: IncrementalReader[AgentEvent]
    activity: AgentActivity = field(default_factory=AgentActivity)
    version: object = None
    """What the swarm's log said about the agent at the last read, or None if the agent was loaded then."""


class LiveTimeline:
    """The timeline of one swarm. An agent's log is read only when its lane is asked for."""

    def __init__(self, store: Store, swarm: str, clock: Clock) -> None:
        self._store = store
        self._swarm = swarm
        self._clock = clock
        self._reader = IncrementalReader(store, layout.swarm_log(swarm), SWARM_LOG)
        self._intervals = WorkIntervals()
        self._logs: dict[str, _AgentLog] = {}
        self._lock = asyncio.Lock()

    async def state(self) -> SwarmState:
        """Read what the swarm's log has gained, and return the swarm's state. Later calls change that in place."""
        async with self._lock:
            async for _, event in self._reader.new_events():
                self._intervals.apply(event)
        return self._intervals.state

    async def lanes(self, agents: Sequence[str], loaded: Collection[str]) -> TimelineResponse:
        """Return the lanes of those agents that the swarm's log has. `loaded` names the ones that are on a node."""
        state = await self.state()
        async with self._lock:
            known = [id for id in dict.fromkeys(agents) if id in state.members]
            await map_concurrently(known, lambda id: self._read_log(id, id in loaded))
            now = max(milliseconds(self._clock()), self._intervals.latest)
            clock = WorkingTime(self._intervals.of(self._swarm, now).unsettled if state.members else [])
            nodes = list(dict.fromkeys(node for id in known for _, node in self._logs[id].activity.loads))
            lanes = {id: self._lane(id, id in loaded, now) for id in known}
            return TimelineResponse(
                length=clock.length,
                breaks=clock.breaks(),
                kinds=KINDS,
                nodes=nodes,
                lanes={id: timeline.spans_to_draw(lane, clock, nodes, SPANS_PER_LANE) for id, lane in lanes.items()},
            )

    async def _read_log(self, id: str, is_loaded: bool) -> None:
        agent = self._intervals.state.members[id]
        if id not in self._logs:
            self._logs[id] = _AgentLog(IncrementalReader(self._store, layout.agent_log(id), AGENT_LOG))
        log, version = self._logs[id], (agent.posted, agent.finished, agent.held, agent.log_segments)
        if is_loaded or version != log.version:
            with contextlib.suppress(Damaged, NewerFormat):  # the agent's result reports it
                async for epoch, event in log.reader.new_events():
                    log.activity.apply(event, epoch)
            log.version = None if is_loaded else version

    def _lane(self, id: str, is_loaded: bool, now: int) -> list[Span]:
        intervals = self._intervals
        children = {child.id: intervals.of(child.id, now) for child in intervals.state.children(id).values()}
        return timeline.lane(intervals.of(id, now), self._logs[id].activity, children, None if is_loaded else now)


class LiveTimelines:
    """The timelines that were asked for most recently. All viewers of a swarm share one."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        self._timelines: dict[str, tuple[LiveTimeline, asyncio.TimerHandle]] = {}

    def of(self, swarm: str) -> LiveTimeline:
        found = self._remove(swarm) if swarm in self._timelines else LiveTimeline(self._store, swarm, self._clock)
        self._timelines[swarm] = found, asyncio.get_running_loop().call_later(KEEP_SECONDS, self._remove, swarm)
        if len(self._timelines) > MAX_TIMELINES:
            self._remove(next(iter(self._timelines)))
        return found

    def _remove(self, swarm: str) -> LiveTimeline:
        removed, expiry = self._timelines.pop(swarm)
        expiry.cancel()
        return removed
