"""Keeping a supervisor alive, and holding the credentials that each new one needs."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
from typing import Any, cast

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from shoal.actors import calls
from shoal.actors.fleet import worker_names
from shoal.actors.roster import Roster
from shoal.actors.supervisor import Supervisor
from shoal.runtime.contracts import Credentials, Mandate
from shoal.runtime.errors import Fenced, StoreUnavailable, Unreachable
from shoal.runtime.harness.desk import HarnessDesk
from shoal.runtime.swarm.agent_desk import AgentDesk
from shoal.runtime.swarm.board import Board
from shoal.runtime.swarm.cleanup import Cleaner
from shoal.runtime.swarm.conduct_desk import ConductDesk
from shoal.runtime.swarm.map_desk import MapDesk
from shoal.runtime.swarm.user_desk import UserDesk
from shoal.runtime.tasks import Signal

logger = logging.getLogger(__name__)

PATIENCE_SECONDS = 90.0
MAX_FAILED_STARTS = 300
CREDENTIALS_KEPT = 10_000


class Steward:
    def __init__(self, store_url: str, mandate: Mandate) -> None:
        self.mandate = mandate
        self.supervisor_pid: int | None = None
        self.started = Signal()
        actor_class: Any = ray.remote(Supervisor)
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        options = actor_class.options(
            name="supervisor", num_cpus=0, max_restarts=-1, max_concurrency=1_000_000, scheduling_strategy=here
        )
        self._actor = options.remote(store_url)
        # A fenced supervisor is about to be replaced, or the daemon is about to stop and say why.
        desk = functools.partial(calls.Insistent, self._actor, patience=PATIENCE_SECONDS, retried=(Fenced,))
        self.users = cast(UserDesk, desk("users"))
        self.cleaner = cast(Cleaner, desk("cleaner"))
        self.conduct = cast(ConductDesk, desk("conduct"))
        self.board = cast(Board, desk("board"))
        self.maps = cast(MapDesk, desk("maps"))
        self.harness = cast(HarnessDesk, desk("harness"))
        self.agents = cast(AgentDesk, calls.Insistent(self._actor, "agents", PATIENCE_SECONDS))
        self.roster = cast(Roster, calls.Insistent(self._actor, "roster", PATIENCE_SECONDS))

    def disband(self) -> None:
        """On a Ray that goes on without us, detached actors would stay."""
        ray.kill(self._actor)
        for name in worker_names():
            with contextlib.suppress(ValueError):
                ray.kill(ray.get_actor(name))

    def remember(self, swarm: str, credentials: Credentials) -> None:
        held = self.mandate.credentials
        latest = next(reversed(held.values()), None)
        held.pop(swarm, None)
        held[swarm] = latest if latest and latest == credentials else credentials  # most swarms share one
        if len(held) > CREDENTIALS_KEPT:
            del held[next(iter(held))]

    async def run(self) -> None:
        """Raises Fenced once another daemon has the store."""
        failed_starts = 0
        while True:
            try:
                self.supervisor_pid = await calls.call(self._actor, "start", self.mandate)
                self.mandate.first, failed_starts = False, 0
                self.started.notify()
                await calls.call(self._actor, "serve")
            except (Unreachable, StoreUnavailable) as error:
                if self.supervisor_pid:
                    logger.warning("lost the supervisor: %s", error)
                self.supervisor_pid = None
                if (failed_starts := failed_starts + 1) > MAX_FAILED_STARTS:
                    raise
                await asyncio.sleep(calls.RETRY_SECONDS)
