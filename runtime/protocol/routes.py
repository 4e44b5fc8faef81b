"""Every route of the gateway, with the types of its request body and its response.

A client calls `client.call(routes.RENAME, RenameRequest(name=name), agent=agent)`, and the gateway serves that with a
function under `@router.route(routes.RENAME)`. mypy checks both against the line here. docs/routes.md lists them all.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar, get_args

from typing_extensions import TypedDict

from shoal.runtime.protocol import requests, responses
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


@dataclass
class Route(Generic[RequestT, ResponseT]):
    """A request and its response. Each is JSON, unless its type is `bytes`. `path` follows `/v1/`."""

    method: Literal["GET", "POST", "PUT", "DELETE"]
    path: str

    @property
    def body_type(self) -> Any:
        return get_args(vars(self)["__orig_class__"])[0]


@dataclass
class StreamRoute(Generic[ResponseT]):
    """A GET request whose response is a stream of server-sent events, each with one item."""

    path: str


# The daemon
HELLO = Route[requests.HelloRequest, responses.HelloResponse]("POST", "hello")
STATUS = Route[None, responses.StatusResponse]("GET", "status")
TROUBLE = Route[None, responses.TroubleResponse]("GET", "trouble")
SHUTDOWN = Route[None, responses.ShutdownResponse]("POST", "shutdown")
DRAIN = Route[None, responses.DrainResponse]("POST", "cluster/drain")

# The store
UPLOAD_VALUE = Route[bytes, ValueJson]("PUT", "values")
DOWNLOAD_VALUE = Route[None, bytes]("GET", "values")
UPLOAD_WORKSPACE = Route[bytes, responses.Empty]("PUT", "workspace")
DOWNLOAD_WORKSPACE = Route[None, bytes]("GET", "workspace")
WORKSPACE_EXISTS = Route[None, bool]("GET", "workspace/exists")
REMOVE = Route[None, responses.Freed]("DELETE", "agent")
COLLECT = Route[requests.CollectRequest, responses.Freed]("POST", "gc")

# Starting work
CREATE_SWARM = Route[requests.CreateSwarmRequest, responses.Assigned]("POST", "swarms")
FORK = Route[requests.ForkRequest, responses.Assigned]("POST", "agent/fork")
START_MAP = Route[requests.StartMapRequest, responses.AgentRef]("POST", "agent/map")

# Steering an agent
SEND = Route[requests.SendRequest, responses.Assigned]("POST", "agent/messages")
STOP = Route[None, responses.StopResponse]("POST", "agent/stop")
STOP_MAP = Route[None, responses.StopMapResponse]("POST", "board/stop-map")
PAUSE = Route[None, responses.Empty]("POST", "agent/pause")
RESUME = Route[requests.ResumeRequest, responses.Assigned]("POST", "agent/resume")
REWIND = Route[requests.RewindRequest, responses.LogPosition]("POST", "agent/rewind")
INTERRUPT = Route[None, responses.Empty]("POST", "agent/interrupt")
RUN_PYTHON = Route[requests.RunPythonRequest, responses.LogPosition]("POST", "agent/python")
COMPACT = Route[requests.CommandRequest, responses.LogPosition]("POST", "agent/compact")
CHANGE_MODEL = Route[requests.ChangeModelRequest, responses.LogPosition]("POST", "agent/model")
REFINE = Route[requests.RefineRequest, responses.LogPosition]("POST", "agent/refine")
RENAME = Route[requests.RenameRequest, responses.AgentRef]("POST", "agent/name")

# Views
LIST_AGENTS = Route[None, list[responses.AgentListing]]("GET", "agents")
CONVERSATIONS = Route[None, responses.ConversationsResponse]("GET", "conversations")
CONTEXT = Route[None, responses.ContextResponse]("GET", "agent/context")
USAGE = Route[None, responses.UsageResponse]("GET", "usage")
TREE = Route[None, responses.TreeResponse]("GET", "agent/tree")
REPORT = Route[None, responses.ReportData]("GET", "agent/report")
BOARD = Route[requests.BoardRequest, responses.BoardResponse]("POST", "board")
TIMELINE = Route[requests.TimelineRequest, responses.TimelineResponse]("POST", "agent/timeline")

# Shell jobs
LIST_JOBS = Route[None, list[responses.ShellJob]]("GET", "agent/jobs")
TAIL_JOB = Route[None, responses.ShellJob]("GET", "agent/job")
KILL_JOB = Route[None, responses.ShellJob]("DELETE", "agent/job")

# Changes to files
DIFF = Route[None, bytes]("GET", "agent/diff")
CHANGED_FILES = Route[None, list[str]]("GET", "agent/changed-files")
WORKTREE = Route[None, responses.WorktreeResponse]("GET", "agent/worktree")
RUN_GATE = Route[requests.CommandRequest, responses.LogPosition]("POST", "agent/gate")
UNDO = Route[requests.UndoRequest, responses.LogPosition]("POST", "agent/undo")

# Streams
LOG = StreamRoute[responses.LoggedEvent]("agent/log")
WATCH = StreamRoute[responses.WatchItem]("agent/watch")
FOLLOW = StreamRoute[responses.FollowItem]("agent/follow")
REPLAY = StreamRoute[responses.ReplayItem]("agent/replay")
MAP_RESULTS = StreamRoute[responses.MapItem]("agent/map")
MAP_ITEMS = StreamRoute[responses.StoredMapItem]("agent/map/items")

# Goals, questions and timers
AUTONOMY = Route[None, responses.AutonomyResponse]("GET", "agent/conduct")
CHANGE_GOAL = Route[requests.ChangeGoalRequest, responses.Assigned]("POST", "agent/goal")
LIST_QUESTIONS = Route[None, list[QuestionJson]]("GET", "questions")
ANSWER = Route[requests.AnswerRequest, responses.LogPosition]("POST", "agent/answer")
LIST_TIMERS = Route[None, list[TimerJson]]("GET", "timers")
START_TIMER = Route[requests.StartTimerRequest, responses.TimerStarted]("POST", "agent/timers")
CLEAR_TIMER = Route[None, responses.TimerClearedResponse]("DELETE", "timer")

# The harness
LIST_ENTRIES = Route[requests.ListEntriesRequest, list[responses.ListedEntry]]("POST", "harness/entries")
READ_ENTRY = Route[requests.ReadHarnessRequest, responses.ScopedEntry]("POST", "harness/entry")
HARNESS_HISTORY = Route[requests.ReadHarnessRequest, list[EntryChangedJson]]("POST", "harness/history")
DELETED_ENTRIES = Route[requests.ReadHarnessRequest, list[str]]("POST", "harness/deleted")
PROPOSALS = Route[requests.ReadHarnessRequest, list[EntryChangedJson]]("POST", "harness/proposals")
EDIT_HARNESS = Route[requests.EditHarnessRequest, list[EditResultJson]]("POST", "harness/edits")
DECIDE = Route[requests.HarnessDecisionRequest, EditResultJson]("POST", "harness/decisions")
MISSING_BUNDLES = Route[requests.MissingBundlesRequest, list[str]]("POST", "harness/bundles/missing")
UPLOAD_BUNDLE = Route[bytes, responses.BundleKey]("PUT", "harness/bundles")
DOWNLOAD_BUNDLE = Route[None, bytes]("GET", "harness/bundles")
