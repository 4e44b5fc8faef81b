"""Typed calls between Ray actors, with Ray's failures turned into Shoal's errors.

Every actor has one Ray method, `call`. A caller holds a proxy whose type is the class that serves the call, so mypy
checks the arguments and the result of `await proxy.method(...)`.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from ray.exceptions import ActorDiedError, RayError

from shoal.runtime.base.text import one_line
from shoal.runtime.errors import ShoalError, Unreachable, from_wire, to_wire

logger = logging.getLogger(__name__)

T = TypeVar("T")

RETRY_SECONDS = 0.1


class NotStarted(Unreachable):
    """The actor's class could not be imported or constructed on its node."""


@dataclass(frozen=True)
class _Raised:
    error: dict[str, str]


class Actor:
    """The base class of Shoal's actors."""

    async def call(self, name: str, *arguments: Any) -> Any:
        """Run a method. Its errors are returned as values, so that an error from Ray always means a dead actor."""
        service, _, method = name.rpartition(".")
        try:
            return await getattr(await self.service(service) if service else self, method)(*arguments)
        except Exception as error:
            if not isinstance(error, ShoalError):
                logger.error("a call failed", exc_info=error)
            return _Raised(to_wire(error))

    async def service(self, interface: str) -> object:
        """Return the object that serves the interface of this name, for an actor that has several."""
        raise NotImplementedError


def proxy(actor_class: type[T], handle: Any) -> T:
    """Return an object whose methods call those of the actor. They raise Unreachable if the actor has died."""
    return cast(T, _Proxy(lambda method, *arguments: _call(handle, method, *arguments)))


def service_proxy(
    interface: Callable[..., T], supervisor: Any, seconds: float, retried: tuple[type[ShoalError], ...] = ()
) -> T:
    """Return a proxy for one of the supervisor's services.

    It repeats a call for up to `seconds`, while the supervisor is unreachable or raises an error in `retried`.
    """
    errors: tuple[type[ShoalError], ...] = (Unreachable, *retried)

    async def call_with_retries(method: str, *arguments: object) -> Any:
        loop, deadline = asyncio.get_running_loop(), None
        while True:
            try:
                return await _call(supervisor, f"{interface.__name__}.{method}", *arguments)
            except errors as error:
                deadline = deadline or loop.time() + seconds
                if loop.time() > deadline:
                    raise Unreachable(f"the supervisor does not answer ({error}); see the daemon's log") from None
            await asyncio.sleep(RETRY_SECONDS)

    return cast(T, _Proxy(call_with_retries))


class _Proxy:
    def __init__(self, call: Callable[..., Awaitable[Any]]) -> None:
        self._call = call

    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        return lambda *arguments: self._call(method, *arguments)


async def _call(handle: Any, name: str, *arguments: object) -> Any:
    try:
        outcome = await handle.call.remote(name, *arguments)
    except RayError as error:
        if not isinstance(error, ActorDiedError):
            raise Unreachable(one_line(str(error), 300)) from None
        if error.actor_init_failed:
            raise NotStarted(one_line(str(error).strip().splitlines()[-1], 300)) from None  # the end of a traceback
        raise Unreachable("it was killed, ran out of memory or lost its node") from None
    if isinstance(outcome, _Raised):
        raise from_wire(outcome.error)
    return outcome
