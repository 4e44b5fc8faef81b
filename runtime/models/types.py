"""Conversations and replies, in no provider's own terms."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Protocol

from pydantic import Field

from shoal.runtime.frozen import Frozen

BYTES_PER_TOKEN = 4


class ModelSpec(Frozen):
    name: str
    """`provider/model`."""
    base_url: str
    window: int
    effort: str | None = None
    key_source: str | None = None
    """The variable that held the key, if there was one. The key itself is never stored."""


class Usage(Frozen):
    calls: int = 0
    input_tokens: int = 0
    """Cached tokens included."""
    cached_tokens: int = 0
    output_tokens: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            calls=self.calls + other.calls,
            input_tokens=self.input_tokens + other.input_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
        )


class Call(Frozen):
    id: str
    code: str
    problem: str | None = None
    """Why this call must not run."""
    native: dict[str, Any] | None = None
    """Fields that the provider wants back unchanged, such as a signature."""


class UserText(Frozen):
    role: Literal["user"] = "user"
    text: str


class AssistantText(Frozen):
    role: Literal["assistant"] = "assistant"
    text: str
    calls: tuple[Call, ...] = ()
    native: dict[str, Any] | None = None


class ToolOutput(Frozen):
    role: Literal["tool"] = "tool"
    call: str
    text: str


Entry = Annotated[UserText | AssistantText | ToolOutput, Field(discriminator="role")]


@dataclass(frozen=True)
class Reply:
    message: AssistantText
    usage: Usage
    truncated: bool = False


@dataclass(frozen=True)
class Request:
    model: ModelSpec
    body: bytes
    digest: str
    """The SHA-256 of the body."""


class Model(Protocol):
    async def complete(self, request: Request, *, patient: bool) -> Reply:
        """One whole reply, or ModelError. A server that never answered gets little patience."""
