"""The records that a swarm's state keeps of its agents, maps and alerts. `state.py` updates them.

The fields of these classes are stored in checkpoints by name, so they must not be renamed.

An agent is *busy* while it has unhandled messages or running jobs. It is *held* after a stop or a failure, and does
not run until it is released.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from shoal.runtime.models.types import ModelSpec, Usage
from shoal.runtime.protocol.autonomy import GoalRecord, Question
from shoal.runtime.protocol.messages import FolderVersion, Message, Profile, Result, Schema
from shoal.runtime.protocol.permits import Spend
from shoal.runtime.protocol.provider_batches import ProviderBatch
from shoal.runtime.protocol.supervisor_types import IdleReport

NO_SPEND = Spend()
MAX_UNREAD = 10_000


@dataclass(frozen=True, slots=True)
class Hold:
    """One stop or failure, which began at the agent `origin`. The agents that it held are resumed together."""

    origin: str
    number: int
    by_stop: bool


@dataclass(slots=True)
class AgentRecord:
    """What the supervisor knows about one agent, whether or not it is loaded."""

    id: str
    name: str
    path: str
    parent: str | None
    depth: int
    profile: Profile
    batch: str | None = None
    """For an item of a map, the id of the map."""
    index: int | None = None
    source: str | None = None
    """The id of the agent that it was forked from."""
    item_assignment: int = 1
    """For an item of a map, the assignment whose result the map gets."""

    inbox: list[Message] = field(default_factory=list)
    posted: int = 0
    """The number of the last message that was put in its mailbox."""
    finished: int = 0
    """The number of the last message that a finished turn has handled."""
    last_serial: tuple[int, int] = (0, 0)
    """The epoch and serial number of the last message that it sent, by which repeats are recognized."""

    assignment: int = 0
    """The number of its latest assignment, or 0 if it has had none."""
    open: bool = False
    """Whether that assignment has no result yet."""
    owes: Schema | None = None
    """The schema that the result must fit."""
    reports: bool = False
    """Whether the current assignment's result goes to the parent as a message."""
    reminders: int = 0
    results: dict[int, Result] = field(default_factory=dict)

    report: IdleReport | None = None
    jobs: bool = False
    """Whether it has background jobs running, which delay its result."""
    held: bool = False
    hold: Hold | None = None
    """What held it last. This is kept until its next assignment, because a command can clear `held` before a resume."""
    removed: bool = False
    crashes: list[float] = field(default_factory=list)
    """The times of its recent crashes."""
    usage: dict[str, Usage] = field(default_factory=dict)
    """Its usage by model, according to its own log."""
    spent: Spend = NO_SPEND
    """What counts against limits: its usage, plus reservations for calls that are in flight or were cut off."""
    subtree_spent: Spend = NO_SPEND
    reserved: dict[int, Spend] = field(default_factory=dict)
    """The reservations that it made in `reserved_epoch` and has not settled, by the call's serial number."""
    reserved_epoch: int = 0
    turns: int = 0
    kept: dict[str, FolderVersion] = field(default_factory=dict)
    """The latest saved version of each of its folders."""
    born_at: float = 0.0
    opened_at: float = 0.0
    """When its latest assignment began."""
    ended_at: float = 0.0
    """The time of its latest result."""
    model: ModelSpec | None = None
    """The model that the user switched it to, if any."""
    follow_ups: tuple[Message, ...] = ()
    goal: GoalRecord | None = None
    novel_cells: int = 0
    stalls: int = 0
    provider_batch: ProviderBatch | None = None
    """For a chunk, the provider batch that it has not settled."""
    is_deferred: bool = False
    """Whether it is a chunk that waits for other provider batches to make room for its own."""

    @property
    def busy(self) -> bool:
        """Whether it has work of its own to do. Waiting for children after its turn has ended does not count."""
        return not self.held and (self.finished < self.posted or self.jobs)

    @property
    def has_full_mailbox(self) -> bool:
        return len(self.inbox) >= MAX_UNREAD

    @property
    def must_be_loaded(self) -> bool:
        if self.waits_for_provider:
            return False
        return self.busy or (not self.held and self.report is not None and self.report.lingers)

    @property
    def waits_for_provider(self) -> bool:
        """Whether it is a chunk that can do nothing until a provider batch has ended."""
        return self.is_deferred or (self.provider_batch is not None and self.provider_batch.stage != "ended")

    @property
    def needs_polling(self) -> bool:
        """Whether it has a provider batch that must be waited for, or else cancelled."""
        batch = self.provider_batch
        return batch is not None and batch.stage != "ended" and not (self.held and batch.is_cancelled)

    @property
    def result(self) -> Result | None:
        """The result of its latest assignment, if that has ended."""
        return self.results.get(self.assignment)

    @property
    def log_segments(self) -> int:
        """The number of segments that its own log is known to have."""
        return self.report.log_segments if self.report else 0

    @property
    def is_chunk(self) -> bool:
        """Whether it is a chunk of a map of asks, and not an agent with a conversation."""
        return self.profile.asks is not None

    @property
    def is_map_item(self) -> bool:
        """Whether its latest assignment is the one that a map collects, and not a later follow-up."""
        return self.batch is not None and self.assignment == self.item_assignment


@dataclass(slots=True)
class Batch:
    """A map: one task, run by a separate child for each item."""

    id: str
    parent: str
    concurrency: int | None
    timeout: float | None
    items: list[str] = field(default_factory=list)
    pending: int = 0
    """The number of items that have no result yet."""
    ended: list[tuple[int, Result]] = field(default_factory=list)
    """The index and result of each item, in order of ending. An item that was stopped and resumed is here twice."""
    cause: str | None = None
    """Why the map was given up, if it was."""
    opened_at: float = 0.0
    is_trial: bool = False
    """Whether its items so far are only a trial, after which the user may add the rest."""


@dataclass(slots=True)
class Alert:
    """An event that the hook has not been run for yet. It holds a result, a question or the reason for a pause."""

    number: int
    at: float
    result: Result | None = None
    question: Question | None = None
    reason: str | None = None
