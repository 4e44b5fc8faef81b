"""The harness, as one loaded agent has it."""

from __future__ import annotations

from dataclasses import dataclass

from shoal.runtime.agent.history import Lineage
from shoal.runtime.agent.mailbox import Mailbox
from shoal.runtime.agent.state import AgentLog
from shoal.runtime.agent.thinker import Thinker
from shoal.runtime.contracts import Lease
from shoal.runtime.errors import UsageError
from shoal.runtime.harness.desk import HarnessDesk
from shoal.runtime.harness.template import Template
from shoal.runtime.storage.blobs import Blobs
from shoal.runtime.storage.interface import Store
from shoal.runtime.tasks import Clock, Signal, Tasks


@dataclass
class Attendant:
    lease: Lease
    log: AgentLog
    blobs: Blobs
    store: Store
    desk: HarnessDesk
    thinker: Thinker
    lineage: Lineage
    mailbox: Mailbox
    tasks: Tasks
    clock: Clock
    changed: Signal
    version: int = 0

    @property
    def is_busy(self) -> bool:
        """When this changes and `changed` is notified, an idle agent passes through `before_step` and `after_turn`."""
        return False

    async def before_step(self) -> None:
        pass

    async def after_turn(self) -> None:
        pass

    async def obey(self, argument: str) -> None:
        """What it logs before it returns, with no `await` after that, is stored along with the command's end."""

    async def template(self, name: str) -> Template:
        raise UsageError(f"there is no template {name!r}")
