"""What the supervisor needs of the machines beneath it. `actors/` provides it on Ray."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from shoal.runtime.contracts import Lease, Pulse, Ticket


@dataclass(frozen=True)
class Node:
    id: str
    cores: int
    max_running: int
    room: int
    """How many more agents its free memory can hold."""


class Worker(Protocol):
    """A process that holds one agent at a time. Its calls raise Unreachable if it has died."""

    node: str
    pid: int

    async def run(self, lease: Lease) -> Pulse:
        """Load the agent, and return when it has been unloaded."""

    async def join(self, ticket: Ticket) -> Pulse:
        """Wait for the end of a run that an earlier supervisor began."""

    def kill(self) -> None: ...


class Fleet(Protocol):
    async def nodes(self) -> list[Node]: ...

    async def start(self, node: str) -> Worker: ...

    async def survivors(self, generation: int) -> list[tuple[Worker, Ticket | None]]:
        """The workers that earlier supervisors left, which from now on refuse those supervisors."""
