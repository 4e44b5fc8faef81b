"""Run one agent at a time on a worker, and reject calls from a supervisor that has been replaced."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable

from shoal.runtime.errors import Fenced, Superseded
from shoal.runtime.protocol.supervisor_types import AgentEpoch, AgentStatus, Lease


class AgentWorker:
    """The state of one worker. Each new supervisor has a higher generation number than the last."""

    def __init__(self, run_agent: Callable[[Lease], Awaitable[AgentStatus]]) -> None:
        self._run_agent = run_agent
        self._generation = 0
        self._agent_epoch: AgentEpoch | None = None
        self._run: asyncio.Future[AgentStatus] | None = None

    @property
    def running_agent(self) -> AgentEpoch | None:
        """The agent that is running here, if there is one."""
        return self._agent_epoch if self._run and not self._run.done() else None

    async def adopt(self, generation: int) -> AgentEpoch | None:
        """Accept a new supervisor, and tell it which agent is running here."""
        self._check_generation(generation)
        return self.running_agent

    async def run(self, lease: Lease) -> AgentStatus:
        """Load an agent, and return its final status when it unloads. Raises Fenced if the worker is busy."""
        self._check_generation(lease.agent_epoch.generation)
        if self.running_agent:
            raise Fenced("this worker holds another agent")
        self._agent_epoch, self._run = lease.agent_epoch, asyncio.ensure_future(self._run_agent(lease))
        return await self.join(lease.agent_epoch)

    async def join(self, agent_epoch: AgentEpoch) -> AgentStatus:
        """Wait for the agent to unload. Cancelling the wait does not stop the agent."""
        if self._run is None or agent_epoch != self._agent_epoch:
            raise Fenced("this worker does not hold that agent")
        return await asyncio.shield(self._run)

    def _check_generation(self, generation: int) -> None:
        if generation < self._generation:
            raise Superseded("a newer supervisor has adopted this worker")
        self._generation = generation
