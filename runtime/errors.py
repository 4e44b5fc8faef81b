"""The exceptions that Shoal raises on purpose. Each message is one line that gives the cause and then the fix.

Errors cross process boundaries by class name, and pickles name this module, so neither can be renamed.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class ShoalError(Exception):
    """The base class. A command that fails with one prints the message and exits with `exit_code`."""

    exit_code = 1


class UsageError(ShoalError):
    """The request or a setting is wrong, and repeating it cannot help."""

    exit_code = 2


class UnknownAgent(UsageError):
    """No agent has this path or id."""


class TokenRefused(UsageError):
    """The gateway does not know the token, or it has been revoked."""


class Forbidden(UsageError):
    """The caller's token does not allow the request."""


class StaleEdit(UsageError):
    """The harness entry has changed since its editor read it."""


class PermissionDenied(ShoalError):
    """The user declined a request, or the permission level does not allow it."""


class NotFamily(ShoalError):
    """The receiver is not the sender's parent, sibling or child."""


class LimitReached(ShoalError):
    """The call would take the swarm past one of its limits."""

    exit_code = 3


class Interrupted(ShoalError):
    """An urgent message ended a wait. The work that was being waited for continues."""


class AgentFailed(ShoalError):
    """A child or an `ask` gave no usable result."""

    is_bad_reply = False
    """Whether an `ask` got a reply that was cut off or did not fit its schema."""


class ModelError(ShoalError):
    """The provider gave no reply, and trying again did not or would not help."""


class ContextOverflow(ModelError):
    """The request is larger than the model's window."""


class KernelError(ShoalError):
    """A kernel could not start, or died."""


class WorkspaceError(ShoalError):
    """A directory could not be copied, prepared or merged."""


class MergeConflict(WorkspaceError):
    """Both sides changed the same lines, so nothing was merged."""


class StoreUnavailable(ShoalError):
    """The store is down or full. A write that raised this may still have been stored."""


class Damaged(ShoalError):
    """A stored object is missing or fails its checksum."""


class NewerFormat(ShoalError):
    """A stored object was written by a newer version of Shoal."""


class Fenced(ShoalError):
    """A newer owner has taken over, so this one must stop."""


class Superseded(Fenced):
    """A newer supervisor has taken over."""


class Unreachable(ShoalError):
    """The process that was called is gone. The call may have run."""


def to_wire(error: Exception) -> dict[str, str]:
    """Convert an exception to JSON for another process. A subclass from another module is sent as its base class."""
    if isinstance(error, ShoalError):
        known = next(error_class for error_class in type(error).__mro__ if error_class.__module__ == __name__)
        return {"type": known.__name__, "message": str(error)}
    return {"type": "ShoalError", "message": describe(error)}


def from_wire(wire: dict[str, str]) -> ShoalError:
    """Rebuild an exception that `to_wire` converted. An unknown class becomes `ShoalError`."""
    error_class = globals().get(wire["type"])
    known = error_class if isinstance(error_class, type) and issubclass(error_class, ShoalError) else ShoalError
    return known(wire["message"])


def describe(error: BaseException) -> str:
    """Describe any exception in one line. One that is not a `ShoalError` is labelled as an internal error."""
    if isinstance(error, BaseExceptionGroup):
        return describe(error.exceptions[0])
    if isinstance(error, ShoalError):
        return str(error)
    return f"internal error in Shoal: {type(error).__name__}: {' '.join(str(error).split())[:300]}"


def describe_invalid(error: ValidationError) -> str:
    """Name the first field that pydantic refused, and say why."""
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc'])) or 'the value'}: {problem['msg']}"
