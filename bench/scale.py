"""Measure the production supervisor's throughput and memory, in real time, with simulated agents, nodes and store.

Usage: `python -m bench.scale`. The agents do nothing but call the supervisor, and their calls do not go through Ray.
"""

import asyncio
import gc
import itertools
import time
import zlib

import psutil

from shoal.runtime.base import forkserver
from shoal.runtime.base.values import Value
from shoal.runtime.base.waits import Waits
from shoal.runtime.protocol.credentials import Credentials
from shoal.runtime.protocol.messages import Profile, Task, Workspace
from shoal.runtime.protocol.supervisor_types import AgentStatus, IdleReport
from shoal.runtime.supervisor.config import SupervisorConfig
from shoal.runtime.supervisor.fleet import Node
from shoal.runtime.supervisor.supervisor import Supervisor
from shoal.runtime.supervisor.swarm_views import SwarmViews
from tests.support.empty_fleet import EmptyFleet
from tests.support.memory_store import MemoryStore
from tests.support.swarms import swarm_config

NODES = 100
SWARMS, CHILDREN, SWARMS_AT_ONCE = 50, 2000, 5
STORE_LATENCY = 0.05
MESSAGES_EACH = 20
TEXT = Value.of_text("text")
TASK = Task(prompt=TEXT, profile=Profile(workspace=Workspace(mode="snapshot", tree="workspaces/trees/0")))


class CompressedStore(MemoryStore):
    """A store that compresses its objects. They share the supervisor's process, so their size is subtracted."""

    def write(self, key, data, overwrite):
        return super().write(key, zlib.compress(data, 1), overwrite)

    async def get(self, key):
        data = await super().get(key)
        return data and zlib.decompress(data)


class FakeFleet(EmptyFleet):
    """A fleet of simulated nodes. Each agent on it runs `behave(service, lease)`."""

    def __init__(self, behave):
        self.behave = behave
        self.service = None

    async def nodes(self):
        return [Node(str(n), cores=8, max_running=96, room=200, is_home=n == 0) for n in range(NODES)]

    async def start(self, node):
        return FakeWorker(self, node)


class FakeWorker:
    """A worker whose agent runs the fleet's `behave` function once and then reports that it has finished."""

    pid, reusable, actor = 0, True, None

    def __init__(self, fleet, node):
        self.fleet, self.node = fleet, node

    async def run(self, lease):
        service, agent_epoch = self.fleet.service, lease.agent_epoch
        consumed = lease.inbox[-1].seq
        if consumed == 1:
            await self.fleet.behave(service, lease)
        for serial in itertools.count(1):
            report = IdleReport(consumed=consumed, assignment=1, finished=TEXT)
            if await service.report_idle(agent_epoch, serial, AgentStatus(), report):
                break
            directives = await service.directives(
                agent_epoch, consumed, lease.config.limits, False, lease.recalls, lease.conduct, lease.harness_version
            )
            if directives.leave:
                break
            if directives.messages:
                consumed = directives.messages[-1].seq
        return AgentStatus()

    async def ping(self):
        pass

    def kill(self, why=""):
        pass


async def run_swarms(behave, swarms, children, after_each=lambda store: None):
    """Run the swarms, a few at a time, on a new supervisor. Return the seconds that they took."""
    store, fleet = CompressedStore(time.time, STORE_LATENCY), FakeFleet(behave)
    supervisor = await Supervisor.start(store, fleet, time.time, SupervisorConfig("bench", "here"), Waits())
    fleet.service, config = supervisor.agents, swarm_config(idle_unload=0.001, max_agents=children + 1)
    views, todo = SwarmViews(store, supervisor.views, time.time), iter(range(swarms))

    async def run_in_sequence():
        for number in todo:
            await supervisor.users.create_swarm(f"{number:010}", None, config, Task(prompt=TEXT), Credentials({}, {}))
            while not (progress := await views.progress(f"{number:010}", None, 5)).settled:
                pass
            assert progress.agents["done"] == children + 1
            after_each(store)

    began = time.monotonic()
    await asyncio.gather(*(run_in_sequence() for _ in range(SWARMS_AT_ONCE)))
    await supervisor.close()
    return time.monotonic() - began


async def spawn_children(service, lease, count):
    """Have the root spawn each child with a separate call. That costs more than a map, which makes one call."""
    if lease.depth == 0:
        agent = lease.agent_epoch.agent
        await asyncio.gather(*(service.spawn(lease.agent_epoch, f"{agent}-{n}", f"c{n}", TASK) for n in range(count)))


async def main():
    forkserver.reduce_gc_frequency()
    sizes = []

    def record_memory(store):
        sizes.append((psutil.Process().memory_info().rss - sum(map(len, store.objects.values()))) >> 20)

    seconds = await run_swarms(
        lambda service, lease: spawn_children(service, lease, CHILDREN), SWARMS, CHILDREN, record_memory
    )
    agents = SWARMS * CHILDREN
    print(f"{agents:,} agents on {NODES} nodes spawned, admitted and settled at {agents / seconds:,.0f} a second")
    print(f"memory after 10,000, 50,000 and 100,000 agents: {sizes[4]}, {sizes[24]} and {sizes[-1]} MB")

    async def send_messages(service, lease):
        await spawn_children(service, lease, 400)
        if lease.depth == 0:
            return
        for serial in range(1, MESSAGES_EACH + 1):
            await service.send(lease.agent_epoch, serial, "parent", TEXT, None, False)

    gc.collect()
    seconds = await run_swarms(send_messages, 10, 400)
    print(
        f"{10 * 400 * MESSAGES_EACH:,} messages stored, acknowledged and delivered at {10 * 400 * MESSAGES_EACH / seconds:,.0f} a second"
    )


if __name__ == "__main__":
    asyncio.run(main())
