"""The daemon starts a node, keeps a supervisor running on it, and serves the gateway."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import pickle
import secrets
import socket
import ssl
import sys
from typing import TYPE_CHECKING, NoReturn

from shoal.cluster.local_node import LocalNode
from shoal.cluster.service import STOP_SIGNALS, Service
from shoal.cluster.tcp_listener import TcpListener, open_listener
from shoal.runtime.base.tasks import wait_for_first
from shoal.runtime.base.waits import WaitLog, Waits
from shoal.runtime.config import environment
from shoal.runtime.config.daemon_config import DaemonConfig
from shoal.runtime.errors import UsageError, describe

if TYPE_CHECKING:
    from aiohttp import web

    from shoal.cluster.gateway.gateway import Gateway
    from shoal.cluster.supervisor_manager import SupervisorManager
    from shoal.runtime.storage.credential_source import CredentialSource
    from shoal.runtime.storage.interface import Store
    from shoal.runtime.supervisor.config import SupervisorConfig

logger = logging.getLogger("shoal.daemon")

REPORT_SECONDS = 1.0
_START_COMMANDS = {"alone": "shoal up", "head": "shoal cluster head", "guest": "shoal cluster attach ADDRESS"}


class Daemon(Service):
    module = "shoal.cluster.daemon"
    max_failed_starts = 10
    _supervisor_config: SupervisorConfig | None = None
    _supervisor: SupervisorManager | None = None
    _store_credentials: CredentialSource

    def __init__(self, config: DaemonConfig) -> None:
        super().__init__(config)
        self._otel_variables = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("OTEL_")}
        """These may hold a secret, so they are out of the environment while Ray and the fork servers start."""

    def restart(self, why: str) -> NoReturn:
        os.environ.update(self._otel_variables)
        super().restart(why)

    def serve(self, node: LocalNode) -> None:
        asyncio.run(self._serve(node))

    def saved_state(self) -> bytes:
        if self._supervisor_config is None:
            return self.restored_state
        return pickle.dumps(
            (self._supervisor_config, self._store_credentials.variables, self._store_credentials.address)
        )

    async def _serve(self, node: LocalNode) -> None:
        # These imports are delayed, so that they run while the fork servers do theirs.
        from shoal.cluster.store_claim import StoreInUse, claim_store
        from shoal.runtime.storage.credential_source import CredentialSource
        from shoal.runtime.storage.store import prepare_store

        config = self.config
        tcp_listener = open_listener(config.role) if config.role.gateway_port else None
        waits = Waits()
        reporting = asyncio.create_task(self._report_waits(waits))
        variables = environment.store_variables(os.environ, config.store)
        source = self._store_credentials = CredentialSource(
            config.store, variables, environment.common_variables(os.environ)
        )
        if self.restored_state:
            self._supervisor_config, source.variables, source.address = pickle.loads(self.restored_state)
        with waits.on(f"waiting for the store {config.store}, which is slow to answer", is_store=True):
            store = await prepare_store(config.store, source.get)
        try:
            async with claim_store(store, self.home, waits, take_over=config.take_over):
                failure = await self._serve_store(node, store, waits, tcp_listener)
        except StoreInUse as error:
            command = f"{_START_COMMANDS[config.role.kind]} --take-over"
            raise UsageError(f"{error} {config.store}; use that daemon, or replace it with `{command}`") from None
        reporting.cancel()
        self.exit(1 if failure else 0)

    async def _serve_store(
        self, node: LocalNode, store: Store, waits: Waits, tcp_listener: TcpListener | None
    ) -> BaseException | None:
        """Run the supervisor and the gateway. Returns the failure that stopped them, or None after a normal stop."""
        config = self.config
        node.connect(node.start_ray())
        self.exit_on_signals()  # Ray has installed a handler of its own
        from shoal.cluster.attach_checks import check_attached_node
        from shoal.cluster.gateway.gateway import SHUT_DOWN, Gateway
        from shoal.cluster.monitoring.trace_settings import start_tracing
        from shoal.cluster.supervisor_manager import SupervisorManager
        from shoal.runtime.supervisor.config import SupervisorConfig

        os.environ.update(self._otel_variables)
        traces = start_tracing()
        if traces.description:
            logger.info("traces are %s", traces.description)
        where, is_alone = f"{self.home.path} on {socket.gethostname()}", config.role.kind == "alone"
        new = SupervisorConfig(
            secrets.token_hex(8),
            where,
            has_other_nodes=not is_alone,
            tracing=traces.tracing,
            is_attached=config.role.kind == "guest",
            max_running=config.max_running if config.role.kind == "guest" else None,
        )
        self._supervisor_config = self._supervisor_config or new
        supervisor = self._supervisor = SupervisorManager(
            store, config.store, self._store_credentials, self._supervisor_config, waits
        )
        gateway = Gateway(config, store, supervisor)
        gateway.monitor.traces = traces
        if config.role.kind == "guest":
            self.follow_log(await check_attached_node(supervisor.actor, store, config.store))
        supervising = asyncio.create_task(supervisor.run())
        supervising.add_done_callback(lambda _: supervisor.started.notify())
        await supervisor.started.until(lambda: supervisor.supervisor_pid or supervising.done())
        if supervising.done():
            supervising.result()
        for signum in STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(signum, gateway.close, SHUT_DOWN)

        monitoring = asyncio.create_task(gateway.monitor.run())
        await gateway.tokens.load()
        servers = [await _start_server(gateway, self._listen(), None)]
        if tcp_listener:
            token = self.home.token.read_text().strip()
            servers.append(await _start_server(gateway, tcp_listener.socket, token, tcp_listener.tls))
        if config.foreground:
            with contextlib.suppress(OSError):  # a daemon must start on a full disk
                self.home.service_marker.touch()
        logger.info("started, on the store %s", config.store)
        self.report_start({})
        self.failed_starts = 0

        exits_when_idle = is_alone and not (config.foreground or tcp_listener)  # a remote client cannot start it
        idling = asyncio.create_task(gateway.close_when_idle(config.idle_exit)) if exits_when_idle else None
        await wait_for_first(gateway.closing, supervising)
        if idling:
            idling.cancel()
        failure = supervising.exception() if supervising.done() else None
        if failure:
            gateway.close(describe(failure))
        logger.info("stopping: %s", gateway.closing.result())
        self.ending.acquire()
        for server in servers:
            await server.cleanup()
        if not supervising.done():
            await gateway.unload_all()
        monitoring.cancel()
        await gateway.monitor.close()
        if config.role.kind == "guest":
            supervising.cancel()  # or it would report the supervisor as lost
            supervisor.kill_actors()
        return failure

    async def _report_waits(self, waits: Waits) -> None:
        """Write what the daemon waits for to its log, and tell the command that is starting it."""
        log, was_waiting = WaitLog(), False
        while True:
            await asyncio.sleep(REPORT_SECONDS)
            wait = waits.reason()
            if text := self._supervisor.trouble if self._supervisor else wait and wait.text:
                log.write("the daemon", text)
                self.report_start({"waiting": text}, is_last=False)
            elif was_waiting:
                logger.info("the daemon is no longer waiting")
            was_waiting = bool(text)

    def _listen(self) -> socket.socket:
        listener = socket.socket(socket.AF_UNIX)
        self.home.socket.unlink(missing_ok=True)
        listener.bind(str(self.home.socket))
        self.home.socket.chmod(0o600)  # before it listens, so that nobody else can ever connect
        return listener


async def _start_server(
    gateway: Gateway, listener: socket.socket, token: str | None, tls: ssl.SSLContext | None = None
) -> web.AppRunner:
    from aiohttp import web

    from shoal.cluster.gateway.app import application

    runner = web.AppRunner(application(gateway, token), access_log=None, shutdown_timeout=1)
    await runner.setup()
    await web.SockSite(runner, listener, ssl_context=tls, backlog=1024).start()
    return runner


if __name__ == "__main__":
    Daemon(DaemonConfig.from_argument(sys.argv[1])).run()
