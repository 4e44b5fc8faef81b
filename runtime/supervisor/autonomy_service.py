"""A user's requests about goals, questions and timers. Each call is safe to repeat."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from shoal.runtime.base.tasks import Clock
from shoal.runtime.base.values import Value
from shoal.runtime.protocol.autonomy import Timer
from shoal.runtime.protocol.constants import GoalAction, Verdict
from shoal.runtime.supervisor import views
from shoal.runtime.supervisor.swarm_cache import SwarmCache
from shoal.runtime.swarm import questions, steering, timers
from shoal.runtime.swarm.records import AgentRecord
from shoal.runtime.swarm.state import SwarmState


@dataclass
class UserAutonomyService:
    swarms: SwarmCache
    clock: Clock

    async def change_goal(self, reference: str, action: GoalAction) -> int:
        """Returns the number of the assignment to wait for."""
        return await self.swarms.decide(reference, lambda rules, agent: steering.change_goal(rules, agent, action))

    async def answer(self, reference: str, request: str, question: str, verdict: Verdict, text: Value | None) -> None:
        await self.swarms.decide(reference, lambda rules, _: questions.answer(rules, request, question, verdict, text))

    async def start_timer(self, timer: Timer) -> Timer:
        return await self.swarms.decide(timer.agent, lambda rules, _: timers.start(rules, timer, self.clock()))

    async def clear_timer(self, id: str, only_owner: str | None = None) -> bool:
        """Returns whether there was such a timer."""
        for state, root in self._subtrees(None, only_owner):
            if id in state.timers:
                await self.swarms.decide(root.id, lambda rules, _: timers.clear(rules, id))
                return True
        return False

    async def questions(self, reference: str | None, only_owner: str | None = None) -> list[dict[str, Any]]:
        return [
            question for state, top in self._subtrees(reference, only_owner) for question in views.questions(state, top)
        ]

    async def timers(self, reference: str | None, only_owner: str | None = None) -> list[dict[str, Any]]:
        return [
            dict(timer) | {"path": state.members[timer.agent].path}
            for state, top in self._subtrees(reference, only_owner)
            for timer in state.timers.values()
            if views.is_within(state, timer.agent, top)
        ]

    def _subtrees(self, reference: str | None, only_owner: str | None) -> list[tuple[SwarmState, AgentRecord]]:
        """Return the named agent, or else every root. A swarm with a question or a timer is always loaded."""
        wanted = self.swarms.entry(reference).id if reference else None
        return [
            (swarm.state, SwarmCache.member(swarm.state, reference or swarm.id))
            for swarm in self.swarms.loaded.values()
            if swarm.state.config and wanted in (None, swarm.id) and only_owner in (None, swarm.state.owner)
        ]
