"""The gateway's responses, and the items of its streams. docs/routes.md explains their fields."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NotRequired

from typing_extensions import TypedDict

from shoal.runtime.protocol.constants import LimitName, MapEnding, Scope
from shoal.runtime.protocol.identity import TokenKind
from shoal.runtime.protocol.json_types import (
    AutonomySettingsJson,
    GoalJson,
    HarnessEntryJson,
    PauseJson,
    ProgressJson,
    ResultJson,
    UsageJson,
    ValueJson,
)
from shoal.runtime.protocol.spending import DailyPause

if TYPE_CHECKING:
    from typing_extensions import TypeIs


class Empty(TypedDict):
    pass


# The daemon


class HelloResponse(TypedDict):
    resumed: list[str]
    lacking: list[str]


class HealthResponse(TypedDict):
    state: Literal[
        "ok",
        "not_running",
        "starting",
        "stopping",
        "unreachable",
        "supervisor_unresponsive",
        "store_unavailable",
        "ray_unavailable",
    ]
    reason: str | None


class NodeSummary(TypedDict):
    id: str
    address: str
    head: bool
    state: str
    reason: str | None


class NodeUse(TypedDict):
    loaded: int
    running: int
    max_running: int
    labels: dict[str, str]
    resources: dict[str, float]


class NodeStatus(NodeSummary, NodeUse):
    pass


class WaitCount(TypedDict):
    reason: str
    agents: int


class KeyWait(TypedDict):
    swarm: str
    reason: str


class WorkStatus(TypedDict):
    """The counts are None while the supervisor does not answer."""

    working: int | None
    timers: int | None
    queued: int | None
    trouble: str | None
    waits: list[WaitCount]
    waiting_for_keys: NotRequired[int]
    """How many swarms have work or timers, but no key that their provider accepts. Earlier daemons do not send this."""
    key_waits: NotRequired[list[KeyWait]]
    """The first few of those swarms."""


class StatusResponse(WorkStatus):
    pid: int
    supervisor_pid: int | None
    nodes: list[NodeStatus]
    version: str
    protocol: NotRequired[int]
    """A daemon of version 0.1.0 does not send this."""
    store: str
    forked_workers: bool
    daily_pauses: NotRequired[list[DailyPause]]
    """The first few of the caller's swarms that a daily limit has paused. Earlier daemons do not send this."""
    traces: NotRequired[str | None]
    """Whether traces are exported, in words. It is None if nobody asked for them."""
    sandbox_problem: NotRequired[str | None]
    """Why the daemon's machine cannot run the sandbox, or None if it can. Earlier daemons do not send this."""


class TroubleResponse(TypedDict):
    trouble: str | None


class ShutdownResponse(TypedDict):
    unsaved: list[str]


class DrainResponse(TypedDict):
    id: str


class TokenListing(TypedDict):
    id: str
    name: str
    kind: TokenKind
    created_at: float


class RevokedTokens(TypedDict):
    revoked: list[TokenListing]
    paused: list[str]
    """The names of the swarms with work whose owner has no token left."""


class Freed(TypedDict):
    swarms: dict[str, str]
    """The names of the removed swarms, by id."""
    kept_for_forks: int
    objects: int
    bytes: int


# Agents


class AgentRef(TypedDict):
    id: str
    path: str


class LogPosition(AgentRef):
    offset: int | None
    """The length of the agent's log before the request, which is where to watch it from."""


class Assigned(LogPosition):
    assignment: int
    """The number of the assignment to wait for, or 0 if the agent has none."""


class Resumed(Assigned):
    notice: NotRequired[str | None]
    """Whose keys another user's swarm uses, and whether a daily limit keeps it paused. Earlier daemons omit this."""


class WorktreeResponse(AgentRef):
    """`base` and `tree` are the keys of the files that the worktree started with, and of its latest saved files."""

    base: str
    tree: str


class StopResponse(AgentRef):
    stopped: int


class StopMapResponse(TypedDict):
    stopped: int


class AgentListing(AgentRef):
    """One line of `shoal ls`."""

    parent: str | None
    state: str
    outcome: str | None
    reason: str | None
    node: str | None
    pid: int | None
    kernel_pid: int | None
    rows: NotRequired[list[int]]
    """For a chunk of a map of asks, how many of its rows have ended, and how many of those failed."""
    owner: NotRequired[str | None]
    """For a root, the owner of its swarm."""


class SwarmActivity(TypedDict):
    id: str
    name: str
    active_at: float
    working: bool


class ConversationListing(SwarmActivity):
    """One line of `shoal conversations`."""

    title: str
    directory: str
    excerpt: str | None
    """The text around a word that was searched for, unless the title has them all."""


class ConversationsResponse(TypedDict):
    conversations: list[ConversationListing]
    unread: int
    """How many swarms were left out because they are damaged, or because there were too many to read."""


class ContextPart(TypedDict):
    name: str
    tokens: int


class ContextResponse(AgentRef):
    model: str
    window: int
    parts: list[ContextPart]
    largest: list[ContextPart]


class UsageResponse(TypedDict):
    agents: dict[str, UsageJson]
    models: dict[str, UsageJson]


