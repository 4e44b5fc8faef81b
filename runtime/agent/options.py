"""The keyword options of `rlm(...)`, `rlm.map` and `rlm.ask`, checked where a kernel cannot skip it."""

from __future__ import annotations

import asyncio
from typing import Any

from pydantic import ConfigDict, PositiveFloat, ValidationError

from shoal.runtime.contracts import Lease, WorkspaceMode
from shoal.runtime.errors import UsageError
from shoal.runtime.frozen import Frozen
from shoal.runtime.models.catalogue import resolve_model
from shoal.runtime.models.types import ModelSpec


class Options(Frozen):
    model_config = ConfigDict(extra="forbid")

    name: str | None = None
    model: str | None = None
    effort: str | None = None
    workspace: WorkspaceMode | None = None
    resources: dict[str, PositiveFloat] = {}
    labels: dict[str, str] = {}
    fork: bool = False
    concurrency: int | None = None
    timeout: float | None = None

    @classmethod
    def checked(cls, given: dict[str, Any]) -> Options:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            problem = error.errors()[0]
        name = problem["loc"][0]
        if name == "context":
            raise UsageError(
                "in a map, each item is its child's context; put what they share in the prompt or the items"
            )
        if problem["type"] == "extra_forbidden":
            raise UsageError(f"there is no option {name!r}; the options are schema, {', '.join(cls.model_fields)}")
        raise UsageError(f"{name}={problem['input']!r:.60} will not do: {problem['msg'].lower()}")

    async def chosen_model(self, lease: Lease) -> ModelSpec:
        own = lease.profile.model or lease.config.model
        spec = own
        if self.model and self.model != own.name:
            config, keys = lease.config, lease.credentials.keys
            spec = await asyncio.to_thread(resolve_model, self.model, config.compatible_url, keys, config.window)
        return spec.model_copy(update={"effort": self.effort}) if self.effort else spec
