"""Helpers for testing the swarm rules without a supervisor or a store."""

from shoal.runtime.base.values import Value
from shoal.runtime.protocol.messages import Instruction, Schema, Task
from shoal.runtime.protocol.supervisor_types import IdleReport, MapRequest
from shoal.runtime.swarm import steering
from shoal.runtime.swarm.incremental_rules import run_to_end
from shoal.runtime.swarm.rules import SwarmRules
from shoal.runtime.swarm.state import SwarmState
from tests.support.swarms import swarm_config

TEXT = Value.of_text("text")
SCHEMA = Schema(key="k", definition=TEXT)


class Swarm:
    """A swarm's rules and state, with a root agent and a list of the events that the rules have emitted."""

    def __init__(self, **limits):
        self.state, self.events, self.serial = SwarmState(), [], 0
        self.rules = SwarmRules(self.state, self._emit)
        self.rules.create_swarm("r", "root", swarm_config(**limits), Task(prompt=TEXT))
        self.root = self.state.root

    def _emit(self, event):
        self.events.append(event)
        self.state.apply(event)

    def spawn(self, parent, name=None, owes=None):
        return self.rules.spawn(parent, f"r-{len(self.events)}", name, Task(prompt=TEXT, owes=owes))

    def map(self, parent, size):
        """Open a map of `size` items. Return its request, its batch and the items' agents."""
        request = MapRequest(id=f"r-m{len(self.events)}", task=Task(prompt=TEXT), items=[TEXT] * size)
        batch = self.open_map(parent, request)
        return request, batch, [self.state.members[item] for item in batch.items]

    def open_map(self, parent, request):
        run_to_end(self.rules.open_map_in_steps(parent, request))
        return self.state.batches[request.id]

    def stop(self, member, by):
        run_to_end(self.rules.stop_in_steps(member, by))

    def send(self, sender, address):
        self.serial += 1
        self.rules.send(sender, (1, self.serial), address, TEXT, None, False)

    def report_idle(self, member, **report):
        report = {"text": TEXT, **report}
        self.rules.report_idle(member, IdleReport(consumed=member.posted, assignment=member.assignment, **report))

    def instruct(self, member, **fields):
        """Give the agent an instruction from the user. `fields` are those of `Instruction`."""
        return steering.instruct(
            self.rules, member, f"request {len(self.events)}", Instruction(**{"text": TEXT, **fields})
        )


def kinds(member):
    """Return the kinds of the messages in an agent's mailbox."""
    return [message.kind for message in member.inbox]
