"""The bodies of requests to the gateway.

They are plain dataclasses, so that a client can build one without importing pydantic. The gateway validates them with
pydantic, which reads the `Annotated` rules. A client chooses every id, including `request`, so that it can safely
repeat a request after a crash.
"""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, dataclass_transform

from shoal.runtime.base.parsers import LONGEST_SECONDS
from shoal.runtime.base.text import MAX_MESSAGE_CHARACTERS
from shoal.runtime.config import settings as setting_rules
from shoal.runtime.config.permission_levels import PermissionLevel
from shoal.runtime.config.settings import Settings
from shoal.runtime.config.tokens import Login
from shoal.runtime.errors import UsageError
from shoal.runtime.models.json_replies import DEFAULT_RETRIES
from shoal.runtime.protocol.constants import (
    MAX_ASK_RETRIES,
    MAX_FOCUS_CHARACTERS,
    MAX_GRILL_ROUNDS,
    MAX_HARNESS_ENTRIES,
    MAX_MAP_ITEMS,
    EditTrigger,
    EntryKind,
    GoalAction,
    HarnessVerdict,
    LimitName,
    Scope,
    TimerKind,
    Verdict,
)
from shoal.runtime.protocol.identity import TokenKind
from shoal.runtime.protocol.json_types import (
    EditJson,
    HarnessSettingsJson,
    SchemaJson,
    ScopeSelectorJson,
    ValueJson,
    WorkspaceJson,
)
from shoal.runtime.protocol.spending import LimitScope

SWARM_ID = r"[0-9a-f]{10}"
MAX_ATTACHMENTS = 20
MAX_LANES = 500
MAX_ATTACHED_IMAGES = 4
MAX_IMAGE_FILE_BYTES = 30 * 2**20


class Bounds:
    """Constraints on a field, named as in `pydantic.Field`."""

    def __init__(self, **constraints: object) -> None:
        self._constraints = constraints

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return handler(source) | self._constraints


class Check:
    """A function that checks a field and returns its value, like `pydantic.AfterValidator`."""

    def __init__(self, function: Callable[[Any], object]) -> None:
        self._function = function

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_after_validator_function(self._function, handler(source))


def _check_like(setting: str) -> Check:
    return Check(lambda value: setting_rules.checked(setting, value))


def _check_settings(settings: Settings) -> Settings:
    for name, value in dataclasses.asdict(settings).items():
        setting_rules.checked(name, value)
    return settings


def _check_limits(limits: dict[LimitName, float]) -> dict[LimitName, float]:
    return {name: setting_rules.checked(name, value) for name, value in limits.items()}


def _check_directory(path: str) -> str:
    if not os.path.isabs(path) or "\0" in path:
        raise UsageError("directory must be an absolute path")
    return path


SwarmId = Annotated[str, Bounds(pattern=f"^{SWARM_ID}$")]
Text = Annotated[str, Bounds(min_length=1, max_length=MAX_MESSAGE_CHARACTERS)]
Step = Annotated[int, Bounds(ge=0)]
Seconds = Annotated[float, Bounds(ge=0)]
Duration = Annotated[float, Bounds(gt=0, le=LONGEST_SECONDS)]
CheckedSettings = Annotated[Settings, Check(_check_settings)]
"""A request's settings obey the same rules as flags, variables and files."""


@dataclass_transform(kw_only_default=True, field_specifiers=(field,))
class Body:
    """The base class of request bodies. Each subclass is a dataclass, and has no repr, as it may hold keys."""

    __pydantic_config__: dict[str, object] = {"allow_inf_nan": False}

    def __init_subclass__(cls) -> None:
        dataclass(cls, kw_only=True, repr=False, eq=False)


class Caller(Body):
    """The API keys, by base URL, and the environment variables of the command that makes the request."""

    keys: dict[str, str]
    environment: dict[str, str]
    logins: dict[str, Login] = field(default_factory=dict)
    """How to get and renew tokens, by base URL. A URL's key is empty if the command has not needed its token."""


class HelloRequest(Body):
    version: str
    protocol: int | None = None
    store: str | None = None
    max_running: int | None = None
    caller: Caller | None = None


class StoreVariablesRequest(Body):
    variables: dict[str, str]


class CreateTokenRequest(Body):
    hash: Annotated[str, Bounds(pattern="^[0-9a-f]{64}$")]
    """The SHA-256 of a token that the client has chosen."""
    name: Annotated[str, Bounds(min_length=1), _check_like("user")]
    kind: TokenKind = "person"


class CollectRequest(Body):
    older_than: Seconds | None = None


class AutonomyChanges(Body):
    """Changes to a swarm's `AutonomySettings`. A field that is None stays as it is."""

    __pydantic_config__ = {"allow_inf_nan": False, "extra": "forbid"}

    autonomous: bool | None = None
    gates: Annotated[tuple[Text, ...], _check_like("gate")] | None = None
    gate_timeout: Duration | None = None
    protected: Annotated[tuple[Text, ...], _check_like("protect")] | None = None
    planning: bool | None = None
    grill_rounds: Annotated[int, Bounds(ge=0, le=MAX_GRILL_ROUNDS)] | None = None
    crew: bool | None = None
    permissions: PermissionLevel | None = None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


