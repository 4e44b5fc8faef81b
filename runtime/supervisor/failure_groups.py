"""Group the failures of an agent's descendants by cause, for harness refinement."""

from __future__ import annotations

import re

from shoal.runtime.protocol.harness_entries import FailureGroup
from shoal.runtime.swarm.records import AgentRecord
from shoal.runtime.swarm.state import SwarmState

MAX_GROUPS = 8


def of_descendants(state: SwarmState, top: AgentRecord) -> list[FailureGroup]:
    """Return the largest groups first. Reasons that differ only in numbers or in their endings form one group."""
    groups: dict[str, FailureGroup] = {}
    for member in state.subtree(top):
        if member is top:
            continue
        for result in member.results.values():
            if result.outcome == "failed":
                group = FailureGroup(member.id, member.path, result.reason or "", member.log_segments)
                groups.setdefault(re.sub(r"\d+", "", group.reason)[:60], group).count += 1
    return sorted(groups.values(), key=lambda group: -group.count)[:MAX_GROUPS]
