"""Build a `SwarmConfig` for tests that never call a real model."""

from shoal.runtime.base.values import Value
from shoal.runtime.models.types import ModelSpec
from shoal.runtime.protocol.swarm_config import Limits, SwarmConfig


def swarm_config(window=100_000, idle_unload=1800, max_output=500, **limits):
    return SwarmConfig(
        model=ModelSpec(name="compatible/test", base_url="http://127.0.0.1:1/v1", window=window, max_output=max_output),
        directory="/",
        system_prompt=Value.of_text("You are an agent."),
        tool_description="Run Python.",
        cell_timeout=600,
        idle_unload=idle_unload,
        limits=Limits(**limits),
    )
