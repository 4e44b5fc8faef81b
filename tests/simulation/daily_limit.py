"""The daily-limit scenario: two people's swarms make steps, asks and a map of asks, over days that last a minute.

One swarm is removed when it ends, and its owner starts another. For some seeds, the limits are set only once the work
is running, or are lowered or raised. Nobody resumes a swarm.
"""

import asyncio
import contextlib
import json
import random
from collections import Counter, defaultdict
from types import SimpleNamespace
from unittest import mock

from shoal.runtime.base.values import Value
from shoal.runtime.errors import Fenced, UnknownAgent
from shoal.runtime.models.prices import MILLION, Price
from shoal.runtime.models.types import AssistantText, ToolCall
from shoal.runtime.protocol.credentials import Credentials
from shoal.runtime.protocol.messages import Task
from shoal.runtime.storage import layout
from shoal.runtime.supervisor import spending_service
from shoal.runtime.swarm import budget, daily_spend
from tests.simulation import clock
from tests.simulation.cluster import Faults, ServiceProxy, SimulatedCluster
from tests.simulation.kernel import SimulatedKernel
from tests.simulation.provider import SimulatedProvider
from tests.simulation.scenario import SWARM, random_faults, run_scenario
from tests.simulation.stored_spend import StoredSpend
from tests.support.ask_maps import row_of, start_ask_map, until_ended
from tests.support.swarms import swarm_config

DAY_SECONDS = 60
PERMIT_SECONDS = 15
"""A call may begin this long after it was permitted, so a lower limit is checked only after that."""
REMOVED, LATER, OF_REVIEWER = "0000000002", "0000000003", "0000000004"
OWNERS = {SWARM: "analyst", REMOVED: "analyst", LATER: "analyst", OF_REVIEWER: "reviewer"}
ROWS = 12
STEPS = 3


