"""A swarm that the supervisor holds in memory. It is changed through `decide`, `commit` or `decide_in_steps`."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

from shoal.runtime.base.tasks import Signal
from shoal.runtime.errors import Fenced
from shoal.runtime.models.builtin_providers import BUILTIN_PROVIDERS
from shoal.runtime.models.providers import BASE_URL_VARIABLES
from shoal.runtime.models.types import ModelSpec
from shoal.runtime.protocol.causes import Pause, StopCause
from shoal.runtime.protocol.credentials import Credentials
from shoal.runtime.protocol.messages import Result
from shoal.runtime.storage.log import Log
from shoal.runtime.supervisor.token_cache import TokenCache
from shoal.runtime.swarm.events import AutonomySet, Settled, SwarmEvent
from shoal.runtime.swarm.incremental_rules import Steps, run_to_end
from shoal.runtime.swarm.records import AgentRecord
from shoal.runtime.swarm.rules import SwarmRules
from shoal.runtime.swarm.state import SwarmState

T = TypeVar("T")

STEPS_PER_SLICE = 250
SLICE_PAUSE_SECONDS = 0.001  # a real pause, so that the threads which receive calls can run too


class LoadedSwarm:
    """A swarm's log, state and rules.

    `on_change` is called for each agent that a decision changed, and `on_result` for each assignment that it ended.
    """

    def __init__(
        self,
        id: str,
        log: Log[SwarmState, SwarmEvent],
        on_change: Callable[[LoadedSwarm, AgentRecord], None],
        on_result: Callable[[LoadedSwarm, Result], None],
    ) -> None:
        self.id = id
        self.log = log
        self.state = log.state
        self.credentials: Credentials | None = None
        self.is_losing_credentials = False
        """Whether its agents are being unloaded, so that its credentials can be forgotten."""
        self.tokens = TokenCache()
        self.model_seconds = 0.0
        """How long the latest model call by any of its agents took."""
        self.reloaded_at = 0.0
        self.ref_count = 0
        """The number of calls and loaded agents that need it to stay in memory."""
        self._maybe_leased = set(log.state.members)  # an earlier supervisor may have loaded any of these
        self._rules = SwarmRules(log.state, self._emit)
        self._on_result = on_result
        self._on_change = on_change
        self._signals: dict[str, Signal] = {}
        self._steps: Steps | None = None
        """The rest of the decision that `decide_in_steps` is making."""
        self._decided = Signal()

    @property
    def is_deciding(self) -> bool:
        """Whether a decision is partly applied."""
        return self._steps is not None

    @property
    def lacks_credentials(self) -> bool:
        held = self.credentials
        return held is None or self.is_losing_credentials or not held.has_key_for(self.state.settings.model)

    @property
    def pause(self) -> Pause | None:
        """Why none of its agents may work: a stored pause, or missing credentials."""
        if not self.lacks_credentials:
            return self.state.pause
        reason = _missing_credentials(self.state.settings.model)
        if self.state.owner:
            reason += f" (as its owner, {self.state.owner}; an administrator's `shoal resume` takes it over)"
        else:
            reason += " (on the daemon's machine; from elsewhere, an administrator's `shoal resume` takes it over)"
        return Pause(reason=reason, cause=StopCause(code="credentials"))

    def may_load(self, member: AgentRecord) -> bool:
        """An undo calls no model and runs no cell, so a pause does not hold it up."""
        is_paused = self.state.pause and not any(message.command == "undo" for message in member.inbox)
        return not (self.log.failure or self.lacks_credentials or is_paused)

    def record_lease(self, member: AgentRecord) -> bool:
        """Record that an agent is about to be loaded, and return whether that is certain to be the first time."""
        is_first = member.id not in self._maybe_leased
        self._maybe_leased.add(member.id)
        return is_first

    @contextlib.contextmanager
    def containing_errors(self) -> Iterator[None]:
        """Guard work on this swarm that no caller waits for. An error reloads this swarm and affects no other."""
        try:
            yield
        except Fenced:  # the whole supervisor has been replaced
            raise
        except Exception as error:
            self.log.abandon(error)

    def _emit(self, event: SwarmEvent) -> None:
        self.log.append(event)
        if isinstance(event, Settled):
            self._on_result(self, event.result)
        elif isinstance(event, AutonomySet):
            self.notify_all()

    def notify_all(self) -> None:
        for signal in self._signals.values():
            signal.notify()

    def decide(self, decision: Callable[[SwarmRules], T], defer: bool = False) -> T:
        """Apply a rule and act on what it changed. The change is durable only after `log.flush()`.

        A decision applies completely or not at all. If a rule raises after it has emitted an event, none of its
        events is stored, and the swarm is reloaded from its log.

        A decision that is partly applied is completed first, which delays every swarm. Await `until_decided` before
        this call to avoid that.

        With `defer`, the change is stored only with a later one (see `Log.deferring`).
        """
        self._complete_decision()
        with self._all_or_nothing(), self.log.deferring(defer):
            result = decision(self._rules)
        run_to_end(self._review_in_steps())
        return result

    async def decide_in_steps(self, decision: Callable[[SwarmRules], Steps]) -> None:
        """Apply a rule as `decide` does, but let other swarms and clients be served between slices of it."""
        await self.until_decided()
        steps = self._steps = self._apply_in_steps(decision)
        try:
            for count, _ in enumerate(steps, 1):
                if count % STEPS_PER_SLICE == 0:
                    await asyncio.sleep(SLICE_PAUSE_SECONDS)
        except asyncio.CancelledError:
            self._complete_decision()
            raise

    async def until_decided(self) -> None:
        """Wait until no decision is partly applied."""
        await self._decided.until(lambda: not self.is_deciding)

    def _complete_decision(self) -> None:
        if self._steps:
            with self.containing_errors():
                run_to_end(self._steps)

    def _apply_in_steps(self, decision: Callable[[SwarmRules], Steps]) -> Steps:
        try:
            with self.log.transaction(), self._all_or_nothing():
                yield from decision(self._rules)
            yield from self._review_in_steps()
        finally:
            self._steps = None
            self._decided.notify()

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        if self.log.failure:
            raise self.log.failure
        length = self.log.length
        try:
            yield
        except BaseException as error:
            if self.log.length > length:
                self.log.abandon(error)
            raise

    def _review_in_steps(self) -> Steps:
        """Act on each agent that has changed, unless the swarm is about to be reloaded."""
        touched, self.state.touched = self.state.touched, {}
        with self.containing_errors():
            for agent in touched:
                if self.log.failure:
                    return
                self._on_change(self, self.state.members[agent])
                self.notify(agent)
                yield

    async def commit(self, decision: Callable[[SwarmRules], T]) -> T:
        """Apply a rule as `decide` does, and wait until the change is durable."""
        result = self.decide(decision)
        await self.log.flush()
        return result

    def notify(self, agent: str) -> None:
        """Make the calls of `until` for this agent check their conditions again."""
        if agent in self._signals:
            self._signals[agent].notify()

    async def until(self, agent: str, condition: Callable[[], object], timeout: float | None) -> bool:
        """Wait for a condition on an agent or its descendants, and return whether it became true in time.

        This also waits for a decision that is partly applied, so that the caller does not act on half of one.
        """
        signal = self._signals.setdefault(agent, Signal())
        try:
            is_true = await signal.until(condition, timeout)
        finally:
            if not signal and self._signals.get(agent) is signal:
                del self._signals[agent]
        if not self.is_deciding:
            return is_true
        await self.until_decided()
        return bool(condition())


def _missing_credentials(model: ModelSpec) -> str:
    if not model.key_source:
        return "it needs its user's environment again; run `shoal up`"
    name = model.name.partition("/")[0]
    builtin, variables = BUILTIN_PROVIDERS.get(name), f"{model.key_source} set"
    if name == "compatible":
        variables = f"{model.key_source} and SHOAL_BASE_URL set"
    elif builtin and not builtin.key_variable and builtin.login != "key":
        return f"it needs the login for {model.base_url} again; run {model.key_source}"
    elif builtin and (address_variable := BASE_URL_VARIABLES.get(model.key_source)):
        variables += f", and {address_variable} as it was when the swarm started"
    return f"it needs the key for {model.base_url} again; run `shoal up` with {variables}"
