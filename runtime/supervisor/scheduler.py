"""Decide which agents are loaded, on which nodes, and which of the loaded ones may run.

An agent with work waits in the LoadQueue until a suitable node has room. It is then given a worker and a new epoch,
and this is recorded in a Placement. Every call from the agent carries that epoch, so a worker that was replaced is
refused (fenced). An agent is unloaded when it has been idle for a while, or when its room is needed.

A node runs at most `max_running` agents at once. A parent that waits for its children does not count, so a deep tree
cannot deadlock. If a worker dies, its agent goes back in the queue and recovers from its own log.
"""

from __future__ import annotations

import asyncio
import dataclasses
import itertools
import logging
import weakref
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from shoal.runtime.base.tasks import Signal, Tasks
from shoal.runtime.errors import Fenced, Superseded, Unreachable, describe
from shoal.runtime.protocol.messages import FolderVersion
from shoal.runtime.protocol.supervisor_types import EPOCHS_PER_GENERATION, AgentEpoch, AgentStatus, Lease
from shoal.runtime.protocol.telemetry import Measurements, Tracing
from shoal.runtime.supervisor.autoscaling import Autoscaling
from shoal.runtime.supervisor.fleet import Fleet, Worker
from shoal.runtime.supervisor.item_timeouts import ItemTimeouts
from shoal.runtime.supervisor.load_queue import LoadQueue
from shoal.runtime.supervisor.loaded_swarm import LoadedSwarm
from shoal.runtime.supervisor.node_selection import NodeSelector
from shoal.runtime.supervisor.placement import NodeLoad, Placement
from shoal.runtime.supervisor.worker_pool import WorkerPool
from shoal.runtime.swarm.records import AgentRecord

if TYPE_CHECKING:
    from shoal.runtime.supervisor.harness_service import HarnessService

logger = logging.getLogger(__name__)

BUSY_TICK_SECONDS = 0.25
IDLE_TICK_SECONDS = 2.0
LEAVING_SECONDS = 120.0
DRAIN_SECONDS = 120.0
SAVING_SECONDS = 10.0
"""Agents are told to unload this long before their node is ended, so that they can save their variables and files."""


