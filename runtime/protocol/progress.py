"""The progress that a client sees while it waits for an agent."""

from __future__ import annotations

from typing import Any

from shoal.runtime.base.frozen import Frozen
from shoal.runtime.config.permission_levels import PermissionLevel
from shoal.runtime.models.types import Usage
from shoal.runtime.protocol.causes import Pause
from shoal.runtime.protocol.constants import Activity
from shoal.runtime.protocol.messages import Result


class Progress(Frozen):
    """The state of an agent and its descendants. The supervisor sends it to a client that is waiting for them."""

    agent: str
    path: str
    assignment: int
    agents: dict[str, int]
    """How many agents are queued, running, waiting, done, failed and stopped."""
    usage: Usage
    trouble: str | None = None
    """What is delaying the work, as text for the user."""
    paused: str | None = None
    """The reason in `pause`, with advice for the command line."""
    pause: Pause | None = None
    settled: bool = False
    """Whether the work has ended, so that the client can stop waiting."""
    model: str = ""
    effort: str | None = None
    window: int = 0
    activity: Activity = "idle"
    awaited: str | None = None
    """The gate, set-up, jobs or children that the agent is waiting for, as text for the user."""
    jobs: int = 0
    """How many shell jobs the agent itself is running, including detached ones."""
    follow_ups: int = 0
    """How many messages are waiting for the current assignment to end."""
    planning: bool = False
    permissions: PermissionLevel = "full"
    crew: bool = False
    gated: bool = False
    """Whether the swarm has a gate."""
    rows_ended: int = 0
    """How many rows of maps of asks have ended, counting those that failed and those of unfinished chunks."""
    rows_failed: int = 0
    goal: dict[str, Any] | None = None
    questions: list[dict[str, Any]] = []
    result: Result | None = None
