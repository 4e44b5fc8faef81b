"""Implement the supervisor's `Fleet` and `Worker` interfaces with Ray actors."""

from __future__ import annotations

import asyncio
import contextlib
import secrets
from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from shoal.actors import calls
from shoal.actors.agent import AgentActor
from shoal.actors.autoscaler import RayAutoscaler
from shoal.actors.node_registry import NodeRecord, NodeRegistry
from shoal.runtime.base.tasks import map_concurrently, wait_for_first
from shoal.runtime.errors import Fenced, Unreachable
from shoal.runtime.protocol.supervisor_types import AgentEpoch, AgentStatus, Lease
from shoal.runtime.supervisor.config import SupervisorConfig
from shoal.runtime.supervisor.fleet import Node, Worker

T = TypeVar("T")

START_SECONDS = 60.0
ADOPT_SECONDS = 10.0
TOKEN_MEMORY_BYTES = 2**20
"""Each actor holds this much of Ray's logical memory, which tells the autoscaler that its node is in use."""
_POOLED, _DEDICATED = "agent", "dedicated"


@dataclass(eq=False)
class RayWorker:
    actor: Any
    record: NodeRecord
    node: str
    reusable: bool
    pid: int | None = None
    _killed: asyncio.Future[str] = field(default_factory=lambda: asyncio.get_running_loop().create_future())

    def __post_init__(self) -> None:
        self.record.add_worker(self)

    @property
    def _agent(self) -> AgentActor:
        return calls.proxy(AgentActor, self.actor)

    async def adopt(self, generation: int) -> AgentEpoch | None:
        self.pid, agent_epoch = await self._unless_lost(self._agent.adopt(generation))
        return agent_epoch

    async def run(self, lease: Lease) -> AgentStatus:
        if self.pid is None:
            await self.adopt(lease.agent_epoch.generation)
        if not self.record.is_monitored:  # only the monitor notices quickly that a node is lost
            await self._unless_lost(self.record.changed.until(lambda: self.record.is_monitored))
        return await self._unless_lost(self._agent.run(lease))

    async def join(self, agent_epoch: AgentEpoch) -> AgentStatus:
        return await self._unless_lost(self._agent.join(agent_epoch))

    async def ping(self) -> None:
        await self._unless_lost(self._agent.ping())

    def kill(self, why: str = "the supervisor ended it") -> None:
        if not self._killed.done():
            self._killed.set_result(why)
            self.record.workers.discard(self)
            ray.kill(self.actor)

    async def _unless_lost(self, call: Awaitable[T]) -> T:
        """Raise Unreachable as soon as the worker is killed or its node is lost. Ray can take a minute to notice."""
        answer = asyncio.ensure_future(call)
        try:
            await wait_for_first(answer, self._killed)
            if self._killed.done():
                raise Unreachable(self._killed.result())
            return answer.result()
        finally:
            answer.cancel()


class RayFleet:
    def __init__(self, store_url: str, supervisor_config: SupervisorConfig) -> None:
        self.node_registry = NodeRegistry(store_url, supervisor_config)
        self._store_url = store_url
        self._supervisor_config = supervisor_config
        self._supervisor = ray.get_runtime_context().current_actor
        self._generation = 0
        self._agent_class: Any = ray.remote(AgentActor)
        self.autoscaler = (
            RayAutoscaler(self.node_registry, supervisor_config.daemon) if supervisor_config.is_attached else None
        )

    async def nodes(self) -> list[Node]:
        return await self.node_registry.nodes()

    async def start(self, node: str) -> Worker:
        if node not in self.node_registry.records:
            raise Unreachable("its node has gone")
        return (await self._adopt(self._create(_POOLED, self.node_registry.records[node], {}), START_SECONDS))[0]

    def dedicated(self, node: str, resources: dict[str, float]) -> Worker | None:
        record = self.node_registry.records.get(node)
        return self._create(_DEDICATED, record, resources) if record else None

    def _create(self, kind: str, record: NodeRecord, resources: dict[str, float]) -> RayWorker:
        custom = dict(resources)
        options = self._agent_class.options(
            # It is named and detached, so that it outlives this supervisor and the next one can find it.
            name=f"{kind}:{self._supervisor_config.daemon}:{record.id}:{secrets.token_hex(6)}",
            lifetime="detached",
            scheduling_strategy=NodeAffinitySchedulingStrategy(record.id, soft=False),
            num_cpus=custom.pop("CPU", 0),
            num_gpus=custom.pop("GPU", 0),
            memory=custom.pop("memory", TOKEN_MEMORY_BYTES),
            resources=custom,
        )
        return RayWorker(options.remote(self._supervisor, self._store_url), record, record.id, reusable=kind == _POOLED)

    async def surviving_workers(self, generation: int) -> list[tuple[Worker, AgentEpoch | None]]:
        self._generation = generation

        async def find(name: str) -> tuple[Worker, AgentEpoch | None] | None:
            kind, daemon, node, _ = name.split(":")
            with contextlib.suppress(ValueError, Unreachable, Fenced):  # it has died since it was listed
                actor, record = ray.get_actor(name), self.node_registry.records.get(node)
                if record and daemon == self._supervisor_config.daemon:
                    return await self._adopt(RayWorker(actor, record, node, reusable=kind == _POOLED), ADOPT_SECONDS)
                ray.kill(actor)  # it belongs to an earlier daemon, on a Ray cluster that outlived it
            return None

        return [found for found in await map_concurrently(worker_names(), find, concurrency=1000) if found]

    async def _adopt(self, worker: RayWorker, timeout: float) -> tuple[Worker, AgentEpoch | None]:
        try:
            return worker, await asyncio.wait_for(worker.adopt(self._generation), timeout)
        except (TimeoutError, Unreachable) as error:
            worker.kill()
            raise Unreachable(str(error) or f"it did not answer within {timeout:.0f} s") from None

    async def release(self, node: str) -> None:
        await self.node_registry.release(node)

    async def remove_folders(self, swarms: list[str]) -> None:
        await self.node_registry.remove_folders(swarms)


def worker_names() -> list[str]:
    """List the agent actors in this home's Ray namespace, which holds no other job's actors."""
    return [name for name in ray.util.list_named_actors() if name.startswith((f"{_POOLED}:", f"{_DEDICATED}:"))]
