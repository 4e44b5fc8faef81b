"""The values that pass between an agent and the supervisor, in the calls of `supervisor_api.py`.

`IdleReport` and `RowCounts` are also stored inside log events, so their field names cannot change.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from shoal.runtime.base.frozen import Frozen
from shoal.runtime.base.values import Value
from shoal.runtime.base.waits import WaitReason
from shoal.runtime.models.types import Usage
from shoal.runtime.protocol.autonomy import AutonomySettings, GateRun
from shoal.runtime.protocol.constants import Activity, WorkspaceMode
from shoal.runtime.protocol.credentials import Credentials
from shoal.runtime.protocol.harness_entries import HarnessIndex
from shoal.runtime.protocol.messages import FolderVersion, Message, Profile, Result, Task
from shoal.runtime.protocol.swarm_config import Limits, SwarmConfig
from shoal.runtime.protocol.telemetry import Measurements, Tracing

EPOCHS_PER_GENERATION = 2**32


class RowCounts(Frozen):
    """How many rows of a chunk have ended, and how many of those failed."""

    ended: int = 0
    failed: int = 0


class MapRequest(Frozen):
    """A request to the supervisor to run one child for each item, all with the same task."""

    id: str
    task: Task
    items: list[Value]
    name: str | None = None
    concurrency: int | None = None
    timeout: float | None = None
    first: int = 0
    """The index of the first of these items. It is above 0 for items that are added to an existing map."""
    is_trial: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the items as dicts, which is several times faster than as models."""
        return MapRequest.model_validate, (vars(self) | {"items": list(map(vars, self.items))},)


class MapProgress(Frozen):
    """The supervisor's answer to an agent that collects a map: new results, each with the index of its item."""

    results: list[tuple[int, Result]]
    cursor: int
    """The value to pass next time, in order to get only later results."""
    cause: str | None = None
    """Why the whole map was abandoned, if it was."""


class AgentInfo(Frozen):
    """The supervisor's description of an agent for that agent's parent, siblings and children."""

    id: str
    name: str
    path: str
    model: str
    workspace: WorkspaceMode
    status: str


@dataclass(frozen=True)
class AgentEpoch:
    """The fencing token that a loaded agent sends with each call to the supervisor.

    Each load of an agent gets a higher epoch than the last, so that calls from an older copy can be rejected.
    """

    agent: str
    epoch: int

    @property
    def generation(self) -> int:
        """The generation of the supervisor that issued this epoch."""
        return self.epoch // EPOCHS_PER_GENERATION


@dataclass(frozen=True)
class Lease:
    """Everything that a worker needs to load an agent. The supervisor sends it."""

    agent_epoch: AgentEpoch
    path: str
    depth: int
    config: SwarmConfig
    profile: Profile
    credentials: Credentials
    inbox: list[Message]
    log_segments: int
    """The number of segments that the agent's log had at its last `IdleReport`."""
    recalls: int
    """See `AgentDirectives.recalls`."""
    kept: dict[str, FolderVersion]
    """The latest saved version of each of the agent's folders, by name, such as "worktree" or "scratch"."""
    latest_snapshot: str | None
    """The latest stored copy of the user's directory. The agent works in it if the directory is gone."""
    node: str
    conduct: AutonomySettings
    """The swarm's autonomy settings."""
    harness: HarnessIndex
    harness_version: int
    has_other_nodes: bool = False
    """Whether other machines can join, so that children may run on them."""
    is_map_item: bool = False
    is_first: bool = False
    """Whether this is certain to be the agent's first lease, so that its log has never had an owner."""
    tracing: Tracing = "off"


@dataclass(frozen=True)
class AgentDirectives:
    """The supervisor's answer to a loaded agent's poll: new messages, current settings, and whether to unload."""

    messages: list[Message]
    leave: bool
    """Whether the agent must unload."""
    move: bool
    """Whether the agent must unload after its current step, so that it can be loaded on another node."""
    limits: Limits
    recalls: int
    """A counter. When it rises, the agent gives back the permits that it has kept for reuse."""
    repeat_status: bool
    """Whether the agent must send its status again, because a new supervisor has not received it."""
    conduct: AutonomySettings
    """The swarm's autonomy settings."""
    harness: int
    """A version number that changes whenever the harness does."""
    wants_usage: bool = False
    """Whether the agent must answer a recall by calling `report_usage`."""


@dataclass(frozen=True)
class AgentStatus:
    """A loaded agent tells the supervisor what it is doing. It is safe to lose one of these."""

    activity: Activity = "idle"
    consumed: int = 0
    """The `seq` of the last message that is safely stored in the agent's own log."""
    usage: dict[str, Usage] = field(default_factory=dict)
    """The tokens used, by model."""
    model_seconds: float = 0.0
    """How long the last model call took."""
    kernel_pid: int | None = None
    doing: str = ""
    """The first line of the running cell."""
    wait: WaitReason | None = None
    awaited: str = ""
    """The gate, set-up or jobs that it is waiting for, as text for the user."""
    jobs: int = 0
    """How many shell jobs are running, including detached ones."""
    read: int = 0
    """The `seq` of the last message that the agent has read, whether or not that is stored yet."""
    unsaved: str | None = None
    """In the last status before an agent unloads, the variables that could not be saved."""
    rows: RowCounts | None = None
    """For a chunk of a map of asks, its progress."""
    measurements: Measurements | None = None


class IdleReport(Frozen):
    """An agent tells the supervisor that it has read its mailbox up to `consumed` and has no turn to run.

    The supervisor then decides whether the assignment has ended.
    """

    consumed: int
    assignment: int
    finished: Value | None = None
    """The value that the agent gave as its result, if it gave one."""
    text: Value | None = None
    """The text of its last reply."""
    value_in_text: Value | None = None
    """The value in that text, if the agent owes a schema and the value fits it."""
    error: str | None = None
    at_limit: bool = False
    jobs: bool = False
    """Whether background work is still going to wake the agent."""
    usage: dict[str, Usage] = {}
    log_segments: int = 0
    lingers: bool = False
    """Whether the agent must stay loaded for work that does not delay its result, such as a detached job."""
    novel_cells: int = 0
    """How many of its cells did not repeat a recent one. The supervisor uses this to measure progress."""
    asks: bool = False
    """Whether its last reply ends in a question."""
    gate: GateRun | None = None
    """The latest run of the gates, unless the agent has done something since."""
    rows: RowCounts | None = None
    """For a chunk of a map of asks, its progress."""
    gives_up: bool = False
    """Whether `error` is how the first rows of a map of asks have all failed, so that the whole map should end."""
