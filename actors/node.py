"""What a process on a node knows of that node."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path

import psutil

from shoal.runtime.kernel.launch import KernelPlaces
from shoal.runtime.swarm.fleet import Node

VARIABLE = "_SHOAL_NODE"
AGENT_BYTES = 100 * 2**20
"""An actor, its kernel and some room for its variables."""
RESERVED_SHARE = 0.1
MAX_RUNNING_PER_CORE = 48


@dataclass(frozen=True)
class NodeSetup:
    """Whoever starts a node leaves this in the environment of its workers."""

    sockets: str
    scratch: str
    log: str
    kernel_template: str | None
    max_running: int | None

    def as_environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(dataclasses.asdict(self))}

    @property
    def kernel_places(self) -> KernelPlaces:
        template = Path(self.kernel_template) if self.kernel_template else None
        return KernelPlaces(Path(self.sockets), Path(self.scratch), template)


@functools.cache
def this_node() -> NodeSetup:
    return NodeSetup(**json.loads(os.environ[VARIABLE]))


def log_to(file: str) -> None:
    handler = logging.FileHandler(file, delay=True, errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(process)d %(levelname)s %(message)s"))
    logger = logging.getLogger("shoal")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)


def measure(node_id: str) -> Node:
    total, free = _memory()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    by_memory = max(1, int(total * (1 - RESERVED_SHARE)) // AGENT_BYTES)
    return Node(
        id=node_id,
        cores=cores,
        max_running=this_node().max_running or min(by_memory, MAX_RUNNING_PER_CORE * cores),
        room=int(free - total * RESERVED_SHARE) // AGENT_BYTES,
    )


def _memory() -> tuple[int, int]:
    """Total and free bytes, within a container's limit if there is one."""
    machine = psutil.virtual_memory()
    with contextlib.suppress(OSError, ValueError, KeyError):
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        usage = dict(line.split() for line in Path("/sys/fs/cgroup/memory.stat").read_text().splitlines())
        return min(limit, machine.total), min(limit - int(usage["anon"]) - int(usage["shmem"]), machine.available)
    return machine.total, machine.available
