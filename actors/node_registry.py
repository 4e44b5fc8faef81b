"""Track the Ray nodes that Shoal uses. Each is inspected before it gets an agent, and monitored afterwards.

Ray's autoscaler counts a node as busy while it has any actor. So on an attached cluster, a node has a monitor only
while it is inspected or has workers.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import shoal
from shoal.actors import calls, node, ray_private
from shoal.actors.node_monitor import VERSION, NodeMonitor, NodeStats
from shoal.actors.store_access import open_store_in_actor
from shoal.runtime.base.tasks import Signal, Tasks, map_concurrently
from shoal.runtime.errors import ShoalError, Unreachable, UsageError
from shoal.runtime.protocol.responses import NodeSummary
from shoal.runtime.storage.probe import random_object
from shoal.runtime.supervisor.config import SupervisorConfig
from shoal.runtime.supervisor.fleet import Node, Worker

logger = logging.getLogger(__name__)

T = TypeVar("T")

POLL_SECONDS = 1.0
SILENCE_SECONDS = 12.0
INSPECT_SECONDS = 60.0
RETRY_REFUSED_SECONDS = 60.0
MAX_RETRY_REFUSED_SECONDS = 3600.0
"""The time between inspections doubles up to this, because each one restarts the autoscaler's idle timeout."""
UNUSED_MONITOR_SECONDS = 2.0
INTERNAL_RESOURCES = ("node:", "object_store_memory", "bundle_", node.SLOTS)
NODE_ID_LABEL = "ray.io/node-id"


@dataclass(eq=False)
class NodeRecord:
    """What is known of a node, from when Ray first lists it until it is dropped."""

    id: str
    address: str
    labels: dict[str, str]
    resources: dict[str, float]
    actor: Any = None
    stats: NodeStats | None = None
    refusal: str | None = None
    draining: bool = False
    deadline: float | None = None
    """The time at which Ray will end this draining node."""
    workers: set[Worker] = field(default_factory=set)
    has_had_workers: bool = False
    has_removed_swarms: bool = False
    """Whether it may hold folders of swarms that were removed while it had no monitor."""
    is_monitored: bool = False
    changed: Signal = field(default_factory=Signal)
    watching: asyncio.Task[None] | None = None

    @property
    def state(self) -> str:
        if self.refusal:
            return "refused"
        if self.draining:
            return "draining"
        return "ready" if self.stats else "joining"

    @property
    def monitor(self) -> NodeMonitor:
        return calls.proxy(NodeMonitor, self.actor)

    def add_worker(self, worker: Worker) -> None:
        self.workers.add(worker)
        self.has_had_workers = True
        self.changed.notify()

    def start_monitor(self) -> None:
        actor_class: Any = ray.remote(NodeMonitor)
        here = NodeAffinitySchedulingStrategy(self.id, soft=False)
        self.actor = actor_class.options(num_cpus=0, scheduling_strategy=here).remote()

    def stop_monitor(self) -> None:
        if self.actor:
            ray.kill(self.actor)
        self.actor, self.is_monitored = None, False


