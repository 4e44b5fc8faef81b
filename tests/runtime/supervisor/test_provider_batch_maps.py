"""Maps that use provider batches: the real supervisor and chunks on a virtual clock, against the stand-ins."""

import asyncio
import functools
import itertools
import re
from collections import Counter

import httpx
import pytest

from shoal.runtime.base.values import Value
from shoal.runtime.models import connections
from shoal.runtime.models.prices import Price
from shoal.runtime.models.provider_batches import at_batch_price
from shoal.runtime.models.quirks import Quirks
from shoal.runtime.models.types import ModelSpec
from shoal.runtime.packing import pack
from shoal.runtime.protocol.ask_maps import unpack_outcomes
from shoal.runtime.protocol.credentials import Credentials
from shoal.runtime.protocol.messages import AskSettings, Profile, Schema, Task
from shoal.runtime.protocol.supervisor_types import MapRequest
from shoal.runtime.storage import layout
from shoal.runtime.storage.blobs import Blobs
from shoal.runtime.storage.log import fold
from shoal.runtime.swarm.state import SWARM_LOG
from tests.simulation import clock
from tests.simulation.cluster import Faults, ServiceProxy, SimulatedCluster
from tests.support.batch_providers import EXPIRE, AnthropicProvider, OpenAIProvider, prompt_of
from tests.support.model import KEY, Refuse, Say
from tests.support.swarms import swarm_config

URL = "http://127.0.0.1:1/v1"
ROW_COST = (100 * 1 + 10 * 5) / 1e6
each_provider = pytest.mark.parametrize("kind", [OpenAIProvider, AnthropicProvider])


def row_of(body):
    return int(re.search(r"row (\d+)", prompt_of(body))[1])


def own_number(body):
    """Answer with the row's number, wrapped in an object if the request has a schema, as a provider would."""
    has_schema = "text" in body or "output_config" in body
    return Say(f'{{"final_answer": {row_of(body)}}}' if has_schema else str(row_of(body)))


class BatchMap:
    """One map on a simulated cluster. `intercept(request, send)` stands between Shoal and the provider."""

    def __init__(self, monkeypatch, kind, answer=own_number, seconds=30, seed=0, faults=None):
        self.cluster = SimulatedCluster(seed, lambda lease: None, None, faults)
        self.provider = kind(answer, seconds, self.cluster.clock)
        self.intercept = lambda request, send: send(request)
        transport = httpx.MockTransport(self._handle)
        monkeypatch.setattr(connections, "connect", lambda url, environment: transport)
        dialect, schemas = ("messages", "anthropic") if kind is AnthropicProvider else ("responses", "openai")
        quirks = Quirks(dialect=dialect, structured_output=schemas, batch_api=True)
        self.model = ModelSpec(name="host/m", base_url=URL, window=100_000, price=Price(2, 10), quirks=quirks)
        self.maps = ServiceProxy(self.cluster, "maps")

    async def _handle(self, request):
        response = self.intercept(request, self.provider)
        await asyncio.sleep(0.1)  # a process that has been killed never wakes from this
        return response

    def once(self, matches, action):
        """Have `action(request, send)` handle the first request that matches."""

        def intercept(request, send):
            if not matches(request):
                return send(request)
            self.intercept = lambda request, send: send(request)
            return action(request, send)

        self.intercept = intercept

    async def use_key(self, key):
        credentials = self.cluster.supervisor_config.credentials["1"] = Credentials({URL: key}, {})
        await self.cluster.users.grant_credentials("1", credentials)
        return credentials

    async def start(self, chunks=1, rows=4, **limits):
        config = swarm_config(**limits).model_copy(update={"model": self.model})
        await self.cluster.users.create_swarm("1", "m", config, Task(prompt=None), await self.use_key(KEY))
        schema = Schema(key="int", definition=Value.from_packed(pack({"json_schema": {"type": "integer"}})))
        asks = AskSettings(prompt=Value.of_text("Repeat it."), owes=schema, retries=2, batch=True)
        task = Task(prompt=asks.prompt, profile=Profile(model=at_batch_price(self.model), asks=asks))
        items = [Value.from_packed(pack([f"row {c * rows + r}" for r in range(rows)])) for c in range(chunks)]
        self.rows, self.request = chunks * rows, MapRequest(id="1-item", task=task, items=items, concurrency=1)
        await self.maps.start("1", self.request)

    async def progress(self):
        return await self.cluster.views.progress("m", None, 0)

    async def until(self, condition):
        async with asyncio.timeout(5000):
            while not condition(progress := await self.progress()):
                await asyncio.sleep(10)
        return progress

    async def end(self):
        return await self.until(lambda progress: progress.settled or progress.paused)

    async def state(self):
        return (await fold(self.cluster.store, layout.swarm_log("1"), SWARM_LOG)).state

    async def outcomes(self):
        """Wait for the end, check that the budget has counted just what was billed, and return the rows' outcomes."""
        progress = await self.end()
        assert (progress.paused, self.provider.faults, self.cluster.unexpected_errors) == (None, [], [])
        await asyncio.sleep(5)
        state, blobs, billed = await self.state(), Blobs(self.cluster.store, "1"), len(self.provider.billed)
        chunks = [await blobs.load(chunk.result.value) for chunk in state.children("1").values()]
        outcomes = [outcome for chunk in chunks for outcome in unpack_outcomes(chunk)]
        assert state.root.subtree_spent.tokens == billed * 110
        for cost in (state.root.subtree_spent.cost, progress.usage.cost, sum(row["cost"] for row in outcomes)):
            assert cost == pytest.approx(billed * ROW_COST)
        return outcomes

    async def check_each_row_was_paid_for_once(self):
        assert [row.get("result", row.get("error")) for row in await self.outcomes()] == list(range(self.rows))
        assert sorted(map(row_of, self.provider.billed)) == list(range(self.rows))


