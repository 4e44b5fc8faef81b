"""The calls that an agent can make to the supervisor.

Every call is safe to repeat, and answers only with what is already stored. A call raises Fenced if its `agent_epoch`
is no longer current. `runtime/supervisor/agent_service.py` and `harness_service.py` implement these interfaces.
"""

from __future__ import annotations

from typing import Any, Protocol

from shoal.runtime.base.values import Value
from shoal.runtime.models.types import Usage
from shoal.runtime.protocol.autonomy import AutonomySettings, GoalRecord, Question, Timer
from shoal.runtime.protocol.causes import Pause
from shoal.runtime.protocol.harness_entries import (
    Edit,
    EditCause,
    EditResult,
    EntryJudged,
    EntryRow,
    FailureGroup,
    HarnessEntry,
    HarnessIndex,
)
from shoal.runtime.protocol.messages import FolderVersion, Result, Schema, Task, Workspace
from shoal.runtime.protocol.permits import BlockRequest, CallOutcome, Permit, PermitBlock, PermitRequest, Spend
from shoal.runtime.protocol.provider_batches import ProviderBatch, ProviderBatchRequest, Rejection
from shoal.runtime.protocol.supervisor_types import (
    AgentDirectives,
    AgentEpoch,
    AgentInfo,
    AgentStatus,
    IdleReport,
    MapProgress,
    MapRequest,
)
from shoal.runtime.protocol.swarm_config import Limits


class SupervisorApi(Protocol):
    """The calls about an agent's messages, model calls, children, questions, timers and folders."""

    async def check_in(self) -> None:
        """Return if there is a supervisor. A worker that gets no answer exits."""

    async def directives(
        self,
        agent_epoch: AgentEpoch,
        after: int,
        limits: Limits,
        moving: bool,
        recalls: int,
        conduct: AutonomySettings,
        harness: int,
    ) -> AgentDirectives:
        """Wait for messages after number `after`, for an order to unload, or for another argument to go out of date."""

    async def report_status(self, agent_epoch: AgentEpoch, serial: int, status: AgentStatus) -> None:
        """Record how the agent is doing. A status with an older serial number than the last is ignored."""

    async def report_idle(self, agent_epoch: AgentEpoch, serial: int, status: AgentStatus, report: IdleReport) -> bool:
        """Report that the agent has no turn to run. Returns whether it should unload."""

    async def admit(self, agent_epoch: AgentEpoch, serial: int, permit_request: PermitRequest) -> Permit | None:
        """Wait for permission to call a model. Returns None if the caller should ask again."""

    async def settle(self, agent_epoch: AgentEpoch, serial: int, outcome: CallOutcome) -> None:
        """Report the outcome of a permitted model call, which releases its reservation."""

    async def report_usage(self, agent_epoch: AgentEpoch, recalls: int, usage: dict[str, Usage]) -> None:
        """Report the agent's usage, now that it has seen this recall and has no call that lacks a reservation."""

    async def renew_block(self, agent_epoch: AgentEpoch, serial: int, request: BlockRequest) -> PermitBlock | None:
        """Settle a block of permits and get the next, without waiting. None means that the agent now holds none."""

    async def provider_batch(self, agent_epoch: AgentEpoch) -> ProviderBatch | None:
        """Return the calling chunk's provider batch, if it has one that is not settled."""

    async def reserve_provider_batch(
        self, agent_epoch: AgentEpoch, request: ProviderBatchRequest
    ) -> ProviderBatch | None:
        """Store a reservation and the intent to send a batch. None means that there is no room, and it must unload."""

    async def report_provider_batch(self, agent_epoch: AgentEpoch, label: str, id: str) -> None:
        """Report that the provider has accepted the batch. The chunk is loaded again when that has ended."""

    async def settle_provider_batch(
        self, agent_epoch: AgentEpoch, label: str, spend: Spend, rejection: Rejection | None
    ) -> None:
        """Replace the batch's reservation with what it cost. After a `rejection` the chunk must unload."""

    async def pause(self, agent_epoch: AgentEpoch, pause: Pause) -> None:
        """Pause the swarm, because the caller cannot go on until the user has acted."""

    async def token(self, agent_epoch: AgentEpoch, base_url: str, refused: str | None) -> str:
        """Return the current token of the swarm's login for this URL, renewing it if it is `refused` or expiring."""

    async def spawn(self, agent_epoch: AgentEpoch, child: str, name: str | None, task: Task) -> AgentInfo:
        """Create a child with the id `child`."""

    async def open_map(self, agent_epoch: AgentEpoch, order: MapRequest) -> int:
        """Start a map, or reopen it if it exists. Returns how many of its items already have a result."""

    async def collect(self, agent_epoch: AgentEpoch, batch_id: str, cursor: int, whole: bool) -> MapProgress:
        """Wait for a map's next results after `cursor`, or for all of them if `whole` is true."""

    async def stop_map(self, agent_epoch: AgentEpoch, batch_id: str) -> None:
        """Stop the unfinished items of a map."""

    async def result(self, agent_epoch: AgentEpoch, child_id: str, assignment: int | None) -> Result | int:
        """Wait for a child's result. After a timeout, return the number of the assignment to keep waiting for."""

    async def send(
        self, agent_epoch: AgentEpoch, serial: int, to: str, text: Value, owes: Schema | None, urgent: bool
    ) -> None:
        """Send a message to a parent, sibling or child."""

    async def stop_child(self, agent_epoch: AgentEpoch, child_id: str, remove: bool) -> None:
        """Stop a child and its descendants, and optionally remove it."""

    async def ask(self, agent_epoch: AgentEpoch, question: Question, blocks_goal: bool) -> str:
        """Put a question to the user, and return its id."""

    async def until_closed(self, agent_epoch: AgentEpoch, question: str) -> int | None:
        """Wait briefly for a question to be answered or withdrawn, and return None if it is still open.

        Otherwise return the number of the agent's last message. Any answer is in that message or an earlier one.
        """

    async def withdraw(self, agent_epoch: AgentEpoch, question: str) -> None:
        """Withdraw a question to the user."""

    async def goal(self, agent_epoch: AgentEpoch, complete: bool) -> GoalRecord | None:
        """Return the agent's goal, after marking it as reached if `complete` is true."""

    async def start_timer(self, agent_epoch: AgentEpoch, timer: Timer) -> None:
        """Start a heartbeat for the agent."""

    async def timers(self, agent_epoch: AgentEpoch, cleared: list[str]) -> list[Timer]:
        """Clear the heartbeats in `cleared`, and return the others that the agent started."""

    async def check_epoch(self, agent_epoch: AgentEpoch) -> None:
        """Raise Fenced if the agent has been loaded elsewhere. Call it before writing to shared storage."""

    async def after_gc(self, agent_epoch: AgentEpoch) -> None:
        """Return once no garbage collection of workspaces is running."""

    async def record_folder(self, agent_epoch: AgentEpoch, agent: str, name: str, kept: FolderVersion) -> None:
        """Record a saved version of a worktree or scratch folder."""

    async def saved_folders(self, agent_epoch: AgentEpoch, child_id: str) -> tuple[Workspace, dict[str, FolderVersion]]:
        """Return the workspace and the saved folder versions of a child, or of the agent itself."""

    async def children(self, agent_epoch: AgentEpoch) -> list[AgentInfo]:
        """List the agent's children."""

    async def family(self, agent_epoch: AgentEpoch) -> dict[str, Any]:
        """Describe the agent, its parent, its siblings and its children."""

    async def usage(self, agent_epoch: AgentEpoch, own: dict[str, Usage]) -> dict[str, float | None]:
        """Return the swarm's usage and what is left of its limits, counting the agent's `own` latest usage."""


