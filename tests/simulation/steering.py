"""The steering scenario: the user stops, renames and pauses a swarm while its mailboxes are full."""

import asyncio
import contextlib
import dataclasses
import itertools
import json
import random
from collections import Counter
from types import SimpleNamespace
from unittest import mock

from shoal.runtime.agent import events
from shoal.runtime.agent.history import OwnEvents
from shoal.runtime.base.values import Value
from shoal.runtime.errors import LimitReached
from shoal.runtime.models.types import AssistantText, Reply, ToolCall, Usage
from shoal.runtime.protocol.autonomy import Timer
from shoal.runtime.protocol.credentials import Credentials
from shoal.runtime.protocol.messages import Instruction, Task
from shoal.runtime.swarm import records
from tests.simulation.cluster import SimulatedCluster
from tests.simulation.kernel import SimulatedKernel
from tests.simulation.scenario import SWARM, random_faults, run_scenario
from tests.support.swarms import swarm_config

MAILBOX_SIZE = 6
ITEM_TIMEOUT = 12
CHILDREN = ("unwanted", "wanted", "sink")


class SteeringScenario:
    """The model, the cells and the user for one seed, and the guarantees that are checked against them.

    Each agent repeats one cell until it prints OK. Except in the child named "sink", that cell waits until the
    user sets `may_finish`.
    """

    def __init__(self, seed):
        self.rng = random.Random(seed)
        # Stalls and hangs are left out, because they would make map items time out.
        faults = dataclasses.replace(random_faults(self.rng), store_stalls=0, hangs=0)
        self.cluster = SimulatedCluster(
            seed, self.model_for, lambda: SimulatedKernel(self.run_cell), faults, max_running=8
        )
        self.autonomy = self.cluster.autonomy
        self.nonces = itertools.count()
        self.calls = Counter()
        self.started = set()
        self.may_finish = self.sink_is_done = self.is_flooded = False
        self.results = None

    def model_for(self, lease):
        async def attempt(request, on_chunk):
            self.calls[lease.path.partition("/")[2]] += 1
            await asyncio.sleep(self.cluster.random.random() * 0.2)
            while b"<flood>" in request.body and not self.may_finish:
                await asyncio.sleep(1)
            is_done = any(message["content"] == "OK" for message in json.loads(request.body)["messages"])
            calls = () if is_done else (ToolCall(id=str(next(self.nonces)), code=""),)
            return Reply(AssistantText(text="done" if is_done else "", calls=calls), Usage(calls=1))

        return SimpleNamespace(attempt=attempt)

    async def run_cell(self, kernel, code):
        name = kernel.path.partition("/")[2]  # empty for the root
        self.started.add(name)
        if not name:
            existing = [agent_info["name"] for agent_info in await kernel.call("children")]
            for child in (child for child in CHILDREN if child not in existing):
                await kernel.spawn("wait", child)
            while not self.is_flooded:
                await asyncio.sleep(1)
            self.results = await kernel.map("wait", [1, 2], timeout=ITEM_TIMEOUT)
        elif name == "wanted" and not self.is_flooded:
            await self.flood_the_sink(kernel)
        while not (self.may_finish or name == "sink"):
            await asyncio.sleep(1)
        if kernel.context:
            await kernel.finish(kernel.context)
        return "OK"

    async def flood_the_sink(self, kernel):
        """Wait until the sink has finished its assignment, then send it messages until its mailbox is full."""
        while not self.sink_is_done:
            await asyncio.sleep(0.5)
            siblings = (await kernel.call("family"))["siblings"]
            self.sink_is_done = any(
                (agent_info["name"], agent_info["status"]) == ("sink", "done") for agent_info in siblings
            )
        with contextlib.suppress(LimitReached):
            while True:
                await kernel.send("sink", "<flood>")
        self.is_flooded = True

    async def run(self):
        with mock.patch.object(records, "MAX_UNREAD", MAILBOX_SIZE):
            await self.act_as_user()
        await self.check()

    async def act_as_user(self):
        cluster = self.cluster
        credentials = cluster.supervisor_config.credentials[SWARM] = Credentials({}, {})
        await cluster.users.create_swarm(
            SWARM, "root", swarm_config(), Task(prompt=Value.of_text("begin")), credentials
        )
        while not {*CHILDREN, "map1-0"} <= self.started:
            await asyncio.sleep(0.2)
        cluster.faults.call_times_out = 0  # a late copy of a stop, a pause or a resume would take effect again
        await self.fill_the_mailboxes()
        if self.rng.random() < 0.5:
            await cluster.users.stop(SWARM)
        await cluster.users.rename(SWARM, "renamed")
        await asyncio.sleep(ITEM_TIMEOUT - 2)  # by then a frozen actor has thawed, and has found that it is stale
        self.calls.clear()
        await asyncio.sleep(3)
        assert not self.calls, "a paused swarm called the model"
        self.may_finish = True
        await cluster.users.resume(SWARM, {})
        while not (await cluster.views.progress(SWARM, None, 1)).settled or await self.autonomy.timers(SWARM):
            await asyncio.sleep(1)
        while not (await cluster.views.progress(SWARM, None, 10)).settled:
            pass

    async def fill_the_mailboxes(self):
        """Set a schedule for the sink, pause the swarm, stop one child and fill the root's mailbox.

        A sibling has already filled the sink's mailbox. A message from the user would have given the sink an
        assignment, which would delay its schedule.
        """
        users, sink = self.cluster.users, (await self.cluster.views.details("root/sink")).id
        tick = Timer(id="t", agent=sink, kind="schedule", by_user=True, text=Value.of_text("<tick>"), due=0)
        await self.autonomy.start_timer(tick)
        await asyncio.sleep(2)
        await users.pause(SWARM)
        await users.stop("root/unwanted")
        for number in range(MAILBOX_SIZE + 1):
            try:
                await users.instruct(SWARM, f"request {number}", Instruction(text=Value.of_text("mail")))
            except LimitReached:
                with contextlib.suppress(LimitReached):
                    await users.instruct(SWARM, "no", Instruction(text=Value.of_text("mail"), conduct={"crew": True}))
                    return
                assert not (await self.cluster.views.details(SWARM)).autonomy.crew, (
                    "a refused message changed the swarm"
                )

    async def check(self):
        assert not self.cluster.unexpected_errors, self.cluster.unexpected_errors
        rows = {row["path"].partition("/")[2]: row for row in await self.cluster.views.agent_lines()}
        assert rows["unwanted"]["outcome"] == "stopped" and not self.calls["unwanted"], "a stopped child ran again"
        assert self.results == [1, 2], f"a map lost an item: {self.results}"
        assert all(row["outcome"] == "done" for name, row in rows.items() if name != "unwanted"), rows
        history = [event async for _, event in OwnEvents(self.cluster.store, rows["sink"]["id"]).since()]
        ticks = sum(event.text.count("<tick>") for event in history if isinstance(event, events.Received))
        assert ticks == 1, f"a schedule fired {ticks} times"


def run_seed(seed):
    return run_scenario(SteeringScenario, seed)
