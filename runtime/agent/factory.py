"""Create the parts of a loaded agent and connect them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from shoal.runtime.agent import events, runtime_messages
from shoal.runtime.agent.agent_harness import AgentHarness
from shoal.runtime.agent.agent_workspace import AgentWorkspace
from shoal.runtime.agent.approvals import Approvals
from shoal.runtime.agent.asking import Asker
from shoal.runtime.agent.autonomy_service import AutonomyService
from shoal.runtime.agent.batches import Batches
from shoal.runtime.agent.cache import CacheService
from shoal.runtime.agent.checkpoints import Checkpoints
from shoal.runtime.agent.child_service import ChildService
from shoal.runtime.agent.commands import Commands
from shoal.runtime.agent.crew import CrewService
from shoal.runtime.agent.gate import Gate
from shoal.runtime.agent.history import Lineage
from shoal.runtime.agent.inbox_renderer import InboxRenderer
from shoal.runtime.agent.kernel_manager import KernelManager
from shoal.runtime.agent.kernel_service import KernelService, kernel_handler
from shoal.runtime.agent.mailbox import Mailbox
from shoal.runtime.agent.mcp_service import McpService
from shoal.runtime.agent.merging import Merger
from shoal.runtime.agent.model_caller import ModelCaller
from shoal.runtime.agent.partial_replies import PartialReplies
from shoal.runtime.agent.recorder import Recorder
from shoal.runtime.agent.state import AUTONOMY_NOTE, AgentLog
from shoal.runtime.agent.step_runner import StepRunner
from shoal.runtime.agent.turn import Turn
from shoal.runtime.agent.undo_command import Undo
from shoal.runtime.agent.user_questions import UserQuestions
from shoal.runtime.base.tasks import Clock, Signal, Tasks
from shoal.runtime.config.home import Home
from shoal.runtime.kernel.interface import Kernel
from shoal.runtime.kernel.launch import KernelPaths
from shoal.runtime.models.types import Model
from shoal.runtime.protocol.autonomy import AutonomySettings
from shoal.runtime.protocol.constants import Activity
from shoal.runtime.protocol.permissions import Permissions
from shoal.runtime.protocol.supervisor_api import HarnessApi, SupervisorApi
from shoal.runtime.protocol.supervisor_types import Lease
from shoal.runtime.protocol.swarm_config import Limits
from shoal.runtime.storage.blobs import Blobs
from shoal.runtime.storage.interface import Store


@dataclass(frozen=True)
class AgentDeps:
    """The services that an agent depends on. Tests and the simulation pass their own."""

    store: Store
    model: Model
    new_kernel: Callable[[], Kernel]
    supervisor: SupervisorApi
    harness: HarnessApi
    clock: Clock
    folder: Path
    """This node's home folder, which holds scratch folders, workspace copies and MCP logins."""
    kernels: KernelPaths | None = None


@dataclass
class CurrentDirectives:
    """The limits, settings and requests that the supervisor sent most recently."""

    limits: Limits
    autonomy: AutonomySettings
    harness_version: int
    leaving: bool = False
    """Whether the agent is unloading."""
    moving: bool = False
    """Whether the agent should unload after its current step, to continue on another node."""


@dataclass(frozen=True)
class StartupParts:
    """The parts of an agent that exist before its log is claimed."""

    lease: Lease
    deps: AgentDeps
    directives: CurrentDirectives
    store: Store
    blobs: Blobs
    workspace: AgentWorkspace
    mailbox: Mailbox
    caller: ModelCaller
    recorder: Recorder
    partial_replies: PartialReplies
    tasks: Tasks
    changed: Signal
    set_activity: Callable[[Activity], None]


def build_turn(parts: StartupParts, log: AgentLog, checkpoints: Checkpoints) -> Turn:
    """Create the parts that need the agent's log, and return the turn loop that runs them."""
    lease, deps, directives, blobs, mailbox = parts.lease, parts.deps, parts.directives, parts.blobs, parts.mailbox
    store, workspace, tasks, changed, clock = parts.store, parts.workspace, parts.tasks, parts.changed, deps.clock
    step_runner = StepRunner(lease, log, blobs, parts.caller, parts.partial_replies)
    batches, lineage = Batches(lease.agent_epoch.agent, log), Lineage(store, lease.agent_epoch.agent)
    asker = Asker(log, blobs, step_runner, batches, mailbox, tasks)

    def permissions() -> Permissions:
        return Permissions.of(lease.config, directives.autonomy)

    def is_sandboxed() -> bool:
        """The kernel may still be in a sandbox that the user has just turned off."""
        return bool(workspace.permissions.sandbox or permissions().sandbox)

    kernel_manager = KernelManager(
        lease,
        log,
        blobs,
        mailbox,
        workspace,
        checkpoints,
        deps.new_kernel,
        tasks,
        clock,
        permissions,
        parts.recorder,
    )
    agent_harness = AgentHarness(
        lease, log, blobs, store, deps.harness, step_runner, mailbox, tasks, changed, is_sandboxed
    )
    supervisor = deps.supervisor
    kernel_service = KernelService(
        lease, log, blobs, supervisor, mailbox, asker, step_runner, kernel_manager, lineage, changed
    )
    merger = Merger(workspace, store)
    children = ChildService(
        lease, log, blobs, supervisor, mailbox, batches, step_runner, kernel_manager, workspace, merger, agent_harness
    )
    crew = CrewService(lease, supervisor, workspace, merger, mailbox, children, lambda: directives.autonomy)
    questions = UserQuestions(lease.agent_epoch, supervisor, mailbox, tasks, lambda: directives.leaving)
    autonomy = AutonomyService(lease.agent_epoch, log, blobs, supervisor, mailbox, questions)
    approvals = Approvals(lease, log, blobs, mailbox, questions, workspace, permissions)
    cache = CacheService(store, lease, supervisor, is_sandboxed)
    logins = Home(deps.folder) if lease.credentials.may_use_node_logins else None
    mcp = McpService(logins, lease.config.mcp, lease.credentials.environment)
    kernel_manager.handler = kernel_handler(
        kernel_service, children, crew, agent_harness, autonomy, approvals, cache, mcp
    )
    kernel_manager.on_cell_end = batches.cell_ended

    async def before_step() -> None:
        await kernel_manager.apply_permissions()
        agent_harness.version = directives.harness_version
        await agent_harness.before_step()
        previous = log.state.conduct_told
        text = runtime_messages.autonomy_rules(directives.autonomy, permissions(), lease.depth == 0)
        if previous and not text:
            text = runtime_messages.NO_AUTONOMY_RULES
        if text != previous:
            log.append(events.Noted(key=AUTONOMY_NOTE, text=text, wakes=False))

    async def before_model_call() -> None:
        await workspace.run_setup()
        checkpoints.prepare()

    inbox = InboxRenderer(lease, log, blobs, mailbox, clock, batches.is_in_use, workspace.folders)
    gate = Gate(log, blobs, workspace, lambda: directives.autonomy)
    undo = Undo(log, checkpoints)
    commands = Commands(
        log,
        blobs,
        mailbox,
        step_runner,
        kernel_manager,
        gate,
        approvals,
        checkpoints,
        undo,
        agent_harness,
        parts.set_activity,
    )
    return Turn(
        log,
        inbox,
        step_runner,
        kernel_manager,
        commands,
        before_step,
        before_model_call,
        clock,
        lambda: directives.limits.max_steps,
        parts.set_activity,
        lambda: directives.moving,
    )
