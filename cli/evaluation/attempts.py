"""What came of putting one task to one arm."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from shoal.runtime.models.types import Usage

Status = Literal["answered", "failed", "at a limit", "beyond the window", "cut short"]
"""`at a limit` is one of the run's own. `cut short` is no fault of the arm's, and ends the evaluation."""


@dataclass(frozen=True)
class Attempt:
    status: Status
    reply: str = ""
    reason: str | None = None
    usage: Usage = field(default_factory=Usage)
    swarm: str | None = None
    interrupted: bool = False
