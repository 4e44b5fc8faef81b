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
import sys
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
TEND_SECONDS = 0.2
UNLOAD_SECONDS = 10.0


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


class Daemon:
    def __init__(self, orders: Orders) -> None:
        self._orders = orders
        self._home = Home(Path(orders.home))
        self._status_pipe = orders.status_pipe
        self._lock = orders.lock
        self._node: LocalNode | None = None

    def run(self) -> NoReturn:
        log_to(str(self._home.log))
        processes.adopt_orphans()
        try:
            self._take_lock()
            self._node = LocalNode(self._home, self._orders.max_running, self._orders.forks)
            asyncio.run(self._serve(self._node))
        except Exception as error:
            logger.error("%s", describe(error), exc_info=not isinstance(error, ShoalError))
            self._tell_starter({"error": to_wire(error)})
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

        loop = asyncio.get_running_loop()
        steward = Steward(orders.store, self._mandate())
        closing: asyncio.Future[str] = loop.create_future()

        def close(reason: str) -> None:
            if not closing.done():
                closing.set_result(reason)

        for signum in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(signum, close, "the daemon was told to stop")
        stewarding = asyncio.create_task(steward.run())
        stewarding.add_done_callback(lambda _: steward.started.notify())
        tending = asyncio.create_task(self._tend(node, steward.mandate))
        await steward.started.until(lambda: steward.supervisor_pid or stewarding.done())
        if stewarding.done():
            stewarding.result()

        gateway = Gateway(self._home, orders.store, orders.max_running, node.forks, store, steward, closing)
        runner = web.AppRunner(gateway.application(), access_log=None, shutdown_timeout=1)
        await runner.setup()
        await web.SockSite(runner, self._listen(), backlog=1024).start()
        logger.info("started, on the store %s", orders.store)
        self._tell_starter({})

        await first_of(closing, stewarding, tending)
        for task in (stewarding, tending):
            if task.done():
                close(describe(task.exception() or RuntimeError("a task ended")))
        logger.info("stopping: %s", closing.result())
        tending.cancel()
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

    def _mandate(self) -> Mandate:
        from shoal.runtime.contracts import Mandate

        if self._orders.mandate_pipe is None:
            return Mandate(secrets.token_hex(8), f"{self._home.path} on {socket.gethostname()}")
        with open(self._orders.mandate_pipe, "rb") as pipe:
            mandate: Mandate = pickle.load(pipe)
        return mandate

    async def _tend(self, node: LocalNode, mandate: Mandate) -> None:
        while node.tend():
            await asyncio.sleep(TEND_SECONDS)
        logger.warning("one of Ray's processes died; starting afresh")
        self._start_afresh(node, mandate)

    def _start_afresh(self, node: LocalNode, mandate: Mandate) -> NoReturn:
        """A Ray driver cannot outlive its cluster. The keys go through a pipe, so that they never touch a disk."""
        node.stop()
        reader, writer = os.pipe()
        data = pickle.dumps(mandate)
        if os.fork() == 0:
            os.close(reader)
            templates.run_and_exit(lambda: open(writer, "wb", buffering=0).write(data))  # noqa: SIM115
        os.close(writer)
        kept = [number for number in (reader, self._lock, self._status_pipe) if number is not None]
        for name in os.listdir("/dev/fd"):  # Ray's own are not marked to close
            with contextlib.suppress(OSError):
                os.set_inheritable(int(name), int(name) in (0, 1, 2, *kept))
        orders = dataclasses.replace(self._orders, status_pipe=self._status_pipe, lock=self._lock, mandate_pipe=reader)
        command = templates.python_command("shoal.cluster.daemon", json.dumps(dataclasses.asdict(orders)))
        os.execv(command[0], command)

    def _tell_starter(self, status: dict[str, object]) -> None:
        if self._status_pipe is not None:
            with contextlib.suppress(OSError), open(self._status_pipe, "w") as pipe:
                json.dump(status, pipe)
            self._status_pipe = None

    def _exit(self) -> NoReturn:
        if self._node:
            self._home.socket.unlink(missing_ok=True)
            self._node.stop()
            with contextlib.suppress(OSError):
                self._home.sockets().rmdir()
        os._exit(0)  # Ray's exit hooks would wait for the cluster that has just been ended


if __name__ == "__main__":
    Daemon(Orders(**json.loads(sys.argv[1]))).run()
