"""The map-of-asks scenario: a user's rows run in chunks under a token budget, and some first replies do not fit.

For some seeds, the user sets rate limits, or stops the map and resumes it. The chunks lease their permits in blocks.
"""

import asyncio
import itertools
import json
import random
import re
from collections import Counter, defaultdict
from types import SimpleNamespace

from shoal.runtime.models.types import AssistantText
from shoal.runtime.protocol.swarm_config import RateSettings
from tests.simulation.cluster import Faults, SimulatedCluster
from tests.simulation.provider import SimulatedProvider
from tests.simulation.scenario import SWARM, random_faults, run_scenario
from tests.simulation.stored_spend import StoredSpend
from tests.support.ask_maps import row_of, start_ask_map, until_ended
from tests.support.swarms import swarm_config

ROWS = 24
CHUNK_ROWS = 8


class AskMapScenario:
    """The model and the user for one seed, and the guarantees that are checked against them."""

    def __init__(self, seed):
        rng = random.Random(seed)
        self.cluster = SimulatedCluster(seed, self.model_for, None, random_faults(rng), rng.randint(1, 4))
        self.cluster.store.on_write = self.record_write
        self.stops = rng.random() < 0.25
        self.concurrency = rng.choice((None, 1, 3))
        self.max_tokens = rng.choice((None, 4000, 10_000, 20_000))
        self.provider = SimulatedProvider(rng)
        self.rates = RateSettings(
            max_concurrent=rng.choice((None, None, 2)), requests_per_minute=rng.choice((None, None, None, 24))
        )
        self.slowest_call = rng.choice((0, 3))  # a slow call is carried over from one block to the next
        self.nonces = itertools.count()
        self.requests = {}  # the row and attempt of each request, by the nonce in its reply
        self.logged = set()  # the row and attempt of each reply that is in the store
        self.received = defaultdict(set)  # the same for the replies that each load of a chunk has received
        self.epochs = Counter()  # the epoch of the latest write to each chunk's log
        self.stored = StoredSpend()
        self.violations = []

    def model_for(self, lease):
        chunk, epoch = lease.agent_epoch.agent, lease.agent_epoch.epoch

        async def attempt(request, on_chunk):
            row, nonce = row_of(request), next(self.nonces)
            asked = self.requests[nonce] = (row, len(json.loads(request.body)["messages"]) // 2)
            if asked in self.logged and self.epochs[chunk] == epoch:
                self.violations.append(f"{lease.path} requested a logged reply again")
            if self.concurrency and len(self.received[epoch] - self.logged) >= self.concurrency:
                self.violations.append(f"a crash of {lease.path} would repeat more than the calls in flight")
            answer = '"many"' if row % 5 == 0 and not asked[1] else row * row
            stream = self.provider.begin(request, AssistantText(text=f"reply#{nonce}\n```json\n{answer}\n```"))
            if self.max_tokens and self.provider.spent > self.max_tokens:
                self.violations.append(f"{self.provider.spent} tokens were spent under a limit of {self.max_tokens}")
            self.check_spend_is_stored()
            await asyncio.sleep(self.cluster.random.random() * self.slowest_call)
            reply = await self.provider.stream(request, stream)
            self.received[epoch].add(asked)
            return reply

        return SimpleNamespace(attempt=attempt)

    def check_spend_is_stored(self):
        """Whenever everything crashes, the swarm's log must already count all that was spent."""
        if self.max_tokens:
            self.violations += self.stored.violations(self.provider.spent)

    def record_write(self, key, data):
        self.stored.record_write(key, data)
        self.check_spend_is_stored()
        if "/agents/" in key and key.endswith(".jsonl"):
            self.epochs[key.split("/")[3]] = json.loads(data.partition(b"\n")[0])["epoch"]
            self.logged |= {self.requests[int(nonce)] for nonce in re.findall(rb"reply#(\d+)", data)}

    async def run(self):
        cluster = self.cluster
        timeout_rate = cluster.faults.call_times_out
        if self.stops:  # a late copy of the start would resume the map, and one of the stop would stop it again
            cluster.faults.call_times_out = 0
        config = swarm_config(max_tokens=self.max_tokens, max_agents=1, max_steps=1)
        config = config.model_copy(update={"rates": self.rates})
        await start_ask_map(cluster, config, ROWS, CHUNK_ROWS, concurrency=self.concurrency)
        if self.stops:
            await asyncio.sleep(cluster.random.random())
            await cluster.users.stop(SWARM)
            await asyncio.sleep(15)
            await cluster.users.resume(SWARM, {})
            cluster.faults.call_times_out = timeout_rate
        outcomes = await self.outcomes()
        assert not self.violations, self.violations
        assert [row.get("result") for row in outcomes] == [row * row for row in range(ROWS)], outcomes
        cluster.faults = Faults()
        cluster.kill_all()
        assert await self.outcomes() == outcomes, "a result changed after a crash"
        assert (await cluster.views.progress(SWARM, None, 0)).rows_ended == ROWS

    async def outcomes(self):
        """Wait for the outcome of every row, and raise the budget whenever the map pauses."""
        while (ended := await until_ended(self.cluster))[0] == "paused":
            self.max_tokens += 6000
            await self.cluster.users.resume(SWARM, {"max_tokens": self.max_tokens})
        assert ended[0] == "done", ended
        return ended[1]


def run_seed(seed):
    return run_scenario(AskMapScenario, seed)
