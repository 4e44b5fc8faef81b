"""The keyword options of `rlm(...)`, `rlm.map` and `rlm.ask`. The actor validates them, as a kernel is not trusted."""

from __future__ import annotations

import asyncio
import math
from typing import Any

from pydantic import ConfigDict, PositiveFloat, PositiveInt, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from shoal.runtime.agent.swarm_config import look_up_model
from shoal.runtime.base.frozen import Frozen
from shoal.runtime.config.model_tables import table_for
from shoal.runtime.errors import UsageError
from shoal.runtime.harness.template import Template
from shoal.runtime.models.catalogue import ModelOverrides, with_effort
from shoal.runtime.models.providers import available_providers
from shoal.runtime.models.types import ModelSpec
from shoal.runtime.protocol.constants import WorkspaceMode
from shoal.runtime.protocol.requests import AskOptions
from shoal.runtime.protocol.supervisor_types import Lease

_ASK_MAP_OPTIONS = ("name", "labels", "model", "effort", "concurrency", "timeout")
_CALL_OPTIONS = ("system", "temperature", "max_output", "retries")


class Options(Frozen):
    """The validated options of one call."""

    model_config = ConfigDict(extra="forbid")

    name: str | None = None
    template: str | None = None
    model: str | None = None
    effort: str | None = None
    workspace: WorkspaceMode | None = None
    copy_name: str | None = None
    """Consecutive children with the same copy name share one copy of the workspace."""
    resources: dict[str, PositiveFloat] = {}
    labels: dict[str, str] = {}
    fork: bool = False
    max_tokens: PositiveInt | None = None
    max_cost: PositiveFloat | None = None
    concurrency: PositiveInt | None = None
    timeout: PositiveFloat | None = None

    @classmethod
    def checked(cls, given: dict[str, Any]) -> Options:
        """Validate the options, treating infinity as no limit. Raises UsageError."""
        try:
            return cls.model_validate({name: None if value == math.inf else value for name, value in given.items()})
        except ValidationError as error:
            problem = error.errors()[0]
        name = problem["loc"][0]
        if name == "context":
            raise UsageError(
                "in a map, each item is its child's context; put what they share in the prompt or the items"
            )
        if problem["type"] == "extra_forbidden":
            raise UsageError(f"there is no option {name!r}; the options are schema, {', '.join(cls.model_fields)}")
        raise invalid_option(problem)

    def with_template(self, template: Template) -> Options:
        """Fill in the options that the call did not set from the template."""
        default = template.model_dump(include={"model", "effort", "workspace", "max_tokens", "max_cost"})
        return self.model_copy(update={name: value for name, value in default.items() if getattr(self, name) is None})

    async def chosen_model(self, lease: Lease, default: ModelSpec) -> ModelSpec:
        """Return the model that the options name, or `default`. Raises UsageError if a cost limit needs its price."""
        config, spec = lease.config, default
        if self.model:
            known = (default, config.model, config.child_model, config.ask_model, config.fallback_model)
            needs_price = any((self.max_cost, config.limits.max_cost, lease.profile.max_cost))
            if same := next((other for other in known if other and other.name == self.model), None):
                spec = same
            else:
                providers = available_providers({}) | config.hosts
                keys, environment = lease.credentials.keys, lease.credentials.full_environment
                given = ModelOverrides(config.window).with_table(table_for(self.model, config.models))
                spec = await asyncio.to_thread(
                    look_up_model, self.model, providers, keys, environment, given, needs_price
                )
        if spec.price is None and (self.max_cost or config.limits.max_cost):
            raise UsageError(f"{spec.name} has no known price, so it cannot be used under a limit on cost")
        return with_effort(spec, self.effort)


def checked_for_ask_map(given: dict[str, Any], columns: list[str]) -> tuple[Options, AskOptions]:
    """Validate the options of `rlm.map(..., ask=True)`. Returns those of the map, and those of its calls."""
    known = (*_ASK_MAP_OPTIONS, *_CALL_OPTIONS)
    if unknown := [name for name in given if name not in known]:
        raise UsageError(f"with ask=True there is no option {unknown[0]!r}; the options are schema, {', '.join(known)}")
    of_calls = {name: given[name] for name in _CALL_OPTIONS if given.get(name) is not None}
    try:
        asks = TypeAdapter(AskOptions).validate_python(of_calls | {"columns": columns})
    except ValidationError as error:
        raise invalid_option(error.errors()[0]) from None
    return Options.checked({name: given[name] for name in _ASK_MAP_OPTIONS if name in given}), asks


def invalid_option(problem: ErrorDetails) -> UsageError:
    return UsageError(f"{problem['loc'][0]}={problem['input']!r:.60} is not valid: {problem['msg'].lower()}")