class HarnessApi(Protocol):
    """The calls that read and edit the harness."""

    async def index_for_task(
        self, agent_epoch: AgentEpoch, task: str, room: int, known: dict[str, int]
    ) -> HarnessIndex:
        """Return the harness entries to show for a task, in at most `room` characters."""

    async def get(self, agent_epoch: AgentEpoch, reference: str, kind: str | None, is_use: bool) -> EntryRow:
        """Return one entry by id or title. `is_use` counts this as a use of it."""

    async def find(
        self, agent_epoch: AgentEpoch, kind: str | None, scope: str | None, query: str | None, most: int
    ) -> list[EntryRow]:
        """List or search the entries that the agent can see."""

    async def skill(self, agent_epoch: AgentEpoch, package: str) -> str | None:
        """Return the key of the bundle that holds this top-level module, if there is one."""

    async def used(self, agent_epoch: AgentEpoch, assignment: int, ids: list[str]) -> None:
        """Record that the agent used these entries in an assignment."""

    async def edit(self, agent_epoch: AgentEpoch, request: str, edit: Edit, cause: EditCause) -> EditResult:
        """Apply an edit, or propose it if it needs approval."""

    async def unchecked_entries(
        self, agent_epoch: AgentEpoch, only: str | None, most: int
    ) -> tuple[list[HarnessEntry], list[HarnessEntry]]:
        """Return the pinned rules, and entries that have not been checked against them."""

    async def record_verdict(self, agent_epoch: AgentEpoch, version: int, verdict: EntryJudged) -> None:
        """Record whether an entry obeys the pinned rules."""

    async def refinement_input(
        self, agent_epoch: AgentEpoch, query: str, most: int
    ) -> tuple[list[EntryRow], list[FailureGroup]]:
        """Return the entries that matter to a refinement, and how the agent's descendants have failed."""
