"""Rules for naming agents, and for which agents may address each other."""

from __future__ import annotations

import itertools
import re

from shoal.runtime.errors import NotFamily, UsageError
from shoal.runtime.protocol.messages import Relation
from shoal.runtime.swarm.records import AgentRecord
from shoal.runtime.swarm.state import SwarmState

_NAME = re.compile(r"\w[\w .@+-]{0,79}(?<! )")
_NAMES_SHOWN = 12


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name) or name in ("parent", "user"):
        raise UsageError(
            f"{name[:100]!r} cannot be a name; use up to 80 letters, digits, spaces and . _ - @ +, "
            "beginning with a letter or digit, and not 'parent' or 'user'"
        )


def unused_name(state: SwarmState, parent: AgentRecord, stem: str) -> str:
    taken = state.children(parent.id)
    return next(name for n in itertools.count(len(taken) + 1) if (name := f"{stem}-{n}") not in taken)


def unused_map_stem(state: SwarmState, parent: AgentRecord, requested: str | None) -> str:
    """Return a prefix that no child has yet. A map's children are named STEM-0, STEM-1 and so on."""
    taken = {name.rpartition("-")[0] for name in state.children(parent.id)}
    if requested is not None:
        check_name(requested)
        if requested not in taken:
            return requested
    return next(stem for n in itertools.count(1) if (stem := f"{requested or 'map'}{n}") not in taken)


def relation(sender: AgentRecord, receiver: AgentRecord) -> Relation | None:
    """Return what the sender is to the receiver, or None if it may not send to it."""
    if receiver.removed or sender is receiver:
        return None
    if sender.id == receiver.parent:
        return "parent"
    if sender.parent == receiver.id:
        return "child"
    return "sibling" if sender.parent and sender.parent == receiver.parent else None


def find_relative(state: SwarmState, sender: AgentRecord, address: str) -> AgentRecord:
    """Find the relative that `address` names: "parent", a name, a path or an id. A child wins over a sibling."""
    siblings = state.children(sender.parent) if sender.parent else {}
    candidates = (
        state.members.get(sender.parent or "") if address == "parent" else None,
        state.children(sender.id).get(address),
        siblings.get(address),
        state.at_path(address),
        state.members.get(address),
        state.children(state.members[sender.parent].parent).get(address) if sender.parent else None,
    )
    for candidate in candidates:
        if candidate and relation(sender, candidate):
            return candidate
    if address == "parent":
        raise NotFamily("you are the root and have no parent; your final reply goes to the user")
    relatives = itertools.chain(state.children(sender.id).values(), siblings.values())
    names = ["parent"] if sender.parent else []
    names += [member.name for member in relatives if relation(sender, member)]
    known = ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")
    raise NotFamily(f"{address[:100]!r} is not your parent, sibling or child; you can reach: {known or 'nobody'}")


def own_child(state: SwarmState, parent: AgentRecord, child_id: str) -> AgentRecord:
    """Return the child with this id. Raises NotFamily if it is not a child of `parent`."""
    child = state.members.get(child_id)
    if child is None or child.parent != parent.id:
        raise NotFamily("that agent is not your child; only its own parent can wait for it, stop it or remove it")
    return child


def check_is_agent(member: AgentRecord) -> None:
    """Raise UsageError for a chunk of a map of asks, which reads no messages and carries out no commands."""
    if member.is_chunk:
        raise UsageError(f"{member.path} is a chunk of rows and has no conversation; it can be stopped and resumed")


def check_present(member: AgentRecord) -> None:
    """Raise UsageError if the agent has been removed, or is not an agent at all."""
    check_is_agent(member)
    if member.removed:
        raise UsageError(f"{member.path} was removed by its parent; `shoal clone` gives a copy to talk to")
