"""Daily limits and usage by person, with the real supervisor and agents on a virtual clock."""

import asyncio
from collections import Counter
from types import SimpleNamespace

import pytest

from shoal.cluster.gateway.gateway import Gateway
from shoal.runtime.base.values import Value
from shoal.runtime.errors import UsageError
from shoal.runtime.models.prices import Price
from shoal.runtime.models.types import AssistantText, Reply, Usage
from shoal.runtime.protocol.credentials import Credentials
from shoal.runtime.protocol.messages import Instruction, Task
from shoal.runtime.swarm.daily_spend import SECONDS_PER_DAY, day_of, iso_date
from tests.simulation import clock
from tests.simulation.cluster import ServiceProxy
from tests.support.ask_maps import start_ask_map
from tests.support.swarms import swarm_config
from tests.support.virtual_swarms import CELL, VirtualSwarms

PRICE = Price(0, 2000)
"""Input is free, and a reply of 500 tokens, which is the cap, costs a dollar."""
SECONDS_TO_MIDNIGHT = 200


class Team:
    """People whose swarms make calls that cost all that they may. Create this inside `clock.run`."""

    def __init__(self):
        self.swarms = VirtualSwarms(attempt=self._attempt, max_running=10)
        self.cluster, self.users = self.swarms.cluster, self.swarms.users
        self.spending = ServiceProxy(self.cluster, "spending")
        self.billed = Counter()  # dollars, by the day on which the call began
        self.calls, self.last_call, self.call_seconds = 0, None, 1
        self.idle_unload = 1800

    async def _attempt(self, request, on_chunk):
        output = request.max_output or request.model.max_output
        self.billed[day_of(self.cluster.clock())] += output / 500
        self.calls += 1
        is_last = self.calls == self.last_call
        await asyncio.sleep(self.call_seconds)
        message = AssistantText(text="7") if is_last or b"Square <" in request.body else CELL
        return Reply(message, Usage(calls=1, input_tokens=10, output_tokens=output, cost=output / 500))

    def config(self, price=PRICE):
        config = swarm_config(idle_unload=self.idle_unload)
        return config.model_copy(update={"model": config.model.model_copy(update={"price": price})})

    async def start(self, number, owner="analyst", price=PRICE):
        credentials = self.cluster.supervisor_config.credentials[f"{number}"] = Credentials({}, {}, user=owner)
        task = Task(prompt=Value.of_text("go"))
        await self.users.create_swarm(f"{number}", f"s{number}", self.config(price), task, credentials)

    async def pauses(self, *numbers):
        return [(await self.swarms.end(number)).pause for number in numbers]

    async def counted(self):
        return (await self.spending.limits(None))["daemon"]["counted"]

    async def until_tomorrow(self):
        await asyncio.sleep(SECONDS_PER_DAY - self.cluster.clock() % SECONDS_PER_DAY + 0.1)


def with_team(test):
    """Run a test on the virtual clock, shortly before midnight."""

    def run(monkeypatch):
        monkeypatch.setattr(clock, "START_TIME", 20_000 * SECONDS_PER_DAY - SECONDS_TO_MIDNIGHT)

        async def main():
            team = Team()
            await test(team)
            assert not team.cluster.unexpected_errors

        clock.run(main)

    return run


@with_team
async def test_swarms_use_up_a_persons_limit_together_and_continue_at_midnight(team):
    await team.spending.set_limit("default", "", 10)
    for number in (1, 2, 3):
        await team.start(number)
    for pause in await team.pauses(1, 2, 3):
        assert "analyst's daily limit of $10: $10.0000 is counted" in pause.reason
    await team.start(4, "reviewer")
    assert "reviewer's daily limit" in (await team.pauses(4))[0].reason
    await team.until_tomorrow()
    await asyncio.sleep(30)
    assert list(team.billed.values()) == [20, 20] and all(await team.pauses(1, 2, 3, 4))
    rows = await team.spending.usage("reviewer", 30)
    assert [(row["day"], row["person"], row["cost"]) for row in rows] == [
        (iso_date(d), "reviewer", 10) for d in team.billed
    ]
    assert len(await team.spending.usage(None, 1)) == 2


@with_team
async def test_the_daemons_limit_covers_everyone_and_raising_it_continues_the_work(team):
    await team.spending.set_limit("default", "", 100)
    await team.spending.set_limit("daemon", "", 5)
    await team.start(1)
    await team.start(2, "reviewer")
    assert all("the daemon's daily limit" in pause.reason for pause in await team.pauses(1, 2))
    await team.spending.set_limit("daemon", "", 9)
    assert all(await team.pauses(1, 2)) and team.billed.total() == 9
    await team.spending.set_limit("daemon", "", 3)
    assert all("limit of $3: $9.0000 is counted" in pause.reason for pause in await team.pauses(1, 2))
    assert [pause["swarm"] for pause in await team.spending.pauses("reviewer")] == ["s2"]


