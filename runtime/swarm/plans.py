"""Rules for planning. The root writes a plan, a critic agent may review it, and the user approves or rejects it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shoal.runtime.base.values import Value
from shoal.runtime.protocol.autonomy import AutonomySettings, Question
from shoal.runtime.protocol.constants import Verdict
from shoal.runtime.protocol.messages import Message, Profile, Result, Task
from shoal.runtime.swarm import events, family
from shoal.runtime.swarm.records import AgentRecord

if TYPE_CHECKING:
    from shoal.runtime.swarm.rules import SwarmRules

NO_OBJECTIONS = "NO OBJECTIONS"
CRITIC_PROMPT = (
    "You are the critic of another agent's plan, which follows. Attack it before any work is spent on it. Check "
    "what it assumes against the files, and look for missed callers, steps in the wrong order, what cannot be "
    "undone, what would go untested, and a simpler way. Change nothing. Reply with your objections, the gravest "
    f"first, each with its evidence. If none would change the plan, reply with just {NO_OBJECTIONS}."
)
REVIEW_AGAIN_PROMPT = f"The plan has been revised. Attack it as before, or reply with just {NO_OBJECTIONS}."
REPEAT_PLAN = "reply with the whole plan again"


def set_autonomy(rules: SwarmRules, request: str | None = None, **changes: object) -> None:
    """Change some of the swarm's autonomy settings."""
    if changes.get("crew", rules.state.conduct.crew) != rules.state.conduct.crew:
        changes["crew_ended"] = rules.state.conduct.crew
    conduct = AutonomySettings.model_validate(rules.state.conduct.model_dump() | changes)
    if conduct != rules.state.conduct:
        rules.emit(events.AutonomySet(conduct=conduct, request=request))


def submit(rules: SwarmRules, root: AgentRecord, plan: Value) -> None:
    """Send a plan to the critic if any review rounds are left, and otherwise to the user."""
    state = rules.state
    if state.conduct.grill_rounds:
        set_autonomy(rules, grill_rounds=state.conduct.grill_rounds - 1)
        _request_review(rules, root, plan)
    else:
        note = _review_note(rules, root)
        question = Question(id=f"{root.id}-plan{root.posted}", agent=root.id, kind="plan", text=plan, note=note)
        rules.emit(events.Asked(question=question))


def _is_satisfied(result: Result) -> bool:
    return result.value is not None and (result.value.inline or "").strip(' \n.*"').upper() == NO_OBJECTIONS


def _review_note(rules: SwarmRules, root: AgentRecord) -> str | None:
    """Return a note for the user on what the critic made of the plan, if it reviewed this one."""
    critic = rules.state.members.get(rules.state.critic or "")
    if critic is None or critic.result is None or critic.ended_at < root.ended_at:
        return None  # there is no review, or it was of an earlier plan
    if _is_satisfied(critic.result):
        return "The critic had no objections to the last version that it saw."
    return f"The critic has not passed this version. Its words are in the log of {critic.path}."


def _request_review(rules: SwarmRules, root: AgentRecord, plan: Value) -> None:
    """Give the plan to the critic, which is created if there is none."""
    state = rules.state
    critic = state.members.get(state.critic or "")
    if critic is None or critic.removed:
        id = f"{root.id}-critic{len(state.members)}"
        name = family.unused_name(state, root, "critic") if "critic" in state.children(root.id) else "critic"
        profile = Profile(
            model=state.model_of(root), workspace=root.profile.workspace.model_copy(update={"mode": "shared"})
        )
        spawned = events.Spawned(agent=id, name=name, parent=root.id, profile=profile)
        rules.add(spawned, Task(prompt=Value.of_text(CRITIC_PROMPT)))
        rules.emit(events.CriticChosen(agent=id))
        critic = state.members[id]
    else:
        again = Message(kind="text", sender=root.path, relation="parent", text=Value.of_text(REVIEW_AGAIN_PROMPT))
        rules.post(critic, rules.prepare_delivery(critic, again))
    rules.notify(critic, "[What the user asked for]", state.task)
    rules.notify(critic, "[The plan]", plan)


def handle_review(rules: SwarmRules, root: AgentRecord, result: Result) -> None:
    """Act on the critic's result. The root revises its plan if there are objections."""
    if result.value is None:
        set_autonomy(rules, grill_rounds=0)
        preface = f"[Your plan's critic gave no verdict ({result.reason}). Say that at the top, and {REPEAT_PLAN}.]"
        rules.notify(root, preface, retracts=True)
    elif _is_satisfied(result):
        set_autonomy(rules, grill_rounds=0)
    else:
        preface = (
            f"[A critic attacked your plan. Fix what it is right about, rebut the rest in a line, and {REPEAT_PLAN}.]"
        )
        rules.notify(root, preface, result.value, retracts=True)


def decide(rules: SwarmRules, root: AgentRecord, verdict: Verdict, text: Value | None) -> None:
    """Act on the user's verdict. `text` is the change that the user asks for, or the plan as the user edited it."""
    if verdict == "reject" and text:
        rules.notify(root, f"[The user wants the plan changed. Revise it, and {REPEAT_PLAN}.]", text, retracts=True)
    elif verdict == "reject":  # planning stays on, so that nothing that wakes the agent can carry the plan out
        rules.close(root, "stopped", reason="halted, as its plan was rejected", code="halted")
    else:
        set_autonomy(rules, planning=False, grill_rounds=0)
        which = "edited your plan, and approved this version" if text else "approved your plan"
        rules.notify(root, f"[The user {which}. Carry it out, and report what you did.]", text, retracts=True)
