"""The live list of agents."""

from __future__ import annotations

from dataclasses import dataclass

from shoal.runtime.storage.interface import Store
from shoal.runtime.swarm.directory import Directory
from shoal.runtime.swarm.scheduler import Scheduler
from shoal.runtime.tasks import Clock


@dataclass
class Board:
    store: Store
    directory: Directory
    scheduler: Scheduler
    clock: Clock
