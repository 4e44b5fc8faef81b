"""From a model's name to all that is needed to call it."""

from __future__ import annotations

from collections.abc import Mapping

from shoal.runtime.models.hosts import COMPATIBLE, find_endpoint
from shoal.runtime.models.types import ModelSpec

UNKNOWN_WINDOW = 128_000


def resolve_model(name: str, compatible_url: str | None, keys: Mapping[str, str], window: int | None) -> ModelSpec:
    url, key_source = find_endpoint(name, compatible_url, keys)
    return ModelSpec(name=name, base_url=url, window=window or _catalogued_window(name), key_source=key_source)


def _catalogued_window(name: str) -> int:
    import genai_prices  # 0.4 s and 40 MB, so only when no setting gives the window

    provider, _, model = name.partition("/")
    catalogue_id = {COMPATIBLE: None, "gemini": "google"}.get(provider, provider)
    try:
        found = genai_prices.calc_price(genai_prices.Usage(input_tokens=1), model, provider_id=catalogue_id)
    except LookupError:
        return UNKNOWN_WINDOW
    return found.model.context_window or UNKNOWN_WINDOW
