"""Tasks, messages and results, and the options that an agent is created with.

Most of these models are stored inside log events, so their field names cannot change.
"""

from __future__ import annotations

from typing import Any, Literal

from shoal.runtime.base.frozen import Frozen
from shoal.runtime.base.values import Value
from shoal.runtime.models.types import Image, ModelSpec
from shoal.runtime.protocol.causes import StopCause
from shoal.runtime.protocol.constants import Outcome, Verdict, WorkspaceMode

USER = "user"

Relation = Literal["user", "parent", "sibling", "child"]
Command = Literal["interrupt", "python", "compact", "model", "refine", "gate", "run_outside", "undo"]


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
