"""The Ray actor that holds the supervisor. Ray restarts it empty, and the daemon then calls `start` again."""

from __future__ import annotations

import asyncio
import dataclasses
import logging
import os
import time

import ray

from shoal.actors import calls, node
from shoal.actors.fleet import RayFleet
from shoal.actors.node_monitor import NodeMonitor
from shoal.actors.store_access import AccessRelay, open_store_in_actor
from shoal.runtime.base import forkserver
from shoal.runtime.base.tasks import Signal
from shoal.runtime.base.waits import Waits
from shoal.runtime.errors import Unreachable
from shoal.runtime.protocol.supervisor_api import HarnessApi, SupervisorApi
from shoal.runtime.supervisor.config import SupervisorConfig
from shoal.runtime.supervisor.supervisor import Supervisor

logger = logging.getLogger(__name__)

START_WAIT_SECONDS = 10.0


class SupervisorActor(calls.Actor):
    def __init__(self, store_url: str) -> None:
        node.log_to(node.this_node().log)
        forkserver.reduce_gc_frequency()
        self._store_url = store_url
        self._handle = ray.get_runtime_context().current_actor
        self._starting: asyncio.Task[Supervisor] | None = None
        self._supervisor: Supervisor | None = None
        self._services: dict[str, object] = {}
        self._fleet: RayFleet
        self._started = Signal()
        self._waits = Waits()
        self._access_relay = AccessRelay()

    async def log_file(self) -> str:
        return node.this_node().log

    async def check_store(self, key: str, data: bytes) -> str | None:
        """Return why this process cannot use the store in which the daemon has just put `data`, or None."""
        return await NodeMonitor().check_store(self._handle, self._store_url, key, data)

    async def start(self, config: SupervisorConfig) -> int:
        """Take over the store and recover its work. Returns this process's id. It is safe to repeat."""
        if self._starting is None or (self._starting.done() and self._supervisor is None):
            self._fleet = RayFleet(self._store_url, dataclasses.replace(config, credentials={}))
            store = open_store_in_actor(self._store_url, self._handle, uses_reserve=True)
            self._starting = asyncio.create_task(Supervisor.start(store, self._fleet, time.time, config, self._waits))
        supervisor = self._supervisor = await self._starting
        for_agents: tuple[SupervisorApi, HarnessApi] = (supervisor.agents, supervisor.harness)
        for_gateway = (
            supervisor.users,
            supervisor.views,
            supervisor.maps,
            supervisor.autonomy,
            supervisor.harness,
            supervisor.cleaner,
            supervisor.spending,
            supervisor.telemetry,
            self._fleet.node_registry,
        )
        self._services = {SupervisorApi.__name__: for_agents[0], HarnessApi.__name__: for_agents[1]}
        self._services |= {type(service).__name__: service for service in for_gateway}
        self._started.notify()
        return os.getpid()

    async def service(self, interface: str) -> object:
        if interface == AccessRelay.__name__:
            return self._access_relay
        await self._running()
        return self._services[interface]

    async def exit_on_failure(self) -> None:
        """Wait until the supervisor fails, and then end this process, so that Ray starts a new one."""
        logger.error("the supervisor is restarting", exc_info=await (await self._running()).failure())
        os._exit(1)

    async def store_trouble(self) -> str | None:
        """This is answered even while the supervisor is starting, since the store may be what delays it."""
        if self._supervisor:
            return await self._supervisor.views.store_trouble()
        return wait.text if (wait := self._waits.reason()) else None

    async def _running(self) -> Supervisor:
        await self._started.until(lambda: self._supervisor, START_WAIT_SECONDS)
        if self._supervisor is None:
            raise Unreachable("it is still reading the store")
        return self._supervisor
