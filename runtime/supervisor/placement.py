"""The supervisor's records of loaded agents and of the nodes that hold them. None of this is stored."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from shoal.runtime.base.waits import WaitReason
from shoal.runtime.protocol.permits import Spend
from shoal.runtime.protocol.supervisor_types import AgentEpoch, AgentStatus
from shoal.runtime.supervisor.fleet import Node, Worker
from shoal.runtime.supervisor.loaded_swarm import LoadedSwarm
from shoal.runtime.swarm.records import AgentRecord

MIN_IDLE_KEPT = 16
MAX_CHUNKS_PER_NODE = 4
SLOW_MODEL_SECONDS = 0.75
PING_AFTER_SECONDS = 3
SILENT_AFTER_SECONDS = 7


@dataclass(eq=False)
class Placement:
    """One agent that is loaded on a worker, from loading until unloading."""

    agent_epoch: AgentEpoch
    swarm: LoadedSwarm
    member: AgentRecord
    worker: Worker
    node_load: NodeLoad
    loaded_at: float
    active: bool = True
    """Whether it has been allowed to run a turn, or is unloading."""
    waits: int = 0
    """The number of its calls that are in `Scheduler.wait_without_running`, such as waits for children."""
    leaving: bool = False
    """Whether it has been told to unload."""
    moving: bool = False
    """Whether it has been told to unload after its current step, because its node is draining."""
    recalls: int = 0
    """A counter that is raised to make the agent give back the permits that it has kept."""
    settled_calls: dict[int, None] = field(default_factory=dict)
    has_called: bool = False
    """Whether the agent has made any call to this supervisor."""
    just_adopted: bool = False
    """Whether it was taken over from an earlier supervisor, and has yet to be asked to repeat its status."""
    status: AgentStatus = field(default_factory=AgentStatus)
    why_no_permit: Callable[[], str] | None = None
    """While it waits for a permit, this names the limit that applies, which the agent itself does not know."""
    status_serial: int = 0
    report_serial: int = 0
    timer: asyncio.TimerHandle | None = None
    silent_seconds: int = 0
    """The time since its actor was last heard from. It is counted only while the agent has work."""
    is_pinged: bool = False
    has_unloaded: bool = False
    """Whether it unloaded cleanly, in which case `status` is final."""

    @property
    def reservations(self) -> dict[int, Spend]:
        """The reservations of its calls in flight, by serial number. Those of an earlier epoch are never settled."""
        return self.member.reserved if self.member.reserved_epoch == self.agent_epoch.epoch else {}

    @property
    def is_silent(self) -> bool:
        return self.silent_seconds >= SILENT_AFTER_SECONDS

    @property
    def wait(self) -> WaitReason | None:
        """What it is waiting for, to show to the user."""
        if not self.is_silent:
            own = self.status.wait
            if own and self.why_no_permit and not (own.is_store or own.is_failure):
                return WaitReason(self.why_no_permit())
            return own
        if self.worker.pid is None:
            return WaitReason("waiting for Ray to start its actor")
        return WaitReason("waiting for its actor, which does not answer and will be replaced")

    @property
    def waits_for_store(self) -> bool:
        return self.wait is not None and self.wait.is_store

    @property
    def waits_for_model(self) -> bool:
        """Whether it is in a model call, or probably soon will be because its swarm's calls are slow."""
        return self.status.activity == "model" or self.swarm.model_seconds > SLOW_MODEL_SECONDS

    @property
    def running(self) -> bool:
        """Whether it counts against its node's `max_running`."""
        return self.active and not self.waits


@dataclass(eq=False)
class NodeLoad:
    """A node, and the agents and workers on it. The dicts are used as ordered sets."""

    node: Node
    loaded: dict[Placement, None] = field(default_factory=dict)
    running: dict[Placement, None] = field(default_factory=dict)
    idle: dict[Placement, None] = field(default_factory=dict)
    """The agents that may be unloaded, least recently used first."""
    waiting_to_run: dict[Placement, None] = field(default_factory=dict)
    """The loaded agents that have work, and are waiting for a running agent to make way."""
    spares: list[tuple[Worker, float]] = field(default_factory=list)
    """The workers that have no agent, each with the time at which it became free."""
    taken: Counter[str] = field(default_factory=Counter)
    """The resources that its agents hold."""
    starting: int = 0
    """The number of workers that are being started."""
    start_failures: int = 0
    start_error: str | None = None
    """Why the last worker failed to start. It is cleared when one starts."""
    capacity: int = 0
    """The number of agents that its memory can hold."""

    def update(self, node: Node) -> None:
        self.node = node
        self.capacity = len(self.loaded) + node.room

    def reindex(self, placement: Placement) -> None:
        """Update `running` and `idle` after a change to a placement."""
        may_unload = not (placement.active or placement.member.must_be_loaded)
        for placements, belongs in ((self.running, placement.running), (self.idle, may_unload)):
            if belongs and placement in self.loaded:
                placements[placement] = None
            else:
                placements.pop(placement, None)

    def has_free(self, resources: dict[str, float]) -> bool:
        return all(self.node.resources[name] - self.taken[name] >= amount - 1e-9 for name, amount in resources.items())

    def count_fitting(self, resources: dict[str, float]) -> int:
        """Return how many more agents could each hold these resources, which must not be empty."""
        return min(int((self.node.resources[name] - self.taken[name] + 1e-9) / n) for name, n in resources.items())

    def has_room_for_chunk(self, chunk: AgentRecord) -> bool:
        """A chunk can keep a core busy, so loading more of one map's chunks than that would only cost memory."""
        loaded = sum(placement.member.batch == chunk.batch for placement in self.loaded)
        return loaded < self.max_chunks

    @property
    def max_chunks(self) -> int:
        return min(self.node.cores, MAX_CHUNKS_PER_NODE)

    @property
    def size(self) -> int:
        """The number of agents that it can run at once, given both its limit and its memory."""
        return max(1, min(self.node.max_running, self.capacity))

    @property
    def room(self) -> int:
        """The number of additional agents that it could run, if its idle agents were unloaded."""
        by_memory = self.capacity - len(self.loaded) + len(self.idle)
        return max(0, min(self.node.max_running - len(self.running), by_memory))

    @property
    def may_run(self) -> bool:
        return len(self.running) < self.node.max_running

    @property
    def is_crowded(self) -> bool:
        """Whether an idle agent should be unloaded to make room for another. Idle actors cost CPU as well as memory."""
        return len(self.loaded) >= self.capacity or len(self.idle) >= max(MIN_IDLE_KEPT, self.node.max_running // 2)
