"""The routes that show what an agent has changed in its files, and that take those changes back."""

from __future__ import annotations

import contextlib
from pathlib import Path

from shoal.actors import calls, node
from shoal.actors.agent import AgentActor
from shoal.cluster.gateway.gateway import Gateway
from shoal.cluster.gateway.router import QueryString, Router
from shoal.cluster.gateway.steering_routes import post_command
from shoal.runtime.agent import change_history
from shoal.runtime.agent.state import AGENT_LOG, AgentState
from shoal.runtime.agent.undo_command import reading_checkpoints
from shoal.runtime.base.text import clean
from shoal.runtime.errors import Unreachable, UsageError
from shoal.runtime.protocol import requests, responses, routes
from shoal.runtime.protocol.messages import UndoTarget
from shoal.runtime.storage import layout
from shoal.runtime.storage.log import fold
from shoal.runtime.supervisor.views import AgentDetails
from shoal.runtime.workspace import changes, combined_changes
from shoal.runtime.workspace.checkpoint_folder import CheckpointFolder
from shoal.runtime.workspace.repository import path_prefix
from shoal.runtime.workspace.saved_repository import read_repository

router = Router()


@router.route(routes.DIFF)
async def diff(gateway: Gateway, _: None, query: QueryString) -> bytes:
    if actor := await gateway.supervisor.views.actor((agent := await gateway.find(query.agent)).id):
        with contextlib.suppress(Unreachable):  # its actor has died, so its code is no longer running
            await gateway.with_timeout(calls.proxy(AgentActor, actor).record_changes(agent.id))
        agent = await gateway.find(agent.id)
    is_last_turn = bool(query.number("last"))
    repository, worktree = agent.profile.workspace.repository, agent.folders.get("worktree")
    if repository:  # the directory may be on a client's machine
        prefix = (await read_repository(gateway.store, repository)).prefix
    else:
        prefix = path_prefix(Path(agent.config.directory))
    if worktree and worktree.base and not is_last_turn:
        return await changes.patch(gateway.store, worktree.base, worktree.tree, prefix)
    _check_has_checkpoints(agent)
    state = await _state_of(gateway, agent)
    if state.checkpoint_problem:
        raise UsageError(state.checkpoint_problem)
    chosen = change_history.last_turn(state.file_changes) if is_last_turn else state.file_changes
    if not (pairs := change_history.tree_pairs(chosen)):
        return b""
    objects = gateway.store if worktree else _folder_of(agent).objects
    with reading_checkpoints():
        edits = await combined_changes.combine(objects, pairs)
        ignored = set() if worktree else await _folder_of(agent).ignored_files()
        return await combined_changes.patch(objects, {path: edits[path] for path in edits.keys() - ignored}, prefix)


@router.route(routes.CHANGED_FILES)
async def changed_files(gateway: Gateway, _: None, query: QueryString) -> list[str]:
    agent = await gateway.find(query.agent)
    chosen = change_history.since_step(await _state_of(gateway, agent), query.number("step") or 0)
    objects = gateway.store if "worktree" in agent.folders else _folder_of(agent).objects
    with reading_checkpoints():
        return [clean(path) for path in await combined_changes.combine(objects, change_history.tree_pairs(chosen))]


@router.route(routes.WORKTREE)
async def worktree_versions(gateway: Gateway, _: None, query: QueryString) -> responses.WorktreeResponse:
    agent = await gateway.find(query.agent)
    base, saved = _worktree_base(agent), agent.folders.get("worktree")
    return {"id": agent.id, "path": agent.path, "base": base, "tree": saved.tree if saved else base}


@router.route(routes.RUN_GATE)
async def run_gate(gateway: Gateway, body: requests.CommandRequest, query: QueryString) -> responses.LogPosition:
    agent = await gateway.find(query.agent)
    _worktree_base(agent)
    return await post_command(gateway, agent, query.identity, body, "gate")


def _worktree_base(agent: AgentDetails) -> str:
    """Return the tree that a child's worktree started with. Raises UsageError for any other agent."""
    workspace = agent.profile.workspace
    if workspace.tree is None or workspace.owner != agent.id or layout.swarm_of(agent.id) == agent.id:
        raise UsageError(f"{agent.path} is not a child with a worktree of its own")
    return workspace.tree


@router.route(routes.UNDO)
async def undo(gateway: Gateway, body: requests.UndoRequest, query: QueryString) -> responses.LogPosition:
    agent = await gateway.find(query.agent)
    _check_has_checkpoints(agent)
    if body.redo and body.step is not None:
        raise UsageError("give redo or step, not both")
    target = UndoTarget(redo=body.redo, step=body.step)
    return await post_command(gateway, agent, query.identity, body, "undo", target.model_dump_json())


def _check_has_checkpoints(agent: AgentDetails) -> None:
    workspace, (parent, _, _) = agent.profile.workspace, agent.path.rpartition("/")
    if workspace.owner == agent.id or "worktree" in agent.folders:
        return
    if workspace.tree and not workspace.owner:
        raise UsageError(f"{agent.path} has no worktree: it works in a read-only copy, so it has changed no file")
    if parent:
        raise UsageError(f"{agent.path} has no worktree of its own, so it shares its parent's files; name {parent}")
    if not agent.config.workspaces.checkpoints:
        raise UsageError(f"{agent.path} has no checkpoints, as it began with the setting `checkpoints` off")


async def _state_of(gateway: Gateway, agent: AgentDetails) -> AgentState:
    return (await fold(gateway.store, layout.agent_log(agent.id), AGENT_LOG, agent.log_segments)).state


def _folder_of(agent: AgentDetails) -> CheckpointFolder:
    return CheckpointFolder(node.this_node().folder, layout.swarm_of(agent.id), agent.config.directory)
