"""The paths and the capacity of the node that this process runs on."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import logging
import math
import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

import proclimits
import psutil

from shoal.runtime.config.home import Home
from shoal.runtime.kernel import open_files
from shoal.runtime.kernel.launch import KernelPaths

VARIABLE = "_SHOAL_NODE"
SLOTS = "shoal_agents"
"""The Ray resource by which a node says how many agents it can run."""
ADMITTED, DRAINED = "admitted", "drained"
AGENT_BYTES = 64 * 2**20
"""The memory to allow for an actor, its kernel and its variables."""
RESERVED_SHARE = 0.1
KERNEL_SHARE = 0.5
"""The share of a node's memory that one kernel may use, unless a setting says otherwise."""
MAX_RUNNING_PER_CORE = 160
"""An agent that waits for its model needs little CPU time, but this many together still need a part of a core."""
FILES_PER_AGENT = 4
"""The raylet keeps three files open for each loaded agent, and the GCS and the supervisor keep two."""
FILES_AT_REST = 50
"""How many files each of Ray's processes has open with no agent loaded."""
SPARE_FILES = 46


@dataclass(frozen=True)
class NodeSetup:
    """The process that starts a node passes this to the node's workers in an environment variable."""

    home: str
    sockets: str
    kernel_forkserver: str | None = None
    """The socket of the fork server that starts kernels."""
    max_running: int | None = None
    pid: int | None = None
    """The id of the process that started Ray on this node, if Shoal started it."""

    def as_environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(dataclasses.asdict(self))}

    @property
    def folder(self) -> Path:
        return Path(self.home)

    @property
    def log(self) -> str:
        return str(Home(self.folder).log)

    @property
    def admission_file(self) -> Path:
        """This file holds ADMITTED, DRAINED, or the reason why the supervisor refuses this node."""
        return Path(self.sockets, "verdict")

    @property
    def leaving_file(self) -> Path:
        """This file exists once the node wants to be drained."""
        return Path(self.sockets, "leaving")

    def kernel_paths_for(self, store_url: str) -> KernelPaths:
        return _kernel_paths(self, store_url)


@functools.cache
def _kernel_paths(node: NodeSetup, store_url: str) -> KernelPaths:
    store = [unquote(urlsplit(store_url).path)] if store_url.startswith("file:") else []
    return KernelPaths(
        Path(node.sockets),
        Path(node.kernel_forkserver) if node.kernel_forkserver else None,
        private=(node.home, str(Home(node.folder).sockets()), *store),
        memory=int(_memory()[0] * KERNEL_SHARE),
    )


@functools.cache
def this_node() -> NodeSetup:
    if VARIABLE in os.environ:
        return NodeSetup(**json.loads(os.environ[VARIABLE]))
    home = Home(Home.find().path / "guest")  # on a node that someone else started
    home.create()
    home.sockets().mkdir(mode=0o700, exist_ok=True)
    return NodeSetup(str(home.path), str(home.sockets()))


def log_to(file: str | None) -> None:
    """Send Shoal's log to a file, or to standard error if `file` is None."""
    handler = logging.FileHandler(file, delay=True, errors="backslashreplace") if file else logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(process)d %(levelname)s %(message)s"))
    logger = logging.getLogger("shoal")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)


def capacity(setup: NodeSetup | None = None) -> tuple[int, int, int]:
    """Return the number of cores, how many agents may run at once by default, and how many more can be loaded."""
    total, free = _memory()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cores = min(cores, math.ceil(proclimits.get_cpu_limit() or cores))
    by_memory = max(1, int(total * (1 - RESERVED_SHARE)) // AGENT_BYTES)
    by_files = agents_within_file_limit()
    room = int(free - total * RESERVED_SHARE) // AGENT_BYTES
    if by_files < by_memory:  # otherwise memory runs out first, and the files need not be counted
        room = min(room, (open_files.limit() - SPARE_FILES - _most_files_open(setup or this_node())) // FILES_PER_AGENT)
    return cores, min(by_memory, by_files, MAX_RUNNING_PER_CORE * cores), room


def agents_within_file_limit() -> int:
    return max(1, (open_files.limit() - FILES_AT_REST - SPARE_FILES) // FILES_PER_AGENT)


def _most_files_open(setup: NodeSetup) -> int:
    """Return the most files open in this process or in one of Ray's. The limit applies to each separately."""
    counts = [psutil.Process().num_fds()]
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(setup.pid).children() if setup.pid else ():
            with contextlib.suppress(psutil.Error):
                counts.append(process.num_fds())
    return max(counts)


def _memory() -> tuple[int, int]:
    """Return the total and the free bytes, within the limit of a container or a service if there is one."""
    machine = psutil.virtual_memory()
    if budget := proclimits.get_memory_budget():
        return budget.limit, min(budget.available + _active_file_cache(), budget.limit, machine.available)
    return machine.total, machine.available


def _active_file_cache() -> int:
    """proclimits counts these bytes as used, but Linux frees them on demand, and agents' files soon fill the limit."""
    with contextlib.suppress(OSError):
        usage = dict(line.split() for line in (_limiting_cgroup() / "memory.stat").read_text().splitlines())
        return int(usage.get("total_active_file", usage.get("active_file", 0)))  # the names in cgroup v1 and v2
    return 0


@functools.cache
def _limiting_cgroup() -> Path:
    return Path(proclimits.describe().memory_limit_level or "")
