"""The events in a swarm's log, which only the supervisor writes.

Each event records a decision that has been made, so replaying a log makes no decisions. The `kind` strings and the
field names are stored, and must not change.
"""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from shoal.runtime.base.values import Value
from shoal.runtime.models.types import Usage
from shoal.runtime.protocol.autonomy import AutonomySettings, GoalRecord, Question, Timer
from shoal.runtime.protocol.causes import StopCause
from shoal.runtime.protocol.constants import Verdict
from shoal.runtime.protocol.messages import FolderVersion, Message, Profile, Result
from shoal.runtime.protocol.permits import Spend
from shoal.runtime.protocol.provider_batches import ProviderBatch
from shoal.runtime.protocol.supervisor_types import IdleReport
from shoal.runtime.protocol.swarm_config import Limits, SwarmConfig
from shoal.runtime.storage.log import LogEvent


class SwarmCreated(LogEvent):
    """The swarm was created. This is the first event in its log."""

    kind: Literal["founded"] = "founded"
    config: SwarmConfig
    owner: str | None = None
    """The user who created it, or None if it was stored before swarms had owners."""


class OwnerChanged(LogEvent):
    """Another user took the swarm over, or a swarm that had no owner was given one."""

    kind: Literal["owner_changed"] = "owner_changed"
    owner: str


class Spawned(LogEvent):
    """An agent was created. For an item of a map, `batch` is the map's id and `index` is the item's position."""

    kind: Literal["spawned"] = "spawned"
    agent: str
    name: str
    parent: str | None = None
    profile: Profile
    batch: str | None = None
    index: int | None = None


class MapOpened(LogEvent):
    """A map was started, or was given more items and new options. A Spawned event for each new item follows."""

    kind: Literal["map_opened"] = "map_opened"
    batch: str
    parent: str
    concurrency: int | None = None
    timeout: float | None = None
    is_trial: bool = False


class MapAbandoned(LogEvent):
    """A map was given up, because its first items all failed with the same `cause`."""

    kind: Literal["map_abandoned"] = "map_abandoned"
    batch: str
    cause: str


class Posted(LogEvent):
    """A message was put in an agent's mailbox.

    `sender` and `serial` identify an agent's call, and `request` identifies a user's, so that a repeat can be
    ignored.
    """

    kind: Literal["posted"] = "posted"
    agent: str
    message: Message
    sender: str | None = None
    serial: tuple[int, int] | None = None
    request: str | None = None


class MailRead(LogEvent):
    """The agent's own log holds its messages up to number `through`, though its turn has not ended."""

    kind: Literal["read"] = "read"
    agent: str
    through: int


class WentIdle(LogEvent):
    """The agent reported that it has no turn to run."""

    kind: Literal["rested"] = "rested"
    agent: str
    report: IdleReport


class Settled(LogEvent):
    """An assignment ended with this result."""

    kind: Literal["settled"] = "settled"
    result: Result


class Held(LogEvent):
    """The agent and its descendants were stopped, or the agent failed. They may not run until they are released."""

    kind: Literal["held"] = "held"
    agent: str
    by_stop: bool = False
    """True for a stop and False for a failure."""


class Released(LogEvent):
    """The agent is no longer held. Each of its descendants needs an event of its own."""

    kind: Literal["released"] = "released"
    agent: str


class Removed(LogEvent):
    """The agent's parent removed it, along with its descendants."""

    kind: Literal["removed"] = "removed"
    agent: str


class Crashed(LogEvent):
    """The agent's worker died while the agent was running."""

    kind: Literal["crashed"] = "crashed"
    agent: str


class UsageRecorded(LogEvent):
    """The agent's usage so far was recorded in the middle of a turn, as when it is unloaded."""

    kind: Literal["spent"] = "spent"
    agent: str
    usage: dict[str, Usage]


class Reserved(LogEvent):
    """The most that a model call can cost was reserved. It counts as spent unless an Accounted event replaces it."""

    kind: Literal["reserved"] = "reserved"
    agent: str
    epoch: int
    serial: int
    spend: Spend
    turn: int


class Accounted(LogEvent):
    """A model call ended, and what it spent replaces its reservation."""

    kind: Literal["accounted"] = "accounted"
    agent: str
    serial: int
    spend: Spend


