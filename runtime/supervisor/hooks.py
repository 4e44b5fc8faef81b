"""Run a swarm's hook command for each of its alerts, in order. A crash may repeat a run, but never skips one."""

from __future__ import annotations

import asyncio
import contextlib
import json
import logging
import os
import signal
import subprocess
from collections.abc import Callable
from typing import Any

from shoal.runtime.base.tasks import Tasks
from shoal.runtime.base.text import clip
from shoal.runtime.base.values import Value
from shoal.runtime.errors import Damaged
from shoal.runtime.kernel.sandbox_allowlist import without_paths_in
from shoal.runtime.storage.blobs import Blobs
from shoal.runtime.storage.interface import Store
from shoal.runtime.supervisor.loaded_swarm import LoadedSwarm
from shoal.runtime.swarm import events
from shoal.runtime.swarm.records import Alert

logger = logging.getLogger(__name__)

HOOK_SECONDS = 60.0
HOOKS_AT_ONCE = 8
TEXT_CHARACTERS = 20_000
_EVENTS = {"done": "finished", "failed": "failed", "stopped": "stopped"}


class Hooks:
    def __init__(self, store: Store, tasks: Tasks, release: Callable[[LoadedSwarm], None]) -> None:
        self._store = store
        self._tasks = tasks
        self._release = release
        self._running: set[str] = set()
        self._semaphore = asyncio.Semaphore(HOOKS_AT_ONCE)

    def review(self, swarm: LoadedSwarm) -> None:
        """Start running the hook if the swarm has alerts. This waits for credentials, as hooks need the environment."""
        if swarm.state.alerts and swarm.credentials and swarm.id not in self._running:
            self._running.add(swarm.id)
            swarm.ref_count += 1
            self._tasks.spawn(self._run_alerts(swarm))

    async def _run_alerts(self, swarm: LoadedSwarm) -> None:
        with swarm.containing_errors():
            await self._run_for_each_alert(swarm)
        self._running.remove(swarm.id)
        self._release(swarm)

    async def _run_for_each_alert(self, swarm: LoadedSwarm) -> None:
        while swarm.state.alerts and (credentials := swarm.credentials):
            alert = swarm.state.alerts[0]
            await swarm.log.flush()
            async with self._semaphore:
                event = json.dumps(await self._describe(swarm, alert)).encode() + b"\n"
                if problem := await _run_hook(swarm, credentials.environment, event):
                    logger.warning("the hook of %s %s", swarm.state.root.name, problem)
            swarm.log.append(events.Alerted(number=alert.number))

    async def _describe(self, swarm: LoadedSwarm, alert: Alert) -> dict[str, Any]:
        """Build the JSON object that the hook reads from its standard input."""
        state, result, question = swarm.state, alert.result, alert.question
        event = "paused" if alert.reason else "needs_person"
        if result:
            event = "paused" if result.outcome == "stopped" and result.at_limit else _EVENTS[result.outcome]
        return {
            "id": f"{swarm.id}-{alert.number}",
            "event": event,
            "at": alert.at,
            "swarm": state.root.name,
            "agent": state.members[question.agent].path if question else state.root.path,
            "directory": state.settings.directory,
            "reason": result.reason if result else alert.reason,
            "text": await self._text(swarm, result.value if result else question.text if question else None),
            "protected": result.protected if result else (),
        }

    async def _text(self, swarm: LoadedSwarm, value: Value | None) -> str | None:
        with contextlib.suppress(Damaged):
            if value and value.kind != "bytes":
                return clip(await Blobs(self._store, swarm.id).load_text(value), TEXT_CHARACTERS)
        return None


async def _run_hook(swarm: LoadedSwarm, environment: dict[str, str], event: bytes) -> str | None:
    """Run the hook once. Returns a description of what went wrong, or None."""
    config = swarm.state.settings
    assert config.hook is not None
    directory = config.directory
    if swarm.state.permissions.sandbox:  # agents can write to their directory, and must not control what the hook runs
        environment, directory = without_paths_in(environment, [directory], "/"), "/"
    try:
        process = await asyncio.create_subprocess_shell(
            config.hook,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=directory if os.path.isdir(directory) else "/",
            env=environment,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        return f"could not start: {error}"
    try:
        assert process.stdin is not None
        if not process.stdin.is_closing():  # on uvloop, `communicate` fails if the hook has already exited
            process.stdin.write(event)
            process.stdin.close()
        await asyncio.wait_for(process.wait(), HOOK_SECONDS)
    except TimeoutError:
        return f"was ended after {HOOK_SECONDS:.0f} s"
    finally:
        if process.returncode is None:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
    return f"exited with status {process.returncode}" if process.returncode else None
