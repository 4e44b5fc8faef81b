"""The processes that make this machine a node: two templates, and Ray."""

from __future__ import annotations

import logging
import os
import secrets
import shutil
import socket
import subprocess
from pathlib import Path

from shoal.actors.node import NodeSetup
from shoal.runtime import templates
from shoal.runtime.home import Home
from shoal.runtime.kernel import processes
from shoal.runtime.kernel.launch import KEEPER_MODULE

LOOPBACK = "127.0.0.1"
NAMESPACE = "shoal"


class Template:
    """Its socket listens before it starts and while it restarts, so a caller only ever waits."""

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
        command = templates.python_command(self._module, "template", descriptor)
        return subprocess.Popen(command, env=self._environment, stdin=subprocess.PIPE, pass_fds=[descriptor], cwd="/")

    def keep_alive(self) -> None:
        if self._process.poll() is not None:
            self._process = self._start()


class LocalNode:
    def __init__(self, home: Home, max_running: int | None, forks: bool) -> None:
        """Starts the templates, which import while Ray starts."""
        home.sockets().mkdir(mode=0o700, exist_ok=True)
        self._folder = home.sockets() / "node"
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir()
        self._ray: list[subprocess.Popen[bytes]] = []
        self.forks = forks
        kernels = self._folder / "kernels.sock"
        setup = NodeSetup(
            str(self._folder), str(home.scratch), str(home.log), str(kernels) if forks else None, max_running
        )
        self._templates = [Template(kernels, KEEPER_MODULE, templates.bare_environment())] if forks else []
        # Ray reads these as it is imported.
        os.environ.update(
            setup.as_environment(),
            RAY_AUTH_MODE="token",
            RAY_AUTH_TOKEN=secrets.token_hex(32),
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # or Ray swaps loopback for the outside address
            RAY_USAGE_STATS_ENABLED="0",
        )
        if forks:
            self._templates.append(
                Template(self._folder / "workers.sock", "shoal.cluster.worker_template", dict(os.environ))
            )

    def start_ray(self) -> None:
        import ray

        from shoal.cluster import ray_private

        address = ray_private.start_head(
            LOOPBACK, self._folder, self._templates[-1].path if self.forks else None, self._ray
        )
        ray.init(
            address,
            namespace=NAMESPACE,
            log_to_driver=False,
            logging_level=logging.ERROR,
            _node_ip_address=LOOPBACK,
            _temp_dir=str(self._folder),
        )

    def tend(self) -> bool:
        """Restart a template that has died. Returns whether Ray is still whole."""
        processes.reap()  # orphans end up beneath this process
        for template in self._templates:
            template.keep_alive()
        return all(process.poll() is None for process in self._ray)

    def stop(self) -> None:
        processes.end_descendants()
        shutil.rmtree(self._folder, ignore_errors=True)
