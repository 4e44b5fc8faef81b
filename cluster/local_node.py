"""Start the processes that make this machine a node: Ray, and the fork servers for workers and kernels."""

from __future__ import annotations

import dataclasses
import fcntl
import logging
import os
import secrets
import shutil
import socket
import subprocess
from pathlib import Path

from shoal.actors.node import SLOTS, NodeSetup, agents_within_file_limit, capacity
from shoal.runtime.base import forkserver
from shoal.runtime.base.text import one_line, pluralize
from shoal.runtime.config.daemon_config import LOOPBACK, DaemonConfig
from shoal.runtime.config.home import Home
from shoal.runtime.errors import UsageError
from shoal.runtime.kernel import open_files, processes
from shoal.runtime.kernel.interface import ENTRY_MODULE

logger = logging.getLogger("shoal.daemon")


class ForkServer:
    """A fork server's process. Its socket listens even while it starts or restarts, so callers wait, not fail."""

    def __init__(self, path: Path, module: str, environment: dict[str, str]) -> None:
        self.path = path
        self._module = module
        self._environment = environment
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(path))
        self._listener.listen(1024)
        self._process = self._start()

    def _start(self) -> subprocess.Popen[bytes]:
        descriptor = self._listener.fileno()
        command = forkserver.python_command(self._module, "forkserver", descriptor)
        # In a process group of its own, its children outlive a Ctrl+C for long enough to save their agents.
        return subprocess.Popen(
            command, env=self._environment, stdin=subprocess.PIPE, pass_fds=[descriptor], cwd="/", process_group=0
        )

    def keep_alive(self) -> None:
        if self._process.poll() is not None:
            self._process = self._start()


class LocalNode:
    def __init__(self, home: Home, config: DaemonConfig) -> None:
        """Start the fork servers first, so that they do their imports while Ray starts."""
        open_files.raise_limit()
        home.sockets().mkdir(mode=0o700, exist_ok=True)
        # systemd deletes old files in /tmp, except in a folder that is locked. The lock lasts as long as this process.
        fcntl.flock(os.open(home.sockets(), os.O_RDONLY), fcntl.LOCK_SH)
        self._folder = home.sockets() / "node"
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir()
        self._home = home
        self._role = role = config.role
        self._ray: list[subprocess.Popen[bytes]] = []
        self._forkservers: list[ForkServer] = []
        kernels = self._folder / "kernels.sock"
        self.setup = NodeSetup(
            str(home.path), str(self._folder), str(kernels) if config.forks else None, config.max_running, os.getpid()
        )
        if role.kind == "guest":
            return
        self._cap_to_file_limit()
        # Ray reads these as it is imported.
        os.environ.update(
            self.setup.as_environment(),
            RAY_AUTH_MODE="token",
            RAY_AUTH_TOKEN=secrets.token_hex(32) if role.kind == "alone" else home.token.read_text(),
            RAY_USAGE_STATS_ENABLED="0",
            # With 1, Ray replaces the loopback address by the machine's outside address.
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=str(int(role.host != LOOPBACK)),
        )
        if config.forks:
            self._forkservers = [
                ForkServer(self._folder / "workers.sock", "shoal.cluster.worker_forkserver", dict(os.environ)),
                ForkServer(kernels, ENTRY_MODULE, forkserver.minimal_environment()),
            ]

    def _cap_to_file_limit(self) -> None:
        """Ray's processes die when they run out of files, so agents beyond the limit have to queue."""
        most = agents_within_file_limit()
        if most <= (self.setup.max_running or capacity(self.setup)[1]):
            self.setup = dataclasses.replace(self.setup, max_running=most)
            logger.warning(
                "the limit of %d open files cannot be raised, so this node runs at most %s at once and the rest queue; "
                "raise the hard limit (ulimit -Hn) to run more",
                open_files.limit(),
                pluralize(most, "agent"),
            )

    def start_ray(self) -> str:
        """Returns the cluster's address."""
        if self._role.kind == "guest":
            return self._role.address
        from shoal.cluster import ray_private

        slots = {SLOTS: float(self.setup.max_running or capacity(self.setup)[1])}
        role = dataclasses.replace(self._role, resources=slots | self._role.resources)
        return ray_private.start_node(
            role, self._folder, self._forkservers[0].path if self._forkservers else None, self._ray
        )

    def connect(self, address: str) -> None:
        import ray

        from shoal.cluster import ray_private

        ray_private.skip_unused_serializers()
        own = {} if self._role.kind == "guest" else ray_private.own_node(self._role.host, self._folder)
        try:
            if self._role.kind == "guest":
                host, _, port = address.rpartition(":")
                socket.create_connection((host, int(port)), timeout=5).close()  # Ray would try for minutes
            # A namespace for each home, so that several can share a cluster.
            ray.init(
                address, namespace=self._home.sockets().name, log_to_driver=False, logging_level=logging.ERROR, **own
            )
        except (OSError, RuntimeError) as error:
            fix = "run this on one of its machines, with its Ray and Python versions and its RAY_AUTH_TOKEN"
            raise UsageError(f"cannot use the Ray cluster at {address} ({one_line(str(error))}); {fix}") from None

    def check_processes(self) -> bool:
        """Restart any fork server that has died. Returns whether all of Ray's processes are still running."""
        processes.reap()  # orphans end up beneath this process
        for server in self._forkservers:
            server.keep_alive()
        return all(process.poll() is None for process in self._ray)

    def stop(self) -> None:
        processes.end_descendants()
        shutil.rmtree(self._folder, ignore_errors=True)
