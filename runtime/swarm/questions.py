"""Rules for questions to the user. An agent with an open question is not settled, and spends nothing while it waits."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shoal.runtime.base.text import one_line
from shoal.runtime.base.values import Value
from shoal.runtime.errors import LimitReached, PermissionDenied, UsageError
from shoal.runtime.protocol.autonomy import Question
from shoal.runtime.protocol.constants import APPROVAL_KINDS, Verdict
from shoal.runtime.protocol.messages import Message
from shoal.runtime.swarm import events, goals, plans
from shoal.runtime.swarm.records import AgentRecord

if TYPE_CHECKING:
    from shoal.runtime.swarm.rules import SwarmRules

MAX_OPEN = 100


def ask(rules: SwarmRules, member: AgentRecord, question: Question, blocks_goal: bool) -> str:
    """Open a question and return the id to wait on. If the agent has the same question open, return that one's id."""
    state = rules.state
    if member.held:
        raise LimitReached("you have been stopped")
    if why := _why_not_allowed(rules, question):
        raise PermissionDenied(why)
    if state.conduct.autonomous and question.kind not in APPROVAL_KINDS:
        raise UsageError("this run is autonomous, so nobody will answer; decide for yourself, and note the choice")
    if f"asked {question.id}" in state.user_requests:  # this call is a repeat
        return question.id
    same_kind = (other for other in state.questions_of(member) if other.kind == question.kind)
    equal = next((other for other in same_kind if other.text == question.text), None)
    # An agent has at most one cell waiting for approval, so the limit on agents bounds those.
    if equal is None and question.kind != "cell" and len(state.questions) >= MAX_OPEN:
        raise LimitReached(f"the swarm has {MAX_OPEN} open questions already; ask your parent instead")
    if blocks_goal:
        goals.set_status(rules, member, "blocked", "it needs a person")
    if equal:
        return equal.id
    rules.emit(events.Asked(question=question))
    return question.id


def _why_not_allowed(rules: SwarmRules, question: Question) -> str | None:
    """Return why the swarm's permissions do not allow this request for approval, or None."""
    permissions = rules.state.permissions
    if question.kind == "cell" and permissions.level != "ask":
        return "the user changed the permission level first; run it again if you still need it"
    return permissions.why_not_outside if question.kind == "command" else None


def withdraw_outdated(rules: SwarmRules) -> None:
    """Withdraw the requests for approval that the swarm's new permissions do not allow."""
    for question in list(rules.state.questions.values()):
        if _why_not_allowed(rules, question):
            member = rules.state.members[question.agent]
            withdraw(rules, member, question.id)
            rules.settle_upwards(member)


def answer(rules: SwarmRules, request: str, id: str, verdict: Verdict, text: Value | None) -> None:
    """Close a question with the user's answer, and pass the answer to the agent."""
    if request in rules.state.user_requests:
        return
    question = rules.state.questions.get(id)
    if question is None:
        raise UsageError("that has been answered or withdrawn already; `shoal approve --list` shows what is open")
    if question.kind == "question":
        text = _checked_answer(question, verdict, text)
    elif question.kind in APPROVAL_KINDS and verdict == "approve" and text:  # the text might say no
        raise UsageError(f"a {question.kind} is approved as it is, with no text; reject it to say what to do instead")
    member = rules.state.members[question.agent]
    _close(rules, member, events.Decided(question=id, verdict=verdict, text=text, request=request))
    if question.kind == "plan":
        plans.decide(rules, member, verdict, text)
    elif question.kind == "command" and verdict == "approve":
        approval = Message(kind="command", command="run_outside", text=question.text, question=id, verdict=verdict)
        rules.post(member, approval)
    elif question.kind in APPROVAL_KINDS:
        decision = "approved" if verdict == "approve" else "declined"
        preface = f"[The user {decision} your {question.kind} `{one_line(question.text.inline or '...')}`.]"
        rules.post(member, Message(kind="notice", preface=preface, text=text, question=id, verdict=verdict))
    else:
        about = f' "{one_line(question.text.inline)}"' if question.text.inline else ""
        preface = f"[The user answers your question{about}]"
        rules.post(member, Message(kind="notice", preface=preface, text=text, question=id))


def _checked_answer(question: Question, verdict: Verdict, text: Value | None) -> Value:
    """Return the answer, which must be one of the choices if there are any. A verdict with no text is yes or no."""
    reply = text or Value.of_text("yes" if verdict == "approve" else "no")
    if not question.choices:
        return reply
    for choice in question.choices:
        if choice.casefold() == (reply.inline or "").strip().casefold():
            return Value.of_text(choice)
    raise UsageError(f"the answer must be one of: {', '.join(question.choices)}")


def withdraw(rules: SwarmRules, member: AgentRecord, id: str) -> None:
    if id in rules.state.questions and rules.state.questions[id].agent == member.id:
        _close(rules, member, events.Decided(question=id))


def withdraw_all(rules: SwarmRules, member: AgentRecord) -> None:
    for question in rules.state.questions_of(member):
        withdraw(rules, member, question.id)


def _close(rules: SwarmRules, member: AgentRecord, decided: events.Decided) -> None:
    rules.emit(decided)
    if member.goal and member.goal.status == "blocked" and not rules.state.questions_of(member):
        goals.set_status(rules, member, "active")
