"""Test blocks of permits, with the production supervisor and agents running `ask_all` on a virtual clock."""

import asyncio
import bisect
import json
import random
from collections import Counter

import pytest

from shoal.runtime.models.failures import Throttled
from shoal.runtime.models.prices import Price
from shoal.runtime.models.types import AssistantText, RateHints, Reply, Usage
from shoal.runtime.protocol.permits import BLOCK_SECONDS
from shoal.runtime.protocol.swarm_config import RateSettings
from shoal.runtime.supervisor.admission import Admission
from shoal.runtime.supervisor.model_limits import INITIAL_CONCURRENCY
from tests.simulation import clock
from tests.support.swarms import swarm_config
from tests.support.virtual_swarms import CELL, VirtualSwarms

USAGE = Usage(calls=1, input_tokens=90, output_tokens=10, cost=0.0001)
NO_HEADERS = RateHints()


class Asks:
    """Swarms whose roots each run one `ask_all`, and a provider that records the asks that it accepts."""

    def __init__(self, *counts, seconds=0.1, rate=NO_HEADERS, refuses=lambda asks: None):
        self.began, self.refused, self.by_swarm = [], [], Counter()
        self.in_flight = self.peak = 0
        self._counts, self._seconds, self._rate, self._refuses = list(counts), seconds, rate, refuses
        self._random = random.Random(0)
        self.now = asyncio.get_running_loop().time
        self.swarms = VirtualSwarms(self._cell, self._attempt)

    async def _cell(self, kernel):
        return len(
            await kernel.ask_all([kernel.path.ljust(4 * USAGE.input_tokens)] * self._counts[int(kernel.path[1:]) - 1])
        )

    async def _attempt(self, request, on_chunk):
        if request.offers_tool:
            return Reply(CELL, Usage())
        if retry_after := self._refuses(self):
            self.refused.append(self.now())
            await asyncio.sleep(0.01)
            failure = Throttled("too many")
            failure.retry_after = retry_after
            raise failure
        self.began.append(self.now())
        self.by_swarm[json.loads(request.body)["messages"][-1]["content"].strip()] += 1
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        try:
            await asyncio.sleep(self._seconds * self._random.uniform(0.5, 1.5))
        finally:
            self.in_flight -= 1
        return Reply(AssistantText(text="yes"), USAGE, rate=self._rate)

    async def start(self, number=1, rates=None, max_output=500, **limits):
        config = swarm_config(max_output=max_output, **limits)
        model = config.model.model_copy(update={"price": Price(1, 1)})
        await self.swarms.start(number, config.model_copy(update={"model": model, "rates": rates or RateSettings()}))

    async def until(self, condition):
        async with asyncio.timeout(600):
            while not condition():
                await asyncio.sleep(0.01)

    @property
    def root(self):
        return self.swarms.cluster.supervisor._scheduler.placements["1"].member

    @property
    def most_in_a_minute(self):
        return max(bisect.bisect_left(self.began, at + 60) - index for index, at in enumerate(self.began))


@pytest.fixture
def requests(monkeypatch):
    """Count the requests for permits that reach the supervisor."""
    counts = Counter()
    for method in (Admission.admit, Admission.renew_block):

        def count(*arguments, method=method):
            counts[method.__name__] += 1
            return method(*arguments)

        monkeypatch.setattr(Admission, method.__name__, count)
    return counts


@pytest.mark.parametrize(
    ("options", "headers"),
    [
        ({"max_tokens": 10**7}, NO_HEADERS),
        ({"max_cost": 1, "max_output": 16_384}, NO_HEADERS),
        ({"rates": RateSettings(max_concurrent=16)}, NO_HEADERS),
        ({}, RateHints(request_limit=30_000, token_limit=10**7)),
    ],
    ids=["tokens", "a cost that needs a lower cap", "max_concurrent", "headers"],
)
def test_many_calls_need_few_requests_to_the_supervisor(options, headers, requests):
    async def main():
        asks = Asks(1000, rate=headers)
        await asks.start(**options)
        assert await asks.swarms.result() == 1000
        assert asks.peak == (16 if "rates" in options else 2 * INITIAL_CONCURRENCY)
        assert not asks.root.reserved
        assert asks.root.spent.tokens == 1000 * USAGE.tokens

    clock.run(main)
    assert requests.total() < 25