def simulated(test):
    """Run a test on the virtual clock."""

    @functools.wraps(test)
    def run(*arguments, **options):
        clock.run(lambda: test(*arguments, **options))

    return run


@each_provider
@simulated
async def test_all_chunks_are_sent_at_once_and_wait_unloaded_through_a_restart(monkeypatch, kind):
    run = BatchMap(monkeypatch, kind, seconds=200)
    await run.start(chunks=6)
    await asyncio.sleep(60)
    progress, lines = await run.progress(), await run.cluster.views.agent_lines()
    assert (len(run.provider.batches), progress.agents["waiting"]) == (6, 6)
    assert re.match(r"waiting since 2027-\S+ \d\d:\d\d \S+ for provider batches at host", progress.trouble)
    assert all(line["state"] == "unloaded" for line in lines) and "batch_0 of 4 requests" in str(lines)
    run.cluster.kill_all()
    await run.check_each_row_was_paid_for_once()
    assert len(run.provider.calls) < 6 * 30


def crash_before(run):
    return lambda request, send: run.cluster.kill_all() or httpx.Response(500)


def crash_after(run):
    return lambda request, send: (send(request), run.cluster.kill_all())[0]


def lose_reply(run):
    def action(request, send):
        send(request)
        raise httpx.ReadError("the connection was reset")

    return action


def arrive_late(run):
    def action(request, send):
        asyncio.get_running_loop().call_later(10, send, request, context=run.cluster.no_process_context)
        return httpx.Response(504)

    return action


@each_provider
@pytest.mark.parametrize("fault", [crash_before, crash_after, lose_reply, arrive_late])
@simulated
async def test_a_fault_while_creating_a_batch_never_creates_it_twice(monkeypatch, kind, fault):
    run = BatchMap(monkeypatch, kind)
    run.once(run.provider.is_create, fault(run))
    await run.start(chunks=2, max_cost=10)
    await run.check_each_row_was_paid_for_once()
    assert len(run.provider.batches) == 2


