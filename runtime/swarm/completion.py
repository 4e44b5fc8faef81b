"""Rules for whether an agent that has an answer may finish: gates, and questions in an autonomous run."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shoal.runtime.base.values import Value
from shoal.runtime.protocol.messages import Message
from shoal.runtime.protocol.supervisor_types import IdleReport
from shoal.runtime.swarm import events
from shoal.runtime.swarm.records import AgentRecord

if TYPE_CHECKING:
    from shoal.runtime.swarm.rules import SwarmRules

MAX_STALLS = 4
"""An agent is halted after this many turns in a row without progress, since prompting it again would only cost money.
"""
NOBODY_ANSWERS = (
    "[Nobody is there to answer. Choose what the user would most likely want, note the choice, and go on. "
    "If the work is done, give your result with no question.]"
)


def blocks_finish(rules: SwarmRules, member: AgentRecord, report: IdleReport) -> bool:
    """Check the root against the autonomy settings. Returns True if it was given more work or was halted."""
    autonomy = rules.state.conduct
    if member.parent:
        return False
    if autonomy.autonomous and report.asks and not report.finished:
        send_back(rules, member, NOBODY_ANSWERS, None, "it kept asking")
    elif not autonomy.checks:
        return False
    elif report.gate is None or report.gate.checks != autonomy.checks:
        rules.post(member, Message(kind="command", command="gate"))
    elif report.gate.failure and rules.state.permissions.level == "read-only":
        _halt(rules, member, "the gate failed, and the permission level is read-only; raise it, or remove the gate")
    elif report.gate.failure:
        preface = "[You are not done, as the gate failed. Fix the cause, then give your result again.]"
        send_back(rules, member, preface, report.gate.failure, "the gate still failed")
    else:
        return False
    return True


def send_back(rules: SwarmRules, member: AgentRecord, preface: str, text: Value | None, problem: str) -> bool:
    """Reject an agent's result and prompt it again. Returns False if it was halted for lack of progress instead."""
    assert member.report is not None
    novel_cells = member.report.novel_cells
    stalls = 0 if novel_cells > member.novel_cells else member.stalls + 1
    rules.emit(events.SentBack(agent=member.id, novel_cells=novel_cells, stalls=stalls))
    if stalls >= MAX_STALLS:
        _halt(rules, member, f"{problem} after {stalls} turns without progress")
        return False
    rules.notify(member, preface, text, retracts=True)
    return True


def _halt(rules: SwarmRules, member: AgentRecord, cause: str) -> None:
    rules.close(member, "stopped", reason=f"halted, as {cause}", code="halted", at_limit=True)
