"""Helpers for the Python API: loading settings, running in threads, stopping on Ctrl+C, and reading results."""

from __future__ import annotations

import base64
import contextlib
import contextvars
import os
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Future
from datetime import timedelta
from pathlib import Path, PurePath
from typing import Any, TypeVar

from shoal.client.output import note
from shoal.client.results import fetch
from shoal.client.transport import Cancellation, Cancelled, GatewayClient
from shoal.client.types import Setting
from shoal.runtime.base import parsers
from shoal.runtime.base.text import one_line
from shoal.runtime.config import settings, settings_loader
from shoal.runtime.config.home import Home
from shoal.runtime.config.project_files import WORKING_TREE, ProjectFiles
from shoal.runtime.errors import AgentFailed, LimitReached, ShoalError, UsageError
from shoal.runtime.inkernel.handles import value_of
from shoal.runtime.inkernel.schemas import ResultSchema
from shoal.runtime.packing import Packed, schema_message, unpack
from shoal.runtime.protocol import routes
from shoal.runtime.protocol.constants import APPROVAL_KINDS
from shoal.runtime.protocol.json_types import ProgressJson, ResultJson, SchemaJson
from shoal.runtime.protocol.responses import AgentRef

R = TypeVar("R")
A = TypeVar("A", bound=AgentRef)

CANCELLATION: contextvars.ContextVar[Cancellation] = contextvars.ContextVar("cancellation")
"""`AsyncClient` sets this for the call that it runs in a thread."""


def open_gateway(
    directory: Path, given: Mapping[str, Setting], files: ProjectFiles = WORKING_TREE, keywords: Collection[str] = ()
) -> GatewayClient:
    """Settings are loaded for each call, so a notebook that changes its variables or files needs no new client.

    `keywords` are the names of the caller's other arguments, which an unknown name may be a misspelling of.
    """
    for name in given.keys() - settings.DECLARATIONS.keys():
        fix = parsers.suggest(name, [*settings.DECLARATIONS, *keywords], "known names" if keywords else "settings")
        raise UsageError(f"{name} is not an argument or a setting; {fix}")
    home = Home.find()
    values = {name: _plain(value) for name, value in given.items()}
    loaded = settings_loader.load(home, directory, os.environ, values, name_in_errors=str, files=files)
    gateway = GatewayClient(home, loaded, directory, note)
    gateway.cancellation = CANCELLATION.get(gateway.cancellation)
    return gateway


def _plain(value: Setting) -> object:
    if isinstance(value, timedelta):
        return value.total_seconds()
    return str(value) if isinstance(value, PurePath) else list(value) if isinstance(value, tuple) else value


def in_thread(work: Callable[[], R]) -> Future[R]:
    """Run `work` in a new thread. In a pool, a few long waits would hold up every other call."""
    future: Future[R] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), name="shoal", daemon=True).start()
    return future


@contextlib.contextmanager
def stopped_on_interrupt(
    gateway: GatewayClient, start: Callable[[], A], advice: str, keeps_running: bool = False
) -> Iterator[A]:
    """Start work, and stop it if the caller is interrupted or leaves. `advice` says how to resume {path}.

    With `keeps_running`, the user is only told how to stop it.
    """
    gateway.cancellation.check()
    starting = in_thread(start)  # otherwise the work could start just after Ctrl+C had found nothing to stop
    try:
        agent = starting.result()
        gateway.cancellation.check()
        yield agent
    except (KeyboardInterrupt, Cancelled, GeneratorExit):
        with contextlib.suppress(ShoalError):
            agent = starting.result()
            if keeps_running:
                note(f"{agent['path']} keeps running. {advice}, or cancel it with `shoal stop {agent['path']}`")
            elif gateway.call(routes.STOP, agent=agent["id"])["stopped"]:
                note(f"stopped {agent['path']}; its work is kept. {advice.format(path=agent['path'])}")
        raise


def value_or_failure(gateway: GatewayClient, result: ResultJson, schema: ResultSchema | None) -> Any:
    """Return a result's value, or an AgentFailed that says why there is none."""
    value = Packed(stored["kind"], fetch(gateway, stored)) if (stored := result["value"]) else None
    return value_of({**result, "value": value}, schema)


def value_or_raise(gateway: GatewayClient, result: ResultJson, schema: ResultSchema | None) -> Any:
    value = value_or_failure(gateway, result, schema)
    if isinstance(value, AgentFailed):
        raise LimitReached(str(value)) if result["at_limit"] else value
    return value


def upload_schema(gateway: GatewayClient, swarm: str, schema: ResultSchema | None) -> SchemaJson | None:
    """A pickled class that holds an API key, such as in a validator's globals, is sent as its JSON Schema alone."""
    if schema is None:
        return None
    packed = schema.for_child()
    pickled = base64.b64decode(unpack(packed["definition"]).get("type", ""))
    if any(key and key.encode() in pickled for key in gateway.caller.keys.values()):
        packed = schema_message(schema.json_schema)
    definition = gateway.call(routes.UPLOAD_VALUE, packed["definition"].data, swarm=swarm, kind="json")
    return {"key": packed["key"], "definition": definition}


def report_waits(progress: ProgressJson, reported: set[str]) -> None:
    """Tell the user, once each, what the swarm is waiting for and what it asks."""
    lines = [progress["trouble"]] if progress["trouble"] else []
    for question in progress["questions"]:
        if question["kind"] in APPROVAL_KINDS:  # a shortened command could mislead, so none of it is shown here
            lines.append(f"{question['path']} has a {question['kind']} for you to approve. See `shoal approve`.")
        else:
            lines.append(f"{question['path']} asks: {one_line(question['text'])} Answer with `shoal approve`.")
    for line in set(lines) - reported:
        note(line)
    reported.update(lines)
