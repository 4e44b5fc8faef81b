"""Put agents' spans into traces, and make a span for each assignment that ends.

A trace covers one assignment of a root. Ids are hashes of an agent's id and the number of its assignment, so they are
the same on every node and after any restart, and nothing has to be stored or passed from parent to child.
"""

from __future__ import annotations

import hashlib
import secrets

from shoal.runtime.agent.genai_spans import content_text
from shoal.runtime.protocol.messages import Result
from shoal.runtime.protocol.telemetry import Attributes, Span, SpanBuffer
from shoal.runtime.swarm.records import AgentRecord
from shoal.runtime.swarm.state import SwarmState


class Tracer:
    def __init__(self, has_content: bool) -> None:
        self.spans = SpanBuffer()
        self._has_content = has_content

    def add(self, state: SwarmState, member: AgentRecord, spans: list[Span]) -> None:
        """Place the spans of an agent's model calls and cells under the span of its assignment."""
        trace_id, parent_id = _trace_id(state), _span_id(state, member)
        for span in spans:
            span.trace_id, span.span_id, span.parent_id = trace_id, secrets.randbits(64) or 1, parent_id
            span.attributes["gen_ai.conversation.id"] = member.id
            self.spans.add(span)

    def assignment_ended(self, state: SwarmState, result: Result) -> None:
        member = state.members[result.agent]
        span = self._span_of(state, member, member.opened_at or member.born_at)
        if result.outcome != "done":
            span.error = result.outcome
        if result.cause:
            span.attributes["shoal.cause"] = result.cause.code
        if result.reason and self._has_content:
            span.content["shoal.error.message"] = content_text(result.reason)
        self.spans.add(span)
        if member.batch and member.is_map_item and member.parent == state.root.id and not state.root.assignment:
            self._add_user_map(state, member.batch, result)

    def _span_of(self, state: SwarmState, member: AgentRecord, start: float) -> Span:
        attributes: Attributes = {"shoal.swarm.name": state.root.name}
        if member.is_chunk:
            name = "chunk"
        else:
            name = "invoke_agent"
            attributes |= {
                "gen_ai.operation.name": name,
                "gen_ai.agent.id": member.id,
                "gen_ai.conversation.id": member.id,
            }
            if member.parent is None or self._has_content:  # a child's name comes from code that a model wrote
                name, attributes["gen_ai.agent.name"] = f"{name} {member.name}", member.name
        if member.index is not None:
            attributes["shoal.map.index"] = member.index
        span = Span(name, start, state.active_at, attributes)
        span.trace_id, span.span_id = _trace_id(state), _hash(member, 8)
        span.parent_id = _span_id(state, state.members[member.parent]) if member.parent else None
        return span

    def _add_user_map(self, state: SwarmState, batch_id: str, last: Result) -> None:
        """Add the span of a user's map if it has ended, as its root has no assignment. A stopped map may yet go on."""
        batch, name = state.batches[batch_id], state.root.name
        if batch.pending or not (batch.cause or (last.outcome != "stopped" and not batch.is_trial)):
            return
        attributes: Attributes = {
            "gen_ai.operation.name": "invoke_workflow",
            "gen_ai.workflow.name": name,
            "shoal.swarm.name": name,
        }
        span = Span(f"invoke_workflow {name}", batch.opened_at, state.active_at, attributes)
        span.trace_id, span.span_id, span.error = _trace_id(state), _hash(state.root, 8), batch.cause and "failed"
        self.spans.add(span)


def _trace_id(state: SwarmState) -> int:
    return _hash(state.root, 16)


def _span_id(state: SwarmState, member: AgentRecord) -> int | None:
    """Return the id of the span for an agent's assignment or for a user's map, or None if there is neither."""
    return _hash(member, 8) if member.assignment or state.batches else None


def _hash(member: AgentRecord, size: int) -> int:
    return int.from_bytes(hashlib.blake2b(f"{member.id} {member.assignment}".encode(), digest_size=size).digest())
