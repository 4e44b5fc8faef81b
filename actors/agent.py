"""The Ray actor that holds one loaded agent at a time."""

from __future__ import annotations

import asyncio
import functools
import os
import time
from typing import Any

from shoal.actors import calls, node
from shoal.actors.signal_checks import SIGNAL_CHECKS
from shoal.actors.store_access import open_store_in_actor
from shoal.runtime.agent.chunk_session import ChunkSession
from shoal.runtime.agent.factory import AgentDeps
from shoal.runtime.agent.model_secrets import without_model_secrets
from shoal.runtime.agent.partial_replies import PartialReply
from shoal.runtime.agent.provider_batch_session import ProviderBatchSession
from shoal.runtime.agent.session import Session
from shoal.runtime.agent.worker import AgentWorker
from shoal.runtime.errors import Unreachable
from shoal.runtime.kernel.ipython import IPythonKernel
from shoal.runtime.models.http import HttpModel
from shoal.runtime.protocol.supervisor_api import HarnessApi, SupervisorApi
from shoal.runtime.protocol.supervisor_types import AgentEpoch, AgentStatus, Lease

SUPERVISOR_RETRY_SECONDS = 300.0
CHECK_IN_SECONDS = 60.0


class AgentActor(calls.Actor):
    def __init__(self, supervisor: Any, store_url: str) -> None:
        node.log_to(node.this_node().log)
        self._store_url = store_url
        self._store = open_store_in_actor(store_url, supervisor)
        self._supervisor = calls.service_proxy(SupervisorApi, supervisor, SUPERVISOR_RETRY_SECONDS)
        self._harness = calls.service_proxy(HarnessApi, supervisor, SUPERVISOR_RETRY_SECONDS)
        self._sessions: dict[str, Session] = {}
        self._worker = AgentWorker(self._run_agent)
        self._checking_in: asyncio.Task[None] | None = None

    async def adopt(self, generation: int) -> tuple[int, AgentEpoch | None]:
        """Obey this generation of supervisor from now on. Returns the process id, and the agent that is loaded."""
        self._checking_in = self._checking_in or asyncio.create_task(self._exit_without_supervisor())
        return os.getpid(), await self._worker.adopt(generation)

    async def ping(self) -> None:
        pass

    async def run(self, lease: Lease) -> AgentStatus:
        """Load an agent, and return its last status once it has unloaded."""
        return await self._worker.run(lease)

    async def join(self, agent_epoch: AgentEpoch) -> AgentStatus:
        """Wait for an agent that an earlier supervisor loaded."""
        return await self._worker.join(agent_epoch)

    async def partial_reply(self, agent: str, version: int | None, timeout: float) -> PartialReply | None:
        """Return the reply or output that is streaming, once it differs from `version` or after `timeout`."""
        SIGNAL_CHECKS.expect_call(after=timeout)
        session = self._sessions.get(agent)
        return await session.partial_replies.after(version, timeout) if session else None

    async def log_segments(self, agent: str) -> int | None:
        """Return how many segments the agent's log has, or None if this actor does not own that log."""
        SIGNAL_CHECKS.expect_call()
        session = self._sessions.get(agent)
        return session.log_segments if session else None

    async def manage_jobs(self, agent: str, action: str, job: str, offset: int) -> Any:
        """List, tail or kill the agent's shell jobs. The answer comes from its kernel, and is not validated."""
        session = self._sessions.get(agent)
        return await session.manage_jobs(action, job, offset) if session else []

    async def record_changes(self, agent: str) -> None:
        """Store the agent's changes to files so far, even in the middle of a cell."""
        if session := self._sessions.get(agent):
            await session.record_changes()

    async def _run_agent(self, lease: Lease) -> AgentStatus:
        """Everything that belongs to the agent is created here, so that the next agent inherits nothing."""
        here = node.this_node()
        get_token = functools.partial(self._supervisor.token, lease.agent_epoch)
        model = HttpModel(lease.credentials.keys, lease.credentials.full_environment, get_token)
        kernel_paths = here.kernel_paths_for(self._store_url)
        deps = AgentDeps(
            self._store,
            model,
            lambda: IPythonKernel(kernel_paths),
            self._supervisor,
            self._harness,
            time.time,
            here.folder,
            kernel_paths,
        )
        SIGNAL_CHECKS.expect_call()
        try:
            if lease.profile.asks:
                return await (ProviderBatchSession if lease.profile.asks.batch else ChunkSession)(lease, deps).run()
            session = Session(without_model_secrets(lease), deps)
            self._sessions = {lease.agent_epoch.agent: session}
            return await session.run()
        finally:
            SIGNAL_CHECKS.expect_call()
            self._sessions = {}
            await model.close()

    async def _exit_without_supervisor(self) -> None:
        """Ray keeps a detached actor for ever, so this one exits when no supervisor is left."""
        try:
            while True:
                await asyncio.sleep(CHECK_IN_SECONDS)
                await self._supervisor.check_in()
        except Unreachable:
            os._exit(1)
