"""The JSON forms of the runtime's pydantic models, so that a client can use them without importing pydantic.

`XJson` is what `X.model_dump()` gives, or what `X` is built from. A test checks that their fields agree.
"""

from __future__ import annotations

from typing import Any, Literal, NotRequired, Required

from typing_extensions import TypedDict

from shoal.runtime.config.permission_levels import PermissionLevel
from shoal.runtime.protocol.constants import (
    Action,
    Activity,
    CauseCode,
    EntryKind,
    LimitName,
    Outcome,
    QuestionKind,
    Scope,
    TimerKind,
    WorkspaceMode,
)

ValueKind = Literal["text", "bytes", "json", "model"]


class ValueJson(TypedDict):
    kind: ValueKind
    inline: NotRequired[str | None]
    blob: NotRequired[str | None]


class SchemaJson(TypedDict):
    key: str
    definition: ValueJson


class WorkspaceJson(TypedDict, total=False):
    mode: WorkspaceMode
    tree: str | None
    owner: str | None
    lacks: str
    repository: str | None
    history: str | None


class UsageJson(TypedDict):
    calls: int
    input_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    output_tokens: int
    cost: float


class StopCauseJson(TypedDict):
    code: CauseCode
    limit: LimitName | None
    origin: str | None


class PauseJson(TypedDict):
    reason: str
    cause: StopCauseJson
    needed_cost: float | None


class ResultJson(TypedDict):
    agent: str
    path: str
    assignment: int
    outcome: Outcome
    value: ValueJson | None
    reason: str | None
    cause: StopCauseJson | None
    at_limit: bool
    schema_key: str | None
    protected: list[str]


class GoalJson(TypedDict):
    text: str
    status: str
    reason: str | None


class QuestionJson(TypedDict):
    id: str
    agent: str
    path: str
    kind: QuestionKind
    text: str
    choices: list[str]
    note: str | None


class TimerJson(TypedDict):
    id: str
    agent: str
    path: str
    kind: TimerKind
    by_user: bool
    text: str
    due: float
    every: float | None
    cron: str | None
    zone: str
    seq: int


class ProgressJson(TypedDict):
    kind: Literal["progress"]
    agent: str
    path: str
    assignment: int
    agents: dict[str, int]
    usage: UsageJson
    trouble: str | None
    paused: str | None
    pause: PauseJson | None
    settled: bool
    model: str
    effort: str | None
    window: int
    activity: Activity
    awaited: NotRequired[str | None]
    jobs: NotRequired[int]
    follow_ups: int
    planning: bool
    crew: NotRequired[bool]
    gated: NotRequired[bool]
    rows_ended: NotRequired[int]
    rows_failed: NotRequired[int]
    permissions: PermissionLevel
    goal: GoalJson | None
    questions: list[QuestionJson]
    result: ResultJson | None


class AutonomySettingsJson(TypedDict):
    autonomous: bool
    gates: list[str]
    gate_timeout: float
    protected: list[str]
    planning: bool
    grill_rounds: int
    crew: bool
    permissions: PermissionLevel


# The harness


class ProjectJson(TypedDict):
    marks: list[str]
    path_mark: str


class SkillFolderJson(TypedDict):
    name: str
    description: str
    bundle: str


class HarnessSettingsJson(TypedDict, total=False):
    project: ProjectJson | None
    folders: list[SkillFolderJson]
    auto_refine: bool


class ScopeSelectorJson(TypedDict, total=False):
    settings: HarnessSettingsJson
    swarm: str | None


class EditJson(TypedDict, total=False):
    action: Required[Action]
    kind: EntryKind | None
    scope: Scope | None
    target: str | None
    version: int | None
    title: str | None
    content: str | None
    module: str | None
    bundle: str | None
    options: dict[str, Any] | None
    origin: str | None


class HarnessEntryJson(TypedDict):
    id: str
    kind: EntryKind
    version: int
    title: str
    content: str
    module: str | None
    bundle: str | None
    options: dict[str, Any]
    author: str
    agent: str | None
    trigger: str
    at: float
    passed: list[str]
    objection: str | None


class CitationJson(TypedDict):
    agent: str
    path: str
    event: int | None
    step: int | None
    text: str


class EditCauseJson(TypedDict):
    author: str
    agent: str | None
    trigger: str
    reason: str
    evidence: list[CitationJson]
    approved: bool


class EntryChangedJson(TypedDict):
    kind: Literal["changed"]
    id: str
    at: float
    scope: Scope
    deed: str
    entry: str
    cause: EditCauseJson
    before: HarnessEntryJson | None
    after: HarnessEntryJson | None
    edit: EditJson | None
    answers: str | None


class EditResultJson(TypedDict):
    outcome: str
    change: str | None
    scope: Scope
    entry: HarnessEntryJson
