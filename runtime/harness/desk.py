"""The supervisor's desk for the harness."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from shoal.runtime.contracts import Result
from shoal.runtime.errors import UsageError
from shoal.runtime.harness.settings import HarnessSettings
from shoal.runtime.harness.template import Template
from shoal.runtime.storage.interface import Store
from shoal.runtime.swarm.directory import Directory
from shoal.runtime.swarm.state import Member
from shoal.runtime.swarm.swarm import Swarm
from shoal.runtime.tasks import Clock, Tasks


@dataclass
class HarnessDesk:
    store: Store
    directory: Directory
    clock: Clock
    tasks: Tasks
    on_change: Callable[[], None]

    async def offer(self, swarm: Swarm, member: Member) -> object:
        return None

    def version(self, swarm: Swarm) -> int:
        return 0

    def settled(self, swarm: Swarm, result: Result) -> None:
        pass

    async def template(self, settings: HarnessSettings, name: str) -> Template:
        raise UsageError(f"there is no template {name!r}")

    async def close(self) -> None:
        pass
