"""What tokens cost. Every rate is in dollars per million tokens."""

from __future__ import annotations

from dataclasses import dataclass, field

MILLION = 1_000_000
MOST_OUTPUT_TOKENS = 2**31 - 1


@dataclass(frozen=True)
class Rates:
    input: float
    output: float
    cache_read: float | None = None
    """None, here and for writes, means the rate for input."""
    cache_write: float | None = None


@dataclass(frozen=True)
class Tier(Rates):
    above: int = field(kw_only=True)
    """A request with more input tokens than this pays these rates for all its tokens."""


@dataclass(frozen=True)
class Price(Rates):
    tiers: tuple[Tier, ...] = ()
    """Lowest threshold first."""


FREE = Price(0.0, 0.0)


def cost(price: Price, input_tokens: int, output_tokens: int, cached: int = 0, written: int = 0) -> float:
    """Dollars. `input_tokens` includes those read from the cache and those written to it."""
    rates = _reached(price, input_tokens)[-1]
    return (
        max(input_tokens - cached - written, 0) * rates.input
        + cached * (rates.input if rates.cache_read is None else rates.cache_read)
        + written * (rates.input if rates.cache_write is None else rates.cache_write)
        + output_tokens * rates.output
    ) / MILLION


def worst_cost(price: Price, input_tokens: int, output_tokens: int) -> float:
    """The most that a call of up to this size can cost, whatever the cache does."""
    reached = _reached(price, input_tokens)
    dearest_input = max(max(rates.input, rates.cache_read or 0, rates.cache_write or 0) for rates in reached)
    return (input_tokens * dearest_input + output_tokens * max(rates.output for rates in reached)) / MILLION


def output_tokens_for(price: Price, input_tokens: int, dollars: float) -> int:
    """The largest output whose worst cost is within `dollars`. Zero if the input alone may cost more."""
    left = dollars - worst_cost(price, input_tokens, 0)
    if left < 0:
        return 0
    rate = max(rates.output for rates in _reached(price, input_tokens))
    if not rate or left * MILLION / rate >= MOST_OUTPUT_TOKENS:
        return MOST_OUTPUT_TOKENS
    nearest = round(left * MILLION / rate)  # not floor, which a rounding error could take one too low
    return nearest if worst_cost(price, input_tokens, nearest) <= dollars else nearest - 1


def _reached(price: Price, input_tokens: int) -> list[Rates]:
    return [price, *(tier for tier in price.tiers if input_tokens > tier.above)]