class MarginSet(LogEvent):
    """From now on, calls that can cost this much in all may begin before their reservations are stored."""

    kind: Literal["margin_set"] = "margin_set"
    spend: Spend


class MarginCharged(LogEvent):
    """The log's last owner left a margin, which counts as spent because calls may be missing from the log."""

    kind: Literal["margin_charged"] = "margin_charged"


class ProviderBatchSet(LogEvent):
    """A chunk's provider batch was reserved, or has changed. It counts as spent until it is settled."""

    kind: Literal["provider_batch_set"] = "provider_batch_set"
    agent: str
    batch: ProviderBatch


class ProviderBatchSettled(LogEvent):
    """What a chunk's provider batch cost replaces its reservation."""

    kind: Literal["provider_batch_settled"] = "provider_batch_settled"
    agent: str
    spend: Spend


class ChunkDeferred(LogEvent):
    """A chunk found no room for its provider batch behind this many others or, if that is 0, may try again."""

    kind: Literal["chunk_deferred"] = "chunk_deferred"
    agent: str
    behind: int


class PauseChanged(LogEvent):
    """The swarm was paused or, if there is no `reason`, its pause ended."""

    kind: Literal["paused"] = "paused"
    reason: str | None = None
    cause: StopCause | None = None
    needed_cost: float | None = None


class FolderSaved(LogEvent):
    """A version of one of the agent's folders was saved.

    `name` is "worktree", "scratch", or "merged" for the version of a worktree that the parent has merged.
    """

    kind: Literal["folder_saved"] = "folder_saved"
    agent: str
    name: str
    kept: FolderVersion


class LimitsChanged(LogEvent):
    kind: Literal["relimited"] = "relimited"
    limits: Limits


class RootRenamed(LogEvent):
    kind: Literal["renamed"] = "renamed"
    name: str


class Deferred(LogEvent):
    """The user queued a follow-up, which is posted when the agent's current assignment is done."""

    kind: Literal["deferred"] = "deferred"
    agent: str
    request: str
    message: Message


class AutonomySet(LogEvent):
    """The swarm's autonomy settings were changed."""

    kind: Literal["conduct_set"] = "conduct_set"
    conduct: AutonomySettings
    request: str | None = None


class GoalSet(LogEvent):
    """The agent's goal was set or changed or, if there is no `goal`, cleared."""

    kind: Literal["goal_set"] = "goal_set"
    agent: str
    goal: GoalRecord | None = None


class SentBack(LogEvent):
    """The agent tried to finish and was told to go on. `stalls` counts its turns in a row without progress."""

    kind: Literal["sent_back"] = "sent_back"
    agent: str
    novel_cells: int
    stalls: int


class CriticChosen(LogEvent):
    """This agent reviews the root's plans from now on."""

    kind: Literal["critic_chosen"] = "critic_chosen"
    agent: str


class Asked(LogEvent):
    """An agent put a question or a plan to the user."""

    kind: Literal["asked"] = "asked"
    question: Question


class Decided(LogEvent):
    """The user answered a question or, if there is no `verdict`, the question was withdrawn."""

    kind: Literal["decided"] = "decided"
    question: str
    verdict: Verdict | None = None
    text: Value | None = None
    request: str | None = None


class TimerSet(LogEvent):
    kind: Literal["timer_set"] = "timer_set"
    timer: Timer


class TimerCleared(LogEvent):
    kind: Literal["timer_cleared"] = "timer_cleared"
    timer: str


class Alerted(LogEvent):
    """The hook has run for every alert up to this number."""

    kind: Literal["alerted"] = "alerted"
    number: int


SwarmEvent = Annotated[
    SwarmCreated
    | OwnerChanged
    | Spawned
    | MapOpened
    | MapAbandoned
    | Posted
    | MailRead
    | WentIdle
    | Settled
    | Held
    | Released
    | Removed
    | Crashed
    | UsageRecorded
    | Reserved
    | Accounted
    | MarginSet
    | MarginCharged
    | ProviderBatchSet
    | ProviderBatchSettled
    | ChunkDeferred
    | PauseChanged
    | FolderSaved
    | LimitsChanged
    | RootRenamed
    | Deferred
    | AutonomySet
    | GoalSet
    | SentBack
    | CriticChosen
    | Asked
    | Decided
    | TimerSet
    | TimerCleared
    | Alerted,
    Field(discriminator="kind"),
]