class ShellJob(TypedDict):
    id: str
    command: str
    detached: bool
    seconds: float
    """How long it has run."""
    timeout: float
    ending: str | None
    """How it ended, or None while it runs."""
    output: str
    """Its recent output, from the route that tails it only."""
    offset: int
    """Where the last line of `output` begins. Ask from there for more, as that line may be unfinished."""


class TreeStep(TypedDict):
    step: int
    after: int
    asked: str | None
    text: str


class TreeOrigin(TypedDict):
    agent: str
    step: int


class TreeFork(AgentRef):
    step: int | None


class TreeResponse(AgentRef):
    origin: TreeOrigin | None
    steps: list[TreeStep]
    current: int
    forks: list[TreeFork]


class AutonomyResponse(AgentRef, AutonomySettingsJson):
    goal: GoalJson | None


class TimerStarted(AgentRef):
    """`id` is the timer's, and `path` is its agent's."""

    due: float


class TimerClearedResponse(TypedDict):
    cleared: bool


class SwarmSummary(TypedDict):
    owner: str | None
    model: str
    limits: dict[str, float | None]
    paused: str | None
    """Why it is paused, if it is."""
    limit_reached: LimitName | None
    """The limit that paused it or ended its root's assignment."""


class SwarmChanges(TypedDict):
    cursor: str
    whole: bool
    """Whether `agents` replaces every row that the client holds."""
    agents: list[list[Any]]
    """The fields of each `AgentRow`."""
    maps: list[list[Any]]
    """The fields of each `MapRow`."""
    row_counts: NotRequired[dict[str, dict[str, int]]]
    """For each map of asks, by id, how many of its rows are `done` and how many have `failed`."""
    summary: NotRequired[SwarmSummary | None]
    """This is None if the swarm cannot be read yet. A daemon of an earlier release leaves it out."""


class BoardResponse(TypedDict):
    now: float
    agent: str | None
    swarms: list[list[str]]
    """The id and the name of each listed swarm."""
    older: int
    changes: dict[str, SwarmChanges]
    user: NotRequired[str]
    """The caller's name, to compare with the swarms' owners."""


class TimelineResponse(TypedDict):
    """Times are in milliseconds, and count only while the swarm was working."""

    length: int
    breaks: list[tuple[int, int]]
    """When each period with no work began, and its real length."""
    kinds: Sequence[str]
    nodes: list[str]
    lanes: dict[str, list[list[int]]]
    """The spans of each agent, by id. A span is a start, an end, an index into `kinds` and one into `nodes`."""


ReportData = dict[str, Any]
"""The input of the report page's scripts."""


# The harness


class ScopedEntry(HarnessEntryJson):
    scope: Scope | Literal["folder", "shipped"]
    status: str


class EntryCounts(TypedDict):
    offered: dict[str, int]
    used: dict[str, int]
    roots: int
    seconded: int


class ListedEntry(ScopedEntry):
    tally: EntryCounts
    doubt: str | None


class BundleKey(TypedDict):
    key: str


# Streams

LoggedEvent = dict[str, Any]
"""An event from `runtime/agent/events.py`, with its `agent`, `offset` and `text`. Its `kind` decides the rest."""


class Draft(TypedDict):
    """The part of a reply that the model has written so far, or the end of a running cell's output."""

    kind: Literal["draft"]
    agent: str
    offset: int
    text: str
    code: str
    output: NotRequired[str]


WatchItem = ProgressJson | LoggedEvent
FollowItem = ProgressJson | Draft | LoggedEvent


def is_progress(item: FollowItem) -> TypeIs[ProgressJson]:
    return item["kind"] == "progress"


def is_draft(item: FollowItem) -> TypeIs[Draft]:
    return item["kind"] == "draft"


class ReplayItem(TypedDict):
    kind: Literal["request"]
    number: int
    purpose: str
    matches: bool
    body: NotRequired[str]


class MapResultItem(ResultJson):
    kind: Literal["result"]
    cursor: int
    index: int
    tokens: NotRequired[int]
    """What the item's agent and its descendants have used. A daemon of an earlier release leaves this out."""
    cost: NotRequired[float]


class MapEndingItem(TypedDict):
    kind: Literal["ending"]
    outcome: MapEnding
    reason: str | None
    pause: PauseJson | None


class StoredMap(AgentRef):
    kind: Literal["map"]
    prompt: str
    is_ask: bool
    is_working: bool
    """Whether any item is running or queued, and the swarm is not paused."""
    json_schema: NotRequired[dict[str, Any] | None]
    total_rows: NotRequired[int | None]
    """For a map of asks, how many rows its caller has, including those that were not sent."""
    started_by_agent: NotRequired[bool]


class StoredItem(TypedDict):
    kind: Literal["item"]
    index: int
    path: str
    is_chunk: bool
    item: ValueJson
    result: ResultJson | None
    """This is None until the item has ended."""
    cost: float
    outcomes: NotRequired[list[Any]]
    """For a chunk that has not finished, the `RowOutcome` of each row, or None if the row has not ended."""


StoredMapItem = StoredMap | StoredItem
MapItem = ProgressJson | MapResultItem | MapEndingItem
