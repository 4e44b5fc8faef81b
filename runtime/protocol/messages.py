"""The messages that agents, the supervisor, the gateway and clients exchange.

Most `Frozen` models here are also stored inside log events, so their field names cannot change. The dataclasses are
only sent between processes.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from shoal.runtime.base.frozen import Frozen
from shoal.runtime.base.values import Value
from shoal.runtime.base.waits import WaitReason
from shoal.runtime.config.permission_levels import PermissionLevel
from shoal.runtime.models.builtin_providers import Provider
from shoal.runtime.models.types import Image, ModelSpec, Usage
from shoal.runtime.protocol.autonomy import AutonomySettings, GateRun
from shoal.runtime.protocol.causes import Pause, StopCause
from shoal.runtime.protocol.constants import Activity, Outcome, Verdict, WorkspaceMode
from shoal.runtime.protocol.credentials import Credentials
from shoal.runtime.protocol.harness_entries import HarnessIndex
from shoal.runtime.protocol.harness_settings import HarnessSettings
from shoal.runtime.protocol.telemetry import Measurements, Tracing

EPOCHS_PER_GENERATION = 2**32
USER = "user"

Relation = Literal["user", "parent", "sibling", "child"]
Command = Literal["interrupt", "python", "compact", "model", "refine", "gate", "run_outside", "undo"]


class Limits(Frozen):
    """The limits of a swarm.

    It has one field for each setting that is declared with `limit=True`, and a test checks that they agree.
    """

    max_agents: int = 2000
    max_depth: int = 3
    max_steps: int = 500
    max_tokens: int | None = None
    max_cost: float | None = None
    max_turns: int | None = None
    max_time: float | None = None


class RateSettings(Frozen):
    """The provider's rate limits as the user set them. Shoal learns those that are None."""

    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None
    max_concurrent: int | None = None


class WorkspaceSettings(Frozen):
    """The settings `workspace_*`, `packages` and `checkpoints`, as a swarm stores them."""

    include: tuple[str, ...] = ()
    max_bytes: int = 2**30
    history_bytes: int = 50 * 2**20
    setup: str | None = None
    packages: tuple[str, ...] = ()
    checkpoints: bool = True


class Sandbox(Frozen):
    """The `sandbox_*` settings, as a swarm stores them."""

    network: bool = False
    readable: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()


class SwarmConfig(Frozen):
    """The configuration of a swarm. The gateway builds it from the starting command's settings, and it is stored."""

    model: ModelSpec
    child_model: ModelSpec | None = None
    ask_model: ModelSpec | None = None
    fallback_model: ModelSpec | None = None
    hosts: dict[str, Provider] = {}
    """The providers that the user added or changed."""
    models: dict[str, dict[str, Any]] = {}
    """The user's `[models."NAME"]` tables, for the models that cells name."""
    window: int | None = None
    """The context window that the user set. It also applies to children on other models."""
    directory: str
    system_prompt: Value
    tool_description: str
    cell_timeout: float
    idle_unload: float
    node_timeout: float = 900.0
    limits: Limits = Limits()
    rates: RateSettings = RateSettings()
    workspaces: WorkspaceSettings = WorkspaceSettings()
    harness: HarnessSettings = HarnessSettings()
    sandbox: Sandbox | None = None
    """The sandbox that the swarm started in. The user can change that, so read `Permissions.sandbox` instead."""
    sandbox_settings: Sandbox = Sandbox()
    """The sandbox to use if the swarm started outside one."""
    kernel_memory: int | None = None
    kernel_python: str = "shoal"
    project_environment: bool = True
    mcp: dict[str, Any] = {}
    subcalls: bool = True
    hook: str | None = None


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


class Schema(Frozen):
    """A result schema: the form that an agent's result must have.

    The kernel that asked for the result uses `key` to find its own Python class again.
    """

    key: str
    definition: Value


class Workspace(Frozen):
    """The directory that an agent works in.

    Without a `tree`, it is the user's own directory. With an `owner`, it is that agent's worktree. Otherwise it is a
    read-only copy, which is of an empty tree if the mode is "none".
    """

    mode: WorkspaceMode = "shared"
    tree: str | None = None
    """The id of the stored file tree that the copy or worktree starts from."""
    owner: str | None = None
    lacks: str = ""
    """The ignored paths that were left out of the copy, as text to show to the model."""
    repository: str | None = None
    """The stored tree that describes the git repository around the original directory."""
    history: str | None = None
    """The stored tree that holds that repository's recent history, for nodes that do not have it."""


class FolderVersion(Frozen):
    """One saved version of a worktree or a scratch folder. Fields named `kept` hold these."""

    serial: int
    """The version number, which rises with each save."""
    tree: str
    base: str | None = None
    """The stored tree that a worktree's changes are compared with."""


