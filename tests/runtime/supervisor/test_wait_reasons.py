"""Test that the status names the limit which keeps a map's agents waiting."""

import asyncio

import pytest

from shoal.runtime.models.types import Reply, Usage
from shoal.runtime.protocol.swarm_config import Limits, RateSettings
from tests.simulation import clock
from tests.support.swarms import swarm_config
from tests.support.virtual_swarms import CELL, VirtualSwarms


async def slow_reply(request, on_chunk):
    await asyncio.sleep(100)
    return Reply(CELL, Usage(calls=1))


@pytest.mark.parametrize(
    ("config", "cluster", "map_options", "limit"),
    [
        ({"limits": Limits(max_tokens=3000)}, {}, {}, "waiting for room in a budget"),
        ({"rates": RateSettings(max_concurrent=2)}, {}, {}, "under the max_concurrent setting"),
        ({"rates": RateSettings(requests_per_minute=1)}, {}, {}, "under requests_per_minute or tokens_per_minute"),
        ({}, {"max_running": 2}, {}, "make room on a node, which runs at most max_running agents"),
        ({}, {"capacity": 3}, {}, "make room on a node, whose memory is full"),
        ({}, {}, {"concurrency": 2}, "under the map's concurrency"),
    ],
)
def test_the_status_names_the_limit_that_applies(config, cluster, map_options, limit):
    async def cell(kernel):
        return await kernel.map("work", [1] * 8, **map_options)

    async def main():
        swarms = VirtualSwarms(cell, slow_reply, **{"max_running": 50, "capacity": 50} | cluster)
        await swarms.start(config=swarm_config().model_copy(update=config))
        await asyncio.sleep(130)
        most_common = (await swarms.views.supervisor.status())[0]["waits"][0]
        assert limit in most_common["reason"] and most_common["agents"] >= 5

    clock.run(main)
