"""Start and stop the daemon from a client."""

from __future__ import annotations

import contextlib
import dataclasses
import fcntl
import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from typing import IO, Any

from shoal.client.output import SilenceWatcher
from shoal.runtime.base import forkserver
from shoal.runtime.config import environment
from shoal.runtime.config.daemon_config import DaemonConfig, Role, save_token
from shoal.runtime.config.home import Home
from shoal.runtime.config.settings import Settings
from shoal.runtime.errors import ShoalError, Unreachable, UsageError, from_wire

USUAL_START_SECONDS = 7.0
START_SECONDS = 120.0
STOP_SECONDS = 200.0
SERVICE_RESTART_SECONDS = 30.0
MAX_LOG_BYTES = 5 * 2**20
_PASSED_ON = ("TZ", "CUDA_VISIBLE_DEVICES")


def running_daemon(home: Home) -> int | None:
    """Return the daemon's process id, or None. A daemon holds its lock until all of its processes have ended."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), home.daemon_lock.open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(lock.read() or 0) or None
    return None


def ensure_daemon(home: Home, settings: Settings, notify: Callable[[str], None]) -> None:
    if home.is_listening():
        return
    if (role := Role.load(home)).kind == "member":
        raise UsageError(
            f"this machine is a member of {role.address}; run commands on the head, or `shoal cluster leave`"
        )
    home.create()
    with home.start_lock.open("w") as lock:
        with SilenceWatcher(lambda: f"waiting for another command to start the daemon; see {home.log}", notify):
            fcntl.flock(lock, fcntl.LOCK_EX)  # bounded, as its holder gives up after START_SECONDS
        _wait_for_service(home, notify)
        if not home.is_listening():
            start_daemon(home, settings, notify)


def _wait_for_service(home: Home, notify: Callable[[str], None]) -> None:
    """Give a service manager time to restart a daemon that has crashed, as ours would lack the service's settings."""
    deadline = time.monotonic() + SERVICE_RESTART_SECONDS
    reason = f"waiting for the service to restart the daemon, for at most {SERVICE_RESTART_SECONDS:.0f} s"
    with SilenceWatcher(lambda: reason, notify):
        while home.service_marker.exists() and not home.is_listening():
            if time.monotonic() > deadline:
                home.service_marker.unlink(missing_ok=True)
            time.sleep(0.05)


def start_daemon(
    home: Home, settings: Settings, notify: Callable[[str], None], *, foreground: bool = False, take_over: bool = False
) -> None:
    """Start the daemon in the home's saved role. With `foreground`, this process becomes the daemon."""
    role = Role.load(home).with_listener(settings)
    if role.kind == "alone" and role.gateway_port:
        save_token(home, may_generate=True)
    store = role.store or settings.store or home.default_store
    forks = settings.templates and forkserver.SUPPORTED and role.kind != "guest"
    max_running = role.max_running or settings.max_running
    config = DaemonConfig(
        str(home.path), store, max_running, forks, settings.idle_exit, role, foreground=foreground, take_over=take_over
    )
    module = "shoal.cluster.worker_node" if role.kind == "member" else "shoal.cluster.daemon"
    variables = _daemon_environment(role, store)
    with contextlib.suppress(OSError):
        if home.log.stat().st_size > MAX_LOG_BYTES:
            home.log.replace(home.log.with_suffix(".log.old"))
    if foreground:
        if role.kind != "member":
            offer_keys = forkserver.python_command("shoal.client.service_keys", os.getpid())
            subprocess.Popen(offer_keys, stdin=subprocess.DEVNULL, process_group=0)
        os.chdir("/")
        os.execve(sys.executable, forkserver.python_command(module, config.as_argument()), variables)
    reader, writer = os.pipe()
    with open(reader, "rb", buffering=0) as status:
        with open(writer, "wb"), home.log.open("ab") as log:
            daemon = subprocess.Popen(
                forkserver.python_command(module, dataclasses.replace(config, status_pipe=writer).as_argument()),
                env=variables,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[writer],
                start_new_session=True,
            )
        try:
            last_status = _read_last_status(status, home, notify)
        except TimeoutError as last_wait:
            daemon.kill()
            raise ShoalError(f"the daemon did not start within {START_SECONDS:.0f} s: it was {last_wait}") from None
    if last_status is None:
        raise Unreachable(f"the daemon died as it started; see {home.log}")
    if error := last_status.get("error"):
        with contextlib.suppress(subprocess.TimeoutExpired):
            daemon.wait(STOP_SECONDS)
        raise from_wire(error)


def _read_last_status(pipe: IO[bytes], home: Home, notify: Callable[[str], None]) -> dict[str, Any] | None:
    """Pass on what a starting daemon says that it waits for. Returns None if it dies. Raises TimeoutError."""
    deadline, waiting_for = time.monotonic() + START_SECONDS, f"waiting for Ray to start; see {home.log}"
    with SilenceWatcher(lambda: waiting_for, notify, quiet_seconds=USUAL_START_SECONDS):
        while (left := deadline - time.monotonic()) > 0 and select.select([pipe], [], [], left)[0]:
            status: dict[str, Any] | None = json.loads(pipe.readline() or "null")
            if status is None or "waiting" not in status:
                return status
            waiting_for = status["waiting"]
    raise TimeoutError(waiting_for)


def _daemon_environment(role: Role, store: str) -> dict[str, str]:
    """The daemon gets no provider's key, and no RAY_ variable that could point it at someone else's Ray cluster."""
    # Below `uv run`, Ray would upload the daemon's directory and start each worker through uv.
    variables = environment.common_variables(os.environ) | {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
    stores = environment.STORE_PREFIXES if role.kind == "member" else [store]  # a member learns its store later
    variables |= environment.variables_for_daemon(os.environ, stores)
    if role.kind != "member":  # only the head exports traces
        variables |= {name: value for name, value in os.environ.items() if name.startswith("OTEL_")}
    rays_own = [name for name in os.environ if name.startswith("RAY_") and role.kind == "guest"]
    return variables | {name: os.environ[name] for name in (*_PASSED_ON, *rays_own) if name in os.environ}


def stop_daemon(home: Home, notify: Callable[[str], None]) -> bool:
    """Returns whether a daemon was running. A member of a cluster has its agents moved first."""
    if (pid := running_daemon(home)) is None:
        return False
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGTERM)
        os.kill(pid, signal.SIGCONT)  # a suspended process would not act on it
    deadline = time.monotonic() + STOP_SECONDS
    with SilenceWatcher(lambda: f"waiting for the daemon (pid {pid}) to unload its agents and stop", notify):
        while running_daemon(home) == pid:
            if time.monotonic() > deadline:
                raise ShoalError(f"the daemon (pid {pid}) has not stopped; see {home.log}")
            time.sleep(0.02)
    return True
