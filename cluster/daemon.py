"""The daemon: it starts a node, keeps a supervisor on it and serves the gateway."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import pickle
import secrets
import signal
import socket
import sys
from typing import TYPE_CHECKING

from shoal.cluster.local_node import LocalNode
from shoal.cluster.orders import LOOPBACK, Orders
from shoal.cluster.service import Service
from shoal.runtime.errors import ShoalError, UsageError, describe
from shoal.runtime.tasks import first_of

if TYPE_CHECKING:
    from aiohttp import web

    from shoal.cluster.gateway import Gateway
    from shoal.runtime.contracts import Mandate

logger = logging.getLogger("shoal.daemon")

UNLOAD_SECONDS = 10.0
SHUT_DOWN = "the daemon was shut down; unfinished work goes on with the next shoal command"


class Daemon(Service):
    module = "shoal.cluster.daemon"
    max_failed_starts = 10
    _mandate: Mandate | None = None

    def serve(self, node: LocalNode) -> None:
        asyncio.run(self._serve(node))

    def bequest(self) -> bytes:
        return self.inherited if self._mandate is None else pickle.dumps(self._mandate)

    async def _serve(self, node: LocalNode) -> None:
        # Imported only now, while the templates do their own imports.
        from shoal.runtime.storage.store import prepare_store

        orders = self.orders
        remote_door = self._listen_on_loopback() if orders.role.gateway_port else None
        store = await prepare_store(orders.store)
        node.connect(node.start_ray())
        from shoal.cluster.gateway import Gateway
        from shoal.cluster.steward import Steward
        from shoal.runtime.contracts import Mandate

        where, is_alone = f"{self.home.path} on {socket.gethostname()}", orders.role.kind == "alone"
        new = Mandate(
            secrets.token_hex(8),
            where,
            has_other_nodes=not is_alone,
            max_running=orders.max_running if orders.role.kind == "guest" else None,
        )
        self._mandate = pickle.loads(self.inherited) if self.inherited else new
        steward = Steward(orders.store, self._mandate)
        gateway = Gateway(self.home, orders, store, steward)
        for signum in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signum, gateway.close, SHUT_DOWN)
        stewarding = asyncio.create_task(steward.run())
        stewarding.add_done_callback(lambda _: steward.started.notify())
        await steward.started.until(lambda: steward.supervisor_pid or stewarding.done())
        if stewarding.done():
            stewarding.result()

        doors = [await _open(gateway, self._listen(), None)]
        if remote_door:
            doors.append(await _open(gateway, remote_door, self.home.token.read_text()))
        logger.info("started, on the store %s", orders.store)
        self.tell_starter({})
        self.failed_starts = 0

        idling = asyncio.create_task(gateway.close_when_idle(orders.idle_exit)) if is_alone else None
        await first_of(gateway.closing, stewarding)
        if idling:
            idling.cancel()
        if stewarding.done():
            gateway.close(describe(stewarding.exception() or RuntimeError("the steward ended")))
        logger.info("stopping: %s", gateway.closing.result())
        self.ending.acquire()
        for door in doors:
            await door.cleanup()
        if not stewarding.done():
            with contextlib.suppress(TimeoutError, ShoalError):
                await asyncio.wait_for(steward.users.unload_all(), UNLOAD_SECONDS)
        if orders.role.kind == "guest":
            steward.disband()
        self.exit(0)

    def _listen(self) -> socket.socket:
        listener = socket.socket(socket.AF_UNIX)
        self.home.socket.unlink(missing_ok=True)
        listener.bind(str(self.home.socket))
        self.home.socket.chmod(0o600)  # before it listens, so that nobody else can ever connect
        return listener

    def _listen_on_loopback(self) -> socket.socket:
        port = self.orders.role.gateway_port
        try:
            return socket.create_server((LOOPBACK, port))
        except OSError as error:
            raise UsageError(
                f"cannot listen on port {port} ({error.strerror}); choose another --gateway-port"
            ) from None


async def _open(gateway: Gateway, listener: socket.socket, token: str | None) -> web.AppRunner:
    from aiohttp import web

    runner = web.AppRunner(gateway.application(token), access_log=None, shutdown_timeout=1)
    await runner.setup()
    await web.SockSite(runner, listener, backlog=1024).start()
    return runner


if __name__ == "__main__":
    Daemon(Orders.from_argument(sys.argv[1])).run()
