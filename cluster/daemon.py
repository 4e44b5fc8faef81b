"""The daemon's process: it starts a node, serves the gateway, and starts afresh if Ray dies under it."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import fcntl
import json
import logging
import os
import pickle
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from shoal.actors.node import log_to
from shoal.cluster.local_node import LocalNode
from shoal.runtime import templates
from shoal.runtime.errors import ShoalError, describe, to_wire
from shoal.runtime.home import Home
from shoal.runtime.kernel import processes
from shoal.runtime.tasks import first_of

if TYPE_CHECKING:
    from shoal.runtime.contracts import Mandate

logger = logging.getLogger("shoal.daemon")

LOCK_SECONDS = 30.0
TEND_SECONDS = 0.1
UNLOAD_SECONDS = 10.0
MAX_FAILED_STARTS = 10
_RELAY = "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read())"


@dataclass(frozen=True)
class Orders:
    """From the command that starts the daemon, or from the daemon's own earlier life."""

    home: str
    store: str
    max_running: int | None
    forks: bool
    status_pipe: int | None = None
    lock: int | None = None
    mandate_pipe: int | None = None
    failed_starts: int = 0


class Daemon:
    def __init__(self, orders: Orders) -> None:
        self._orders = orders
        self._home = Home(Path(orders.home))
        self._status_pipe = orders.status_pipe
        self._lock = orders.lock
        self._node: LocalNode | None = None
        self._failed_starts = orders.failed_starts
        self._ending = threading.RLock()
        self._mandate: Mandate | None = None
        self._inherited = b""
        if orders.mandate_pipe is not None:
            with open(orders.mandate_pipe, "rb") as pipe:
                self._inherited = pipe.read()

    def run(self) -> NoReturn:
        log_to(str(self._home.log))
        processes.adopt_orphans()
        try:
            self._take_lock()
            self._node = LocalNode(self._home, self._orders.max_running, self._orders.forks)
            threading.Thread(target=self._tend, args=(self._node,), daemon=True).start()
            asyncio.run(self._serve(self._node))
        except Exception as error:
            time.sleep(2 * TEND_SECONDS)  # if Ray's death was the cause, the other thread starts afresh
            self._fail(error)
        self._exit()

    def _take_lock(self) -> None:
        lock = self._lock or os.open(self._home.daemon_lock, os.O_CREAT | os.O_RDWR, 0o600)
        os.set_inheritable(lock, False)
        deadline = time.monotonic() + LOCK_SECONDS
        while self._lock is None:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._lock = lock
            except BlockingIOError:  # the last daemon is on its way out, or starting afresh
                with socket.socket(socket.AF_UNIX) as probe:
                    if probe.connect_ex(str(self._home.socket)) == 0:
                        self._tell_starter({})
                        os._exit(0)
                if time.monotonic() > deadline:
                    pid = self._home.daemon_lock.read_text().strip()
                    raise ShoalError(
                        f"a daemon (pid {pid}) holds {self._home.path} but does not answer; end it"
                    ) from None
                time.sleep(0.05)
        os.ftruncate(lock, 0)
        os.pwrite(lock, str(os.getpid()).encode(), 0)

    async def _serve(self, node: LocalNode) -> None:
        # Imported only now, while the templates do their own imports.
        from shoal.runtime.storage.store import prepare_store

        orders = self._orders
        store = await prepare_store(orders.store)
        node.start_ray()
        from aiohttp import web

        from shoal.cluster.gateway import Gateway
        from shoal.cluster.steward import Steward
        from shoal.runtime.contracts import Mandate

        loop = asyncio.get_running_loop()
        where = f"{self._home.path} on {socket.gethostname()}"
        mandate = self._mandate = (
            pickle.loads(self._inherited) if self._inherited else Mandate(secrets.token_hex(8), where)
        )
        steward = Steward(orders.store, mandate)
        closing: asyncio.Future[str] = loop.create_future()

        def close(reason: str) -> None:
            if not closing.done():
                closing.set_result(reason)

        for signum in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(signum, close, "the daemon was told to stop")
        stewarding = asyncio.create_task(steward.run())
        stewarding.add_done_callback(lambda _: steward.started.notify())
        await steward.started.until(lambda: steward.supervisor_pid or stewarding.done())
        if stewarding.done():
            stewarding.result()

        gateway = Gateway(self._home, orders.store, orders.max_running, node.forks, store, steward, closing)
        runner = web.AppRunner(gateway.application(), access_log=None, shutdown_timeout=1)
        await runner.setup()
        await web.SockSite(runner, self._listen(), backlog=1024).start()
        logger.info("started, on the store %s", orders.store)
        self._tell_starter({})

        self._failed_starts = 0
        await first_of(closing, stewarding)
        if stewarding.done():
            close(describe(stewarding.exception() or RuntimeError("the steward ended")))
        logger.info("stopping: %s", closing.result())
        self._ending.acquire()
        await runner.cleanup()
        if not stewarding.done():
            with contextlib.suppress(TimeoutError, ShoalError):
                await asyncio.wait_for(steward.users.unload_all(), UNLOAD_SECONDS)
        self._exit()

    def _listen(self) -> socket.socket:
        listener = socket.socket(socket.AF_UNIX)
        self._home.socket.unlink(missing_ok=True)
        listener.bind(str(self._home.socket))
        self._home.socket.chmod(0o600)  # before it listens, so that nobody else can ever connect
        return listener

    def _tend(self, node: LocalNode) -> None:
        """In a thread, since the main one may be stuck in a call to a Ray that has died."""
        while True:
            time.sleep(TEND_SECONDS)
            with self._ending:
                if not node.tend():
                    logger.warning("one of Ray's processes died; starting afresh")
                    self._start_afresh(node)

    def _start_afresh(self, node: LocalNode) -> NoReturn:
        """A Ray driver cannot outlive its cluster. The keys go through a pipe, so that they never touch a disk."""
        if self._failed_starts >= MAX_FAILED_STARTS:
            self._fail(ShoalError(f"Ray keeps dying as it starts; see {self._home.log}"))
        node.stop()
        relay = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _RELAY], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert relay.stdin is not None and relay.stdout is not None
        with relay.stdin:
            relay.stdin.write(self._inherited if self._mandate is None else pickle.dumps(self._mandate))
        orders = dataclasses.replace(
            self._orders,
            status_pipe=self._status_pipe,
            lock=self._lock,
            mandate_pipe=relay.stdout.fileno(),
            failed_starts=self._failed_starts + 1,
        )
        for name in os.listdir("/dev/fd"):  # Ray's own are not marked to close
            with contextlib.suppress(OSError):
                os.set_inheritable(
                    int(name), int(name) in (0, 1, 2, orders.status_pipe, orders.lock, orders.mandate_pipe)
                )
        command = templates.python_command("shoal.cluster.daemon", json.dumps(dataclasses.asdict(orders)))
        os.execv(command[0], command)

    def _fail(self, error: Exception) -> NoReturn:
        logger.error("%s", describe(error), exc_info=None if isinstance(error, ShoalError) else error)
        self._tell_starter({"error": to_wire(error)})
        self._exit()

    def _tell_starter(self, status: dict[str, object]) -> None:
        if self._status_pipe is not None:
            with contextlib.suppress(OSError), open(self._status_pipe, "w") as pipe:
                json.dump(status, pipe)
            self._status_pipe = None

    def _exit(self) -> NoReturn:
        self._ending.acquire()
        if self._node:
            self._home.socket.unlink(missing_ok=True)
            self._node.stop()
            with contextlib.suppress(OSError):
                self._home.sockets().rmdir()
        os._exit(0)  # Ray's exit hooks would wait for the cluster that has just been ended


if __name__ == "__main__":
    Daemon(Orders(**json.loads(sys.argv[1]))).run()