class NodeRegistry:
    def __init__(self, store_url: str, supervisor_config: SupervisorConfig) -> None:
        self.records: dict[str, NodeRecord] = {}
        self.here = ray.get_runtime_context().get_node_id()
        self._store_url = store_url
        self._supervisor_config = supervisor_config
        self._own_monitor = NodeMonitor()
        self._tasks = Tasks(lambda error: logger.error("watching a node failed", exc_info=error))
        self._changed = Signal()
        self._has_polled = False
        self._polled_at = time.monotonic()
        self._removed_swarms: list[str] = []

    async def nodes(self) -> list[Node]:
        if not self._has_polled:
            self._has_polled = True
            await self._poll()
            if self._supervisor_config.has_other_nodes:
                self._tasks.spawn(self._keep_polling())
                # Their agents can be adopted only once they are known.
                await self._changed.until(
                    lambda: all(
                        record.state != "joining" or record.id == self.here for record in self.records.values()
                    ),
                    SILENCE_SECONDS,
                )
        own, declared = self.records[self.here], self.has_declared_slots
        own.stats = await self._own_monitor.stats(self._max_running(own))
        return [self._describe(record, record.stats, declared) for record in self.records.values() if record.stats]

    @property
    def has_declared_slots(self) -> bool:
        return any(node.SLOTS in record.resources for record in self.records.values())

    def _describe(self, record: NodeRecord, stats: NodeStats, has_declared_slots: bool) -> Node:
        is_home = record.id == self.here
        return Node(
            id=record.id,
            cores=stats.cores,
            max_running=stats.max_running,
            room=stats.room,
            is_home=is_home,
            labels={name: value for name, value in record.labels.items() if name != NODE_ID_LABEL},
            resources={
                name: n
                for name, n in record.resources.items()
                if not name.startswith(INTERNAL_RESOURCES) and "_group_" not in name
            },
            draining=record.draining,
            seconds_left=record.deadline - time.time() if record.deadline else math.inf,
            may_be_removed=self._supervisor_config.is_attached and not is_home,
            # Ray leaves out a resource of 0, so a node that declares none looks like one that declares nothing.
            is_for_any_agent=is_home or node.SLOTS in record.resources or not has_declared_slots,
        )

    def _max_running(self, record: NodeRecord) -> int | None:
        """Return the lower of the node's `shoal_agents` and the daemon's setting, if there is either."""
        limits = (math.ceil(record.resources.get(node.SLOTS, 0)), self._supervisor_config.max_running)
        return min(filter(None, limits), default=None)

    async def _keep_polling(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            with contextlib.suppress(ray.exceptions.RayError):
                await self._poll()

    async def _poll(self) -> None:
        alive = {found["NodeID"]: found for found in await asyncio.to_thread(ray.nodes) if found["Alive"]}
        deadlines = await asyncio.to_thread(ray_private.drain_deadlines)
        self._polled_at = time.monotonic()
        for record in [record for record in self.records.values() if record.id not in alive and record.id != self.here]:
            self._drop(record, "Ray has lost it" if record.workers else "it has left the cluster")
        for id in alive.keys() - self.records.keys():
            found = alive[id]
            record = self.records[id] = NodeRecord(id, found["NodeManagerAddress"], found["Labels"], found["Resources"])
            if id == self.here:
                record.is_monitored = True
            elif id not in deadlines:  # Ray starts no actor on a node that it is draining
                record.watching = self._tasks.spawn(self._watch(record))
        for id in deadlines.keys() & self.records.keys():
            self.records[id].draining, self.records[id].deadline = True, deadlines[id]

    def _drop(self, record: NodeRecord, why: str) -> None:
        """Stop using a node. If Ray still lists it, the next poll inspects it again."""
        logger.log(logging.WARNING if record.workers else logging.INFO, "gave up the node %s: %s", record.address, why)
        del self.records[record.id]
        if record.watching:
            record.watching.cancel()
        record.stop_monitor()
        for worker in list(record.workers):
            worker.kill(f"its node {record.address} was lost")
        self._changed.notify()

    async def _watch(self, record: NodeRecord) -> None:
        """Inspect a new node until it is admitted, and then monitor it whenever it is needed."""
        try:
            await self._until_admitted(record)
            while True:
                await self._monitor_while_needed(record)
                record.stop_monitor()
                await record.changed.until(lambda: record.workers or record.has_removed_swarms)
                record.start_monitor()
        except (ShoalError, TimeoutError) as error:
            self._drop(record, str(error) or f"it was silent for {SILENCE_SECONDS:.0f} s")

    async def _until_admitted(self, record: NodeRecord) -> None:
        pause = RETRY_REFUSED_SECONDS
        while True:
            record.start_monitor()
            try:
                record.refusal = await asyncio.wait_for(self._inspect(record), INSPECT_SECONDS)
                if not record.refusal:  # the node must be usable by the time that it hears of its admission
                    await self._measure(record)
                await _promptly(record.monitor.tell(record.refusal or node.ADMITTED))
            except calls.NotStarted as error:
                record.refusal = f"{record.address} cannot run Shoal {shoal.__version__} ({error}); install it there"
            except (ShoalError, TimeoutError) as error:
                if record.stats or not self._supervisor_config.is_attached:  # a member cannot wait for a late retry
                    raise
                record.refusal = f"{record.address} could not be inspected ({str(error) or 'it does not answer'})"
            if not record.refusal:
                return
            logger.warning("refused a node: %s", record.refusal)
            record.stop_monitor()
            self._changed.notify()
            await asyncio.sleep(pause)
            pause = min(2 * pause, MAX_RETRY_REFUSED_SECONDS)

    async def _monitor_while_needed(self, record: NodeRecord) -> None:
        record.has_removed_swarms = False
        await self._measure(record)
        await self._remove_folders_on(record)
        needed_at = time.monotonic()
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await self._measure(record)
            if record.workers or not self._supervisor_config.is_attached:
                needed_at = time.monotonic()
            elif time.monotonic() - needed_at >= UNUSED_MONITOR_SECONDS:
                return

    async def _measure(self, record: NodeRecord) -> None:
        record.stats = await _promptly(record.monitor.stats(self._max_running(record)))
        record.draining |= record.stats.wants_to_leave
        record.is_monitored = True
        record.changed.notify()
        self._changed.notify()

    async def _inspect(self, record: NodeRecord) -> str | None:
        """Return why the node must be refused, or None."""
        if (version := await record.monitor.version()) != VERSION:
            return f"{record.address} has Shoal {version} and the head has {VERSION}; install the same on both"
        supervisor = ray.get_runtime_context().current_actor
        async with random_object(open_store_in_actor(self._store_url, supervisor)) as (key, data):
            why = await record.monitor.check_store(supervisor, self._store_url, key, data)
        fix = "use a store that every node reaches, such as s3://, and check that node's proxy and endpoint variables"
        return f"{record.address} does not see the head's store {self._store_url} ({why}); {fix}" if why else None

    async def release(self, node_id: str) -> None:
        """Tell a node that has been drained that it may go."""
        if (record := self.records.get(node_id)) and record.actor:
            with contextlib.suppress(Unreachable, TimeoutError):
                await _promptly(record.monitor.tell(node.DRAINED))

    async def remove_folders(self, swarms: list[str]) -> None:
        self._removed_swarms = swarms
        await self._own_monitor.remove_folders(swarms)
        for record in self.records.values():
            if record.has_had_workers and not record.actor:
                record.has_removed_swarms = True
                record.changed.notify()
        await map_concurrently(
            [record for record in self.records.values() if record.actor and record.stats], self._remove_folders_on
        )

    async def _remove_folders_on(self, record: NodeRecord) -> None:
        with contextlib.suppress(ShoalError, TimeoutError):  # a node that is lost is told again when it rejoins
            if record.actor:
                await _promptly(record.monitor.remove_folders(self._removed_swarms))

    # For the gateway

    async def seconds_since_poll(self) -> float:
        """Return the time since Ray's head last listed the nodes, which only a cluster asks it to do regularly."""
        return time.monotonic() - self._polled_at

    async def summaries(self) -> list[NodeSummary]:
        return [
            {
                "id": record.id,
                "address": record.address,
                "head": record.id == self.here,
                "state": record.state,
                "reason": record.refusal,
            }
            for record in self.records.values()
        ]

    async def drain(self, name: str) -> str:
        """Start moving agents off a node, and return its id. `name` is its address, or the start of its id."""
        found = [record for record in self.records.values() if record.address == name or record.id.startswith(name)]
        if len(found) != 1:
            raise UsageError(f"{name!r} names {len(found)} nodes; use an id from `shoal cluster status`")
        if found[0].id == self.here:
            raise UsageError("that is the head; run `shoal cluster leave` there, with no node named")
        found[0].draining = True
        return found[0].id


async def _promptly(call: Awaitable[T]) -> T:
    return await asyncio.wait_for(call, SILENCE_SECONDS)
