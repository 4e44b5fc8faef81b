"""The supervisor's fleet, on Ray."""

from __future__ import annotations

import asyncio
import contextlib
import secrets
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from shoal.actors import calls, node
from shoal.actors.agent import Agent
from shoal.runtime.contracts import Lease, Pulse, Ticket
from shoal.runtime.errors import Fenced, Unreachable
from shoal.runtime.swarm.fleet import Node, Worker
from shoal.runtime.tasks import each

START_SECONDS = 60.0
ADOPT_SECONDS = 15.0
_PREFIX = "agent"


@dataclass(eq=False)
class RayWorker:
    actor: Any
    node: str
    pid: int

    async def run(self, lease: Lease) -> Pulse:
        pulse: Pulse = await calls.call(self.actor, "run", lease)
        return pulse

    async def join(self, ticket: Ticket) -> Pulse:
        pulse: Pulse = await calls.call(self.actor, "join", ticket)
        return pulse

    def kill(self) -> None:
        ray.kill(self.actor)


class RayFleet:
    def __init__(self, store_url: str) -> None:
        context = ray.get_runtime_context()
        self._store_url = store_url
        self._supervisor = context.current_actor
        self._here = context.get_node_id()
        self._generation = 0
        self._agent_class: Any = ray.remote(Agent)

    async def nodes(self) -> list[Node]:
        return [node.measure(self._here)]

    async def start(self, node: str) -> Worker:
        placement = NodeAffinitySchedulingStrategy(node, soft=False)
        # Named and detached, so that it outlives the supervisor that made it and the next can find it.
        name = f"{_PREFIX}:{node}:{secrets.token_hex(6)}"
        options = self._agent_class.options(name=name, lifetime="detached", num_cpus=0, scheduling_strategy=placement)
        worker, _ = await self._greet(options.remote(self._supervisor, self._store_url), node, START_SECONDS)
        return worker

    async def survivors(self, generation: int) -> list[tuple[Worker, Ticket | None]]:
        self._generation = generation

        async def find(name: str) -> tuple[Worker, Ticket | None] | None:
            with contextlib.suppress(ValueError, Unreachable, Fenced):  # it has died since it was listed
                return await self._greet(ray.get_actor(name), name.split(":")[1], ADOPT_SECONDS)
            return None

        names = [name for name in ray.util.list_named_actors() if name.startswith(f"{_PREFIX}:")]
        return [found for found in await each(names, find, at_once=1000) if found]

    async def _greet(self, actor: Any, node: str, patience: float) -> tuple[Worker, Ticket | None]:
        try:
            pid, ticket = await asyncio.wait_for(calls.call(actor, "adopt", self._generation), patience)
        except (TimeoutError, Unreachable) as error:
            ray.kill(actor)
            raise Unreachable(str(error) or f"it did not answer within {patience:.0f} s") from None
        return RayWorker(actor, node, pid), ticket
