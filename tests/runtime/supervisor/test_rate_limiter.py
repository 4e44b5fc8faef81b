"""Test the rate limiter against simulated providers."""

import pytest

from shoal.runtime.models.types import RateHints, Usage
from shoal.runtime.protocol.permits import CallOutcome
from shoal.runtime.protocol.swarm_config import RateSettings
from shoal.runtime.supervisor.model_limits import INITIAL_CONCURRENCY, Slot
from shoal.runtime.supervisor.rate_limiter import RateLimiter

DONE = CallOutcome(usage=Usage(calls=1, input_tokens=100))


def drive(limiter, calls, refusal=lambda now, in_flight, taken: None, done=DONE):
    """Run calls of one second each. Returns their start times, the number of refusals and the peak concurrency."""
    for _ in range(calls):
        limiter.request(Slot("swarm", 100))
    in_flight, taken, refused, most, tick = {}, [], 0, 0, 0
    while len(taken) < calls:
        now = (tick := tick + 1) / 10
        assert now < 3600
        for slot in [slot for slot, began in in_flight.items() if now >= began + 1]:
            del in_flight[slot]
            limiter.release(slot, done, now)
        for slot in limiter.grant(now):
            if outcome := refusal(now, len(in_flight), taken):
                refused += 1
                limiter.release(slot, outcome, now)
                limiter.request(Slot("swarm", 100))
            else:
                in_flight[slot] = now
                taken.append(now)
        most = max(most, len(in_flight))
    return taken, refused, most


def sixty_a_minute(now, in_flight, taken):
    recent = [at for at in taken if at > now - 60]
    return CallOutcome(throttled=True, retry_after=recent[0] + 60 - now) if len(recent) >= 60 else None


def test_concurrency_starts_at_a_few_dozen_and_grows_fast():
    taken, _, most = drive(RateLimiter(), 5000)
    assert taken.count(0.1) == INITIAL_CONCURRENCY and most > 1000 and taken[-1] < 15


def test_concurrency_doubles_each_second_while_slow_calls_are_not_refused():
    limiter = RateLimiter()
    for _ in range(1000):
        limiter.request(Slot("swarm", 1))
    granted = [limiter.grant(now) for now in (0, 0.9, 1, 1.9, 2)]
    assert [len(slots) / INITIAL_CONCURRENCY for slots in granted] == [1, 0, 1, 0, 2]

    limiter.release(granted[-1][-1], CallOutcome(throttled=True), 2.1)
    assert not any(limiter.grant(now) for now in range(3, 100))


@pytest.mark.parametrize("allowed", [1, 6, 50])
def test_it_learns_a_limit_on_concurrency_and_uses_most_of_it(allowed):
    def refusal(now, in_flight, taken):
        return CallOutcome(throttled=True, retry_after=1) if in_flight >= allowed else None

    taken, refused, _ = drive(RateLimiter(), 60 * allowed, refusal)
    assert refused < 60 and taken[-1] < 60 * 1.5


def test_it_learns_a_rate_from_refusals():
    taken, refused, _ = drive(RateLimiter(), 300, sixty_a_minute)
    assert refused < 100 and taken[-1] < 5 * 60


@pytest.mark.parametrize("source", ["settings", "headers", "tokens"])
def test_a_known_rate_is_never_exceeded(source):
    limiter = RateLimiter()
    limiter.settings = RateSettings(
        requests_per_minute=60 if source == "settings" else None, tokens_per_minute=6000 if source == "tokens" else None
    )
    done = CallOutcome(usage=DONE.usage, rate=RateHints(request_limit=60)) if source == "headers" else DONE
    taken, refused, _ = drive(limiter, 300, sixty_a_minute, done)
    assert refused == 0 and taken[-1] < 5 * 60


def test_retry_after_holds_everyone_back():
    limiter = RateLimiter()
    limiter.request(first := Slot("a", 1))
    limiter.grant(0)
    limiter.release(first, CallOutcome(throttled=True, retry_after=3), 1)
    limiter.request(Slot("b", 1))
    assert not limiter.grant(3.9) and limiter.grant(4)


def test_an_interactive_call_goes_first_and_swarms_share_the_rest():
    limiter = RateLimiter()
    for swarm in ["large"] * 500 + ["small"] * 20:
        limiter.request(Slot(swarm, 1))
    limiter.request(person := Slot("large", 1, interactive=True))
    granted = limiter.grant(0)
    assert granted[0] is person and sum(slot.swarm == "small" for slot in granted) == INITIAL_CONCURRENCY / 2


def test_one_sibling_warms_the_cache_for_the_rest():
    limiter = RateLimiter()
    for _ in range(5):
        limiter.request(Slot("swarm", 1, prefix="shared"))
    (first,) = limiter.grant(0)
    limiter.release(first, DONE, 0.5)
    assert len(limiter.grant(0.5)) == 4


@pytest.mark.parametrize(("counts_cached_tokens", "least", "most"), [(True, 5, 6), (False, 45, 60)])
def test_cache_reads_count_only_if_the_provider_counts_them(counts_cached_tokens, least, most):
    limiter, granted = RateLimiter(), []
    done = CallOutcome(
        usage=Usage(calls=1, input_tokens=10_000, cached_tokens=9000), rate=RateHints(token_limit=60_000)
    )
    for second in range(180):
        if not limiter.has_waiters:
            limiter.request(Slot("swarm", 10_000, counts_cached_tokens=counts_cached_tokens))
        for slot in limiter.grant(second):
            granted.append(second)
            limiter.release(slot, done, second)
    assert least <= sum(second >= 120 for second in granted) <= most


@pytest.mark.parametrize(
    "outcome", [CallOutcome(throttled=True, retry_after=30), CallOutcome(DONE.usage, rate=RateHints(request_limit=1))]
)
def test_the_limits_of_one_model_do_not_hold_back_another(outcome):
    limiter = RateLimiter()
    limiter.request(first := Slot("swarm", 1, model="large"))
    limiter.grant(0)
    limiter.release(first, outcome, 1)
    for model in ("large", "small", "small"):
        limiter.request(Slot("swarm", 1, model=model))
    assert [slot.model for slot in limiter.grant(2)] == ["small", "small"]


@pytest.mark.parametrize("setting", ["max_concurrent", "requests_per_minute", "tokens_per_minute"])
def test_the_settings_cover_all_of_a_keys_models_together(setting):
    limiter = RateLimiter()
    limiter.settings = RateSettings(**{setting: 2})
    for model in "abc":
        limiter.request(Slot("swarm", 1, model=model))
    assert len(limiter.grant(0)) == 2
