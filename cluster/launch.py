"""Starting the daemon from a command."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import select
import socket
import subprocess
import time

from shoal.runtime import environment, templates
from shoal.runtime.errors import ShoalError, Unreachable, from_wire
from shoal.runtime.home import Home
from shoal.runtime.settings import Settings

START_SECONDS = 120.0
STOP_SECONDS = 40.0
MAX_LOG_BYTES = 5 * 2**20
_PASSED_ON = ("TMPDIR", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR", "CUDA_VISIBLE_DEVICES")


def is_listening(home: Home) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(home.socket)) == 0


def ensure_daemon(home: Home, settings: Settings) -> None:
    if is_listening(home):
        return
    home.create()
    with home.start_lock.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # bounded, as its holder gives up after START_SECONDS
        if not is_listening(home):
            _start(home, settings)


def _start(home: Home, settings: Settings) -> None:
    store = settings.store or home.default_store
    # Only what it needs: no provider's key, and no RAY_ variable that could point it at someone else's Ray.
    variables = templates.bare_environment() | environment.store_variables(os.environ, store)
    variables |= {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    with contextlib.suppress(OSError):
        if home.log.stat().st_size > MAX_LOG_BYTES:
            home.log.replace(home.log.with_suffix(".log.old"))
    reader, writer = os.pipe()
    forks = settings.templates and templates.SUPPORTED
    orders = {"home": str(home.path), "store": store, "max_running": settings.max_running, "forks": forks}
    with open(reader, "rb") as status:
        with open(writer, "wb"), home.log.open("ab") as log:
            daemon = subprocess.Popen(
                templates.python_command("shoal.cluster.daemon", json.dumps(orders | {"status_pipe": writer})),
                env=variables,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[writer],
                start_new_session=True,
            )
        if not select.select([status], [], [], START_SECONDS)[0]:
            daemon.kill()
            raise ShoalError(f"the daemon did not start within {START_SECONDS:.0f} s; see {home.log}")
        said = status.read1()
    if not said:
        raise Unreachable(f"the daemon died as it started; see {home.log}")
    if error := json.loads(said).get("error"):
        raise from_wire(error)


def wait_until_gone(home: Home) -> None:
    """The daemon holds its lock until it has ended every process that it started."""
    deadline = time.monotonic() + STOP_SECONDS
    with contextlib.suppress(FileNotFoundError), home.daemon_lock.open() as lock:
        holder = lock.read()
        while home.daemon_lock.read_text() == holder:  # or another command has started the next
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise ShoalError(f"the daemon (pid {holder}) has not stopped; see {home.log}")
            time.sleep(0.02)
