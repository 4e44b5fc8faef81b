"""What the supervisor asks of an autoscaler, on a virtual clock. `python -m bench.autoscaler` uses Ray's real ones."""

import asyncio
import dataclasses
from types import SimpleNamespace

import pytest

from shoal.runtime.base.values import Value
from shoal.runtime.errors import Fenced
from shoal.runtime.models.types import AssistantText, Reply, ToolCall, Usage
from shoal.runtime.protocol.credentials import Credentials
from shoal.runtime.protocol.messages import Profile, Task, Workspace
from shoal.runtime.protocol.supervisor_types import MapRequest
from shoal.runtime.protocol.swarm_config import RateSettings
from shoal.runtime.supervisor.fleet import Demand, Node
from shoal.runtime.supervisor.map_service import map_id
from tests.simulation import clock
from tests.simulation.cluster import ServiceProxy, SimulatedCluster, SimulatedWorker
from tests.simulation.kernel import SimulatedKernel
from tests.support.ask_maps import SWARM, start_ask_map
from tests.support.swarms import swarm_config

COPY = Workspace(mode="snapshot", tree="a tree")
HEAD = Node("head", cores=1, max_running=2, room=100)
PROMPT = Value.of_text("go")


def other_node(name, **fields):
    return Node(name, cores=1, max_running=4, room=100, is_home=False, may_be_removed=True, **fields)


class AttachedCluster(SimulatedCluster):
    """A cluster that records what it is asked for. Each model reply takes `seconds`, and runs `cell` if it is set."""

    def __init__(self, *others, seconds=1000, cell=None):
        self.autoscaler, self.demands, self.has_asked = self, [], False
        self.present, self.seconds, self.cell = [HEAD, *others], seconds, cell
        super().__init__(0, lambda _: SimpleNamespace(attempt=self._reply), lambda: SimulatedKernel(cell))

    async def _reply(self, request, on_chunk):
        await asyncio.sleep(self.seconds)
        return Reply(AssistantText(text="1", calls=(ToolCall(id="1", code=""),) if self.cell else ()), Usage(calls=1))

    def can_add(self, resources, labels):
        return True

    def request(self, demands):
        self.demands, self.has_asked = demands, self.has_asked or bool(demands)

    async def nodes(self):
        await asyncio.sleep(1)  # so that the demand is counted after every measurement
        return self.present

    def dedicated(self, node, resources):
        self.workers.append(worker := SimulatedWorker(self, node))
        worker.reusable = False
        return worker

    async def release(self, node):
        pass

    async def run_agent(self, lease, worker):
        """No files exist in a simulation, so the agent itself is not told about its copy."""
        profile = lease.profile.model_copy(update={"workspace": Workspace()})
        return await super().run_agent(dataclasses.replace(lease, profile=profile), worker)

    def nodes_with_workers(self):
        return {worker.node for worker in self.workers if worker.process.alive}

    async def start_swarm(self, task):
        config = swarm_config(max_agents=1000).model_copy(update={"node_timeout": 30})
        await self.users.create_swarm(SWARM, "root", config, task, Credentials({}, {}))

    async def start_map(self, items, concurrency=None, **profile):
        await self.start_swarm(Task(prompt=None))
        await self.users.grant_credentials(SWARM, Credentials({}, {}))
        task = Task(prompt=PROMPT, profile=Profile(**{"workspace": COPY} | profile))
        request = MapRequest(id=map_id(SWARM), task=task, items=[PROMPT] * items, concurrency=concurrency)
        await ServiceProxy(self, "maps", (Fenced,)).start(SWARM, request)

    async def progress(self):
        return await self.views.progress("root", None, 0)


GPU, ZONE = {"GPU": 1.0}, {"zone": "b"}


@pytest.mark.parametrize(
    ("others", "items", "options", "demands"),
    [
        ([], 2, {}, []),
        ([], 100, {}, [Demand({}, {}, 3)]),
        ([other_node("a")], 22, {}, [Demand({}, {}, 4)]),
        ([other_node("a")], 30, {"concurrency": 10}, [Demand({}, {}, 1)]),
        ([other_node("a")], 30, {"workspace": Workspace()}, []),
        ([other_node("theirs", is_for_any_agent=False)], 3, {}, [Demand({}, {}, 1)]),
        ([], 3, {"resources": GPU}, [Demand(GPU, {}, 3)]),
        ([other_node("a", resources=GPU, is_for_any_agent=False)], 3, {"resources": GPU}, [Demand(GPU, {}, 2)]),
        ([other_node("a")], 3, {"labels": ZONE}, [Demand({}, ZONE, 1)]),
    ],
)
def test_only_nodes_that_queued_agents_could_use_are_asked_for(others, items, options, demands):
    async def main():
        cluster = AttachedCluster(*others)
        await cluster.start_map(items, **options)
        await asyncio.sleep(10)
        return cluster.demands

    assert clock.run(main) == demands


