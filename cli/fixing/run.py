"""Find the report that `shoal fix` names, and show progress while its findings are fixed."""

from __future__ import annotations

import os
import string
from collections.abc import Collection, Sequence
from pathlib import Path

import click

from shoal.cli.progress import summary
from shoal.cli.waiting import watch
from shoal.client.analysis.review import read_report
from shoal.client.analysis.study_follower import load_report
from shoal.client.fixing import selection
from shoal.client.fixing.outcomes import Fix
from shoal.client.fixing.run import FixRun
from shoal.client.fixing.swarm import FixSwarm
from shoal.client.output import note
from shoal.client.transport import GatewayClient
from shoal.runtime.analysis.report import Report
from shoal.runtime.errors import UnknownAgent, UsageError


def make_patches(
    client: GatewayClient, name: str, ids: Sequence[str], flags: Collection[str], attempts: int, fresh: bool
) -> tuple[FixSwarm, list[Fix]]:
    """Fix the chosen findings, until all have ended or the swarm is paused. Ctrl+C stops the swarm."""
    report, analysed = _find_report(client, name, ids)
    findings = selection.choose_findings(report, ids)
    if report.status != "complete":
        note(f"the analysis is not complete, as {report.reason}")
    client.directory = selection.working_folder(analysed, client.directory)
    swarm = FixSwarm(client, report, flags)
    if findings and not swarm.autonomy.gates:
        note("there is no gate, so the patches are only read by another agent; give your tests with --gate")
    run = FixRun(swarm, analysed, findings, attempts, fresh)
    try:
        _wait(swarm, run)
    except KeyboardInterrupt:
        swarm.stop()
        advice = "the command again without --fresh" if fresh else "the same command again"
        note(f"\nstopped {swarm.name}; its work is kept. Run {advice} to continue")
        raise click.Abort from None
    return swarm, run.fixes


def _find_report(client: GatewayClient, name: str, ids: Sequence[str]) -> tuple[Report, Path]:
    """Return the report, and the folder on this machine that it is about."""
    if os.path.isfile(name):
        report = read_report(Path(name), name)
        return report, selection.folder_of_saved_report(report, client.directory)
    try:
        report = load_report(client, name)
    except UnknownAgent:
        may_be_prompt = not set("".join(ids)).issubset(string.hexdigits)  # as in `shoal fix the tests`
        advice = ". To send a prompt, put it in quotes" if may_be_prompt else ""
        raise UsageError(
            f"there is no analysis or report file named {name!r}; `shoal ls` lists the names{advice}"
        ) from None
    if not os.path.isdir(report.subject):
        raise UsageError(
            f"{name} analysed {report.subject}, which is not on this machine; "
            "give its --json report in a checkout of that code"
        )
    return report, Path(report.subject)


def _wait(swarm: FixSwarm, run: FixRun) -> None:
    run.advance()
    while not run.is_finished:
        progress = watch(
            swarm.client, swarm.root, False, lambda _: run.advance(), lambda now: summary(now, run.describe_progress())
        )
        if pause := progress["pause"]:
            for fix in run.fixes:
                if fix.status == "unfinished":
                    fix.reason = f"{swarm.name} is paused: {pause['reason']}"
            return
