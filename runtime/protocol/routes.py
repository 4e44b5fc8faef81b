"""Every route of the gateway, with the types of its request body and its response.

A client calls `client.call(routes.RENAME, RenameRequest(name=name), agent=agent)`, and the gateway serves that with a
function under `@router.route(routes.RENAME)`. mypy checks both against the line here. docs/routes.md lists them all.

A route is for administrators alone, unless its last argument gives another `Access`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar, get_args

from typing_extensions import TypedDict

from shoal.runtime.protocol import requests, responses, spending
from shoal.runtime.protocol.identity import Access
from shoal.runtime.protocol.json_types import EditResultJson, EntryChangedJson, QuestionJson, TimerJson, ValueJson

RequestT = TypeVar("RequestT", bound=requests.Body | bytes | None)
ResponseT = TypeVar("ResponseT")


class Query(TypedDict, total=False):
    """The query parameters that routes take. A client leaves out those that are None."""

    agent: str | None
    assignment: int | None
    offset: int | None
    last: int
    step: int
    cursor: int
    request: int | None
    swarm: str
    kind: str
    blob: str
    key: str
    id: str
    node: str
    map: str | None
    folder: str | None
    words: str
    days: int


@dataclass
class Route(Generic[RequestT, ResponseT]):
    """A request and its response. Each is JSON, unless its type is `bytes`. `path` follows `/v1/`."""

    method: Literal["GET", "POST", "PUT", "DELETE"]
    path: str
    access: Access = "admin"

    @property
    def body_type(self) -> Any:
        return get_args(vars(self)["__orig_class__"])[0]


@dataclass
class StreamRoute(Generic[ResponseT]):
    """A GET request whose response is a stream of server-sent events, each with one item."""

    path: str
    access: Access = "admin"


# The daemon
HELLO = Route[requests.HelloRequest, responses.HelloResponse]("POST", "hello", "person")
STATUS = Route[None, responses.StatusResponse]("GET", "status", "person")
HEALTH = Route[None, responses.HealthResponse]("GET", "health", "person")
TROUBLE = Route[None, responses.TroubleResponse]("GET", "trouble", "person")
SHUTDOWN = Route[None, responses.ShutdownResponse]("POST", "shutdown")
DRAIN = Route[None, responses.DrainResponse]("POST", "cluster/drain")

# Personal tokens
CREATE_TOKEN = Route[requests.CreateTokenRequest, responses.TokenListing]("POST", "tokens")
LIST_TOKENS = Route[None, list[responses.TokenListing]]("GET", "tokens")
REVOKE_TOKEN = Route[None, responses.RevokedTokens]("DELETE", "tokens")

# The store
OFFER_STORE_VARIABLES = Route[requests.StoreVariablesRequest, responses.Empty]("POST", "store/variables")
UPLOAD_VALUE = Route[bytes, ValueJson]("PUT", "values", "person")
DOWNLOAD_VALUE = Route[None, bytes]("GET", "values", "person")
UPLOAD_WORKSPACE = Route[bytes, responses.Empty]("PUT", "workspace", "person")
DOWNLOAD_WORKSPACE = Route[None, bytes]("GET", "workspace", "person")
WORKSPACE_EXISTS = Route[None, bool]("GET", "workspace/exists", "person")
REMOVE = Route[None, responses.Freed]("DELETE", "agent", "owner")
COLLECT = Route[requests.CollectRequest, responses.Freed]("POST", "gc")

# Starting work
CREATE_SWARM = Route[requests.CreateSwarmRequest, responses.Assigned]("POST", "swarms", "person")
FORK = Route[requests.ForkRequest, responses.Assigned]("POST", "agent/fork", "owner")
START_MAP = Route[requests.StartMapRequest, responses.AgentRef]("POST", "agent/map", "owner")

# Steering an agent
SEND = Route[requests.SendRequest, responses.Assigned]("POST", "agent/messages", "owner")
STOP = Route[None, responses.StopResponse]("POST", "agent/stop", "owner")
STOP_MAP = Route[None, responses.StopMapResponse]("POST", "board/stop-map", "person")
PAUSE = Route[None, responses.Empty]("POST", "agent/pause", "owner")
RESUME = Route[requests.ResumeRequest, responses.Resumed]("POST", "agent/resume", "owner")
REWIND = Route[requests.RewindRequest, responses.LogPosition]("POST", "agent/rewind", "owner")
INTERRUPT = Route[None, responses.Empty]("POST", "agent/interrupt", "owner")
RUN_PYTHON = Route[requests.RunPythonRequest, responses.LogPosition]("POST", "agent/python", "owner")
COMPACT = Route[requests.CommandRequest, responses.LogPosition]("POST", "agent/compact", "owner")
CHANGE_MODEL = Route[requests.ChangeModelRequest, responses.LogPosition]("POST", "agent/model", "owner")
REFINE = Route[requests.RefineRequest, responses.LogPosition]("POST", "agent/refine", "owner")
RENAME = Route[requests.RenameRequest, responses.AgentRef]("POST", "agent/name", "owner")

# Views
LIST_AGENTS = Route[None, list[responses.AgentListing]]("GET", "agents", "person")
CONVERSATIONS = Route[None, responses.ConversationsResponse]("GET", "conversations", "person")
CONTEXT = Route[None, responses.ContextResponse]("GET", "agent/context", "owner")
USAGE = Route[None, responses.UsageResponse]("GET", "usage", "person")
TREE = Route[None, responses.TreeResponse]("GET", "agent/tree", "owner")
REPORT = Route[None, responses.ReportData]("GET", "agent/report", "owner")
BOARD = Route[requests.BoardRequest, responses.BoardResponse]("POST", "board", "person")
TIMELINE = Route[requests.TimelineRequest, responses.TimelineResponse]("POST", "agent/timeline", "owner")

# Spending
DAILY_USAGE = Route[None, spending.DailyUsageResponse]("GET", "usage/daily", "person")
DAILY_LIMITS = Route[None, spending.DailyLimitsResponse]("GET", "daily-limits", "person")
SET_DAILY_LIMIT = Route[requests.DailyLimitRequest, spending.DailyLimitsResponse]("PUT", "daily-limits")

# Shell jobs
LIST_JOBS = Route[None, list[responses.ShellJob]]("GET", "agent/jobs", "owner")
TAIL_JOB = Route[None, responses.ShellJob]("GET", "agent/job", "owner")
KILL_JOB = Route[None, responses.ShellJob]("DELETE", "agent/job", "owner")

# Changes to files
DIFF = Route[None, bytes]("GET", "agent/diff", "owner")
CHANGED_FILES = Route[None, list[str]]("GET", "agent/changed-files", "owner")
WORKTREE = Route[None, responses.WorktreeResponse]("GET", "agent/worktree", "owner")
RUN_GATE = Route[requests.CommandRequest, responses.LogPosition]("POST", "agent/gate", "owner")
UNDO = Route[requests.UndoRequest, responses.LogPosition]("POST", "agent/undo", "owner")

# Streams
LOG = StreamRoute[responses.LoggedEvent]("agent/log", "owner")
WATCH = StreamRoute[responses.WatchItem]("agent/watch", "owner")
FOLLOW = StreamRoute[responses.FollowItem]("agent/follow", "owner")
REPLAY = StreamRoute[responses.ReplayItem]("agent/replay", "owner")
MAP_RESULTS = StreamRoute[responses.MapItem]("agent/map", "owner")
MAP_ITEMS = StreamRoute[responses.StoredMapItem]("agent/map/items", "owner")

# Goals, questions and timers
AUTONOMY = Route[None, responses.AutonomyResponse]("GET", "agent/conduct", "owner")
CHANGE_GOAL = Route[requests.ChangeGoalRequest, responses.Assigned]("POST", "agent/goal", "owner")
LIST_QUESTIONS = Route[None, list[QuestionJson]]("GET", "questions", "person")
ANSWER = Route[requests.AnswerRequest, responses.LogPosition]("POST", "agent/answer", "owner")
LIST_TIMERS = Route[None, list[TimerJson]]("GET", "timers", "person")
START_TIMER = Route[requests.StartTimerRequest, responses.TimerStarted]("POST", "agent/timers", "owner")
CLEAR_TIMER = Route[None, responses.TimerClearedResponse]("DELETE", "timer", "person")

# The harness
LIST_ENTRIES = Route[requests.ListEntriesRequest, list[responses.ListedEntry]]("POST", "harness/entries", "person")
READ_ENTRY = Route[requests.ReadHarnessRequest, responses.ScopedEntry]("POST", "harness/entry", "person")
HARNESS_HISTORY = Route[requests.ReadHarnessRequest, list[EntryChangedJson]]("POST", "harness/history", "person")
DELETED_ENTRIES = Route[requests.ReadHarnessRequest, list[str]]("POST", "harness/deleted", "person")
PROPOSALS = Route[requests.ReadHarnessRequest, list[EntryChangedJson]]("POST", "harness/proposals", "person")
EDIT_HARNESS = Route[requests.EditHarnessRequest, list[EditResultJson]]("POST", "harness/edits", "person")
DECIDE = Route[requests.HarnessDecisionRequest, EditResultJson]("POST", "harness/decisions", "person")
MISSING_BUNDLES = Route[requests.MissingBundlesRequest, list[str]]("POST", "harness/bundles/missing", "person")
UPLOAD_BUNDLE = Route[bytes, responses.BundleKey]("PUT", "harness/bundles", "person")
DOWNLOAD_BUNDLE = Route[None, bytes]("GET", "harness/bundles", "person")
