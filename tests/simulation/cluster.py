"""A simulated cluster that runs the production supervisor and agents, and injects faults chosen by a seed.

The store, the calls between processes and the processes themselves can all fail.
"""

import asyncio
import contextvars
import itertools
import random
from dataclasses import dataclass
from pathlib import Path

from shoal.runtime.agent.chunk_session import ChunkSession
from shoal.runtime.agent.factory import AgentDeps
from shoal.runtime.agent.provider_batch_session import ProviderBatchSession
from shoal.runtime.agent.session import Session
from shoal.runtime.agent.worker import AgentWorker
from shoal.runtime.base.tasks import wait_for_first
from shoal.runtime.base.waits import Waits
from shoal.runtime.errors import Fenced, StoreUnavailable, Unreachable
from shoal.runtime.storage.retrying import RetryingStore
from shoal.runtime.supervisor.config import SupervisorConfig
from shoal.runtime.supervisor.fleet import Node
from shoal.runtime.supervisor.supervisor import Supervisor
from shoal.runtime.supervisor.swarm_views import SwarmViews
from tests.simulation.clock import CURRENT_PROCESS, Process, spawn_in
from tests.support.memory_store import MemoryStore


@dataclass
class Faults:
    """The faults to inject. Unless noted otherwise, each field is a probability for one operation."""

    store_fails: float = 0
    """A store operation fails and has no effect."""
    write_reply_lost: float = 0
    """A write takes effect, but the writer is told that it failed."""
    store_stalls: float = 0
    """A store operation takes one to five seconds."""
    crash_at_write: float = 0
    """The writer crashes just before or just after a write takes effect."""
    call_times_out: float = 0
    """A call to the supervisor fails for its caller, who repeats it. The first copy still arrives, up to 2 s late."""
    crashes_left: int = 0
    """The number of crashes that may still be injected."""
    hangs: float = 0.05
    """The share of crashes in which a worker freezes and no other process is told."""


class FaultyStore(MemoryStore):
    """A store that injects faults into the operations of simulated processes. A test's own operations never fail."""

    def __init__(self, cluster):
        super().__init__(cluster.clock)
        self._cluster = cluster
        self.on_write = lambda key, data: None

    def write(self, key, data, overwrite):
        if written := super().write(key, data, overwrite):
            self.on_write(key, data)
        return written

    async def perform(self, operation, key, data=None):
        cluster, writer = self._cluster, CURRENT_PROCESS.get()
        if writer is None:
            return operation()
        faults, rng = cluster.faults, cluster.random
        loop = asyncio.get_running_loop()
        done = loop.create_future()
        is_write = data is not None
        crash_at = rng.choice(("before", "after")) if is_write and rng.random() < faults.crash_at_write else None
        fails = rng.random() < faults.store_fails
        loses_reply = is_write and rng.random() < faults.write_reply_lost
        delay = rng.uniform(1, 5) if rng.random() < faults.store_stalls else rng.random() * 0.02

        def complete():
            # The operation takes effect even if its caller has died or has been told that it failed.
            result = operation()
            if crash_at == "after":
                cluster.crash(writer)
            if not done.done():
                done.set_result(result)

        if not fails:
            loop.call_later(delay, complete, context=cluster.no_process_context)
        if crash_at == "before":
            cluster.crash(writer)
        if fails or loses_reply:
            await asyncio.sleep(rng.random() * 0.02)
            raise StoreUnavailable("simulated")
        return await done


class SimulatedWorker:
    """A worker that runs in a simulated process instead of a Ray actor."""

    def __init__(self, cluster, node):
        self.node = node
        self.reusable, self.actor = True, None
        self.pid = next(cluster.pids)
        self.process = Process(f"worker {self.pid}")
        self.agent_worker = AgentWorker(lambda lease: cluster.run_agent(lease, self))
        self._cluster = cluster

    async def run(self, lease):
        return await self._cluster.call(self.process, lambda: self.agent_worker.run(lease))

    async def join(self, agent_epoch):
        return await self._cluster.call(self.process, lambda: self.agent_worker.join(agent_epoch))

    async def ping(self):
        await self._cluster.call(self.process, lambda: asyncio.sleep(0))

    def kill(self, why=""):
        self.process.mark_lost()
        if not self.process.frozen:  # a frozen worker is unreachable, so it cannot be killed
            self.process.kill()


class ServiceProxy:
    """A proxy that repeats each call until a supervisor answers it, like `actors.calls.service_proxy`."""

    def __init__(self, cluster, name, retried=()):
        self._cluster, self._name, self._retried = cluster, name, (Unreachable, *retried)

    def __getattr__(self, method):
        async def call_with_retries(*arguments):
            while True:
                process, supervisor = self._cluster.supervisor_process, self._cluster.supervisor
                try:
                    if supervisor:
                        bound = getattr(getattr(supervisor, self._name), method)
                        return await self._cluster.call(process, lambda f=bound: f(*arguments), may_time_out=True)
                except self._retried:
                    pass
                await asyncio.sleep(0.1)

        return call_with_retries


