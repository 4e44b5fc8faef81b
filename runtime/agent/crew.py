"""What a crew's work must pass before it is merged."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from shoal.runtime.agent.mailbox import Mailbox
from shoal.runtime.agent.place import Place
from shoal.runtime.agent.state import AgentLog
from shoal.runtime.conduct import Conduct
from shoal.runtime.contracts import Lease
from shoal.runtime.kernel.interface import Handler
from shoal.runtime.storage.blobs import Blobs
from shoal.runtime.swarm.agent_desk import AgentDesk


@dataclass
class Crew:
    lease: Lease
    log: AgentLog
    blobs: Blobs
    supervisor: AgentDesk
    place: Place
    mailbox: Mailbox
    conduct: Callable[[], Conduct]

    def __post_init__(self) -> None:
        self.handler: Handler

    async def merge(self, child: str) -> list[str]:
        return await self.place.merge(child)
