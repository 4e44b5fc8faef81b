"""Following a log yields every event once, and costs the store little."""

import asyncio

import pytest

from shoal.runtime.agent import events
from shoal.runtime.agent.history import OwnEvents
from shoal.runtime.agent.log_follower import RECHECK_SECONDS, LogFollower
from shoal.runtime.agent.state import AGENT_LOG
from shoal.runtime.errors import StoreUnavailable
from shoal.runtime.models.types import Usage
from shoal.runtime.protocol.progress import Progress
from shoal.runtime.storage import layout
from shoal.runtime.storage.log import Folded, Log
from tests.simulation import clock
from tests.support.memory_store import MemoryStore

WORKING = Progress(agent="a", path="a", assignment=1, agents={}, usage=Usage())


class FollowedLog(MemoryStore):
    """A store with one log in it, and a follower of that log. `operations` counts those of the last poll."""

    def __init__(self):
        super().__init__()
        self.log = Log(self, layout.agent_log("a"), AGENT_LOG, Folded(AGENT_LOG.new_state()), lambda: 0.0)
        self.follower = LogFollower(OwnEvents(self, "a"), 0)
        self.operations = 0
        self.is_down = False

    async def perform(self, operation, key, data=None):
        self.operations += 1
        if self.is_down:
            raise StoreUnavailable("down")
        return operation()

    async def add(self, *names):
        for name in names:
            self.log.append(events.Loaded(node=name))
            await self.log.flush()

    async def poll(self, segments, progress=WORKING):
        self.operations = 0
        return [event.node async for _, event in self.follower.poll(progress, segments)]


def test_a_loaded_agent_costs_one_read_for_each_segment_and_none_while_it_is_silent():
    async def main():
        followed = FollowedLog()
        for names in (["a"], ["b", "c"], [], [], ["d"]):
            await followed.add(*names)
            await asyncio.sleep(RECHECK_SECONDS)
            assert await followed.poll(followed.log.segments) == names
            assert followed.operations == len(names)

    clock.run(main)


def test_an_unloaded_agent_is_read_when_its_progress_changes_and_seldom_otherwise():
    async def main():
        followed = FollowedLog()
        await followed.add("a")
        assert await followed.poll(1) == ["a"]
        await followed.add("written as it unloaded")
        assert await followed.poll(None) == ["written as it unloaded"]
        await followed.add("b")
        assert await followed.poll(None) == [] and followed.operations == 0
        await asyncio.sleep(RECHECK_SECONDS + 1)
        assert await followed.poll(None) == ["b"]
        for name, change in (("c", {"assignment": 2}), ("d", {"settled": True}), ("e", {"settled": True})):
            await followed.add(name)
            assert await followed.poll(None, WORKING.model_copy(update=change)) == [name]

    clock.run(main)


def test_a_read_that_failed_is_repeated():
    async def main():
        followed = FollowedLog()
        await followed.add("a")
        followed.is_down = True
        with pytest.raises(StoreUnavailable, match="down"):
            await followed.poll(1)
        followed.is_down = False
        assert await followed.poll(1) == ["a"]

    clock.run(main)
