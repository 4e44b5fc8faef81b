"""How hosts differ on the wire.

A model's spec stores these, so a logged request is rebuilt the same even after a host's row has changed.
The defaults are plain Chat Completions.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Quirks:
    dialect: Literal["chat", "responses", "messages"] = "chat"
    key_header: Literal["authorization", "api-key", "x-api-key"] = "authorization"
    cache: Literal["automatic", "markers", "key"] = "automatic"
    """`markers` sends cache_control, and `key` sends prompt_cache_key."""
    affinity_header: str | None = None
    """The header that steers requests with one prefix to one machine."""
    effort_style: Literal["usual", "nested", "switch", "budget"] = "usual"
    """In Chat, `nested` is reasoning.effort and `switch` can disable thinking. In Messages, `budget` is in tokens."""
    least_effort: Literal["none", "minimal", "low"] = "none"
    cuts_silently: bool = False
    """A prompt that is too long is shortened, not refused."""
    counts_requests_daily: bool = False

    # Chat Completions
    cap_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    stream_options: bool = True
    strict_turns: bool = False
    """No message is blank, the sides take turns, and the user's is last. The other dialects always do this."""
    reply_after_tool: bool = False
    """A user's message may not come straight after a tool's."""
    images_in_tool: bool = False
    needs_reasoning: bool = False
    """Every turn that calls the tool must have reasoning_content."""
    signs_calls: bool = False
    """The first call of every turn must have a thought signature."""

    # Responses
    encrypted_reasoning: bool = True

    # Messages
    api_version: str = "2023-06-01"
    eager_input: bool = False
    """Ask for a call's arguments as they are written, so that a long cell is not a long silence."""