@with_team
async def test_a_limit_that_is_set_during_calls_counts_them_though_the_supervisor_crashes(team):
    team.call_seconds = 8
    for number in (1, 2, 3):
        await team.start(number)
    await asyncio.sleep(20)
    limit = team.billed.total() + 2
    await team.spending.set_limit("person", "analyst", limit)
    team.cluster.supervisor_process.kill()
    await team.start(4)
    assert all(await team.pauses(1, 2, 3, 4)) and team.billed.total() == limit == await team.counted()


@with_team
async def test_a_limit_that_is_set_during_a_map_of_asks_counts_each_call_once(team):
    team.call_seconds = 3
    await start_ask_map(team.cluster, team.config(), 400, 200, concurrency=8)
    await asyncio.sleep(10)
    limit = team.billed.total() + 20
    await team.spending.set_limit("daemon", "", limit)
    while not (await team.cluster.views.progress("root", None, 10)).pause:
        pass
    assert team.billed.total() == limit == await team.counted()


@with_team
async def test_neither_removal_nor_a_restart_frees_a_limit_or_lowers_usage(team):
    team.last_call = 4
    await team.start(1)
    await team.swarms.end(1)
    await team.cluster.cleaner.remove("s1")
    await team.spending.set_limit("daemon", "", 6)
    team.cluster.kill_all()
    await team.start(2)
    assert all(await team.pauses(2)) and team.billed.total() == 6
    await asyncio.sleep(2)  # an agent's status follows its calls
    assert [row["calls"] for row in await team.spending.usage(None, 30)] == [6]


@with_team
async def test_a_turn_that_runs_past_midnight_is_divided_between_the_days(team):
    team.call_seconds = 30
    await team.start(1)
    await asyncio.sleep(SECONDS_TO_MIDNIGHT + 110)
    assert [row["calls"] for row in await team.spending.usage(None, 30)] == [6, 4]
    team.cluster.kill_all()
    assert [row["calls"] for row in await team.spending.usage(None, 30)] == [6, 4]


@with_team
async def test_a_call_that_a_crash_interrupted_counts_on_one_day_only(team):
    await team.spending.set_limit("daemon", "", 1)
    await team.start(1)
    while not team.calls:
        await asyncio.sleep(0.1)
    team.cluster.kill_all()
    assert all(await team.pauses(1)) and await team.counted() == 1
    await team.until_tomorrow()
    await asyncio.sleep(20)
    assert list(team.billed.values()) == [1, 1]


@with_team
async def test_a_swarm_that_the_user_paused_too_stays_paused_the_next_day(team):
    await team.spending.set_limit("daemon", "", 2)
    await team.start(1)
    await team.pauses(1)
    await team.users.pause("s1")
    await team.until_tomorrow()
    await asyncio.sleep(20)
    assert (await team.pauses(1))[0].cause.code == "user" and team.billed.total() == 2


@with_team
async def test_a_swarm_that_was_stopped_at_the_limit_takes_a_task_the_next_day(team):
    await team.spending.set_limit("daemon", "", 2)
    await team.start(1)
    await team.pauses(1)
    await team.users.stop("s1")
    await team.until_tomorrow()
    team.last_call = 3
    await team.users.grant_credentials("1", Credentials({}, {}, user="analyst"))
    await team.users.instruct("s1", "again", Instruction(text=Value.of_text("again")))
    assert (await team.swarms.end(1)).result.outcome == "done"


@with_team
async def test_a_model_with_no_price_pauses_a_running_swarm_and_is_refused_for_a_new_one(team):
    await team.start(1, price=None)
    await asyncio.sleep(5)
    await team.spending.set_limit("person", "analyst", 1000)
    assert "compatible/test has no known price" in (await team.pauses(1))[0].reason
    with pytest.raises(UsageError, match=r"compatible/test has no known price.*SHOAL_PRICE"):
        await team.start(2, price=None)
    team.last_call = team.calls + 1
    await team.spending.set_limit("person", "analyst", None)
    assert (await team.swarms.end(1)).result.outcome == "done"


@with_team
async def test_steps_under_an_ample_limit_seldom_write(team):
    writes = []
    await team.spending.set_limit("daemon", "", 1000)
    await team.start(1)
    await asyncio.sleep(5)
    team.cluster.store.on_write = lambda key, data: "/agents/" in key or writes.append(key)
    await asyncio.sleep(60)
    assert team.calls > 50 and len(writes) < team.calls / 4 and not any("registry" in key for key in writes)


@with_team
async def test_the_daemon_does_not_exit_while_a_swarm_waits_for_the_next_day(team):
    supervisor = SimpleNamespace(view_service=ServiceProxy(team.cluster, "views"), spending=team.spending)
    gateway = Gateway(None, None, supervisor)
    team.idle_unload = 1
    await team.spending.set_limit("daemon", "", 1)
    await team.start(1)
    idling = asyncio.ensure_future(gateway.close_when_idle(10))
    await asyncio.sleep(60)
    assert not idling.done() and (await team.swarms.rows())["s1"]["pid"] is None
    await team.users.stop("s1")
    await asyncio.wait_for(idling, 60)