@pytest.mark.parametrize("limit", [{"max_tokens": 50_000}, {"max_cost": 0.05}])
def test_nearly_all_of_a_budget_is_used_and_no_more(limit, requests):
    async def main():
        asks = Asks(1000)
        await asks.start(**limit)
        assert (await asks.swarms.end()).paused
        return len(asks.began)

    assert 485 <= clock.run(main) <= 500
    assert requests["admit"] < 50


def test_a_block_reserves_its_calls_at_once_and_twice_the_last_blocks_spend():
    async def main():
        asks = Asks(1000, seconds=1)
        await asks.start(max_tokens=10**7)
        await asks.until(lambda: len(asks.began) > 300)
        (reserved,) = asks.root.reserved.values()
        assert len(asks.began) * USAGE.tokens < asks.root.spent.tokens
        return reserved.tokens

    assert clock.run(main) <= 65 * (360 + 600 + 500) + 2 * 128 * USAGE.tokens


def test_a_pause_stops_new_calls_at_once_and_gives_the_block_back():
    async def main():
        asks = Asks(600)
        await asks.start(max_tokens=10**7)
        await asks.until(lambda: len(asks.began) > 200)
        await asks.swarms.users.pause("s1")
        paused_at = asks.now()
        await asyncio.sleep(5)
        assert asks.began[-1] < paused_at + 0.05
        assert asks.root.spent.tokens == len(asks.began) * USAGE.tokens
        await asks.swarms.users.resume("s1", {})
        assert await asks.swarms.result() == len(asks.began) == 600

    clock.run(main)


def test_a_refusal_stops_the_blocks_of_every_agent():
    async def main():
        asks = Asks(400, 400, refuses=lambda asks: 3 if len(asks.began) > 300 and not asks.refused else None)
        await asyncio.gather(asks.start(1), asks.start(2))
        assert await asks.swarms.result(1) == await asks.swarms.result(2) == 400
        assert not [at for at in asks.began if asks.refused[0] + 0.1 < at < asks.refused[0] + 3]

    clock.run(main)


def test_the_concurrency_that_a_provider_accepts_is_learned():
    async def main():
        asks = Asks(600, seconds=1, refuses=lambda asks: 1 if asks.in_flight >= 8 else None)
        await asks.start()
        assert await asks.swarms.result() == 600
        assert len(asks.refused) < 60 and asks.now() < 1.5 * 600 / 8

    clock.run(main)


@pytest.mark.parametrize(
    ("rates", "headers"),
    [
        (RateSettings(requests_per_minute=200), NO_HEADERS),
        (RateSettings(), RateHints(request_limit=200)),
        (RateSettings(tokens_per_minute=200 * USAGE.tokens), NO_HEADERS),
    ],
    ids=["requests", "headers", "tokens"],
)
def test_a_rate_holds_across_agents_and_is_nearly_reached(rates, headers, requests):
    async def main():
        asks = Asks(290, 290, rate=headers)
        await asyncio.gather(asks.start(1, rates), asks.start(2, rates))
        assert await asks.swarms.result(1) == await asks.swarms.result(2) == 290
        assert asks.began[-1] < 130
        return asks.most_in_a_minute

    # A call's output counts only once it is known, so that of the 128 calls in flight can pass a limit on tokens.
    assert clock.run(main) <= (213 if rates.tokens_per_minute else 200)
    assert requests.total() < 580 / 3


@pytest.mark.parametrize("max_concurrent", [1, 8])
def test_a_swarm_that_starts_later_gets_its_turn(max_concurrent):
    async def main():
        asks, rates = Asks(10_000, 100), RateSettings(max_concurrent=max_concurrent)
        await asks.start(1, rates)
        await asks.until(lambda: len(asks.began) > 50)
        await asks.start(2, rates)
        started_at = asks.now()
        await asks.until(lambda: asks.by_swarm["s2"])
        assert asks.now() < started_at + 3 * BLOCK_SECONDS  # it waits for its step, and then for its first ask
        before = asks.by_swarm["s1"]
        assert await asks.swarms.result(2) == 100
        assert 50 < asks.by_swarm["s1"] - before < 250
        assert asks.peak == max_concurrent

    clock.run(main)
