"""Decide when to start more workers, and when to stop those that have no agent."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable

from shoal.runtime.base.tasks import Tasks
from shoal.runtime.errors import Unreachable
from shoal.runtime.supervisor.fleet import Fleet, Worker
from shoal.runtime.supervisor.placement import NodeLoad

logger = logging.getLogger(__name__)

SPARE_SECONDS = 40.0
"""A map's workers become free over the time that one item takes, and the next map should find them all."""
EMPTY_NODE_SPARE_SECONDS = 3.0
"""An autoscaler counts a node as busy while it has any worker."""
RECENT_SECONDS = 1.0
CPU_BOUND_PER_CORE = 2
STARTS_PER_CORE = 2
RETRY_SECONDS = 0.25
MAX_START_FAILURES = 20


class WorkerPool:
    """Manages the spare workers of each node. `on_change` is called when an attempt to start one ends."""

    def __init__(self, fleet: Fleet, tasks: Tasks, on_change: Callable[[], None]) -> None:
        self._fleet = fleet
        self._tasks = tasks
        self._on_change = on_change
        self._loop = asyncio.get_running_loop()

    def give_back(self, node_load: NodeLoad, worker: Worker) -> None:
        """Keep a worker for another agent if it can be reused, and kill it otherwise."""
        if worker.reusable:
            node_load.spares.append((worker, self._loop.time()))
        else:
            worker.kill()

    def grow(self, node_load: NodeLoad, give_up: Callable[[str], None]) -> bool:
        """Start a worker if one more would help, and return whether it did.

        `give_up` is called with the reason if workers keep failing to start on the home node.
        """
        if (
            node_load.starting >= STARTS_PER_CORE * node_load.node.cores
            or len(node_load.running) + node_load.starting >= node_load.node.max_running
        ):
            return False
        # Agents that finish quickly keep the CPU busy and soon free their workers, so more workers would not help.
        recently = self._loop.time() - RECENT_SECONDS
        cpu_bound = sum(p.loaded_at > recently and not p.waits_for_model for p in node_load.running)
        if cpu_bound and cpu_bound + node_load.starting >= CPU_BOUND_PER_CORE * node_load.node.cores:
            return False
        self._start(node_load, give_up)
        return True

    def maintain(self, node_load: NodeLoad) -> None:
        """Keep one worker ready on the home node. Stop other unused workers, so that idle nodes can be scaled down."""
        node = node_load.node
        may_leave = node.draining or (node.may_be_removed and not node_load.loaded)
        stale = self._loop.time() - (EMPTY_NODE_SPARE_SECONDS if may_leave else SPARE_SECONDS)
        kept = int(node.is_home)
        while len(node_load.spares) > kept and node_load.spares[0][1] < stale:
            node_load.spares.pop(0)[0].kill()
        has_workers = node_load.spares or node_load.starting or node_load.running
        if kept and not (has_workers or node_load.start_failures or node_load.is_crowded):
            self._start(node_load, lambda _: None)

    def _start(self, node_load: NodeLoad, give_up: Callable[[str], None]) -> None:
        async def start() -> None:
            try:
                self.give_back(node_load, await self._fleet.start(node_load.node.id))
                node_load.start_failures, node_load.start_error = 0, None
            except Unreachable as error:
                node_load.start_failures, node_load.start_error = node_load.start_failures + 1, str(error)
                logger.warning("a worker did not start: %s", error)
                if node_load.start_failures >= MAX_START_FAILURES and node_load.node.is_home:
                    give_up(f"no actor could be started for it ({error}); see the daemon's log")
                await asyncio.sleep(RETRY_SECONDS)
            finally:
                node_load.starting -= 1
                self._on_change()

        node_load.starting += 1
        self._tasks.spawn(start())
