"""Seeded properties of the pure rules for daily limits and for usage by day."""

import random
from collections import Counter

import pytest

from shoal.runtime.models.prices import MILLION, Price
from shoal.runtime.models.types import Usage
from shoal.runtime.protocol.messages import Task
from shoal.runtime.protocol.permits import PermitRequest, Spend
from shoal.runtime.protocol.spending import DAYS_KEPT
from shoal.runtime.supervisor import registry
from shoal.runtime.swarm import budget, events
from shoal.runtime.swarm.daily_spend import SECONDS_PER_DAY, DailyLimits, DailySpend, day_of, iso_date
from shoal.runtime.swarm.rules import SwarmRules
from shoal.runtime.swarm.state import SWARM_LOG, SwarmState
from tests.support.swarms import swarm_config

PRICE = Price(1, 5)
ROUNDING = 1e-9


def random_request(rng, price=PRICE):
    return PermitRequest("host/m", "", price, rng.randint(600, 9000), 0, rng.choice((300, 8000, 64_000)), turn=1)


class Swarm:
    """A swarm's state and rules. Its events are stamped with `time.now`."""

    def __init__(self, time, owner):
        self.time, self.state, self.usage = time, SwarmState(), Usage()
        self.rules.create_swarm("r", "root", swarm_config(), Task(prompt=None), owner)

    @property
    def rules(self):
        return SwarmRules(self.state, lambda event: self.state.apply(event.model_copy(update={"at": self.time.now})))

    def reload_from_checkpoint(self):
        self.state = SWARM_LOG.states.validate_json(SWARM_LOG.states.dump_json(self.state))

    def fit(self, request, limit, counted, has_other_calls=False):
        daily = budget.DailyBudget(self.state.root, None, limit, counted, self.state.person)
        return budget.fit(self.state, self.state.root, request, lambda _: has_other_calls, 0, daily)


class Time:
    now = 20_000.0 * SECONDS_PER_DAY


@pytest.mark.parametrize("seed", range(20))
def test_calls_that_fit_never_pass_the_limit_of_the_day_on_which_they_begin_or_end(seed):
    rng, time, limit = random.Random(seed), Time(), 0.5
    swarms, running = [Swarm(time, "analyst") for _ in range(3)], []
    by_first_day, by_last_day, refused = Counter(), Counter(), 0
    for serial in range(150):
        time.now += rng.choice((1, 1, 1, 5000))
        today, swarm = day_of(time.now), rng.choice(swarms)
        if rng.random() < 0.05:
            swarm.reload_from_checkpoint()
        counted = sum(one.state.costs_on(today).get("analyst", 0) for one in swarms)
        assert counted == pytest.approx(by_last_day[today] + sum(call[2].cost for call in running))
        if running and rng.random() < 0.45:
            swarm, number, reserved, first_day = running.pop(rng.randrange(len(running)))
            share = rng.choice((1, rng.random()))
            spend = Spend(tokens=int(share * reserved.tokens), cost=share * reserved.cost)
            swarm.rules.settle(swarm.state.root, number, spend)
            swarm.usage += Usage(calls=1, input_tokens=spend.tokens, cost=spend.cost)
            swarm.rules.record_usage(swarm.state.root, {"m": swarm.usage})
            by_first_day[first_day] += spend.cost
            by_last_day[today] += spend.cost
            continue
        request = random_request(rng)
        fit = swarm.fit(request, limit, counted, rng.random() < 0.5)
        if fit.max_output >= request.min_output:
            swarm.rules.reserve(swarm.state.root, 1, serial, fit.reservation, 1)
            running.append((swarm, serial, fit.reservation, today))
        else:
            refused += 1
    assert refused and len(by_last_day) > 1
    assert max(*by_first_day.values(), *by_last_day.values()) <= limit + ROUNDING
    merged = DailySpend()
    for swarm in swarms:
        merged.merge(swarm.state.daily)
    assert {day: used["analyst"].cost for day, used in merged.usage.items()} == pytest.approx(dict(by_last_day))


