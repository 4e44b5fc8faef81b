"""Keep a supervisor running, hold the credentials that each new one needs, and offer proxies for its services."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import Any, TypeVar

import psutil
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from shoal.actors import calls
from shoal.actors.fleet import worker_names
from shoal.actors.node_registry import NodeRegistry
from shoal.actors.store_access import answer_requests
from shoal.actors.supervisor import SupervisorActor
from shoal.runtime.base.tasks import Signal
from shoal.runtime.base.waits import Waits
from shoal.runtime.errors import Fenced, Unreachable
from shoal.runtime.protocol.credentials import Credentials
from shoal.runtime.storage.credential_source import CredentialSource
from shoal.runtime.storage.interface import Store
from shoal.runtime.storage.retrying import RetryingStore
from shoal.runtime.supervisor.autonomy_service import UserAutonomyService
from shoal.runtime.supervisor.cleanup import Cleaner
from shoal.runtime.supervisor.config import SupervisorConfig
from shoal.runtime.supervisor.harness_service import HarnessService
from shoal.runtime.supervisor.map_service import MapService
from shoal.runtime.supervisor.spending_service import SpendingService
from shoal.runtime.supervisor.store_sweeper import StoreSweeper
from shoal.runtime.supervisor.swarm_views import SwarmViews
from shoal.runtime.supervisor.telemetry_service import TelemetryService
from shoal.runtime.supervisor.user_service import UserService
from shoal.runtime.supervisor.view_service import ViewService

logger = logging.getLogger(__name__)

T = TypeVar("T")

RETRY_SECONDS = 90.0
MAX_FAILED_STARTS = 300
CREDENTIALS_KEPT = 10_000
PING_SECONDS = 1.0
FROZEN_SECONDS = 30
FROZEN_CPU_SECONDS = 1.0
"""A silent supervisor that uses more CPU than this is busy, not frozen."""


class SupervisorManager:
    def __init__(
        self, store: Store, store_url: str, store_credentials: CredentialSource, config: SupervisorConfig, waits: Waits
    ) -> None:
        self.store_credentials = store_credentials
        self.config = config
        self.waits = waits
        """The daemon's waits for the supervisor to start or to answer."""
        self._store_waits = Waits()
        self._store_trouble: str | None = None
        self.supervisor_pid: int | None = None
        self.started = Signal()
        actor_class: Any = ray.remote(SupervisorActor)
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        options = actor_class.options(
            name="supervisor", num_cpus=0, max_restarts=-1, max_concurrency=1_000_000, scheduling_strategy=here
        )
        self._handle = options.remote(store_url)
        self.actor = calls.proxy(SupervisorActor, self._handle)
        self._sharing_credentials = asyncio.create_task(answer_requests(self._handle, store_credentials.get))
        self.users = self._service(UserService)
        self.maps = self._service(MapService)
        self.autonomy = self._service(UserAutonomyService)
        self.harness = self._service(HarnessService)
        self.cleaner = self._service(Cleaner)
        self.spending = self._service(SpendingService)
        self.node_registry = self._service(NodeRegistry)
        self.view_service = self._service(ViewService)
        self.telemetry = self._service(TelemetryService)
        store = RetryingStore(store, self._store_waits)
        self.views = SwarmViews(store, self.view_service, time.time)
        self.sweeper = StoreSweeper(store, self.cleaner, time.time)

    def _service(self, interface: Callable[..., T]) -> T:
        # A fenced supervisor is about to be replaced, or the daemon is about to stop and say why.
        return calls.service_proxy(interface, self._handle, RETRY_SECONDS, retried=(Fenced,))

    def kill_actors(self) -> None:
        """Call this before leaving a Ray cluster that keeps running, where detached actors would stay."""
        ray.kill(self._handle)
        for name in worker_names():
            with contextlib.suppress(ValueError):
                ray.kill(ray.get_actor(name))

    def remember(self, swarm: str, credentials: Credentials) -> None:
        """Keep a swarm's credentials in memory, for the supervisors that come after this one."""
        held = self.config.credentials
        latest = next(reversed(held.values()), None)
        held.pop(swarm, None)
        held[swarm] = latest if latest and latest == credentials else credentials  # most swarms share one
        if len(held) > CREDENTIALS_KEPT:
            del held[next(iter(held))]

    @property
    def trouble(self) -> str | None:
        """Why requests may be delayed. This is known even while the supervisor does not answer."""
        wait = self.waits.reason()
        return self._store_trouble or (wait.text if wait else self.own_store_trouble)

    @property
    def own_store_trouble(self) -> str | None:
        """Why the daemon's own reads and sweeps are waiting for the store, if they are."""
        return wait.text if (wait := self._store_waits.reason()) else None

    async def run(self) -> None:
        """Start the supervisor, and again whenever it dies. Raises Fenced once another daemon has the store."""
        watching = asyncio.create_task(self._watch())
        try:
            while True:
                with self.waits.on("waiting for the supervisor to start"):
                    self.supervisor_pid = await self._start()
                self.config.first = False
                self.started.notify()
                try:
                    await self.actor.exit_on_failure()
                except Unreachable as error:
                    logger.warning("lost the supervisor: %s", error)
                self.supervisor_pid = None
        finally:
            watching.cancel()

    async def _start(self) -> int:
        for _ in range(MAX_FAILED_STARTS):
            with contextlib.suppress(Unreachable):
                return await self.actor.start(self.config)
            await asyncio.sleep(calls.RETRY_SECONDS)
        return await self.actor.start(self.config)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(PING_SECONDS)
            ping = asyncio.ensure_future(self.actor.store_trouble())
            with self.waits.on("waiting for the supervisor, which does not answer"):
                while not (await asyncio.wait([ping], timeout=PING_SECONDS))[0]:
                    self._store_trouble = None
                    await self._replace_if_frozen(ping)
            self._store_trouble = None if ping.exception() else ping.result()

    async def _replace_if_frozen(self, ping: asyncio.Future[Any]) -> None:
        if self.supervisor_pid is None:
            return
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.supervisor_pid)
            before = sum(process.cpu_times()[:2])
            for _ in range(FROZEN_SECONDS):  # in steps, so that time in which the daemon was suspended is not counted
                if (await asyncio.wait([ping], timeout=1))[0]:
                    return
            if sum(process.cpu_times()[:2]) - before < FROZEN_CPU_SECONDS:
                logger.warning("replacing the supervisor, which has not answered for %s s", FROZEN_SECONDS)
                process.kill()
