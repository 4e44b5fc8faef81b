"""The command that lists models."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from shoal.cli.client import open_client
from shoal.cli.options import json_option
from shoal.cli.terminal import say, say_json, table
from shoal.client.output import note
from shoal.client.transport import GatewayClient
from shoal.runtime.config import model_tables
from shoal.runtime.errors import ModelError, UsageError
from shoal.runtime.models.builtin_providers import COMPATIBLE, Provider
from shoal.runtime.models.providers import endpoint_for

if TYPE_CHECKING:
    from shoal.runtime.models.prices import Price
    from shoal.runtime.models.types import ModelSpec


def provider_named(client: GatewayClient, name: str) -> Provider:
    # `endpoint_for` raises the usual error for an unknown provider. The dummy keys stop it from asking for a key.
    endpoint_for(f"{name}/any", client.hosts, {provider.base_url: "key" for provider in client.hosts.values()})
    return client.hosts[name]


def fetch_model_names(client: GatewayClient, provider: Provider, key: str | None) -> list[str]:
    """Ask a provider for the names of its models."""
    import asyncio  # these two imports are slow, and most commands do not need them

    from shoal.runtime.models.listing import list_models

    name = next((name for name, known in client.hosts.items() if known == provider), "")
    return asyncio.run(list_models(provider, key, client.environment, _headers_for(client, name)))


def _headers_for(client: GatewayClient, provider_name: str) -> dict[str, str]:
    """Return the extra headers that the settings give to all of a provider's models."""
    return dict(model_tables.table_for(f"{provider_name}/*", client.settings.models).get("headers", {}))


@click.command()
@click.argument("provider", required=False)
@json_option
def models(provider: str | None, as_json: bool) -> None:
    """List models with their limits, prices and abilities, for PROVIDER or for each provider that has a key."""
    client = open_client()
    keys = client.caller.keys
    in_use = (client.settings.model or "").partition("/")[0]
    # A cloud's credentials are offered whenever its address is known, whether or not they exist.
    keyed = keys.keys() - {url for url, login in client.caller.logins.items() if login.is_cloud}
    local = {name for name, known in client.hosts.items() if known.free and known.login == "key"}
    named = {in_use, COMPATIBLE} | (local & client.settings.hosts.keys())
    usable = [name for name, known in client.hosts.items() if known.base_url in keyed or name in named]
    names = [provider] if provider else usable
    if not names:
        raise UsageError(
            "no provider has a key; run `shoal login PROVIDER`, or name a local one: `shoal models ollama`"
        )
    specs = []
    for name in names:
        try:
            specs += _specs_of(client, name)
        except ModelError as error:
            if len(names) == 1:
                raise
            note(f"{name}: {error}")
    if as_json:
        shown = {"name", "window", "price", "max_output", "sees_images", "efforts", "compact_at"}
        say_json([spec.model_dump(mode="json", include=shown) for spec in specs])
    else:
        heading = ["MODEL", "WINDOW", "$ PER MILLION IN, OUT", "OUTPUT CAP", "IMAGES", "EFFORT"]
        say(table([heading, *map(_model_columns, specs)]))


def _specs_of(client: GatewayClient, name: str) -> list[ModelSpec]:
    """Return each of a provider's models as a swarm would use it, except that Ollama is not made to load any."""
    import asyncio  # these imports are slow, and most commands do not need them

    from shoal.runtime.agent.swarm_config import overrides_for
    from shoal.runtime.models.catalogue import model_spec
    from shoal.runtime.models.facts import merged
    from shoal.runtime.models.listing import ListingClient
    from shoal.runtime.models.listing_cache import listed_facts

    provider, keys = provider_named(client, name), client.caller.keys
    headers = _headers_for(client, name)
    listing = ListingClient(provider, keys.get(provider.base_url), client.environment, headers)
    specs = []
    for model, listed in sorted(asyncio.run(listing.checked_models()).items()):
        full_name = f"{name}/{model}"
        if name in ("ollama", "lmstudio"):  # Their usual listings have only names.
            listed = merged(listed_facts(full_name, listing, may_load=False), listed)
        given = overrides_for(full_name, client.settings)
        specs.append(model_spec(full_name, client.hosts, keys, given, need_price=True, listed=listed))
    return specs


def _model_columns(spec: ModelSpec) -> list[str]:
    efforts = "unknown" if spec.efforts is None else " ".join(spec.efforts) or "-"
    images = "yes" if spec.sees_images else "no"
    return [spec.name, f"{spec.window:,}", _format_price(spec.price), f"{spec.max_output:,}", images, efforts]


def _format_price(price: Price | None) -> str:
    return f"{price.input:g}, {price.output:g}" if price else "unknown"