class SimulatedCluster:
    """One node with a store, workers and a supervisor that is restarted whenever it dies.

    `model_for(lease)` returns an agent's model client, and `new_kernel()` returns a kernel.
    Create the cluster inside `clock.run`.
    """

    def __init__(self, seed, model_for, new_kernel, faults=None, max_running=3, capacity=100):
        self.random = random.Random(seed)
        self.faults = faults or Faults()
        self.clock = asyncio.get_running_loop().wall
        self.no_process_context = contextvars.Context()
        self.store = FaultyStore(self)
        self.pids = itertools.count(1)
        self.workers = []
        self.supervisor_config = SupervisorConfig("daemon", "the simulation")
        self.supervisor = self.supervisor_process = None
        self.users = ServiceProxy(self, "users", (Fenced,))
        self.autonomy = ServiceProxy(self, "autonomy", (Fenced,))
        self.cleaner = ServiceProxy(self, "cleaner", (Fenced,))
        self.views = SwarmViews(RetryingStore(self.store, Waits()), ServiceProxy(self, "views", (Fenced,)), self.clock)
        self.max_running, self.capacity = max_running, capacity
        self.unexpected_errors = []
        """Errors that ended a supervisor and that no injected fault explains."""
        self._model_for, self._new_kernel = model_for, new_kernel
        spawn_in(None, self._restart_supervisors())

    async def _restart_supervisors(self):
        while True:
            process = self.supervisor_process = Process("supervisor")
            self.supervisor = None
            process.spawn(self._run_supervisor(process))
            await asyncio.shield(process.lost)
            await asyncio.sleep(self.random.random())

    async def _run_supervisor(self, process):
        try:
            supervisor = await Supervisor.start(self.store, self, self.clock, self.supervisor_config, Waits())
            if process is self.supervisor_process:
                self.supervisor = supervisor
            raise await supervisor.failure()
        except Exception as error:
            if not isinstance(error, Fenced):
                self.unexpected_errors.append(error)
            process.kill()

    async def run_agent(self, lease, worker):
        deps = AgentDeps(
            self.store,
            self._model_for(lease),
            self._new_kernel,
            ServiceProxy(self, "agents"),
            ServiceProxy(self, "harness"),
            self.clock,
            Path("/nowhere"),
        )
        if asks := lease.profile.asks:
            return await (ProviderBatchSession if asks.batch else ChunkSession)(lease, deps).run()
        return await Session(lease, deps).run()

    async def call(self, process, work, may_time_out=False):
        """Run `work()` in another process after a network delay. Raises Unreachable if the process is lost."""

        async def serve():
            await asyncio.sleep(self.random.random() * (2 if times_out else 0.01))
            return await work()

        if process.lost.done():
            raise Unreachable("simulated")
        times_out = may_time_out and self.random.random() < self.faults.call_times_out
        served = process.spawn(serve())
        if not times_out:
            await wait_for_first(served, process.lost)
        if not served.done():
            raise Unreachable("simulated")
        await asyncio.sleep(self.random.random() * 0.01)
        return served.result()

    def crash(self, process):
        """Hang, freeze or kill the process, or kill every process, if `faults.crashes_left` allows it."""
        if self.faults.crashes_left and process.alive and not process.lost.done():
            self.faults.crashes_left -= 1
            roll = self.random.random()
            if roll < self.faults.hangs and process is not self.supervisor_process:
                process.hang(self.random.choice((10, 50)))
            elif roll < 0.4:
                process.freeze(self.random.uniform(0.5, 4))
            elif roll < 0.85:
                process.kill()
            else:
                self.kill_all()

    def kill_all(self):
        """Kill the supervisor and every worker at once, as a power failure would."""
        for process in [self.supervisor_process, *(worker.process for worker in self.workers)]:
            process.kill()

    # The supervisor's `Fleet` interface

    autoscaler = None

    def _reachable(self):
        self.workers = [worker for worker in self.workers if worker.process.alive]
        return [worker for worker in self.workers if not worker.process.lost.done()]

    async def nodes(self):
        loaded = sum(worker.agent_worker.running_agent is not None for worker in self._reachable())
        return [Node("node", cores=2, max_running=self.max_running, room=self.capacity - loaded)]

    async def start(self, node):
        self.workers.append(worker := SimulatedWorker(self, node))
        await asyncio.sleep(0.05)
        return worker

    async def remove_folders(self, swarms):
        pass

    async def surviving_workers(self, generation):
        survivors = []
        for worker in self._reachable():
            try:
                async with asyncio.timeout(10):
                    survivors.append(
                        (worker, await self.call(worker.process, lambda w=worker: w.agent_worker.adopt(generation)))
                    )
            except (Unreachable, Fenced):
                continue
            except TimeoutError:
                worker.kill()
        return survivors
