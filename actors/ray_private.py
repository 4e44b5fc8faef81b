"""What the supervisor must know about a Ray cluster, and can only get from Ray's private API."""

from __future__ import annotations

from ray._private import state
from ray.autoscaler.v2 import utils


def drain_deadlines() -> dict[str, float | None]:
    """Return the nodes that Ray is draining. Each has the time at which it will be ended, if that is known."""
    return {id: milliseconds / 1000 or None for id, milliseconds in state.state.get_draining_nodes().items()}


def count_nodes_with_free(resource: str, amount: float) -> int:
    free = state.available_resources_per_node()  # type: ignore[no-untyped-call]
    return sum(resources.get(resource, 0) >= amount for resources in free.values())


def autoscaler_reads_labels() -> bool:
    """Version 2 of Ray's autoscaler reads a request's label selector, and version 1 ignores it."""
    return utils.is_autoscaler_v2()
