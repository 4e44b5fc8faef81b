"""Time the supervisor's and the daemon's parts of a scrape, while 100,000 agents are queued.

Usage: python -m bench.scrape
"""

import asyncio
import time

from bench.scale import TASK, TEXT, FakeFleet
from shoal.cluster.monitoring import prometheus
from shoal.cluster.monitoring.monitor import Reading
from shoal.runtime.base.metrics import Counts
from shoal.runtime.base.waits import Waits
from shoal.runtime.protocol.constants import MAX_MAP_ITEMS
from shoal.runtime.protocol.credentials import Credentials
from shoal.runtime.protocol.messages import Task
from shoal.runtime.protocol.supervisor_types import MapRequest
from shoal.runtime.supervisor.config import SupervisorConfig
from shoal.runtime.supervisor.supervisor import Supervisor
from tests.support.memory_store import MemoryStore
from tests.support.swarms import swarm_config

SCRAPES = 100


async def main():
    fleet = FakeFleet(lambda service, lease: asyncio.Event().wait())
    supervisor = await Supervisor.start(MemoryStore(), fleet, time.time, SupervisorConfig("bench", "here"), Waits())
    fleet.service, config = supervisor.agents, swarm_config(max_agents=MAX_MAP_ITEMS + 1)
    await supervisor.users.create_swarm("1", "map", config, Task(prompt=None), Credentials({}, {}))
    await supervisor.maps.start("1", MapRequest(id="1-item", task=TASK, items=[TEXT] * MAX_MAP_ITEMS))
    await asyncio.sleep(3)  # the nodes fill up
    began = time.perf_counter()
    for _ in range(SCRAPES):
        report = await supervisor.telemetry.collect()
        prometheus.render(Reading({"state": "ok", "reason": None}, report, []), Counts(), 0)
    print(f"{(time.perf_counter() - began) / SCRAPES * 1000:.1f} ms for each scrape, with {report.gauges.agents}")
    await supervisor.close()


if __name__ == "__main__":
    asyncio.run(main())
