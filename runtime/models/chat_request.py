"""Another name for what `dialects` exports."""

from shoal.runtime.models.dialects import Conversation, plain_request

__all__ = ["Conversation", "plain_request"]