class DailyLimitScenario:
    """A token costs a millionth of a dollar, and the scenario counts in tokens. The key None stands for everyone."""

    def __init__(self, seed):
        rng = self.rng = random.Random(seed)
        faults = random_faults(rng)
        faults.hangs = 0
        self.cluster = SimulatedCluster(seed, self.model_for, lambda: SimulatedKernel(self.run_cell), faults, 4)
        self.cluster.store.on_write = self.record_write
        self.spending = ServiceProxy(self.cluster, "spending", (Fenced,))
        self.provider = SimulatedProvider(rng)
        self.scopes = rng.choice((["daemon"], ["default"], ["person"], ["daemon", "default"]))
        self.sets_limits_late = rng.random() < 0.25
        self.slowest_call = rng.choice((0.5, 5))
        config = swarm_config(idle_unload=rng.choice((0.05, 1800)))
        self.config = config.model_copy(update={"model": config.model.model_copy(update={"price": Price(1, 1)})})
        self.limits = {}
        self.billed = Counter()  # the tokens of the calls that began under a limit, by day and person
        self.billed_to_swarm = Counter()
        self.calls = Counter()
        self.stored = defaultdict(StoredSpend)
        self.reported_calls = Counter()  # the most that usage by person has shown, by day and person
        self.violations = []

    def model_for(self, lease):
        swarm = layout.swarm_of(lease.agent_epoch.agent)

        async def attempt(request, on_chunk):
            before = self.provider.spent
            stream = self.provider.begin(request, self.reply(swarm, request))
            self.bill(swarm, self.provider.spent - before)
            await asyncio.sleep(self.cluster.random.random() * self.slowest_call)
            return await self.provider.stream(request, stream)

        return SimpleNamespace(attempt=attempt)

    def reply(self, swarm, request):
        body = json.loads(request.body)
        if swarm == SWARM:
            return AssistantText(text=f"```json\n{row_of(request) ** 2}\n```")
        steps = sum(message["role"] == "assistant" for message in body["messages"])
        if steps >= STEPS or not body.get("tools"):
            return AssistantText(text="done")
        return AssistantText(text="", calls=(ToolCall(id=f"{steps}", code=f"{steps}"),))

    async def run_cell(self, kernel, code):
        return str(len(await kernel.ask_all(["first", "second"]))) if code == "1" else ""

    def bill(self, swarm, tokens):
        self.calls[OWNERS[swarm]] += 1
        self.billed_to_swarm[swarm] += tokens
        self.check_spend_is_stored(swarm)
        if clock.CURRENT_PROCESS.get().lost.done():  # a frozen worker used its permit late, perhaps on another day
            return
        day = daily_spend.day_of(self.cluster.clock())
        for person in self.limits.keys() & {OWNERS[swarm], None}:
            self.billed[day, person] += tokens
            if self.billed[day, person] > self.limits[person]:
                self.violations.append(
                    f"{self.billed[day, person]} tokens were spent in a day under a limit of {self.limits[person]}"
                )

    def record_write(self, key, data):
        if "/swarm/log/" in key:
            self.stored[swarm := key.split("/")[1]].record_write(key, data)
            self.check_spend_is_stored(swarm)

    def check_spend_is_stored(self, swarm):
        if not self.sets_limits_late and (OWNERS[swarm] in self.limits or None in self.limits):
            self.violations += self.stored[swarm].violations(self.billed_to_swarm[swarm])

    async def set_limits(self, tokens):
        people = {"daemon": [None], "default": ["analyst", "reviewer"], "person": ["analyst"]}
        wanted = {person: tokens * (1.5 if person is None else 1) for scope in self.scopes for person in people[scope]}
        self.limits = {person: max(limit, wanted[person]) for person, limit in self.limits.items()}
        for scope in self.scopes:
            await self.spending.set_limit(scope, "analyst", wanted[people[scope][0]] / MILLION)
        await asyncio.sleep(PERMIT_SECONDS)
        self.limits = wanted

    async def start(self, swarm):
        credentials = self.cluster.supervisor_config.credentials[swarm] = Credentials({}, {}, user=OWNERS[swarm])
        await self.cluster.users.create_swarm(swarm, swarm, self.config, Task(prompt=Value.of_text("go")), credentials)

    async def finish(self, swarm):
        """Wait for a swarm's result, and return the number of calls in its own usage."""
        while not (progress := await self.cluster.views.progress(swarm, None, 10)).settled:
            assert not self.cluster.unexpected_errors, self.cluster.unexpected_errors
            if progress.pause:
                assert progress.pause.cause.code == "daily_limit", progress.pause
                await asyncio.sleep(5)
        assert swarm == SWARM or progress.result.outcome == "done", progress.result
        return progress.usage.calls

    async def change_limits(self):
        for _ in range(self.rng.randint(self.sets_limits_late, 2)):
            await asyncio.sleep(self.rng.random() * 5)
            await self.set_limits(self.rng.choice((6000, 20_000)))

    async def check_usage(self):
        """Check that usage by person has not shrunk, and return each person's calls."""
        rows = await self.spending.usage(None, 400)
        shown = Counter({(row["day"], row["person"]): row["calls"] for row in rows})
        assert shown >= self.reported_calls, f"usage shrank from {self.reported_calls} to {shown}"
        self.reported_calls = shown
        return {
            person: sum(row["calls"] for row in rows if row["person"] == person) for person in ("analyst", "reviewer")
        }

    async def run(self):
        cluster = self.cluster
        if not self.sets_limits_late:
            await self.set_limits(self.rng.choice((6000, 12_000, 40_000)))
        await asyncio.sleep(self.rng.random() * DAY_SECONDS)
        await self.start(REMOVED)
        await self.start(OF_REVIEWER)
        await start_ask_map(cluster, self.config, ROWS, 6, user="analyst")
        changing = asyncio.ensure_future(self.change_limits())
        await self.check_usage()
        own_calls = Counter(analyst=await self.finish(REMOVED))
        await self.check_usage()
        await asyncio.sleep(3)  # a late copy of the request that created it would create it again
        with contextlib.suppress(UnknownAgent):  # a request that is repeated finds it gone
            await cluster.cleaner.remove(REMOVED)
        await self.start(LATER)
        for swarm in (LATER, OF_REVIEWER, SWARM):
            await self.check_usage()
            own_calls[OWNERS[swarm]] += await self.finish(swarm)
        await changing
        assert not self.violations, self.violations
        assert [row.get("result") for row in (await until_ended(cluster))[1]] == [row * row for row in range(ROWS)]
        cluster.faults = Faults()
        cluster.kill_all()
        for person, calls in (await self.check_usage()).items():
            assert own_calls[person] <= calls <= self.calls[person], f"{person}'s usage shows {calls} calls"


def run_seed(seed):
    with (
        mock.patch.object(clock, "START_TIME", 0),
        mock.patch.object(daily_spend, "SECONDS_PER_DAY", DAY_SECONDS),
        mock.patch.object(spending_service, "RECORD_SECONDS", 10),
        mock.patch.object(budget, "DAILY_MARGIN_SHARE", 1),
    ):
        return run_scenario(DailyLimitScenario, seed)
