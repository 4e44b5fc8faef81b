"""Test decisions that are made in steps, with the real supervisor on nodes that have no room to run anything."""

import asyncio
import pickle
import time

import pytest

from shoal.runtime.base.values import Value
from shoal.runtime.base.waits import Waits
from shoal.runtime.errors import Fenced, LimitReached
from shoal.runtime.protocol.credentials import Credentials
from shoal.runtime.protocol.messages import Task
from shoal.runtime.protocol.supervisor_types import MapRequest
from shoal.runtime.storage import layout
from shoal.runtime.storage.log import fold
from shoal.runtime.supervisor import loaded_swarm
from shoal.runtime.supervisor.config import SupervisorConfig
from shoal.runtime.supervisor.supervisor import Supervisor
from shoal.runtime.swarm.state import SWARM_LOG
from tests.support.empty_fleet import EmptyFleet
from tests.support.memory_store import MemoryStore
from tests.support.swarms import swarm_config

ITEMS = 40
TASK = Task(prompt=Value.of_text("go"))
REQUEST = MapRequest(id="1-item", task=TASK, items=[Value.of_text(f"{n}") for n in range(ITEMS)], concurrency=5)


class Rig:
    """A supervisor with the swarm "1", whose root is idle and has room for one map of `ITEMS`."""

    def __init__(self):
        self.store = MemoryStore()

    async def start_supervisor(self):
        self.supervisor = await Supervisor.start(
            self.store, EmptyFleet(), time.time, SupervisorConfig("d", "h"), Waits()
        )
        self.maps, self.users = self.supervisor.maps, self.supervisor.users

    async def half_done(self, call):
        """Start a call, and return its task and the swarm once the call's decision is partly applied."""
        task, loaded = asyncio.create_task(call), self.supervisor._swarms.loaded
        while not ("1" in loaded and loaded["1"].is_deciding):
            assert not task.done()
            await asyncio.sleep(0)
        return task, loaded["1"]

    async def stored(self):
        return (await fold(self.store, layout.swarm_log("1"), SWARM_LOG)).state

    async def stored_items(self):
        return list((await self.stored()).members.values())[1:]


@pytest.fixture
async def rig(monkeypatch):
    monkeypatch.setattr(loaded_swarm, "STEPS_PER_SLICE", 2)
    monkeypatch.setattr(loaded_swarm, "SLICE_PAUSE_SECONDS", 0)
    rig = Rig()
    await rig.start_supervisor()
    await rig.users.create_swarm("1", "s", swarm_config(max_agents=ITEMS + 1), Task(prompt=None), Credentials({}, {}))
    yield rig
    await rig.supervisor.close()


async def test_other_clients_are_served_while_a_map_starts_and_none_of_it_is_stored_or_queued(rig):
    starting, swarm = await rig.half_done(rig.maps.start("1", REQUEST))
    work, _ = await rig.supervisor.views.status()
    assert (work["queued"], await rig.stored_items()) == (0, [])
    assert 1 < len(swarm.state.members) <= ITEMS
    await starting
    assert len(await rig.stored_items()) == (await rig.supervisor.views.status())[0]["queued"] == ITEMS


async def test_a_start_that_a_crash_cut_short_stores_nothing_and_can_be_repeated(rig):
    starting, swarm = await rig.half_done(rig.maps.start("1", REQUEST))
    while len(swarm.state.members) < ITEMS // 2:
        await asyncio.sleep(0)
    await swarm.log.close()
    await rig.supervisor.close()
    with pytest.raises(Fenced):
        await starting
    await rig.start_supervisor()
    assert await rig.stored_items() == []
    await asyncio.gather(rig.maps.start("1", REQUEST), rig.maps.start("1", REQUEST))
    items = await rig.stored_items()
    assert [item.profile.context for item in items] == REQUEST.items
    assert all(item.posted == 1 for item in items)


async def test_the_limit_on_agents_counts_the_whole_of_a_map_that_is_starting(rig):
    starting, _ = await rig.half_done(rig.maps.start("1", REQUEST))
    with pytest.raises(LimitReached, match="only 0 of"):
        await rig.maps.start("1", MapRequest(id="1-other", task=TASK, items=REQUEST.items[:1]))
    await starting
    assert len(await rig.stored_items()) == ITEMS


@pytest.mark.parametrize("can_wait", [True, False])
async def test_a_map_that_is_ended_while_it_starts_ends_every_item(rig, can_wait):
    starting, swarm = await rig.half_done(rig.maps.start("1", REQUEST))
    if can_wait:
        assert await rig.users.stop("1") == ITEMS
    else:
        await swarm.commit(lambda rules: rules.fail(swarm.state.root, "it broke"))
    await starting
    assert [item.result.outcome for item in await rig.stored_items()] == ["stopped"] * ITEMS


async def test_a_cancelled_caller_leaves_a_whole_decision(rig):
    starting, swarm = await rig.half_done(rig.maps.start("1", REQUEST))
    starting.cancel()
    await asyncio.wait([starting])
    assert not swarm.is_deciding
    await swarm.log.flush()
    assert len(await rig.stored_items()) == ITEMS


async def test_progress_does_not_show_half_of_a_stop_and_a_resume_undoes_all_of_it(rig):
    await rig.maps.start("1", REQUEST)
    stopping, _ = await rig.half_done(rig.users.stop("1"))
    assert (await rig.supervisor.views.progress("1", None, 0)).agents["stopped"] == ITEMS
    await stopping
    await rig.users.resume("1", {})
    assert [item.busy for item in await rig.stored_items()] == [True] * ITEMS


def test_a_map_request_survives_pickling():
    assert pickle.loads(pickle.dumps(REQUEST)) == REQUEST
