"""The interface through which the supervisor uses nodes and workers. `actors/` implements it with Ray."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Protocol

from shoal.runtime.protocol.supervisor_types import AgentEpoch, AgentStatus, Lease


@dataclass(frozen=True)
class Node:
    """One machine, as it was last measured."""

    id: str
    cores: int
    max_running: int
    """The number of agents that may run on it at once."""
    room: int
    """The number of additional agents that its free memory can hold."""
    is_home: bool = True
    """Whether this is the daemon's node, which has the users' own directories."""
    labels: dict[str, str] = field(default_factory=dict)
    resources: dict[str, float] = field(default_factory=dict)
    draining: bool = False
    """Whether its agents should move away so that it can leave the cluster."""
    seconds_left: float = math.inf
    """The time until a draining node is ended, if it has a deadline."""
    may_be_removed: bool = False
    """Whether an autoscaler may remove it once it has no workers."""
    is_for_any_agent: bool = True
    """If this is false, it takes only agents that ask for its labels or resources."""


@dataclass(frozen=True)
class Demand:
    """What the cluster lacks for the queued agents that have these needs."""

    resources: dict[str, float]
    labels: dict[str, str]
    count: int
    """The number of agents if they need resources, and otherwise the number of nodes."""


class ResourcesAndLabels(Protocol):
    """What a node has, or what an agent needs from one."""

    @property
    def resources(self) -> dict[str, float]: ...

    @property
    def labels(self) -> dict[str, str]: ...


def meets_needs(node: ResourcesAndLabels, needs: ResourcesAndLabels) -> bool:
    """Return whether a node has these resources and labels, whether or not the resources are free now."""
    has_enough = all(node.resources.get(name, 0) >= amount for name, amount in needs.resources.items())
    return has_enough and needs.labels.items() <= node.labels.items()


class Autoscaler(Protocol):
    def can_add(self, resources: dict[str, float], labels: dict[str, str]) -> bool:
        """Return whether it is possible to ask for such a node. That does not mean that one will come."""

    def request(self, demands: list[Demand]) -> None:
        """Ask for more nodes, in place of the previous request."""


class Worker(Protocol):
    """A process that holds one agent at a time. Its calls raise Unreachable if it has died."""

    node: str
    pid: int | None
    reusable: bool
    actor: object
    """The actor's handle. The gateway uses it to stream replies without going through the supervisor."""

    async def run(self, lease: Lease) -> AgentStatus:
        """Load the agent, and return its last status when it has been unloaded."""

    async def join(self, agent_epoch: AgentEpoch) -> AgentStatus:
        """Wait for the end of a run that an earlier supervisor started."""

    async def ping(self) -> None:
        """Return as soon as the worker's event loop answers."""

    def kill(self, why: str = "the supervisor ended it") -> None:
        """Kill the worker. Its calls raise Unreachable with `why` at once, even if the process is frozen."""


class Fleet(Protocol):
    """The nodes of the cluster, and the means to start workers on them."""

    @property
    def autoscaler(self) -> Autoscaler | None:
        """This is None if Shoal runs the cluster itself, so that nothing adds nodes on demand."""

    async def nodes(self) -> list[Node]:
        """Return the usable nodes. Calls to the workers of a lost node raise Unreachable."""

    async def start(self, node: str) -> Worker: ...

    def dedicated(self, node: str, resources: dict[str, float]) -> Worker | None:
        """Return a worker that holds these resources and starts when it is run, or None if the node has gone."""

    async def release(self, node: str) -> None:
        """Report that a draining node has no agents left."""

    async def remove_folders(self, swarms: list[str]) -> None:
        """Delete these swarms' scratch folders and worktrees on every node, including nodes that join later."""

    async def surviving_workers(self, generation: int) -> list[tuple[Worker, AgentEpoch | None]]:
        """Return the workers that earlier supervisors left. From now on they refuse calls from those supervisors."""
