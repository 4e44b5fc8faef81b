"""Build a swarm's stored configuration from a command's settings."""

from __future__ import annotations

from collections.abc import Mapping

from shoal.runtime.agent.prompt import TOOL_DESCRIPTION
from shoal.runtime.base.values import Value
from shoal.runtime.config import mcp_servers, model_tables
from shoal.runtime.config.permission_levels import SANDBOXED_LEVELS, PermissionLevel
from shoal.runtime.config.settings import Settings
from shoal.runtime.errors import UsageError
from shoal.runtime.kernel import sandbox
from shoal.runtime.models.builtin_providers import BUILTIN_PROVIDERS, Provider
from shoal.runtime.models.catalogue import ModelOverrides, model_spec, window_set_by_user
from shoal.runtime.models.listing import ListingClient
from shoal.runtime.models.listing_cache import listed_facts
from shoal.runtime.models.providers import available_providers, endpoint_for
from shoal.runtime.models.types import ModelSpec
from shoal.runtime.protocol.swarm_config import Limits, RateSettings, Sandbox, SwarmConfig, WorkspaceSettings


def chosen_model(name: str, settings: Settings, keys: Mapping[str, str], environment: Mapping[str, str]) -> ModelSpec:
    """Look up a model and apply the settings to it. This may ask the provider, so call it in a thread."""
    hosts = available_providers(environment, settings.base_url, settings.hosts)
    given = overrides_for(name, settings)
    spec = look_up_model(name, hosts, keys, environment, given, need_price=settings.max_cost is not None)
    if settings.max_cost is not None:
        check_priced(spec)
    return spec


def overrides_for(name: str, settings: Settings) -> ModelOverrides:
    """Return the settings that apply to a model. Its tables win over the settings for all models."""
    given = ModelOverrides(settings.context_window, settings.max_output, None, settings.fenced, None, settings.effort)
    if name == settings.model and settings.price:
        given = given.with_table({"price": settings.price})
    return given.with_table(model_tables.table_for(name, model_tables.checked(settings.models, settings.hosts)))


def look_up_model(
    name: str,
    hosts: Mapping[str, Provider],
    keys: Mapping[str, str],
    environment: Mapping[str, str],
    given: ModelOverrides,
    need_price: bool,
) -> ModelSpec:
    """Return a model's spec, with what its provider's listing says. This blocks, so call it in a thread."""
    url, _ = endpoint_for(name, hosts, keys)
    provider_name = name.partition("/")[0]
    provider = hosts[provider_name]
    client = ListingClient(provider, keys.get(url), environment, given.headers)
    listed = listed_facts(name, client, may_load=not window_set_by_user(provider_name, provider, given))
    return model_spec(name, hosts, keys, given, need_price=need_price, listed=listed)


def check_priced(spec: ModelSpec) -> None:
    """Raise UsageError if the model has no known price, which a limit on cost needs."""
    if spec.price is None:
        raise UsageError(
            f"--max-cost needs the price of {spec.name}, which is not known; give its dollars per million input and "
            f'output tokens as price = [3, 15] under [models."{spec.name}"] in your settings, or in SHOAL_PRICE for '
            "the main model, or use --max-tokens"
        )


def swarm_config(
    settings: Settings, keys: Mapping[str, str], environment: Mapping[str, str], directory: str, system_prompt: Value
) -> SwarmConfig:
    def optional(name: str | None) -> ModelSpec | None:
        return chosen_model(name, settings, keys, environment) if name else None

    hosts = available_providers(environment, settings.base_url, settings.hosts)
    check_level_is_possible(settings.permission_level)
    sandbox_settings = Sandbox(
        network=settings.sandbox_network, readable=settings.sandbox_readable, variables=settings.sandbox_variables
    )
    return SwarmConfig(
        model=chosen_model(settings.model or "", settings, keys, environment),
        child_model=optional(settings.child_model),
        ask_model=optional(settings.ask_model),
        fallback_model=optional(settings.fallback_model),
        hosts={name: host for name, host in hosts.items() if host != BUILTIN_PROVIDERS.get(name)},
        models=model_tables.checked(settings.models, settings.hosts),
        window=settings.context_window,
        directory=directory,
        system_prompt=system_prompt,
        tool_description=TOOL_DESCRIPTION,
        cell_timeout=settings.cell_timeout,
        idle_unload=settings.idle_unload,
        node_timeout=settings.node_timeout,
        limits=Limits(**{name: getattr(settings, name) for name in Limits.model_fields}),
        rates=RateSettings(**{name: getattr(settings, name) for name in RateSettings.model_fields}),
        workspaces=WorkspaceSettings(
            include=settings.workspace_include,
            max_bytes=settings.workspace_max,
            history_bytes=settings.workspace_history,
            setup=settings.workspace_setup,
            packages=settings.packages,
            checkpoints=settings.checkpoints,
        ),
        sandbox=sandbox_settings if settings.permission_level in SANDBOXED_LEVELS else None,
        sandbox_settings=sandbox_settings,
        kernel_memory=settings.kernel_memory,
        kernel_python=settings.kernel_python,
        project_environment=settings.project_environment,
        mcp=mcp_servers.checked(settings.mcp),
        subcalls=settings.subcalls,
        hook=settings.hook or None,
    )


def check_level_is_possible(level: PermissionLevel) -> None:
    """Raise UsageError if the level needs the sandbox and this machine has none. This blocks briefly."""
    if level in SANDBOXED_LEVELS and (why := sandbox.unavailable()):
        raise UsageError(f"the permission level {level} cannot be used: {why}. The level ask needs no sandbox")
