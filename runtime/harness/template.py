"""A sub-agent template."""

from __future__ import annotations

from typing import Any

from shoal.runtime.contracts import WorkspaceMode
from shoal.runtime.frozen import Frozen


class Template(Frozen):
    prompt: str
    model: str | None = None
    effort: str | None = None
    json_schema: dict[str, Any] | None = None
    workspace: WorkspaceMode | None = None
    max_tokens: int | None = None
    max_cost: float | None = None
