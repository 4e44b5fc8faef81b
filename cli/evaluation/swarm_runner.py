"""Run a task in an ordinary swarm, in a temporary folder that holds the task's files but not its answer."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import tempfile
from collections.abc import Callable
from pathlib import Path

from shoal.cli import answering
from shoal.cli.evaluation.tasks import NOBODY_CAN_ANSWER, AnalysisTask, Attempt, EvalTask, Status
from shoal.cli.progress import choose_display
from shoal.client import results
from shoal.client.analysis.options import AnalysisOptions
from shoal.client.analysis.run import Analysis
from shoal.client.starting import new_swarm
from shoal.client.transport import GatewayClient
from shoal.runtime.config.settings import Settings
from shoal.runtime.errors import UnknownAgent, UsageError
from shoal.runtime.models.types import Usage
from shoal.runtime.protocol import routes
from shoal.runtime.protocol.json_types import ProgressJson
from shoal.runtime.protocol.requests import CreateSwarmRequest
from shoal.runtime.protocol.responses import Assigned, WatchItem, is_progress


def run_in_swarm(client: GatewayClient, settings: Settings, task: EvalTask, name: str) -> Attempt:
    with tempfile.TemporaryDirectory(prefix="shoal-eval-", ignore_cleanup_errors=True) as folder:
        client = _task_client(client, settings, Path(folder))
        for path, text in task.files.items():
            Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, path).write_text(text, encoding="utf-8")
        kind = "text" if isinstance(task.context, str) else "json"
        context = None if task.context is None else (kind, task.context_text.encode())
        return _run(client, new_swarm(client, task.agent_prompt(), name, context), name)


def run_as_analysis(client: GatewayClient, settings: Settings, task: AnalysisTask, name: str) -> Attempt:
    """Run `shoal analyze` without its cache, so that no run helps a later one. A partial report is an answer too."""
    options = AnalysisOptions(question=task.question, name=name, yes=True, fresh=True)
    analysis = Analysis(_task_client(client, settings, task.folder), options)
    attempt = _run(analysis.client, analysis.swarm_request(), name, analysis)
    if attempt.status != "answered":
        return attempt
    report = analysis.reporter.report()
    reason = report.reason and f"the report is partial, as {report.reason}"
    return dataclasses.replace(attempt, reply=report.model_dump_json(), reason=reason)


def _task_client(client: GatewayClient, settings: Settings, folder: Path) -> GatewayClient:
    """Drop the commands meant for the user's project. Turn off refinement, so that no run helps a later one."""
    client = copy.copy(client)
    client.directory = folder.resolve()
    client.settings = dataclasses.replace(
        settings, gate=(), protect=(), hook=None, workspace_setup=None, auto_refine=False
    )
    return client


def _run(client: GatewayClient, swarm: CreateSwarmRequest, name: str, analysis: Analysis | None = None) -> Attempt:
    try:
        root = client.call(routes.CREATE_SWARM, swarm)
        progress = _wait_for_analysis(analysis, root) if analysis else _watch(client, root)
    except KeyboardInterrupt:
        return Attempt("cut short", "", "it was interrupted", _stop(client, swarm.id), name, interrupted=True)
    usage = _stop(client, swarm.id)
    result = progress["result"]
    reply = results.fetch(client, result["value"]).decode(errors="replace") if result and result["value"] else ""
    status, reason = _outcome(progress)
    return Attempt(status, reply, reason, usage, name)


def _wait_for_analysis(analysis: Analysis, root: Assigned) -> ProgressJson:
    analysis.reporter.wait(root, lambda assigned: _watch(analysis.client, assigned, analysis.reporter.follower.apply))
    assert analysis.reporter.follower.progress
    return analysis.reporter.follower.progress


def _watch(client: GatewayClient, root: Assigned, on_item: Callable[[WatchItem], object] | None = None) -> ProgressJson:
    """Show the swarm's progress until it settles or is paused. If an agent asks, tell it that nobody can answer."""
    with contextlib.closing(choose_display(as_json=False)) as display:
        for item in results.watch(client, root["id"], root["assignment"], root["offset"] if on_item else None):
            if on_item:
                on_item(item)
            if is_progress(item):
                progress = item
                display.show(item)
                for question in item["questions"]:
                    with contextlib.suppress(UsageError):  # it was answered a moment ago
                        answering.send(client, question, "reject", NOBODY_CAN_ANSWER)
    return progress


def _stop(client: GatewayClient, swarm: str) -> Usage:
    """Stop any agents that are still working, as their folder is about to be deleted. Return the swarm's usage."""
    try:
        path = client.call(routes.STOP, agent=swarm)["path"]
    except UnknownAgent:  # the run was interrupted before the swarm was created
        return Usage()
    return Usage(**client.call(routes.USAGE, agent=swarm)["agents"][path])


def _outcome(progress: ProgressJson) -> tuple[Status, str | None]:
    """Return the status of a swarm that has settled or is paused, and the reason for it."""
    if pause := progress["pause"]:
        is_own_limit = pause["cause"]["limit"] in ("max_time", "max_turns")
        return "at a limit" if is_own_limit else "cut short", pause["reason"]
    result = progress["result"]
    assert result
    if result["outcome"] == "failed":
        return "at a limit" if result["at_limit"] else "failed", result["reason"]
    return "answered" if result["outcome"] == "done" else "cut short", result["reason"]