class Scheduler:
    """Loads, runs and unloads agents.

    `generation` is this supervisor's epoch in the registry. The epochs that it gives to agents are above those of
    every earlier supervisor. `release` is called when an unloaded agent no longer needs its swarm in memory.
    """

    def __init__(self, fleet: Fleet, generation: int, tasks: Tasks, release: Callable[[LoadedSwarm], None]) -> None:
        self.placements: dict[str, Placement] = {}
        """The placement of each loaded agent, by the agent's id."""
        self.node_selector = NodeSelector(fleet.autoscaler)
        self.admitting = True
        """Whether queued agents may be loaded. It is false during shutdown."""
        self.has_other_nodes = False
        self.tracing: Tracing = "off"
        self.on_load: Callable[[Placement], None] = lambda _: None
        self.on_unload: Callable[[Placement], None] = lambda _: None
        self.on_measurements: Callable[[Placement, Measurements], None] = lambda *_: None
        self.harness: HarnessService
        self._by_swarm: weakref.WeakKeyDictionary[LoadedSwarm, dict[Placement, None]] = weakref.WeakKeyDictionary()
        self._fleet = fleet
        self._tasks = tasks
        self._release = release
        self._first_recall = generation * EPOCHS_PER_GENERATION  # a new supervisor recalls every kept permit
        self._epochs = itertools.count(generation * EPOCHS_PER_GENERATION)
        self.queue = LoadQueue()
        self.autoscaling = (
            Autoscaling(fleet.autoscaler, self.queue, self.node_selector, self.unload) if fleet.autoscaler else None
        )
        self._pool = WorkerPool(fleet, tasks, self.reschedule)
        self._timeouts = ItemTimeouts(self.placements)
        self._loop = asyncio.get_running_loop()
        self._changed = Signal()
        self._has_changed = False

    # Calls from the rest of the supervisor

    def placement_of(self, agent_epoch: AgentEpoch) -> Placement:
        """Return the caller's placement, or raise Fenced if its epoch is old. Every call from an agent begins here."""
        placement = self.placements.get(agent_epoch.agent)
        if placement is None or placement.agent_epoch != agent_epoch:
            raise Fenced("this agent has been loaded elsewhere")
        placement.has_called, placement.silent_seconds = True, 0
        return placement

    def take_measurements(self, placement: Placement, status: AgentStatus) -> AgentStatus:
        """Pass on the measurements in a status, and return the rest of it."""
        if status.measurements:
            self.on_measurements(placement, status.measurements)
        return dataclasses.replace(status, measurements=None)

    def placements_in(self, swarm: LoadedSwarm) -> list[Placement]:
        return list(self._by_swarm.get(swarm, ()))

    async def evict(self, swarm: LoadedSwarm) -> None:
        """Kill a swarm's workers without letting them save anything, and remove its agents from the queue."""
        placements = self.placements_in(swarm)
        for placement in placements:
            placement.worker.kill()
        for placement in placements:
            await self.until_unloaded(placement, LEAVING_SECONDS)
        self.queue.forget(swarm)
        for member in swarm.state.members.values():
            self._timeouts.cancel(member)

    async def until_unloaded(self, placement: Placement, timeout: float) -> bool:
        """Wait for an agent to be unloaded, and return whether that happened in time."""
        return await placement.swarm.until(
            placement.member.id, lambda: placement not in placement.node_load.loaded, timeout
        )

    def review(self, swarm: LoadedSwarm, member: AgentRecord) -> None:
        """Act on a change to an agent's record: queue the agent, let it run or unload it."""
        if member.batch and not member.open:
            self.queue.item_ended(swarm, member)
            self._timeouts.cancel(member)
        placement = self.placements.get(member.id)
        if placement is None:
            if member.must_be_loaded:
                self.queue.add(swarm, member)
        elif member.held or (member.is_map_item and not member.open and not member.must_be_loaded):
            self.unload(placement)
        elif not placement.active and member.finished < member.posted:
            if member.inbox and member.inbox[-1].urgent:
                self.set_active(placement, True)
            else:
                placement.node_load.waiting_to_run[placement] = None
                placement.node_load.reindex(placement)
        self.reschedule()

    def reschedule(self) -> None:
        """Make the scheduling loop look again for agents that can be loaded or run."""
        self._has_changed = True
        self._changed.notify()

    def set_active(self, placement: Placement, active: bool) -> None:
        """Let a loaded agent run, or mark it as idle and start the timer that unloads it."""
        if placement.leaving:
            return
        placement.active = active
        placement.node_load.waiting_to_run.pop(placement, None)
        placement.node_load.reindex(placement)
        self._set_timer(placement, None if active else placement.swarm.state.settings.idle_unload, self._unload_if_idle)
        placement.swarm.notify(placement.member.id)
        self.reschedule()

    def unload(self, placement: Placement) -> None:
        """Ask an agent to unload. It counts as running until it has, and it is killed if it takes too long."""
        if not placement.leaving:
            self.set_active(placement, True)
            placement.leaving = True
            self._set_timer(placement, LEAVING_SECONDS, self._kill_if_stuck)

    async def wait_without_running(self, placement: Placement, ended: Callable[[], bool], timeout: float) -> bool:
        """Wait for `ended()` without counting as running, and then wait for room to run again.

        Returns False on a timeout, or if the agent is unloading.
        """

        def is_ready() -> bool:
            # An agent that is stopped along with its children must not continue with their stopped results.
            return not placement.leaving and ended()

        if is_ready():
            return True
        swarm, node_load, agent = placement.swarm, placement.node_load, placement.member.id
        placement.waits += 1
        node_load.reindex(placement)
        self.reschedule()
        try:
            became_ready = await swarm.until(agent, is_ready, timeout)
            if became_ready and placement.active and placement.waits == 1 and not node_load.may_run:
                node_load.waiting_to_run[placement] = None
                has_room = await swarm.until(agent, lambda: placement not in node_load.waiting_to_run, timeout)
                return has_room and is_ready()
            return became_ready
        finally:
            placement.waits -= 1
            if placement.active:
                node_load.waiting_to_run.pop(placement, None)
            node_load.reindex(placement)

    def adopt(self, worker: Worker, agent_epoch: AgentEpoch | None, swarm: LoadedSwarm | None) -> None:
        """Take over a worker that an earlier supervisor left, with its agent. Kill it if that is not possible."""
        node_load = self.node_selector.by_id.get(worker.node)
        if node_load and agent_epoch is None:
            self._pool.give_back(node_load, worker)
        elif node_load and agent_epoch and swarm and agent_epoch.agent not in self.placements:
            member = swarm.state.members[agent_epoch.agent]
            placement = self._place(swarm, member, agent_epoch, worker, node_load, lambda _: worker.join(agent_epoch))
            placement.just_adopted = True
            self.set_active(placement, member.finished < member.posted)
            self.review(swarm, member)
        else:
            worker.kill()

    async def measure(self) -> None:
        """Fetch the current list of nodes and their free memory."""
        self.node_selector.update(await self._fleet.nodes())

    async def run(self) -> None:
        """Run the scheduling loop. It wakes after every change, and regularly to measure the nodes."""
        measured = self._loop.time()
        while True:
            self._has_changed = False
            self._schedule()
            tick = BUSY_TICK_SECONDS if self.queue else IDLE_TICK_SECONDS
            if self._loop.time() - measured >= tick:
                await self.refresh()
                measured = self._loop.time()
            await self._changed.until(lambda: self._has_changed, tick)

    async def refresh(self) -> None:
        """Measure the nodes, manage their spare workers, drain those that are leaving and inform the autoscaler."""
        await self.measure()
        for node_load in self.node_selector.by_id.values():
            self._pool.maintain(node_load)
            if node_load.node.draining:
                self._drain(node_load)
        if self.autoscaling:
            self.autoscaling.update(self._loop.time())

    def _drain(self, node_load: NodeLoad) -> None:
        """Move the agents off a node. A running agent finishes its step first, and a waiting one unloads at once."""
        seconds = min(DRAIN_SECONDS, node_load.node.seconds_left - SAVING_SECONDS)
        for placement in node_load.loaded:
            if not placement.running and not placement.member.jobs:
                self.unload(placement)
            elif not (placement.moving or placement.leaving):
                placement.moving = True
                self._loop.call_later(seconds, self.unload, placement)
                placement.swarm.notify(placement.member.id)
        if not node_load.loaded:
            self._tasks.spawn(self._fleet.release(node_load.node.id))

    # Choosing what to load and run

    def _schedule(self) -> None:
        """Let waiting agents run where there is room, and then load queued agents."""
        for node_load in self.node_selector.by_id.values():
            free = max(0, node_load.node.max_running - len(node_load.running))
            for placement in list(itertools.islice(node_load.waiting_to_run, free)):
                self.set_active(placement, True)
                node_load.running[placement] = None  # count it now, and not only when its wait returns
        while self.admitting and any(self._try_to_load(swarm, member) for swarm, member in self.queue.heads()):
            pass

    def _try_to_load(self, swarm: LoadedSwarm, member: AgentRecord) -> bool:
        with swarm.containing_errors():
            return self._load_if_there_is_room(swarm, member)
        return False

    def _load_if_there_is_room(self, swarm: LoadedSwarm, member: AgentRecord) -> bool:
        """Load an agent on the best suitable node, and return whether it left the queue.

        If no worker is free, start some. The scheduling loop tries again when they are ready.
        """
        if member.id in self.placements:  # it was adopted after it was queued
            self.queue.take(swarm, member)
            return True
        resources = member.profile.resources
        candidates = [node_load for node_load in self.node_selector.for_profile(member.profile) if node_load.may_run]
        workers_wanted = len(self.queue)
        if member.is_chunk:
            if swarm.state.batches[member.batch or ""].concurrency is None:
                candidates = [node_load for node_load in candidates if node_load.has_room_for_chunk(member)]
            workers_wanted = len(candidates)  # most of the queued chunks will reuse the workers of earlier ones
        self.node_selector.sort_best_first(candidates)
        starting = sum(node_load.starting for node_load in candidates)

        def give_up(reason: str) -> None:
            if member.must_be_loaded and member.id not in self.placements:
                with swarm.containing_errors():
                    swarm.decide(lambda rules: rules.fail(member, reason))

        for node_load in candidates:
            if not self._make_room(node_load, resources):
                continue
            if resources:
                worker = self._fleet.dedicated(node_load.node.id, resources)
            else:
                worker = node_load.spares.pop()[0] if node_load.spares else None
            if worker:
                self.queue.take(swarm, member)
                agent_epoch = AgentEpoch(member.id, next(self._epochs))
                self._place(swarm, member, agent_epoch, worker, node_load, self._load_on_worker)
                return True
            while not resources and starting < workers_wanted and self._pool.grow(node_load, give_up):
                starting += 1
                if len(candidates) > 1:
                    break  # start one on each node, so that a few agents are spread out
        return False

    def _make_room(self, node_load: NodeLoad, resources: dict[str, float]) -> bool:
        """Return whether the node can take another agent now. If it is short of room, start unloading an idle one."""
        if not node_load.has_free(resources):
            holders = (idle for idle in node_load.idle if idle.member.profile.resources.keys() & resources.keys())
            if holder := next(holders, None):
                self.unload(holder)
            return False
        if node_load.is_crowded and node_load.idle:
            unloading = sum(placement.leaving for placement in node_load.running)
            if unloading < min(node_load.node.cores, len(self.queue)):
                self.unload(next(iter(node_load.idle)))
        # Waiting parents hold memory. One agent may always run, or a deep tree could never finish.
        return not node_load.running or not node_load.is_crowded

    # Running and unloading an agent

    def _place(
        self,
        swarm: LoadedSwarm,
        member: AgentRecord,
        agent_epoch: AgentEpoch,
        worker: Worker,
        node_load: NodeLoad,
        run: Callable[[Placement], Awaitable[AgentStatus]],
    ) -> Placement:
        """Record a placement, and start the task that lasts until the agent is unloaded."""
        placement = self.placements[member.id] = Placement(
            agent_epoch, swarm, member, worker, node_load, self._loop.time()
        )
        placement.recalls = self._first_recall
        swarm.ref_count += 1
        self._by_swarm.setdefault(swarm, {})[placement] = None
        self.node_selector.add(placement)
        self.on_load(placement)
        node_load.reindex(placement)
        self.queue.item_started(swarm, member)
        self._timeouts.start(swarm, member)
        self._tasks.spawn(self._run_placement(placement, run))
        return placement

    async def _load_on_worker(self, placement: Placement) -> AgentStatus:
        """Send the worker everything that it needs to load the agent, and wait until the agent is unloaded."""
        swarm, member = placement.swarm, placement.member
        assert swarm.credentials is not None
        harness_version, harness = self.harness.version(swarm), await self.harness.initial_index(swarm, member)
        lease = Lease(
            agent_epoch=placement.agent_epoch,
            path=member.path,
            depth=member.depth,
            config=swarm.state.settings,
            profile=member.profile,
            credentials=swarm.credentials,
            inbox=list(member.inbox),
            log_segments=member.log_segments,
            recalls=placement.recalls,
            kept=self._saved_folders(swarm, member),
            latest_snapshot=swarm.state.latest_snapshot,
            node=placement.worker.node,
            conduct=swarm.state.conduct,
            harness=harness,
            harness_version=harness_version,
            has_other_nodes=self.has_other_nodes,
            is_map_item=member.batch is not None,
            is_first=swarm.record_lease(member),
            tracing=self.tracing,
        )
        await swarm.log.flush()
        return await placement.worker.run(lease)

    def _saved_folders(self, swarm: LoadedSwarm, member: AgentRecord) -> dict[str, FolderVersion]:
        workspace = member.profile.workspace
        owner = swarm.state.members[workspace.owner] if workspace.owner else swarm.state.root
        found = {"scratch": member.kept.get("scratch"), "worktree": owner.kept.get("worktree")}
        return {name: kept for name, kept in found.items() if kept}

    async def _run_placement(self, placement: Placement, run: Callable[[Placement], Awaitable[AgentStatus]]) -> None:
        """Run an agent until it is unloaded or lost. Then remove its placement, and queue it again if it has work."""
        swarm, member, node_load = placement.swarm, placement.member, placement.node_load
        try:
            with swarm.containing_errors():
                await self._run_and_handle_failure(placement, run)
        finally:
            placement.leaving = True
            self._set_timer(placement, None, self.unload)
            del self.placements[member.id]
            del self._by_swarm[swarm][placement]
            self.node_selector.remove(placement)
            self.on_unload(placement)
            node_load.waiting_to_run.pop(placement, None)
            node_load.reindex(placement)
        if member.must_be_loaded:
            self.queue.add(swarm, member, goes_first=True)
        self.review(swarm, member)
        swarm.notify(member.id)
        self._release(swarm)

    async def _run_and_handle_failure(
        self, placement: Placement, run: Callable[[Placement], Awaitable[AgentStatus]]
    ) -> None:
        swarm, member = placement.swarm, placement.member
        try:
            last = await run(placement)
        except (Unreachable, Fenced) as error:
            if isinstance(swarm.log.failure, Fenced) or isinstance(error, Superseded):
                raise swarm.log.failure or error from None  # a newer supervisor owns the workers now
            logger.warning("lost the actor of %s: %s", member.path, error)
            placement.worker.kill()
            # It is not the agent's crash if the worker was dead already, or died while the agent only waited.
            if placement.has_called and placement.running and member.must_be_loaded:
                cause = str(error)
                swarm.decide(lambda rules: rules.crashed(member, cause))
        except Exception as error:
            logger.error("%s cannot run", member.path, exc_info=error)
            placement.worker.kill()
            reason = describe(error)
            swarm.decide(lambda rules: rules.fail(member, reason))
        else:
            await swarm.until_decided()
            placement.status, placement.has_unloaded = self.take_measurements(placement, last), True
            self._pool.give_back(placement.node_load, placement.worker)
            swarm.decide(lambda rules: rules.record_usage(member, last.usage))

    def _set_timer(self, placement: Placement, seconds: float | None, action: Callable[[Placement], None]) -> None:
        if placement.timer:
            placement.timer.cancel()
        placement.timer = None if seconds is None else self._loop.call_later(seconds, action, placement)

    def _unload_if_idle(self, placement: Placement) -> None:
        if placement in placement.node_load.idle:
            self.unload(placement)

    def _kill_if_stuck(self, placement: Placement) -> None:
        if placement.waits_for_store:  # it still has something to store
            self._set_timer(placement, LEAVING_SECONDS, self._kill_if_stuck)
        else:
            placement.worker.kill()
