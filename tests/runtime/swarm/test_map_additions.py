"""Test adding items to a map that a user has started."""

import pytest

from shoal.runtime.errors import UsageError
from shoal.runtime.protocol.messages import Task
from shoal.runtime.protocol.supervisor_types import MapRequest
from shoal.runtime.swarm.rules import SwarmRules
from shoal.runtime.swarm.state import SwarmState
from tests.support.rules import TEXT, Swarm
from tests.support.swarms import swarm_config


def test_items_are_added_once_and_the_hook_is_not_told_of_a_trial():
    swarm = Swarm()
    state = swarm.state = SwarmState()
    swarm.rules = SwarmRules(state, state.apply)
    swarm.rules.create_swarm("r", "root", swarm_config().model_copy(update={"hook": "true"}), Task(prompt=None))

    def add(count, **options):
        request = MapRequest(id="r-item", task=Task(prompt=TEXT), items=[TEXT] * count, name="item", **options)
        batch = swarm.open_map(state.root, request)
        for item in map(state.members.get, batch.items):
            if item.open:
                swarm.report_idle(item)
        return batch

    add(2, is_trial=True)
    assert not state.alerts
    with pytest.raises(UsageError, match="the map has 2 items"):
        add(1, first=3)
    add(3, first=1, concurrency=7)
    batch = add(2, first=2)
    assert [state.members[item].name for item in batch.items] == ["item-0", "item-1", "item-2", "item-3"]
    assert [index for index, _ in batch.ended] == [0, 1, 2, 3]
    assert (batch.concurrency, len(state.alerts)) == (7, 1)
