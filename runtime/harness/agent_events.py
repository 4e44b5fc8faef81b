"""The harness's events in an agent's own log."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from shoal.runtime.storage.log import Event


class HarnessShown(Event):
    kind: Literal["harness_shown"] = "harness_shown"


HarnessEvent = HarnessShown


@dataclass
class HarnessMemory:
    def apply(self, event: Event) -> None:
        """It is given every event of the agent's log."""
