"""The configuration of a supervisor. It is sent between processes, and is not stored."""

from __future__ import annotations

from dataclasses import dataclass, field

from shoal.runtime.protocol.credentials import Credentials
from shoal.runtime.protocol.telemetry import Tracing


@dataclass
class SupervisorConfig:
    """The options with which a daemon starts a supervisor."""

    daemon: str
    """The id of the daemon."""
    where: str
    """The daemon's machine and home folder. A daemon that it replaces shows this in its error."""
    has_other_nodes: bool = False
    is_attached: bool = False
    """Whether someone else runs the Ray cluster, so that an autoscaler may add and remove its nodes."""
    max_running: int | None = None
    """The limit on running agents for nodes that have no limit of their own."""
    first: bool = True
    """Whether this is the daemon's first supervisor. Only that one may take over the store from another daemon."""
    credentials: dict[str, Credentials] = field(default_factory=dict)
    tracing: Tracing = "off"
