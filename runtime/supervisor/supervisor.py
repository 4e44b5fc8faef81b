"""Assemble the supervisor, which takes over a store, recovers the work in it, and runs until it is replaced."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import weakref

from shoal.runtime.base.metrics import Counts
from shoal.runtime.base.tasks import Clock, Tasks, map_concurrently
from shoal.runtime.base.text import format_duration
from shoal.runtime.base.waits import Waits
from shoal.runtime.errors import Damaged, Fenced, NewerFormat
from shoal.runtime.protocol.causes import Pause, StopCause
from shoal.runtime.protocol.messages import Result
from shoal.runtime.storage import layout
from shoal.runtime.storage.interface import Store
from shoal.runtime.storage.log import Log, fold
from shoal.runtime.storage.retrying import RetryingStore
from shoal.runtime.supervisor import registry, registry_repair
from shoal.runtime.supervisor.actor_monitor import ActorMonitor
from shoal.runtime.supervisor.admission import Admission
from shoal.runtime.supervisor.agent_service import AgentService
from shoal.runtime.supervisor.autonomy_service import UserAutonomyService
from shoal.runtime.supervisor.cleanup import Cleaner
from shoal.runtime.supervisor.config import SupervisorConfig
from shoal.runtime.supervisor.daily_budgets import DailyBudgets
from shoal.runtime.supervisor.fleet import Fleet
from shoal.runtime.supervisor.harness_service import HarnessService
from shoal.runtime.supervisor.hooks import Hooks
from shoal.runtime.supervisor.loaded_swarm import LoadedSwarm
from shoal.runtime.supervisor.map_service import MapService
from shoal.runtime.supervisor.provider_batch_poller import ProviderBatchPoller
from shoal.runtime.supervisor.registry import REGISTRY_LOG, Registry, RegistryEvent, SwarmEntry
from shoal.runtime.supervisor.scheduler import Scheduler
from shoal.runtime.supervisor.spending_service import SpendingService
from shoal.runtime.supervisor.swarm_cache import SwarmCache
from shoal.runtime.supervisor.telemetry_service import TelemetryService
from shoal.runtime.supervisor.user_service import UserService
from shoal.runtime.supervisor.view_service import ViewService
from shoal.runtime.swarm import timers
from shoal.runtime.swarm.records import AgentRecord

logger = logging.getLogger(__name__)

WATCH_SECONDS = 1.0


class Supervisor:
    """The public attributes are its services. Agents call `agents` and `harness`, and the gateway calls the rest."""

    def __init__(
        self,
        store: RetryingStore,
        waits: Waits,
        log: Log[Registry, RegistryEvent],
        fleet: Fleet,
        clock: Clock,
        counts: Counts,
    ) -> None:
        self._store = store
        self._log = log
        self._fleet = fleet
        self._ended: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._tasks = Tasks(self._end)
        self._scheduler = Scheduler(fleet, log.epoch, self._tasks, lambda swarm: self._swarms.release(swarm))
        self._swarms: SwarmCache = SwarmCache(store, log, clock, self._tasks, self._review, self._on_result)
        self._hooks = Hooks(store, self._tasks, self._swarms.release)
        self.harness: HarnessService = HarnessService(
            store, self._swarms, self._scheduler.placement_of, clock, self._tasks, self._wake_listeners
        )
        self._scheduler.harness = self.harness
        self.views = ViewService(waits, self._swarms, self._scheduler, clock)
        self.maps = MapService(self._swarms)
        self.autonomy = UserAutonomyService(self._swarms, clock)
        self._clock = clock
        daily = DailyBudgets(self._swarms, clock)
        self._admission = Admission(self._scheduler, daily)
        self.spending = SpendingService(self._swarms, self._scheduler, self._admission, daily, clock)
        self.users = UserService(waits, self._swarms, self._scheduler, self._admission)
        self.cleaner = Cleaner(store, self._swarms, self.users, fleet, clock)
        self.agents = AgentService(self._scheduler, self._admission, daily, self.cleaner, clock)
        self.telemetry = TelemetryService(counts, self._swarms, self._scheduler, self._admission, waits)

    def _on_result(self, swarm: LoadedSwarm, result: Result) -> None:
        self.harness.settled(swarm, result)
        self.telemetry.assignment_ended(swarm, result)

    def _review(self, swarm: LoadedSwarm, member: AgentRecord) -> None:
        self._scheduler.review(swarm, member)
        self._hooks.review(swarm)

    def _wake_listeners(self) -> None:
        for swarm in self._swarms.loaded.values():
            swarm.notify_all()

    @classmethod
    async def start(
        cls, raw_store: Store, fleet: Fleet, clock: Clock, supervisor_config: SupervisorConfig, waits: Waits
    ) -> Supervisor:
        """Claim the registry, which fences any earlier supervisor, and then load the swarms that have work."""
        counts = Counts()
        store = RetryingStore(raw_store, waits, counts)
        try:
            folded = await fold(store, layout.REGISTRY, REGISTRY_LOG)
        except Damaged as error:
            logger.error("%s; rebuilding the list of swarms from their own logs", error)
            await registry_repair.rebuild_registry(store)
            folded = await fold(store, layout.REGISTRY, REGISTRY_LOG)
        owner = folded.state.owner
        if owner and owner.daemon != supervisor_config.daemon and not supervisor_config.first:
            raise _replaced(owner)
        log = await Log.claim(store, layout.REGISTRY, REGISTRY_LOG, clock, None)
        log.append(registry.Claimed(daemon=supervisor_config.daemon, where=supervisor_config.where))
        await log.flush()
        supervisor = cls(store, waits, log, fleet, clock, counts)
        try:
            await supervisor._recover(supervisor_config)
        except BaseException:
            await supervisor.close()
            raise
        return supervisor

    async def _recover(self, supervisor_config: SupervisorConfig) -> None:
        swarms = self._swarms
        self._scheduler.has_other_nodes = supervisor_config.has_other_nodes
        self.telemetry.set_tracing(supervisor_config.tracing)
        for swarm, credentials in supervisor_config.credentials.items():
            swarms.grant(swarm, credentials)
        async with contextlib.AsyncExitStack() as held:

            async def load(entry: SwarmEntry) -> None:
                with contextlib.suppress(Damaged, NewerFormat):  # the cache has marked the swarm as broken
                    await held.enter_async_context(swarms.open(entry))

            await map_concurrently([entry for entry in self._log.state.swarms.values() if entry.awake], load)
            await self._scheduler.measure()
            for worker, agent_epoch in await self._fleet.surviving_workers(self._log.epoch):
                self._scheduler.adopt(
                    worker, agent_epoch, swarms.loaded.get(layout.swarm_of(agent_epoch.agent) if agent_epoch else "")
                )
            self.spending.apply_limits()
        self._tasks.spawn(self._scheduler.run())
        self._tasks.spawn(self._watch_registry())
        self._tasks.spawn(self._watch_swarms())
        self._tasks.spawn(self.cleaner.remove_folders())

    async def _watch_registry(self) -> None:
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            if self._log.failure or await self._log.is_superseded():
                raise self._log.failure or Fenced("the registry has a newer owner")

    async def _watch_swarms(self) -> None:
        """Check timers, time limits and silent actors. This never waits for the store, so it works in an outage."""
        monitor, swarms = ActorMonitor(self._tasks), self._swarms
        poller = ProviderBatchPoller(self._scheduler.placements, self._clock, self._tasks, swarms.release)
        reloading: weakref.WeakSet[LoadedSwarm] = weakref.WeakSet()
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            monitor.tick(self._scheduler.placements.values())
            swarms.expire_grants()
            self.spending.tick()
            for swarm in swarms.loaded.values():
                if swarm.log.is_abandoned:
                    if swarm not in reloading:
                        reloading.add(swarm)
                        self._tasks.spawn(swarms.reload(swarm, self._scheduler.evict))
                elif swarm.log.failure:
                    raise swarm.log.failure
                elif swarm.state.config:
                    with swarm.containing_errors():
                        self._check_deadlines(swarm)
                        poller.tick(swarm)
                        self._hooks.review(swarm)

    def _check_deadlines(self, swarm: LoadedSwarm) -> None:
        state, now = swarm.state, self._clock()
        if state.timers and not swarm.pause and timers.due(state, now):
            swarm.decide(lambda rules: timers.fire(rules, now))
        most = state.settings.limits.max_time
        if most and not state.pause and not state.is_settled(state.root) and state.seconds_worked(now) >= most:
            reason = f"it reached its limit of {format_duration(most)} (--max-time)"
            self._admission.pause(swarm, Pause(reason=reason, cause=StopCause(code="limit", limit="max_time")))
        if state.pause and now - state.active_at > state.settings.idle_unload:
            for placement in self._scheduler.placements_in(swarm):
                self._scheduler.unload(placement)

    def _end(self, error: BaseException) -> None:
        if not self._ended.done():
            self._ended.set_result(error)

    async def failure(self) -> BaseException:
        """Wait until this supervisor can no longer serve, and return the cause."""
        return await asyncio.shield(self._ended)

    async def close(self) -> None:
        """Stop as a crash would. Agents keep running, for the next supervisor to adopt."""
        await self._tasks.close()
        await self.harness.close()
        for swarm in list(self._swarms.loaded.values()):
            await swarm.log.close()
        await self._log.close()


def _replaced(owner: registry.Claimed) -> Fenced:
    return Fenced(f"another daemon ({owner.where}) has taken over this store, so this one has stopped; use that one")