@each_provider
def test_a_crash_after_any_write_or_request_pays_and_settles_once(monkeypatch, kind):
    async def crash_at(point):
        run, steps = BatchMap(monkeypatch, kind, seconds=2), itertools.count()

        def step(*_):
            if next(steps) == point:
                run.cluster.kill_all()

        await run.start(max_cost=10)
        run.cluster.store.on_write, run.intercept = step, lambda request, send: (send(request), step())[0]
        await run.check_each_row_was_paid_for_once()
        assert len(run.provider.batches) == 1
        return next(steps)

    points = clock.run(lambda: crash_at(None))
    assert points > 12
    for point in range(points):
        clock.run(functools.partial(crash_at, point))


@pytest.mark.parametrize("seed", range(4))
@simulated
async def test_seeded_faults_never_pay_twice(monkeypatch, seed):
    faults = Faults(0.05, 0.05, 0.02, crash_at_write=0.05, call_times_out=0.1, crashes_left=2)
    run = BatchMap(monkeypatch, [OpenAIProvider, AnthropicProvider][seed % 2], seed=seed, faults=faults)
    await run.start(chunks=3, max_cost=0.02)
    await run.check_each_row_was_paid_for_once()


@pytest.mark.parametrize("fault", [crash_before, crash_after])
@simulated
async def test_a_strangers_batch_of_the_same_size_and_time_is_neither_taken_nor_cancelled(monkeypatch, fault):
    run = BatchMap(monkeypatch, AnthropicProvider, seconds=500)
    run.provider.clock = lambda: run.cluster.clock() - 7200  # the provider's clock differs too

    def add_strangers_batch(request, send):
        response = fault(run)(request, send)
        run.provider.add({f"theirs-{index}": {"messages": ["row 99"]} for index in range(4)})
        return response

    run.provider.answer = lambda body: EXPIRE if row_of(body) == 99 else own_number(body)
    run.once(run.provider.is_create, add_strangers_batch)
    await run.start()
    await asyncio.sleep(30)
    await run.cluster.users.stop("m")
    await asyncio.sleep(400)
    await run.cluster.users.resume("m", {})
    await run.check_each_row_was_paid_for_once()
    assert [batch.is_cancelled for batch in run.provider.batches.values()] == [False, False]


@simulated
async def test_a_batch_that_another_key_may_have_sent_pauses_the_map(monkeypatch):
    run = BatchMap(monkeypatch, OpenAIProvider)
    other_account = OpenAIProvider(clock=run.cluster.clock)
    other_account._has_key = lambda request: True

    def crash_and_change_key(request, send):
        run.cluster.supervisor_config.credentials["1"] = Credentials({URL: "sk-another-account"}, {})
        run.intercept = lambda request, send: other_account(request)
        return crash_after(run)(request, send)

    run.once(run.provider.is_create, crash_and_change_key)
    await run.start()
    assert "may have been sent with an earlier key" in (await run.end()).paused and not other_account.batches
    run.intercept = lambda request, send: send(request)
    await run.use_key(KEY)
    await run.cluster.users.resume("m", {})
    await run.check_each_row_was_paid_for_once()


@each_provider
@simulated
async def test_retries_are_bounded_and_send_only_the_rows_that_need_them(monkeypatch, kind):
    sent = Counter()

    def answer(body):
        sent[row := row_of(body)] += 1
        first, later = {
            1: (EXPIRE, own_number(body)),
            2: (EXPIRE, EXPIRE),
            3: (Say("many"), own_number(body)),
            4: (Say("many"), Say("many")),
            5: (Refuse(400, "bad schema"), Say("5")),
            6: (Refuse(400, "bad request"), Refuse(400, "bad request")),
            7: (Refuse(400, "prompt is too long"), None),
            8: (Refuse(500, "try again"), own_number(body)),
        }.get(row, (own_number(body), None))
        return first if sent[row] == 1 else later

    run = BatchMap(monkeypatch, kind, answer, seconds=5)
    await run.start(rows=9)
    outcomes = await run.outcomes()
    expected = [0, 1, "call_failed", 3, "bad_reply", 5, "call_failed", "too_long", 8]
    assert [row.get("result", row.get("cause")) for row in outcomes] == expected
    assert [sent[row] for row in range(9)] == [1, 2, 3, 2, 3, 2, 2, 1, 2] and "expired" in outcomes[2]["error"]


