"""Read from a swarm's log when each agent had work."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from shoal.runtime.report.spans import Interval, milliseconds
from shoal.runtime.swarm import events
from shoal.runtime.swarm.events import SwarmEvent
from shoal.runtime.swarm.state import SwarmState


@dataclass
class AgentIntervals:
    """When one agent had work. In each list, the intervals are sorted and do not overlap."""

    unsettled: list[Interval] = field(default_factory=list)
    """When it had an open assignment or question, or it or a descendant was busy."""
    due: list[Interval] = field(default_factory=list)
    """When it had a turn to run."""
    crashes: list[int] = field(default_factory=list)
    asking: list[Interval] = field(default_factory=list)
    """When it had a question open for the user."""
    is_item: bool = False
    """Whether it runs an item of a map."""


class _IntervalRecorder:
    """Records the intervals during which a condition was true."""

    def __init__(self) -> None:
        self._intervals: list[Interval] = []
        self._since: int | None = None

    def set(self, is_on: bool, at: int) -> None:
        if is_on and self._since is None:
            continues = self._intervals and self._intervals[-1].end == at
            self._since = self._intervals.pop().start if continues else at
        elif not is_on and self._since is not None:
            if self._since < at:
                self._intervals.append(Interval(self._since, at))
            self._since = None

    def until(self, now: int) -> list[Interval]:
        if self._since is not None and self._since < now:
            return [*self._intervals, Interval(self._since, now)]
        return self._intervals


class WorkIntervals:
    """Folds the log with `SwarmState`, as the supervisor does, and records when each agent's state changed."""

    def __init__(self) -> None:
        self.state = SwarmState()
        self.latest = 0
        self._unsettled: dict[str, _IntervalRecorder] = defaultdict(_IntervalRecorder)
        self._due: dict[str, _IntervalRecorder] = defaultdict(_IntervalRecorder)
        self._asking: dict[str, _IntervalRecorder] = defaultdict(_IntervalRecorder)
        self._crashes: dict[str, list[int]] = defaultdict(list)

    def apply(self, event: SwarmEvent) -> None:
        state = self.state
        at = self.latest = max(self.latest, milliseconds(event.at))  # a clock may be set back
        state.apply(event)
        if isinstance(event, events.Crashed):
            self._crashes[event.agent].append(at)
        touched, state.touched = state.touched, {}
        for id in touched:
            agent = state.members[id]
            self._unsettled[id].set(agent.open or not state.is_settled(agent), at)
            self._due[id].set(not agent.held and agent.finished < agent.posted, at)
            self._asking[id].set(bool(state.questions_of(agent)), at)

    def of(self, id: str, now: int) -> AgentIntervals:
        """Return an agent's intervals, with open ones ended at `now`, which must not be before `latest`."""
        return AgentIntervals(
            self._unsettled[id].until(now),
            self._due[id].until(now),
            self._crashes[id],
            self._asking[id].until(now),
            bool(self.state.members[id].batch),
        )
