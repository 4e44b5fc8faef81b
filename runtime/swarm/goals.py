"""Rules for goals. An agent with a goal is prompted again until it says that the goal is reached."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shoal.runtime.base.values import Value
from shoal.runtime.errors import UsageError
from shoal.runtime.protocol.autonomy import GoalRecord, GoalStatus
from shoal.runtime.protocol.messages import Message
from shoal.runtime.swarm import completion, events
from shoal.runtime.swarm.records import AgentRecord

if TYPE_CHECKING:
    from shoal.runtime.swarm.rules import SwarmRules

HOW_TO_END = (
    "Once you have checked that it is reached, `await rlm.goal.complete()` and give your result. "
    "If only a person can get you further, `await rlm.goal.block(question)` and end your turn."
)
BEGIN = f"[That is your goal, and you are prompted again until you reach it. {HOW_TO_END}]"
CONTINUE = f"[Your goal is still open, so go on with it. {HOW_TO_END} The goal:]"


def begin(rules: SwarmRules, member: AgentRecord, text: Value) -> None:
    """Make `text`, which has just been posted to the agent, its goal."""
    rules.emit(events.GoalSet(agent=member.id, goal=GoalRecord(text=text, assignment=member.assignment)))
    rules.notify(member, BEGIN)


def require(member: AgentRecord) -> GoalRecord:
    """Return the agent's goal. Raises UsageError if it has none."""
    if member.goal is None:
        raise UsageError(f"{member.path} has no goal; only the user sets one, with /goal or `shoal goal`")
    return member.goal


def set_status(rules: SwarmRules, member: AgentRecord, status: GoalStatus, reason: str | None = None) -> None:
    """Change the status of the agent's goal, unless the goal is complete."""
    goal = require(member)
    if goal.status not in (status, "complete"):
        changes = {"status": status, "reason": reason, "assignment": member.assignment}
        rules.emit(events.GoalSet(agent=member.id, goal=goal.model_copy(update=changes)))


def ensure_assignment(rules: SwarmRules, member: AgentRecord) -> None:
    """Open an assignment for an active goal, if none is open."""
    if member.goal and member.goal.status == "active" and not member.open and not member.removed:
        if member.held:
            rules.emit(events.Released(agent=member.id))
        opens = member.assignment + 1
        rules.post(member, Message(kind="notice", preface=CONTINUE, text=member.goal.text, opens=opens, retracts=True))


def blocks_finish(rules: SwarmRules, member: AgentRecord) -> bool:
    """Check a settled agent against its goal. Returns True if it was prompted again or was halted."""
    goal = member.goal
    if goal is None or goal.status == "complete":
        return False
    if goal.status == "paused":
        if goal.assignment == member.assignment:  # a later assignment is not about the goal
            rules.close(member, "stopped", reason="halted, as its goal is paused", code="halted", at_limit=True)
            return True
        return False
    if not completion.send_back(rules, member, CONTINUE, goal.text, "its goal was still open"):
        set_status(rules, member, "paused", f"it made no progress in {completion.MAX_STALLS} turns")
    return True