class Attachment(Body):
    """A text, or an image in Base64, to show the model after a message."""

    name: Annotated[str, Bounds(min_length=1, max_length=1000)]
    text: Annotated[str, Bounds(max_length=MAX_MESSAGE_CHARACTERS)] = ""
    image: Annotated[str, Bounds(max_length=MAX_IMAGE_FILE_BYTES * 4 // 3)] | None = None


class TaskOptions(Body):
    """The options that go with a prompt or a message. `owes` is the schema that the result must fit."""

    template: str | None = None
    owes: SchemaJson | None = None
    goal: bool = False
    conduct: AutonomyChanges = field(default_factory=AutonomyChanges)
    attachments: Annotated[list[Attachment], Bounds(max_length=MAX_ATTACHMENTS)] = field(default_factory=list)


class CreateSwarmRequest(TaskOptions):
    id: SwarmId
    name: str | None = None
    prompt: Text | None = None
    context: ValueJson | None = None
    directory: Annotated[str, Check(_check_directory)]
    workspace: WorkspaceJson = field(default_factory=WorkspaceJson)
    instructions: str = ""
    harness: HarnessSettingsJson = field(default_factory=HarnessSettingsJson)
    settings: CheckedSettings
    caller: Caller


class SendRequest(TaskOptions):
    request: str
    text: Text | None = None
    follow_up: bool = False
    settings: CheckedSettings | None = None
    """If these name a model, the agent continues with that model."""
    caller: Caller


class CommandRequest(Body):
    request: str
    caller: Caller


class RunPythonRequest(CommandRequest):
    code: Text


class ChangeModelRequest(CommandRequest):
    settings: CheckedSettings


class RefineRequest(CommandRequest):
    focus: Annotated[str, Bounds(max_length=MAX_FOCUS_CHARACTERS)] = ""


class RewindRequest(CommandRequest):
    step: Step


class UndoRequest(CommandRequest):
    redo: bool = False
    step: Step | None = None


class RenameRequest(Body):
    name: str


class ResumeRequest(Body):
    limits: Annotated[dict[LimitName, float], Check(_check_limits)] = field(default_factory=dict)
    caller: Caller


class ForkRequest(Body):
    id: SwarmId
    name: str | None = None
    step: Step | None = None
    prompt: Text | None = None
    caller: Caller


class AskOptions(Body):
    """The options of a map of asks, which makes one model call for each row. See `ask_maps.py`."""

    __pydantic_config__ = {"allow_inf_nan": False, "extra": "forbid"}

    columns: list[str] = field(default_factory=list)
    """The columns that the prompt's placeholders may name."""
    system: Text | None = None
    temperature: Annotated[float, Bounds(ge=0, le=2)] | None = None
    max_output: Annotated[int, Bounds(gt=0)] | None = None
    retries: Annotated[int, Bounds(ge=0, le=MAX_ASK_RETRIES)] = DEFAULT_RETRIES
    may_give_up: bool = True
    """Whether the map is given up if its first ten rows all fail alike."""
    total_rows: Annotated[int, Bounds(gt=0)] | None = None
    """How many rows the caller has, including those that it has not sent."""


class StartMapRequest(Body):
    prompt: Text
    items: Annotated[list[ValueJson], Bounds(min_length=1, max_length=MAX_MAP_ITEMS)]
    owes: SchemaJson | None = None
    workspace: WorkspaceJson | None = None
    """If this is None, the items' agents share the root's workspace."""
    concurrency: Annotated[int, Bounds(gt=0)] | None = None
    timeout: Duration | None = None
    ask: AskOptions | None = None
    """With this, each item is a chunk of rows, `concurrency` counts model calls and `timeout` is for each row."""
    first: Annotated[int, Bounds(ge=0)] = 0
    """The index of the first of these items. Those past the end of an existing map are added to it."""
    is_trial: bool = False
    """Whether more items may be added once these have ended, so that their end is not reported to the hook."""
    batch: bool = False
    """Whether a map of asks sends its rows in provider batches. Those of a trial are still sent one by one."""
    name: Annotated[str, Bounds(pattern=r"^[a-z][a-z0-9-]{0,63}$")] | None = None
    """A root can have one map for each name. Its agents are named NAME-0, NAME-1 and so on."""


class ChangeGoalRequest(Body):
    action: GoalAction
    caller: Caller


class AnswerRequest(Body):
    request: str | None = None
    question: str
    verdict: Verdict = "approve"
    text: Text | None = None
    caller: Caller


class StartTimerRequest(Body):
    id: SwarmId
    kind: TimerKind
    text: Text
    every: float | None = None
    cron: str | None = None
    at: Seconds | None = None
    zone: str = "UTC"
    caller: Caller


class BoardRequest(Body):
    cursors: dict[str, str] = field(default_factory=dict)
    """For each swarm that the client shows, by id, the cursor from the last response."""


class TimelineRequest(Body):
    agents: Annotated[list[str], Bounds(max_length=MAX_LANES)]
    """The ids of the agents whose lanes the client shows."""
    loaded: Annotated[list[str], Bounds(max_length=MAX_LANES)]
    """Those of them that are on a node, according to the board. Their logs may grow at any time."""


# The harness


class ListEntriesRequest(Body):
    where: ScopeSelectorJson
    kind: EntryKind | None = None
    scope: str | None = None
    words: str | None = None


class ReadHarnessRequest(Body):
    where: ScopeSelectorJson
    reference: str | None = None
    scope: Scope | None = None
    limit: Annotated[int, Bounds(ge=1, le=10_000)] = 30


class EditHarnessRequest(Body):
    where: ScopeSelectorJson
    request: str
    edits: Annotated[list[EditJson], Bounds(min_length=1, max_length=2 * MAX_HARNESS_ENTRIES)]
    trigger: EditTrigger = "command"


class HarnessDecisionRequest(Body):
    where: ScopeSelectorJson
    request: str
    reference: str
    verdict: HarnessVerdict


class MissingBundlesRequest(Body):
    keys: Annotated[list[str], Bounds(max_length=MAX_HARNESS_ENTRIES)]


class DailyLimitRequest(Body):
    scope: LimitScope
    person: Annotated[str | None, _check_like("user")] = None
    dollars: Annotated[float, Bounds(ge=0)] | None
    """None removes the limit."""