class AskSettings(Frozen):
    """How one chunk of a map of asks makes its calls. `requests.AskOptions` explains most of the fields."""

    prompt: Value
    columns: tuple[str, ...] = ()
    owes: Schema | None = None
    """The schema that each row's result must fit."""
    system: Value | None = None
    temperature: float | None = None
    retries: int
    timeout: float | None = None
    """The seconds that the calls for one row may take."""
    concurrency: int | None = None
    """This chunk's share of the calls that the map may make at once."""
    may_give_up: bool = True
    """Of the chunks that are started together, only the first keeps this."""
    batch: bool = False
    """Whether the requests go in provider batches."""
    total_rows: int | None = None


class RowCounts(Frozen):
    """How many rows of a chunk have ended, and how many of those failed."""

    ended: int = 0
    failed: int = 0


class Profile(Frozen):
    """The options of one agent that differ from its swarm's defaults. They are fixed when the agent is created."""

    model: ModelSpec | None = None
    context: Value | None = None
    workspace: Workspace = Workspace()
    resources: dict[str, float] = {}
    labels: dict[str, str] = {}
    max_tokens: int | None = None
    max_cost: float | None = None
    asks: AskSettings | None = None
    """If this is set, the agent is a chunk of a map of asks: `context` holds its rows, and it has no kernel."""


class Branch(Frozen):
    """A point in an agent's history from which a fork or a rewind continues."""

    source: str
    """The id of the agent whose history it is."""
    offset: int
    step: int
    memory: Value
    """The conversation and the snapshot of variables at that point."""


class UndoTarget(Frozen):
    """The argument of the `undo` command. By default it takes back the last turn that changed files."""

    redo: bool = False
    """Whether to take back the last undo instead."""
    step: int | None = None
    """If given, every change after this step is taken back."""


class Result(Frozen):
    """How an assignment ended. The supervisor stores it and gives it to the agent's parent or to the user."""

    agent: str
    path: str
    assignment: int
    outcome: Outcome
    value: Value | None = None
    reason: str | None = None
    cause: StopCause | None = None
    """The `reason` in a form that code can branch on. It is set unless the outcome is "done"."""
    at_limit: bool = False
    """Whether the assignment ended because it reached a limit."""
    schema_key: str | None = None
    protected: tuple[str, ...] = ()
    """The protected paths that changed during the assignment."""


class Attachment(Frozen):
    """A file or a command's output that goes with a user's message. The `data` of an image is a blob key."""

    name: str
    text: Value | None = None
    image: Image | None = None


class Message(Frozen):
    """An item in an agent's mailbox. The supervisor posts it on behalf of a user, another agent or the runtime."""

    seq: int = 0
    """The position in the receiver's mailbox, counted from 1."""
    kind: Literal["text", "result", "map_ended", "reminder", "resume", "branch", "notice", "command"]
    sender: str | None = None
    relation: Relation | None = None
    text: Value | None = None
    urgent: bool = False
    opens: int | None = None
    """The number of the assignment that this message starts, if it starts one."""
    owes: Schema | None = None
    """The result schema of that assignment: the agent must finish with a value that fits it."""
    result: Result | None = None
    model: ModelSpec | None = None
    """The model that the agent uses from now on."""
    batch: str | None = None
    """The id of the map that has ended."""
    branch: Branch | None = None
    role: Value | None = None
    """The prompt of a template, which is shown before `text`."""
    preface: str | None = None
    """In a notice, the runtime's own words, which are shown before `text`."""
    retracts: bool = False
    """Whether the result that the agent gave was not accepted, and so no longer counts."""
    afresh: bool = False
    """Whether the step count restarts, although the message starts no assignment."""
    question: str | None = None
    """The id of the question that this message answers."""
    verdict: Verdict | None = None
    """The user's decision, if that question asked for approval of a cell or a command."""
    command: Command | None = None
    """A command that the agent's actor carries out. It is not addressed to the model."""
    request: str | None = None
    """The id of the client's request that caused this message."""
    steers: bool = False
    """Whether an interrupt ends only the current step, so that the agent acts on the user's waiting message."""
    attachments: tuple[Attachment, ...] | None = None


class Task(Frozen):
    """The first assignment and the options of a new agent. A parent or the gateway sends it to the supervisor."""

    prompt: Value | None
    role: Value | None = None
    """The prompt of a template, which is shown before `prompt`."""
    owes: Schema | None = None
    """The result schema."""
    profile: Profile = Profile()
    branch: Branch | None = None
    attachments: tuple[Attachment, ...] | None = None


class Instruction(Frozen):
    """A user's message to an agent, with any changes to how the swarm works. The gateway sends it to the supervisor."""

    role: Value | None = None
    """The prompt of a template, which is shown before `text`."""
    text: Value | None = None
    owes: Schema | None = None
    """The result schema."""
    model: ModelSpec | None = None
    follow_up: bool = False
    """Whether the message waits until the current assignment is done."""
    goal: bool = False
    """Whether `text` becomes the agent's goal."""
    conduct: dict[str, Any] = {}
    """The fields of the swarm's `AutonomySettings` to change."""
    attachments: tuple[Attachment, ...] | None = None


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
