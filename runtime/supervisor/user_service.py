"""The changes that the gateway asks the supervisor to make for a user. Each call is safe to repeat.

A `reference` is an agent's path or id.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Mapping

from shoal.runtime.base.tasks import map_concurrently
from shoal.runtime.base.values import Value
from shoal.runtime.base.waits import Waits
from shoal.runtime.errors import ShoalError, UsageError
from shoal.runtime.models.types import ModelSpec
from shoal.runtime.protocol.causes import KEY_CAUSES, Pause, StopCause
from shoal.runtime.protocol.constants import LimitName
from shoal.runtime.protocol.credentials import Credentials
from shoal.runtime.protocol.identity import Identity
from shoal.runtime.protocol.messages import Branch, Command, Instruction, Task
from shoal.runtime.protocol.swarm_config import SwarmConfig
from shoal.runtime.supervisor.admission import Admission
from shoal.runtime.supervisor.loaded_swarm import LoadedSwarm
from shoal.runtime.supervisor.placement import Placement
from shoal.runtime.supervisor.scheduler import Scheduler
from shoal.runtime.supervisor.swarm_cache import SwarmCache
from shoal.runtime.supervisor.token_cache import TokenCache
from shoal.runtime.swarm import budget, goals, plans, steering
from shoal.runtime.swarm.daily_spend import NO_OWNER
from shoal.runtime.swarm.incremental_rules import Steps
from shoal.runtime.swarm.records import AgentRecord
from shoal.runtime.swarm.rules import SwarmRules

STOP_SECONDS = 10.0
SAVING_SECONDS = 120.0
"""How long a daemon that is stopping waits for agents to save their variables."""


class UserService:
    def __init__(self, waits: Waits, swarms: SwarmCache, scheduler: Scheduler, admission: Admission) -> None:
        self._admission = admission
        self._waits = waits
        self._swarms = swarms
        self._scheduler = scheduler

    # Starting and steering

    async def create_swarm(
        self,
        swarm_id: str,
        name: str | None,
        config: SwarmConfig,
        task: Task,
        credentials: Credentials,
        instruction: Instruction | None = None,
    ) -> str:
        """Create a swarm for the user of `credentials`, and return its name.

        `instruction` gives its autonomy settings and its goal.
        """
        if self._swarms.log.state.daily_limits.apply_to(credentials.user or NO_OWNER):
            budget.check_priced_for_daily_limit(config)
        entry = self._swarms.register(swarm_id, name, task.branch.source if task.branch else None, credentials.user)
        async with self._swarms.open(entry) as swarm:
            swarm.credentials = credentials

            def create(rules: SwarmRules) -> None:
                if swarm.state.config:  # the request is a repeat
                    return
                rules.create_swarm(swarm_id, entry.name, config, task, credentials.user)
                if instruction:
                    plans.set_autonomy(rules, None, **instruction.conduct)
                if instruction and instruction.goal and task.prompt:
                    goals.begin(rules, swarm.state.root, task.prompt)

            await swarm.commit(create)
        return entry.name

    async def instruct(self, reference: str, request: str, instruction: Instruction) -> int:
        """Post a user's message to an agent, and return the number of the assignment that it belongs to."""
        return await self._swarms.decide(
            reference, lambda rules, agent: steering.instruct(rules, agent, request, instruction)
        )

    async def command(
        self, reference: str, request: str, name: Command, text: Value | None, model: ModelSpec | None = None
    ) -> None:
        """Post a command for the agent's actor, which the model does not see."""
        await self._swarms.decide(
            reference, lambda rules, agent: steering.command(rules, agent, request, name, text, model)
        )

    async def interrupt(self, reference: str) -> None:
        def interrupt(rules: SwarmRules, agent: AgentRecord) -> None:
            placement = self._scheduler.placements.get(agent.id)
            steering.interrupt(rules, agent, placement.status.read if placement else 0)

        await self._swarms.decide(reference, interrupt)

    async def rename(self, reference: str, name: str) -> None:
        entry = self._swarms.entry(reference)
        if reference not in (entry.id, entry.name):
            raise UsageError(f"only a whole swarm can be renamed; name its root, {entry.name}")
        await self._swarms.rename(entry, name)

    async def rewind(self, reference: str, request: str, branch: Branch) -> None:
        await self._swarms.decide(reference, lambda rules, agent: rules.rewind(agent, request, branch))

    async def stop(self, reference: str) -> int:
        """Stop an agent and its descendants, and return how many assignments that ended."""
        async with self._swarms.open(self._swarms.entry(reference)) as swarm:
            top = SwarmCache.member(swarm.state, reference)
            ended = sum(agent.open for agent in swarm.state.subtree(top))
            await swarm.decide_in_steps(lambda rules: rules.stop_in_steps(top, by="user"))
            await swarm.log.flush()
            await self._unload([agent.id for agent in swarm.state.subtree(top) if agent.held])
            batching = swarm.state.batching.values()  # their provider batches are cancelled in the background
            await swarm.until(top.id, lambda: not any(one.held and one.needs_polling for one in batching), STOP_SECONDS)
            return ended

    async def resume(self, reference: str, limits: Mapping[LimitName, float]) -> int:
        """Set new limits, end any pause and restart the agent. Returns the number of its current assignment."""
        async with self._swarms.open(self._swarms.entry(reference)) as swarm:
            top = SwarmCache.member(swarm.state, reference)

            def resume(rules: SwarmRules) -> Steps:
                rules.set_limits(swarm.state.settings.limits.model_copy(update=dict[str, float](limits.items())))
                for placement in self._scheduler.placements_in(swarm):
                    rules.record_usage(placement.member, placement.status.usage)
                rules.end_pause()
                yield from rules.resume_in_steps(top)

            await swarm.decide_in_steps(resume)
            self._admission.apply_limits(swarm)
            self._scheduler.reschedule()
            await swarm.log.flush()
            return top.assignment

    async def pause(self, reference: str) -> None:
        async with self._swarms.open(self._swarms.entry(reference)) as swarm:
            self._admission.pause(swarm, Pause(reason="the user paused it", cause=StopCause(code="user")))
            await swarm.log.flush()

    # Unloading

    async def unload(self, reference: str) -> None:
        """Unload a settled swarm, so that it can be removed. Agents that cannot save their state are killed."""
        swarm = self._swarms.loaded.get(self._swarms.entry(reference).id)
        if swarm and swarm.state.config:
            if not swarm.state.is_settled(swarm.state.root):
                raise UsageError(f"{swarm.state.root.path} is working or paused; `shoal stop` it first")
            await self._unload(list(swarm.state.members))
            if swarm.state.is_settled(swarm.state.root):
                await self._scheduler.evict(swarm)

    async def unload_all(self) -> list[str]:
        """Unload every agent before the daemon stops. Returns a sentence for each agent that loses variables."""
        self._scheduler.admitting = False
        placements = list(self._scheduler.placements.values())
        await self._unload(list(self._scheduler.placements))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(SAVING_SECONDS):
                for placement in placements:  # large variables take a long time to save
                    while not (placement.waits_for_store or placement.is_silent or self._waits.reason()):
                        if await self._scheduler.until_unloaded(placement, 1):
                            break
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(STOP_SECONDS):
                for swarm in list(self._swarms.loaded.values()):
                    await swarm.log.flush()
        return [f"{placement.member.path}: {loss}" for placement in placements if (loss := self._loss(placement))]

    def _loss(self, placement: Placement) -> str | None:
        if placement.has_unloaded:
            return placement.status.unsaved
        wait = placement.wait or self._waits.reason()
        why = f"it was still {wait.text}" if wait else "it did not unload in time"
        return f"its latest output and variables may not have been saved, because {why}"

    async def _unload(self, agents: list[str]) -> None:
        placements = [self._scheduler.placements[agent] for agent in agents if agent in self._scheduler.placements]
        for placement in placements:
            self._scheduler.unload(placement)
        await map_concurrently(
            placements, lambda placement: self._scheduler.until_unloaded(placement, STOP_SECONDS), len(placements)
        )

    # Owners and their credentials

    async def offer_credentials(self, identity: Identity, credentials: Credentials) -> dict[str, str | None]:
        """Give a command's credentials to those of its user's swarms that lack any and can use them.

        Returns the id of each such swarm, with its name if it can now continue.
        """
        taken: dict[str, str | None] = {}
        for swarm in self._waiting_for(identity):
            state = swarm.state
            if credentials.has_key_for(state.settings.model):
                if state.owner is None:
                    await self.change_owner(swarm.id, identity.name)
                await self.grant_credentials(swarm.id, credentials)
                taken[swarm.id] = None if swarm.pause or state.is_settled(state.root) else state.root.name
        return taken

    async def missing_keys(self, identity: Identity) -> list[str]:
        """Return the base URLs whose keys this user's swarms are waiting for."""
        return [swarm.state.settings.model.base_url for swarm in self._waiting_for(identity)]

    def _waiting_for(self, identity: Identity) -> list[LoadedSwarm]:
        swarms = (swarm for swarm in self._swarms.loaded.values() if swarm.state.config)
        return [swarm for swarm in swarms if swarm.lacks_credentials and identity.owns(swarm.state.owner)]

    async def change_owner(self, swarm_id: str, owner: str) -> None:
        """Give a swarm to this user, once no agent is left that has the last owner's keys or environment."""
        async with self._swarms.open(self._swarms.entry(swarm_id)) as swarm:
            if swarm.state.owner != owner:
                await self._withdraw_credentials(swarm)
                await self._swarms.change_owner(swarm, owner)

    async def withdraw_credentials_of(self, user: str) -> list[str]:
        """Take back a user's credentials from every swarm, and return the names of those that have work."""

        async def withdraw(swarm: LoadedSwarm) -> None:
            swarm.ref_count += 1
            try:
                await self._withdraw_credentials(swarm)
            finally:
                self._swarms.release(swarm)

        self._swarms.grants = {swarm: grant for swarm, grant in self._swarms.grants.items() if grant[0].user != user}
        swarms = [swarm for swarm in self._swarms.loaded.values() if swarm.state.owner == user]
        await map_concurrently(swarms, withdraw, len(swarms))
        return [swarm.state.root.name for swarm in swarms if swarm.state.has_work_or_timers]

    async def _withdraw_credentials(self, swarm: LoadedSwarm) -> None:
        swarm.is_losing_credentials = True
        try:
            await self._unload([placement.member.id for placement in self._scheduler.placements_in(swarm)])
            for placement in (slow := self._scheduler.placements_in(swarm)):
                placement.worker.kill()
            for placement in slow:
                if not await self._scheduler.until_unloaded(placement, STOP_SECONDS):
                    raise ShoalError(f"{placement.member.path} is still running with its owner's keys; try again")
            swarm.credentials, swarm.tokens = None, TokenCache()
            self._swarms.grants.pop(swarm.id, None)
        finally:
            swarm.is_losing_credentials = False

    async def grant_credentials(self, swarm_id: str, credentials: Credentials) -> None:
        """Give a swarm its owner's credentials. It ignores anyone else's."""
        self._swarms.grant(swarm_id, credentials)
        if (swarm := self._swarms.loaded.get(swarm_id)) and swarm.state.owner == credentials.user:
            held, pause = swarm.credentials, swarm.state.pause
            was_refused = pause is not None and pause.cause.code in KEY_CAUSES
            if was_refused:  # the same login may now give a token for another account
                swarm.tokens = TokenCache()
            has_new_headers = was_refused and held and held.full_environment != credentials.full_environment
            if held and (held.keys != credentials.keys or has_new_headers):
                for placement in self._scheduler.placements_in(swarm):
                    if swarm.state.pause or not placement.member.busy:
                        self._scheduler.unload(placement)  # it would continue with the old key
            swarm.credentials = credentials
            self._scheduler.reschedule()
