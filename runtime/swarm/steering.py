"""Rules for the user's messages and commands to an agent. `request` identifies a call, so that a repeat is ignored."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shoal.runtime.base.values import Value
from shoal.runtime.errors import LimitReached, UsageError
from shoal.runtime.models.types import ModelSpec
from shoal.runtime.protocol.messages import USER, Command, Instruction, Message
from shoal.runtime.swarm import events, family, goals, plans, questions
from shoal.runtime.swarm.records import AgentRecord

if TYPE_CHECKING:
    from shoal.runtime.swarm.rules import SwarmRules

MAX_FOLLOW_UPS = 100


def instruct(rules: SwarmRules, member: AgentRecord, request: str, instruction: Instruction) -> int:
    """Apply a user's instruction, and return the number of the assignment that it opens or steers."""
    if request not in rules.state.user_requests:
        family.check_present(member)
        if instruction.text:
            _check_room(rules, member, instruction)
        if instruction.conduct:
            _change_autonomy(rules, member, request, instruction)
        if instruction.text:
            _deliver(rules, member, request, instruction)
            if instruction.goal:
                goals.begin(rules, member, instruction.text)
    return rules.state.user_requests.get(request, member.assignment)


def _check_room(rules: SwarmRules, member: AgentRecord, instruction: Instruction) -> None:
    """Raise LimitReached if the mailbox, or the queue of follow-ups, is full."""
    if not (instruction.follow_up and member.open):
        rules.check_mailbox(member)
    elif len(member.follow_ups) >= MAX_FOLLOW_UPS:
        raise LimitReached(f"{member.path} has {MAX_FOLLOW_UPS} follow-ups waiting already")


def _change_autonomy(rules: SwarmRules, root: AgentRecord, request: str, instruction: Instruction) -> None:
    """Change the autonomy settings. A plan that awaits approval is withdrawn if it is to be reviewed or dropped."""
    state, changes = rules.state, instruction.conduct
    if root.parent:
        raise UsageError(f"that applies to a whole swarm; name its root, {state.root.path}")
    if changes.get("grill_rounds") and not (changes.get("planning") or (state.conduct.planning and root.open)):
        raise UsageError(f"{root.path} has no plan to attack; ask for one with /plan or `shoal plan`")
    plans.set_autonomy(rules, request, **changes)
    questions.withdraw_outdated(rules)
    waiting = [question for question in state.questions_of(root) if question.kind == "plan"]
    if waiting and (state.conduct.grill_rounds or not state.conduct.planning):
        questions.withdraw(rules, root, waiting[0].id)
        if not instruction.text and not state.conduct.planning:
            rules.close(root, "stopped", reason="halted, as planning was ended", code="halted")
        elif not instruction.text:
            rules.settle_upwards(root)


def _deliver(rules: SwarmRules, member: AgentRecord, request: str, instruction: Instruction) -> None:
    message = Message(
        kind="text",
        sender=USER,
        relation="user",
        role=instruction.role,
        text=instruction.text,
        urgent=True,
        model=instruction.model,
        owes=instruction.owes,
        attachments=instruction.attachments,
    )
    if instruction.follow_up and member.open:
        rules.emit(
            events.Deferred(agent=member.id, request=request, message=message.model_copy(update={"request": request}))
        )
    else:
        rules.emit(events.Posted(agent=member.id, message=rules.prepare_delivery(member, message), request=request))
        questions.withdraw_all(rules, member)  # the message counts as the answer


def command(
    rules: SwarmRules, member: AgentRecord, request: str, name: Command, text: Value | None, model: ModelSpec | None
) -> None:
    """Post a command, which the runtime carries out without showing it to the model as a message."""
    if request in rules.state.user_requests:
        return
    family.check_present(member)
    if name == "undo":
        _check_can_undo(rules, member)
    elif name != "model" and rules.state.pause:
        raise UsageError(f"{rules.state.root.path} is paused, so nothing can run; `shoal resume` it first")
    if member.held:  # load it, but do not continue the turn in which it was stopped
        rules.emit(events.Released(agent=member.id))
        rules.post(member, Message(kind="command", command="interrupt"))
    message = Message(seq=member.posted + 1, kind="command", command=name, request=request, text=text, model=model)
    rules.emit(events.Posted(agent=member.id, message=message, request=request))


def _check_can_undo(rules: SwarmRules, member: AgentRecord) -> None:
    """Raise UsageError if the agent or a descendant could change the files meanwhile. Earlier commands may wait."""
    is_working = member.open or (member.busy and member.jobs)
    if is_working or any(child.busy for child in rules.state.subtree(member) if child is not member):
        raise UsageError(f"{member.path} is working; interrupt it, or stop it along with its jobs and children, first")


def interrupt(rules: SwarmRules, member: AgentRecord, read: int = 0) -> None:
    """End the agent's turn and its assignment. Unlike a stop, this leaves its kernel and its children alone.

    The agent has read its mailbox up to `read`. If a steer is waiting after that, only the current step is ended.
    """
    family.check_is_agent(member)
    if member.open and _has_waiting_steer(member, read):
        rules.post(member, Message(kind="command", command="interrupt", steers=True))
        return
    last = member.inbox[-1] if member.inbox else None
    if member.busy and not (last and last.command == "interrupt" and not last.steers):
        rules.post(member, Message(kind="command", command="interrupt"))
    questions.withdraw_all(rules, member)
    if member.goal and member.goal.status == "active":
        goals.set_status(rules, member, "paused", "the user interrupted it")
    if member.open:
        rules.close(member, "stopped", reason="interrupted by the user", code="interrupted")
    rules.settle_upwards(member)


def _has_waiting_steer(member: AgentRecord, read: int) -> bool:
    """A steer counts for one interrupt only, so that a second one always ends the turn."""
    for message in reversed(member.inbox):
        if message.seq <= read or message.command == "interrupt":
            break
        if message.kind == "text" and message.relation == "user" and not message.opens:
            return True
    return False


def change_goal(rules: SwarmRules, member: AgentRecord, action: str) -> int:
    """Pause, resume or clear the agent's goal. Returns the number of its current assignment."""
    if action == "clear" and member.goal is None:
        return member.assignment
    goal = goals.require(member)
    if action != "clear" and goal.status == "complete":
        raise UsageError(f"the goal of {member.path} is complete; give it another")
    if goal.status == "blocked":
        questions.withdraw_all(rules, member)
    if action == "clear":
        rules.emit(events.GoalSet(agent=member.id))
    elif action == "pause":
        goals.set_status(rules, member, "paused", "the user paused it")
    else:
        goals.set_status(rules, member, "active")
        goals.ensure_assignment(rules, member)
    rules.settle_upwards(member)
    return member.assignment