def test_a_paused_call_fits_exactly_when_what_it_needs_is_left():
    rng, swarm = random.Random(0), Swarm(Time(), "analyst")
    for _ in range(300):
        request = random_request(rng, Price(rng.uniform(0.1, 15), rng.uniform(0.1, 75)))
        pause = swarm.fit(request, 1, rng.uniform(1, 2)).shortage.pause
        assert pause.cause.code == "daily_limit"
        assert swarm.fit(request, pause.needed_cost + ROUNDING, 0).max_output >= request.min_output
        assert swarm.fit(request, pause.needed_cost - ROUNDING, 0).max_output < request.min_output


def test_a_free_model_runs_when_the_limit_is_used_up_and_one_with_no_price_never_does():
    rng, swarm = random.Random(0), Swarm(Time(), "analyst")
    assert swarm.fit(random_request(rng, Price(0, 0)), 1, 2).shortage is None
    pause = swarm.fit(random_request(rng, None), 1000, 0).shortage.pause
    assert "host/m has no known price" in pause.reason and pause.needed_cost is None


def test_the_reason_promises_midnight_only_if_a_whole_day_covers_the_call():
    request, swarm = random_request(random.Random(0)), Swarm(Time(), "analyst's team")
    assert "midnight" in swarm.fit(request, 1, 1).shortage.reason
    reason = swarm.fit(request, 100 / MILLION, 0).shortage.reason
    assert "midnight" not in reason and """--person 'analyst'"'"'s team'""" in reason


@pytest.mark.parametrize("seed", range(10))
def test_usage_stays_with_whoever_owned_the_swarm_through_unloading_and_removal(seed):
    rng, time, known, expected = random.Random(seed), Time(), registry.Registry(), Counter()
    for id in "abc":
        swarm = Swarm(time, "analyst")
        known.apply(registry.Registered(swarm=id, name=id))
        for _ in range(30):
            time.now += rng.choice((1, 1, 40_000))
            if rng.random() < 0.2:
                swarm.rules.emit(events.OwnerChanged(owner=rng.choice(("analyst", "reviewer"))))
            swarm.usage += Usage(calls=1, input_tokens=1, cost=1)
            swarm.rules.record_usage(swarm.state.root, {"m": swarm.usage})
            expected[day_of(time.now), swarm.state.owner] += 1
            if rng.random() < 0.3:
                swarm.reload_from_checkpoint()
                known.apply(registry.SpendRecorded(swarm=id, spend=swarm.state.daily))
        known.apply(registry.SpendRecorded(swarm=id, spend=swarm.state.daily))
        for removal in (registry.Dropped, registry.Purged)[: rng.randrange(3)]:
            known.apply(removal(swarm=id))
        known = registry.REGISTRY_LOG.states.validate_json(registry.REGISTRY_LOG.states.dump_json(known))
    merged, today = DailySpend(), day_of(time.now)
    for spend in known.daily_spends().values():
        merged.merge(spend)
    assert {(day, name): used.calls for day, by in merged.usage.items() for name, used in by.items()} == expected
    assert merged.costs_on(today) == {name: calls for (day, name), calls in expected.items() if day == today}
    assert merged.costs_on(today - 1) == merged.costs_on(today) and not merged.costs_on(today + 1)


def test_old_days_are_forgotten():
    spend = DailySpend()
    for day in range(1, DAYS_KEPT + 10):
        spend.advance(day, "analyst", lambda: 0)
        spend.add_usage({}, {"m": Usage(calls=1)})
    assert len(spend.usage) == DAYS_KEPT and iso_date(max(spend.usage)) == "1971-02-14"


def test_a_persons_own_limit_replaces_the_default_until_it_is_removed():
    limits = DailyLimits().with_limit("default", "", 5).with_limit("person", "analyst", 0)
    assert (limits.of_person("analyst"), limits.of_person("reviewer")) == (0, 5)
    assert limits.with_limit("person", "analyst", None).of_person("analyst") == 5
    assert not limits.with_limit("default", "", None).apply_to("reviewer")
