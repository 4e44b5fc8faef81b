"""The configuration of a swarm. It is stored in the swarm's log, so its field names cannot change."""

from __future__ import annotations

from typing import Any

from shoal.runtime.base.frozen import Frozen
from shoal.runtime.base.values import Value
from shoal.runtime.models.builtin_providers import Provider
from shoal.runtime.models.types import ModelSpec
from shoal.runtime.protocol.harness_settings import HarnessSettings


class Limits(Frozen):
    """The limits of a swarm.

    It has one field for each setting that is declared with `limit=True`, and a test checks that they agree.
    """

    max_agents: int = 2000
    max_depth: int = 3
    max_steps: int = 500
    max_tokens: int | None = None
    max_cost: float | None = None
    max_turns: int | None = None
    max_time: float | None = None


class RateSettings(Frozen):
    """The provider's rate limits as the user set them. Shoal learns those that are None."""

    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None
    max_concurrent: int | None = None


class WorkspaceSettings(Frozen):
    """The settings `workspace_*`, `packages` and `checkpoints`, as a swarm stores them."""

    include: tuple[str, ...] = ()
    max_bytes: int = 2**30
    history_bytes: int = 50 * 2**20
    setup: str | None = None
    packages: tuple[str, ...] = ()
    checkpoints: bool = True


class Sandbox(Frozen):
    """The `sandbox_*` settings, as a swarm stores them."""

    network: bool = False
    readable: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()


class SwarmConfig(Frozen):
    """The configuration of a swarm. The gateway builds it from the starting command's settings, and it is stored."""

    model: ModelSpec
    child_model: ModelSpec | None = None
    ask_model: ModelSpec | None = None
    fallback_model: ModelSpec | None = None
    hosts: dict[str, Provider] = {}
    """The providers that the user added or changed."""
    models: dict[str, dict[str, Any]] = {}
    """The user's `[models."NAME"]` tables, for the models that cells name."""
    window: int | None = None
    """The context window that the user set. It also applies to children on other models."""
    directory: str
    system_prompt: Value
    tool_description: str
    cell_timeout: float
    idle_unload: float
    node_timeout: float = 900.0
    limits: Limits = Limits()
    rates: RateSettings = RateSettings()
    workspaces: WorkspaceSettings = WorkspaceSettings()
    harness: HarnessSettings = HarnessSettings()
    sandbox: Sandbox | None = None
    """The sandbox that the swarm started in. The user can change that, so read `Permissions.sandbox` instead."""
    sandbox_settings: Sandbox = Sandbox()
    """The sandbox to use if the swarm started outside one."""
    kernel_memory: int | None = None
    kernel_python: str = "shoal"
    project_environment: bool = True
    mcp: dict[str, Any] = {}
    subcalls: bool = True
    hook: str | None = None
