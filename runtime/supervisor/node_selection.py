"""Work out which nodes an agent may be loaded on."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable

from shoal.runtime.base.text import format_duration
from shoal.runtime.errors import UsageError
from shoal.runtime.protocol.messages import Profile
from shoal.runtime.supervisor.fleet import Autoscaler, Node, meets_needs
from shoal.runtime.supervisor.placement import NodeLoad, Placement

LIGHT_LOAD_PER_CORE = 2


class NodeSelector:
    """Tracks the load on each node, and matches agents to nodes by workspace, labels and resources."""

    def __init__(self, autoscaler: Autoscaler | None) -> None:
        self.by_id: dict[str, NodeLoad] = {}
        self.timeouts: dict[str, float] = {}
        """How long queued agents wait for a missing node before they fail, by the description of their needs."""
        self._autoscaler = autoscaler
        self._worktrees: dict[str, dict[Placement, None]] = {}
        """The loaded agents that work in each worktree. They must all be on one node."""

    def update(self, nodes: list[Node]) -> None:
        """Take in a new measurement of the nodes, and forget those that have gone."""
        known = self.by_id
        self.by_id = {node.id: known.get(node.id) or NodeLoad(node) for node in nodes}
        for node in nodes:
            self.by_id[node.id].update(node)

    def add(self, placement: Placement) -> None:
        placement.node_load.loaded[placement] = None
        placement.node_load.taken.update(placement.member.profile.resources)
        if owner := placement.member.profile.workspace.owner:
            self._worktrees.setdefault(owner, {})[placement] = None

    def remove(self, placement: Placement) -> None:
        del placement.node_load.loaded[placement]
        placement.node_load.taken.subtract(placement.member.profile.resources)
        if owner := placement.member.profile.workspace.owner:
            del self._worktrees[owner][placement]
            if not self._worktrees[owner]:
                del self._worktrees[owner]

    def for_profile(self, profile: Profile) -> list[NodeLoad]:
        """Return the nodes that suit an agent, whether or not they have room now."""
        node_loads: Iterable[NodeLoad] = self.by_id.values()
        if sharers := self._worktrees.get(profile.workspace.owner or ""):
            node_loads = [next(iter(sharers)).node_load]
        elif _needs_home(profile):
            node_loads = [node_load for node_load in node_loads if node_load.node.is_home]
        if profile.labels or profile.resources:
            node_loads = [node_load for node_load in node_loads if meets_needs(node_load.node, profile)]
        elif not sharers:
            node_loads = [node_load for node_load in node_loads if node_load.node.is_for_any_agent]
        return [node_load for node_load in node_loads if not node_load.node.draining]

    def may_use_any_node(self, profile: Profile) -> bool:
        """Return False if an agent works in a directory that is on one particular node."""
        return not (_needs_home(profile) or profile.workspace.owner in self._worktrees)

    def sort_best_first(self, node_loads: list[NodeLoad]) -> None:
        """Put the emptiest node first, unless there is an autoscaler.

        In that case a light load gathers on the head and the oldest nodes, so that the others become idle.
        """
        node_loads.sort(key=lambda load: len(load.loaded) + load.starting - load.capacity)
        if self._autoscaler:
            order = {id: 0 if load.node.is_home else 1 + n for n, (id, load) in enumerate(self.by_id.items())}
            node_loads.sort(key=lambda load: order[load.node.id] if _is_lightly_loaded(load) else math.inf)

    def check_possible(self, profile: Profile, parent: Placement) -> None:
        """Raise UsageError if no node meets a child's needs and none can be asked for, since it would stay queued."""
        parent_node, parent_resources = parent.node_load, parent.member.profile.resources
        if profile.workspace.mode == "shared" and profile.asks is None and not meets_needs(parent_node.node, profile):
            advice = "a shared child runs where you do, so give it workspace='snapshot' or 'worktree'"
            raise UsageError(f"your node lacks {describe_needs(profile)}; {advice}. {self.describe_nodes()}")
        if profile.workspace.mode == "shared" and any(
            parent_node.node.resources[name] - parent_resources.get(name, 0) < n
            for name, n in profile.resources.items()
        ):
            raise UsageError(
                f"you hold the {describe_needs(profile)} that a shared child would wait for; leave resources out"
            )
        if self._autoscaler and self._autoscaler.can_add(profile.resources, profile.labels):
            return
        nodes = (node_load.node for node_load in self.by_id.values())
        if not any(meets_needs(node, profile) and not node.draining for node in nodes):
            raise UsageError(f"no node has {describe_needs(profile)}. {self.describe_nodes()}")

    def missing_node_reason(self, profile: Profile) -> str | None:
        """Return why no node suits a queued agent, as when its node has left, or None if one does."""
        if (profile.labels or profile.resources) and not self.for_profile(profile):
            timeout = self.timeouts.get(needs := describe_needs(profile))
            bound = f", for at most {format_duration(timeout)}" if timeout else ""
            return f"waiting for a node with {needs}{bound}"
        return None

    def why_queued(self, profile: Profile) -> str | None:
        """Return why an agent is not being loaded, or None if it only waits for an actor to start."""
        node_loads = self.for_profile(profile)
        if error := next((node_load.start_error for node_load in node_loads if node_load.start_error), None):
            return f"waiting for an actor, as the last one did not start: {error}"
        for_room = "waiting for other agents to make room on a node"
        if not (node_loads := [node_load for node_load in node_loads if node_load.has_free(profile.resources)]):
            return for_room
        if not any(node_load.may_run for node_load in node_loads):
            return f"{for_room}, which runs at most max_running agents"
        if not any(node_load.room or not node_load.running for node_load in node_loads):
            return f"{for_room}, whose memory is full"
        return None

    def describe_nodes(self) -> str:
        most: Counter[str] = Counter()
        labels: set[str] = set()
        for node_load in self.by_id.values():
            most |= Counter(node_load.node.resources)
            labels |= {f"{name}={value}" for name, value in node_load.node.labels.items()}
        return f"The most that one node has is {dict(most)}, and the labels are {sorted(labels)[:30]}"


def _is_lightly_loaded(node_load: NodeLoad) -> bool:
    return len(node_load.running) < LIGHT_LOAD_PER_CORE * node_load.node.cores


def _needs_home(profile: Profile) -> bool:
    return profile.asks is None and profile.workspace.tree is None


def describe_needs(profile: Profile) -> str:
    wanted = {"resources": profile.resources, "labels": profile.labels}
    return " and ".join(f"{kind} {demand}" for kind, demand in wanted.items() if demand)
