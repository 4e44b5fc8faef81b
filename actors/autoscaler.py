"""Ask Ray's autoscaler for nodes, by creating placement groups that the present nodes cannot hold.

Nothing runs in these groups, and each is removed when a node that could hold it joins. `request_resources` would be
simpler, but a cluster has only one such request, which other jobs use too.

The autoscaler adds all the nodes that a group needs, or none. So Shoal asks for N nodes with groups of 1, 2, 4 ... N
bundles, each bundle on a different node. The bundles are so small that the groups can share those nodes, and the
largest group that fits within the cluster's maximum decides how many are added.
"""

from __future__ import annotations

import asyncio
import logging
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, replace

import ray
from ray.util.placement_group import PlacementGroup, validate_placement_group

from shoal.actors import node, ray_private
from shoal.actors.node_registry import INTERNAL_RESOURCES, NODE_ID_LABEL, NodeRegistry
from shoal.runtime.supervisor.fleet import Demand, meets_needs

logger = logging.getLogger(__name__)

UPDATE_SECONDS = 0.5
MAX_NEW_NODES = 64
MAX_RESOURCE_GROUPS = 100
"""These limit what is asked for at once, for one kind of node. More is asked for as the nodes join."""
SMALL_AMOUNT = 0.001
_NAME_PREFIX = "shoal-demand:"


@dataclass(frozen=True)
class _Group:
    """A placement group of `size` equal bundles, each of which needs a node to itself."""

    bundle: tuple[tuple[str, float], ...]
    selector: tuple[tuple[str, str], ...]
    size: int = 1
    agent: int | None = None
    """If the bundle holds one agent's resources, this number distinguishes the group from those of other agents."""


class RayAutoscaler:
    def __init__(self, registry: NodeRegistry, daemon: str) -> None:
        self._registry = registry
        self._name_prefix = f"{_NAME_PREFIX}{daemon}:"
        self._reads_labels = ray_private.autoscaler_reads_labels()
        self._wanted: set[_Group] = set()
        self._created: dict[_Group, PlacementGroup] = {}
        self._has_removed_old_groups = False
        self._updating = asyncio.create_task(self._keep_updating())

    def can_add(self, resources: dict[str, float], labels: dict[str, str]) -> bool:
        if labels and not self._reads_labels:
            return False
        if any(name.startswith(INTERNAL_RESOURCES) or amount < SMALL_AMOUNT for name, amount in resources.items()):
            return False
        try:
            validate_placement_group([resources or {"CPU": 1}], bundle_label_selector=[_selector(labels)])
        except ValueError:
            return False
        return NODE_ID_LABEL not in labels

    def request(self, demands: list[Demand]) -> None:
        self._wanted = {group for demand in demands for group in self._groups_for(demand)}

    def _groups_for(self, demand: Demand) -> Iterator[_Group]:
        # CPUs stand for any node. A pool that is chosen by its labels need not declare `shoal_agents`.
        any_node = node.SLOTS if self._registry.has_declared_slots and not demand.labels else "CPU"
        bundle = demand.resources or {any_node: SMALL_AMOUNT}
        needs = replace(demand, resources=bundle)
        present = [record for record in self._registry.records.values() if meets_needs(record, needs)]
        # A refused node counts as supplied, or a pool whose image lacks Shoal would grow to its maximum.
        supplied = [record for record in present if record.state in ("joining", "refused")]
        selector = _selector(demand.labels)
        if present:
            selector[NODE_ID_LABEL] = f"!in({','.join(sorted(record.id for record in present))})"
        shape = tuple(sorted(bundle.items())), tuple(sorted(selector.items()))
        if demand.resources:
            room = sum(min(int(record.resources[name] / n) for name, n in bundle.items()) for record in supplied)
            yield from (_Group(*shape, agent=n) for n in range(min(demand.count - room, MAX_RESOURCE_GROUPS)))
        elif (nodes := min(demand.count - len(supplied), MAX_NEW_NODES)) > 0:
            yield from (_Group(*shape, size=min(2**power, nodes)) for power in range(nodes.bit_length() + 1))

    async def _keep_updating(self) -> None:
        while True:
            try:
                await asyncio.to_thread(self._update, self._wanted)
            except (ray.exceptions.RayError, ValueError) as error:
                logger.warning("could not tell the autoscaler which nodes are needed: %s", error)
            await asyncio.sleep(UPDATE_SECONDS)

    def _update(self, wanted: set[_Group]) -> None:
        if not self._has_removed_old_groups:
            self._remove_old_groups()
            self._has_removed_old_groups = True
        if not self._reads_labels:
            wanted = {_counting_present_nodes(group) for group in wanted}
        for group in self._created.keys() - wanted:
            ray.util.remove_placement_group(self._created[group])
            del self._created[group]
        for group in wanted - self._created.keys():
            self._created[group] = ray.util.placement_group(
                [dict(group.bundle)] * group.size,
                "STRICT_SPREAD",
                self._name_prefix + secrets.token_hex(6),
                bundle_label_selector=[dict(group.selector)] * group.size,
            )

    def _remove_old_groups(self) -> None:
        """Ray removes a daemon's groups when the daemon dies, but not when only its supervisor does."""
        for found in ray.util.placement_group_table().values():
            if found["name"].startswith(self._name_prefix) and found["state"] != "REMOVED":
                ray.util.remove_placement_group(ray.util.get_placement_group(found["name"]))


def _selector(labels: dict[str, str]) -> dict[str, str]:
    return {name: f"in({value})" for name, value in labels.items()}  # a bare value that starts with ! would be negated


def _counting_present_nodes(group: _Group) -> _Group:
    """An autoscaler that ignores the selector puts a bundle on each present node that has room, so add that many."""
    if group.agent is not None:  # other agents hold the present nodes' resources
        return group
    ((resource, amount),) = group.bundle
    return _Group(group.bundle, (), group.size + ray_private.count_nodes_with_free(resource, amount))
