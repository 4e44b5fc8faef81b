"""What a swarm's code may do, which follows from its permission level and from planning."""

from __future__ import annotations

from dataclasses import dataclass

from shoal.runtime.config.permission_levels import SANDBOXED_LEVELS, PermissionLevel
from shoal.runtime.protocol.autonomy import AutonomySettings
from shoal.runtime.protocol.swarm_config import Sandbox, SwarmConfig


@dataclass(frozen=True)
class Permissions:
    """The permissions of every agent in a swarm at one moment."""

    level: PermissionLevel
    planning: bool
    sandbox: Sandbox | None
    """The sandbox that code runs in, if the level has one."""

    @classmethod
    def of(cls, config: SwarmConfig, autonomy: AutonomySettings) -> Permissions:
        level = autonomy.permissions or ("sandboxed" if config.sandbox else "full")
        sandbox = (config.sandbox or config.sandbox_settings) if level in SANDBOXED_LEVELS else None
        return cls(level, autonomy.planning, sandbox)

    @property
    def read_only_reason(self) -> str | None:
        """Why the workspace cannot be changed, or None if it can."""
        if self.level == "read-only":
            return "the user has set the permission level to read-only"
        return "the plan is not approved yet" if self.planning else None

    @property
    def why_not_outside(self) -> str | None:
        """Why an agent may not ask to run a command outside the sandbox, or None if it may."""
        return self.read_only_reason or (None if self.sandbox else "you are not in a sandbox, so run it in a cell")

    def needs_new_kernel(self, before: Permissions) -> bool:
        """Return whether a kernel that started under `before` has the wrong access. It cannot change once started."""
        return (self.sandbox, self.read_only_reason) != (before.sandbox, before.read_only_reason)

    def revokes(self, before: Permissions) -> bool:
        """Return whether a kernel that started under `before` has access that these permissions do not give."""
        return bool((self.sandbox and not before.sandbox) or (self.read_only_reason and not before.read_only_reason))
