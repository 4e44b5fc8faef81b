"""Windows and prices from genai-prices, whose import takes 0.4 s and 40 MB and so waits for the first question."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from shoal.runtime.models.prices import Price, Tier, worst_cost

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

_RATE_NAMES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")
_HOURS_IN_A_DAY = 24


@dataclass(frozen=True)
class KnownModel:
    name: str
    window: int | None = None
    price: Price | None = None


def look_up(provider: str | None, model: str) -> KnownModel:
    """With no provider, the model's maker is guessed from its name."""
    from genai_prices.data_snapshot import get_snapshot

    if provider == "huggingface":  # priced by backend, which is known only if the name pins one
        model, _, backend = model.partition(":")
        provider = f"huggingface_{backend}"
    snapshot = get_snapshot()
    # By exact id: the library's own search takes any provider whose name is contained in the one asked for.
    exact = next((known for known in snapshot.providers if known.id == provider), None)
    if provider and not exact:
        return KnownModel(model)
    try:
        return _described(snapshot.find_provider_model(model, exact, None, None)[1], model)
    except LookupError:
        return KnownModel(model)


def models_of(provider: str) -> list[KnownModel]:
    from genai_prices.data_snapshot import get_snapshot

    found = []
    for known in get_snapshot().providers:
        family, _, backend = known.id.partition("_")
        if family == provider:
            suffix = f":{backend}" if backend else ""
            found += [_described(info, info.id + suffix) for info in known.models if not info.deprecated]
    return found


def _described(info: ModelInfo, name: str) -> KnownModel:
    # A spec outlives the hour, so a price that follows the clock is taken at its dearest.
    now = datetime.now(UTC)
    hourly = (info.get_prices(now.replace(hour=hour)) for hour in range(_HOURS_IN_A_DAY))
    prices = [price for published in {id(each): each for each in hourly}.values() if (price := _price(published))]
    return KnownModel(name, info.context_window, max(prices, key=lambda price: worst_cost(price, 1, 1), default=None))


def _price(published: ModelPrice) -> Price | None:
    from genai_prices.types import TieredPrices

    rates = [getattr(published, name) for name in _RATE_NAMES]
    if rates[0] is None and any(value is not None for value in vars(published).values()):
        return None  # priced by something other than tokens; an entry with no rates at all is free

    def beyond(tokens: int) -> tuple[float, float, float | None, float | None]:
        plain = [
            [rate.base, *(tier.price for tier in rate.tiers if tier.start <= tokens)][-1]
            if isinstance(rate, TieredPrices)
            else rate
            for rate in rates
        ]
        given, written, cache_read, cache_write = (None if rate is None else float(rate) for rate in plain)
        return given or 0.0, written or 0.0, cache_read, cache_write

    starts = sorted({tier.start for rate in rates if isinstance(rate, TieredPrices) for tier in rate.tiers})
    return Price(*beyond(0), tiers=tuple(Tier(*beyond(start), above=start) for start in starts))