@pytest.mark.parametrize("command", ["pause", "stop"])
def test_demand_ends_with_the_work_and_the_nodes_are_left_without_workers(command):
    async def main():
        cluster = AttachedCluster(other_node("a"), seconds=8, cell=lambda kernel, code: asyncio.sleep(0, ""))
        await cluster.start_map(20)
        await asyncio.sleep(6)
        assert cluster.demands and cluster.nodes_with_workers() == {"head", "a"}
        await getattr(cluster.users, command)("root")
        await asyncio.sleep(3)
        assert not cluster.demands
        await asyncio.sleep(45)
        assert cluster.nodes_with_workers() == {"head"}

    clock.run(main)


def test_an_idle_agent_soon_leaves_a_node_that_could_be_removed():
    async def main():
        cluster = AttachedCluster(other_node("a", labels=ZONE), seconds=1)
        await cluster.start_swarm(Task(prompt=PROMPT, profile=Profile(workspace=COPY, labels=ZONE)))
        await asyncio.sleep(25)
        assert "a" in cluster.nodes_with_workers()
        await asyncio.sleep(20)
        assert "a" not in cluster.nodes_with_workers()

    clock.run(main)


def test_a_light_load_stays_off_the_nodes_that_could_be_removed():
    async def main():
        cluster = AttachedCluster(dataclasses.replace(other_node("a"), room=1000), seconds=1)
        await cluster.start_map(10, concurrency=1)
        await asyncio.sleep(7)
        return cluster.nodes_with_workers()

    assert clock.run(main) == {"head"}


@pytest.mark.parametrize("joins", [True, False])
def test_agents_wait_for_a_missing_node_for_a_stated_time(joins):
    async def main():
        cluster = AttachedCluster(seconds=1)
        await cluster.start_map(3, resources=GPU)
        await asyncio.sleep(20)
        assert (await cluster.progress()).trouble == "waiting for a node with resources {'GPU': 1.0}, for at most 30 s"
        cluster.present += [other_node("a", resources={"GPU": 3})] if joins else []
        cluster.has_asked = False
        await asyncio.sleep(30)
        assert not cluster.demands and cluster.has_asked != joins
        return [result for _, _, result, *_ in (await cluster.views.map_update(SWARM, 0, 0)).results]

    results = clock.run(main)
    assert [result.outcome for result in results] == ["done" if joins else "failed"] * 3
    assert joins or "no node with resources {'GPU': 1.0} joined within 30 s" in results[0].reason


def test_an_agent_is_unloaded_before_the_deadline_of_a_preempted_node():
    async def main():
        cluster = AttachedCluster(node := other_node("a", labels=ZONE))
        await cluster.start_map(1, labels=ZONE)
        await asyncio.sleep(5)
        cluster.present = [HEAD, dataclasses.replace(node, draining=True, seconds_left=30)]
        await asyncio.sleep(15)
        assert "a" in cluster.nodes_with_workers()
        await asyncio.sleep(15)
        assert "a" not in cluster.nodes_with_workers() and cluster.demands == [Demand({}, ZONE, 1)]

    clock.run(main)


@pytest.mark.parametrize(
    ("rates", "concurrency", "is_helped"),
    [
        ({}, None, True),
        ({"max_concurrent": 10}, None, False),
        ({"requests_per_minute": 60}, None, False),
        ({}, 5, False),
    ],
)
def test_a_map_of_asks_gets_more_nodes_only_if_no_limit_on_calls_holds_it_back(rates, concurrency, is_helped):
    async def main():
        cluster = AttachedCluster(seconds=10)
        config = swarm_config().model_copy(update={"rates": RateSettings(**rates)})
        await start_ask_map(cluster, config, 400, 20, concurrency=concurrency)
        await asyncio.sleep(70)
        return cluster.demands if is_helped else cluster.has_asked

    assert clock.run(main) == ([Demand({}, {}, 1)] if is_helped else False)
