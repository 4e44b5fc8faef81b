"""Maps that a user starts."""

from __future__ import annotations

from dataclasses import dataclass

from shoal.runtime.storage.interface import Store
from shoal.runtime.swarm.directory import Directory
from shoal.runtime.swarm.scheduler import Scheduler
from shoal.runtime.tasks import Clock


@dataclass
class MapDesk:
    store: Store
    directory: Directory
    scheduler: Scheduler
    clock: Clock