@simulated
async def test_what_fits_the_budget_is_sent_and_then_the_map_pauses(monkeypatch):
    run, limit = BatchMap(monkeypatch, AnthropicProvider, seconds=5), 0.005

    def check_worst_case(request, send):
        response = send(request)
        waiting = [body for one in run.provider.batches.values() if one.results is None for body in one.bodies.values()]
        worst_cases.append(len(run.provider.billed) * ROW_COST + sum(100 + 5 * b["max_tokens"] for b in waiting) / 1e6)
        return response

    worst_cases, run.intercept = [], check_worst_case
    await run.start(chunks=3, rows=10, max_cost=limit)
    assert "limit of $0.005" in (await run.end()).paused
    assert max(worst_cases) <= limit and 15 < len(run.provider.billed) < 30
    assert (await run.state()).root.subtree_spent.cost == pytest.approx(len(run.provider.billed) * ROW_COST)
    await run.cluster.users.resume("m", {"max_cost": 1})
    await run.check_each_row_was_paid_for_once()


@simulated
async def test_a_reply_that_the_budgets_cap_cut_off_is_sent_again_with_a_higher_cap(monkeypatch):
    def answer(body):
        return Say("{", "length") if row_of(body) == 0 and body["max_tokens"] < 1000 else own_number(body)

    run = BatchMap(monkeypatch, AnthropicProvider, answer, seconds=5)
    await run.start(rows=20, max_cost=0.045)
    assert [(row["result"], row["calls"]) for row in await run.outcomes()][:2] == [(0, 2), (1, 1)]
    assert len(run.provider.batches) == 2


@each_provider
@simulated
async def test_a_stop_cancels_and_a_resume_keeps_what_had_finished(monkeypatch, kind):
    run = BatchMap(monkeypatch, kind, seconds=200)
    await run.start(chunks=2)
    await asyncio.sleep(100)
    await run.cluster.users.stop("m")
    assert [batch.is_cancelled for batch in run.provider.batches.values()] == [True, True]
    await run.use_key(KEY)
    await run.cluster.users.resume("m", {})
    await run.check_each_row_was_paid_for_once()


@simulated
async def test_chunks_take_turns_when_the_providers_queue_is_full(monkeypatch):
    run = BatchMap(monkeypatch, OpenAIProvider)
    run.provider.most_queued = 1
    await run.start(chunks=3)
    await run.check_each_row_was_paid_for_once()
    assert 3 < len(run.provider.batches) <= 9


@pytest.mark.parametrize(("status", "code"), [(402, "quota"), (401, "key_refused"), (400, "failed")])
@simulated
async def test_a_rejected_batch_is_free_and_pauses_the_map(monkeypatch, status, code):
    run = BatchMap(monkeypatch, AnthropicProvider)
    run.once(run.provider.is_create, lambda request, send: run.provider.error(status, "not today"))
    await run.start(max_cost=10)
    pause = (await run.end()).pause
    assert (pause.cause.code, "not today" in pause.reason) == (code, True)
    await run.cluster.users.resume("m", {})
    await run.check_each_row_was_paid_for_once()


@simulated
async def test_batches_stay_within_a_daily_limit_through_a_crash_and_continue_when_it_is_raised(monkeypatch):
    job = BatchMap(monkeypatch, OpenAIProvider)
    spending, limit = ServiceProxy(job.cluster, "spending"), 0.003
    await spending.set_limit("daemon", "", limit)
    await job.start(chunks=2, rows=8)
    await asyncio.sleep(5)
    job.cluster.kill_all()
    assert len(job.provider.batches) * ROW_COST < (await spending.limits(None))["daemon"]["counted"] <= limit
    assert (await job.end()).pause.cause.code == "daily_limit"
    assert 0 < len(job.provider.billed) * ROW_COST <= limit
    await spending.set_limit("daemon", "", 1)
    await job.check_each_row_was_paid_for_once()
    assert (await spending.limits(None))["daemon"]["counted"] == pytest.approx(job.rows * ROW_COST)
