"""Measure and check one node for the supervisor. This is a Ray actor on every node but the supervisor's own."""

from __future__ import annotations

import asyncio
import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import shoal
from shoal.actors import calls, node
from shoal.actors.store_access import open_store_in_actor
from shoal.runtime.base.metrics import Counts
from shoal.runtime.config.home import Home
from shoal.runtime.errors import ShoalError
from shoal.runtime.kernel.safe_paths import remove_folder
from shoal.runtime.protocol.constants import PROTOCOL_VERSION
from shoal.runtime.protocol.responses import HealthResponse
from shoal.runtime.storage import layout
from shoal.runtime.storage.permission_check import check_permissions
from shoal.runtime.storage.probe import StoreProbe
from shoal.runtime.workspace.copies import sweep

SWEEP_SECONDS = 3600.0
STORE_SECONDS = 20.0
VERSION = f"{shoal.__version__} (protocol {PROTOCOL_VERSION})"
"""Nodes exchange pickled objects, so both versions must match."""


@dataclass(frozen=True)
class NodeStats:
    cores: int
    max_running: int
    room: int
    """How many more agents can be loaded."""
    wants_to_leave: bool


class NodeMonitor(calls.Actor):
    def __init__(self) -> None:
        self._swept_at = 0.0
        self._sweeping: asyncio.Future[None] | None = None
        self._probe: StoreProbe | None = None
        self._answering: asyncio.Task[None] | None = None

    # A head of any version calls `version` and `tell` to refuse this node, so their signatures must not change.

    async def version(self) -> str:
        return VERSION

    async def tell(self, admission: str) -> None:
        """Pass the supervisor's decision on to the process that runs this node, if Shoal runs it."""
        node.this_node().admission_file.write_text(admission)

    async def check_store(self, supervisor: Any, store_url: str, key: str, data: bytes) -> str | None:
        """Return why this node cannot use the store in which the supervisor has just put `data`, or None."""
        try:
            async with asyncio.timeout(STORE_SECONDS):
                store = open_store_in_actor(store_url, supervisor)
                self._probe = StoreProbe(store, Counts())
                if await store.get(key) != data:
                    return "it finds something else at that address"
                await check_permissions(store, store_url)
        except (ShoalError, TimeoutError) as error:
            return str(error) or "it does not answer"
        return None

    async def remove_folders(self, swarms: list[str]) -> None:
        """Delete the scratch folders, worktrees and checkpoints of removed swarms, and folders that are long unused."""
        await asyncio.to_thread(_remove_folders, node.this_node().folder, set(swarms))

    async def stats(self, max_running: int | None) -> NodeStats:
        setup = node.this_node()
        if time.time() - self._swept_at > SWEEP_SECONDS:
            self._swept_at = time.time()
            self._sweeping = asyncio.ensure_future(asyncio.to_thread(sweep, setup.folder / "workspaces"))
        if self._probe and (home := Home(setup.folder)).health_request.exists():
            home.health_request.unlink()
            self._answering = asyncio.create_task(_answer_health_check(home, self._probe, setup.leaving_file.exists()))
        cores, default_max, room = node.capacity()
        most = min(filter(None, (setup.max_running, max_running)), default=default_max)
        return NodeStats(cores, most, room, setup.leaving_file.exists())


async def _answer_health_check(home: Home, probe: StoreProbe, is_leaving: bool) -> None:
    """Answer `shoal status --check` on a member. Only the head's poll leads here, so any answer shows that it is up."""
    problem = await probe.problem()
    health = HealthResponse(state="store_unavailable" if problem else "ok", reason=problem)
    if is_leaving:
        health = HealthResponse(state="stopping", reason="this member is leaving the cluster")
    home.health_answer.write_text(json.dumps(health))


def _remove_folders(home: Path, swarms: set[str]) -> None:
    for kind in ("scratch", "workspaces/worktrees", "workspaces/checkpoints"):
        for folder in home.glob(f"{kind}/*/"):
            if layout.swarm_of(folder.name) in swarms:
                remove_folder(folder)
                folder.with_suffix(".lock").unlink(missing_ok=True)
    sweep(home / "workspaces")
