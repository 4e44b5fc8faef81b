"""A swarm that the supervisor holds in memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from shoal.runtime.contracts import Credentials, Result
from shoal.runtime.storage.log import Log
from shoal.runtime.swarm.events import ConductSet, Settled, SwarmEvent
from shoal.runtime.swarm.rules import Rules
from shoal.runtime.swarm.state import Member, SwarmState
from shoal.runtime.tasks import Signal

T = TypeVar("T")


class Swarm:
    def __init__(
        self,
        id: str,
        log: Log[SwarmState, SwarmEvent],
        on_change: Callable[[Swarm, Member], None],
        on_result: Callable[[Swarm, Result], None],
    ) -> None:
        self.id = id
        self.log = log
        self.state = log.state
        self.credentials: Credentials | None = None
        self.model_seconds = 0.0
        self.users = 0
        """Calls and loaded agents that need it to stay in memory."""
        self._rules = Rules(log.state, self._emit)
        self._on_result = on_result
        self._on_change = on_change
        self._signals: dict[str, Signal] = {}

    @property
    def lacks_credentials(self) -> bool:
        return self.credentials is None or not accepts(self.state, self.credentials)

    @property
    def paused(self) -> str | None:
        """Why none of its agents may be loaded."""
        if not self.lacks_credentials:
            return self.state.pause
        model = self.state.settings.model
        if model.key_source is None:
            return "it needs its user's environment again; run any shoal command"
        also = " and SHOAL_BASE_URL" if model.name.startswith("compatible/") else ""
        return f"it needs the key for {model.base_url} again; run any shoal command with {model.key_source}{also} set"

    def _emit(self, event: SwarmEvent) -> None:
        self.log.append(event)
        if isinstance(event, Settled):
            self._on_result(self, event.result)
        elif isinstance(event, ConductSet):
            self.notify_all()

    def notify_all(self) -> None:
        for signal in self._signals.values():
            signal.notify()

    def decide(self, decision: Callable[[Rules], T]) -> T:
        """Apply a rule and act on what it changed. It is durable only after `log.flush()`."""
        try:
            return decision(self._rules)
        finally:
            touched, self.state.touched = self.state.touched, {}
            for agent in touched:
                self._on_change(self, self.state.members[agent])
                self.notify(agent)

    async def commit(self, decision: Callable[[Rules], T]) -> T:
        result = self.decide(decision)
        await self.log.flush()
        return result

    def notify(self, agent: str) -> None:
        if agent in self._signals:
            self._signals[agent].notify()

    async def until(self, agent: str, holds: Callable[[], object], timeout: float | None) -> bool:
        """Wait for a condition on an agent or its descendants."""
        waiting = self._signals.setdefault(agent, Signal())
        try:
            return await waiting.until(holds, timeout)
        finally:
            if not waiting and self._signals.get(agent) is waiting:
                del self._signals[agent]


def accepts(state: SwarmState, credentials: Credentials) -> bool:
    model = state.settings.model
    return model.key_source is None or model.base_url in credentials.keys
