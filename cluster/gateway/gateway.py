"""The state and the helpers that the gateway's handlers share."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable
from typing import Any, TypeVar

from shoal.cluster.gateway.token_store import TokenStore
from shoal.cluster.monitoring.monitor import Monitor
from shoal.cluster.supervisor_manager import SupervisorManager
from shoal.runtime.agent.history import OwnEvents
from shoal.runtime.base.values import Value
from shoal.runtime.config import environment
from shoal.runtime.config.daemon_config import DaemonConfig
from shoal.runtime.errors import Damaged, ShoalError, StoreUnavailable, Unreachable
from shoal.runtime.protocol.credentials import Credentials
from shoal.runtime.protocol.identity import Identity
from shoal.runtime.protocol.requests import Caller
from shoal.runtime.protocol.responses import LogPosition
from shoal.runtime.report.conversations import ConversationIndex
from shoal.runtime.report.live_timeline import LiveTimelines
from shoal.runtime.storage import layout
from shoal.runtime.storage.blobs import Blobs
from shoal.runtime.storage.interface import Store
from shoal.runtime.supervisor.views import AgentDetails

logger = logging.getLogger(__name__)

T = TypeVar("T")

POLL_SECONDS = 0.25
CALL_SECONDS = 60.0
IDLE_CHECK_SECONDS = 60.0
UNLOAD_SILENCE_SECONDS = 20.0
SHUT_DOWN = "the daemon was shut down; unfinished work goes on after `shoal up`"


class Gateway:
    """Handlers write large values straight to the store, and pass the supervisor only references to them."""

    def __init__(self, config: DaemonConfig, store: Store, supervisor: SupervisorManager) -> None:
        self.config = config
        self.store = store
        self.supervisor = supervisor
        self.monitor = Monitor(store, supervisor)
        self.tokens = TokenStore(store)
        self.conversations: dict[str | None, ConversationIndex] = defaultdict(lambda: ConversationIndex(store))
        """An index for each value of `Identity.only_owner`."""
        self.connections: dict[asyncio.Task[Any], tuple[str, asyncio.Transport]] = {}
        """The user and the connection of each request with a personal token, by the task that is serving it."""
        self.timelines = LiveTimelines(store, time.time)
        self.closing: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        """This gets the reason when the daemon begins to stop."""
        self.followers = 0
        """How many `follow` streams are open."""
        self.used_at = asyncio.get_running_loop().time()
        self._unsaved: list[str] | None = None

    # Stopping

    def close(self, reason: str) -> None:
        if not self.closing.done():
            self.closing.set_result(reason)

    async def close_when_idle(self, seconds: float) -> None:
        """Close after this long with no command, work, timer, open terminal or loaded agent."""
        loop = asyncio.get_running_loop()
        self.used_at = loop.time()  # the command that started the daemon has had to wait until now
        while loop.time() - self.used_at < seconds:
            await asyncio.sleep(min(seconds / 4, IDLE_CHECK_SECONDS))
            with contextlib.suppress(ShoalError):
                work, nodes = await self.supervisor.view_service.status()
                is_needed = work["working"] or work["timers"] or work["trouble"] or self.followers
                will_continue = await self.supervisor.spending.pauses(None)
                if not (is_needed or will_continue or any(node["loaded"] for node in nodes.values())):
                    continue
            self.used_at = loop.time()
        self.close("the daemon had nothing to do")

    async def unload_all(self) -> list[str]:
        """Have every agent save its variables, once. Returns a sentence for each loss, and logs them."""
        if self._unsaved is None:
            try:
                unloading = self.supervisor.users.unload_all()
                self._unsaved = await self.unless_supervisor_is_silent(unloading, UNLOAD_SILENCE_SECONDS)
            except ShoalError as error:
                self._unsaved = [f"agents' latest output and variables may not have been saved: {error}"]
            for loss in self._unsaved:
                logger.warning("%s", loss)
        return self._unsaved

    # Calling the supervisor

    async def with_timeout(self, call: Awaitable[T]) -> T:
        """Give up waiting for a call after a minute. The supervisor may still carry it out."""
        try:
            return await asyncio.wait_for(call, CALL_SECONDS)
        except TimeoutError:
            trouble = self.supervisor.trouble or "the supervisor is slow to answer"
            raise ShoalError(f"{trouble}; what you asked for takes effect once that is over") from None

    async def unless_supervisor_is_silent(self, call: Awaitable[T], seconds: float = 0) -> T:
        """Raises Unreachable once the supervisor has been reported as silent or starting for `seconds`."""
        answer = asyncio.ensure_future(call)
        try:
            while not (await asyncio.wait([answer], timeout=POLL_SECONDS))[0]:
                if self.supervisor.waits.reason() and (seconds := seconds - POLL_SECONDS) < 0:
                    raise Unreachable(self.supervisor.trouble)
            return answer.result()
        finally:
            answer.cancel()

    async def find(self, reference: str) -> AgentDetails:
        """Find an agent by its path or id."""
        return await self.with_timeout(self.supervisor.views.details(reference))

    async def prepare_to_wake(self, agent: AgentDetails, identity: Identity, caller: Caller) -> LogPosition:
        """Give the agent's swarm its owner's keys, and note how long the agent's log is before the change."""
        offset = None
        with contextlib.suppress(Damaged):  # the agent's result will report it
            offset = await OwnEvents(self.store, agent.id, agent.log_segments).length()
        swarm = layout.swarm_of(agent.id)
        if identity.owns(agent.owner):
            if agent.owner is None:
                await self.with_timeout(self.take_over(agent, identity))
            self.supervisor.remember(swarm, self.renewed_credentials(swarm, identity, caller))
        await self.grant_credentials(swarm)
        return LogPosition(id=agent.id, path=agent.path, offset=offset)

    # Owners and their credentials

    def disconnect(self, user: str) -> None:
        """Cut off a user's open requests, except the current one. A client repeats them, so they are checked again."""
        for task, (name, transport) in self.connections.items():
            if name == user and task is not asyncio.current_task():
                transport.abort()
                task.cancel()

    async def take_over(self, agent: AgentDetails, identity: Identity) -> None:
        """Make the caller the owner of the agent's swarm, which loses the keys and environment that it had."""
        swarm = layout.swarm_of(agent.id)
        await self.supervisor.users.change_owner(swarm, identity.name)
        self.supervisor.config.credentials.pop(swarm, None)
        if agent.owner:
            logger.info("%s took over the swarm %s from %s", identity.name, swarm, agent.owner)
            self.disconnect(agent.owner)  # an open stream would show what cells print with the new environment

    async def forget_credentials_of(self, user: str) -> list[str]:
        """Forget a user's keys and environments, and return the names of the swarms that this pauses."""
        held = self.supervisor.config.credentials
        for swarm in [swarm for swarm, credentials in held.items() if credentials.user == user]:
            del held[swarm]
        return await self.with_timeout(self.supervisor.users.withdraw_credentials_of(user))

    def has_usable_credentials(self, agent: AgentDetails) -> bool:
        """Return whether the agent's swarm can continue with keys that its owner has given."""
        held = self.supervisor.config.credentials.get(layout.swarm_of(agent.id))
        return held is not None and held.user == agent.owner and not agent.needs_key

    def credentials(self, identity: Identity, caller: Caller) -> Credentials:
        """A person's logins are left out, as they would use this machine's files and cloud identity."""
        logins = caller.logins if identity.is_admin else {}
        variables = environment.without_secrets(caller.environment, self.config.store, caller.keys.values())
        keys = {url: key for url, key in caller.keys.items() if key} | dict.fromkeys(logins, "")
        return Credentials(keys, variables, logins, caller.environment, identity.name, identity.is_admin)

    def renewed_credentials(self, swarm: str, identity: Identity, caller: Caller) -> Credentials:
        """A swarm keeps the environment that it began with, but takes newer keys, which may replace a wrong one."""
        held, offered = self.supervisor.config.credentials.get(swarm), self.credentials(identity, caller)
        return held.updated(offered) if held and held.user == offered.user else offered

    async def grant_credentials(self, swarm: str) -> None:
        """Call this just before loading a swarm, since the supervisor keeps no credentials for an unloaded one."""
        if credentials := self.supervisor.config.credentials.get(swarm):
            await self.supervisor.users.grant_credentials(swarm, credentials)

    # Stored texts

    def blobs_of(self, agent: str) -> Blobs:
        return Blobs(self.store, layout.swarm_of(agent))

    async def save_text(self, agent: str, text: str | None) -> Value | None:
        return await self.blobs_of(agent).save_text(text) if text else None

    async def with_text(self, item: dict[str, Any]) -> Any:
        """Replace the stored value in a goal's, a question's or a timer's `text` by the text itself."""
        try:
            text = await Blobs(self.store, "").load_lossy_text(item["text"])
        except (Damaged, StoreUnavailable) as error:
            text = f"(it cannot be read: {error})"
        return item | {"text": text}
