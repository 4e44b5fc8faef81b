"""The daemon's HTTP routes. Large values go from here straight to the store, past the supervisor."""

from __future__ import annotations

import asyncio
import dataclasses
import json
import logging
import os
import re
import shutil
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, get_args

from aiohttp import web
from pydantic import ValidationError

import shoal
from shoal.cluster import bodies, streams
from shoal.cluster.steward import Steward
from shoal.runtime import environment
from shoal.runtime.agent import branching
from shoal.runtime.agent.prompt import TOOL_DESCRIPTION, base_prompt
from shoal.runtime.contracts import Credentials, Limits, Profile, SwarmConfig, Task
from shoal.runtime.errors import ShoalError, UnknownAgent, UsageError, to_wire
from shoal.runtime.frozen import Frozen
from shoal.runtime.home import Home
from shoal.runtime.models.catalogue import resolve_model
from shoal.runtime.packing import MAX_VALUE_BYTES, Kind, Packed
from shoal.runtime.storage import layout
from shoal.runtime.storage.blobs import Blobs
from shoal.runtime.storage.segments import LogReader
from shoal.runtime.storage.store import Store
from shoal.runtime.swarm.cleanup import Freed

logger = logging.getLogger(__name__)

B = TypeVar("B", bound=Frozen)
T = TypeVar("T")

CHANGE_SECONDS = 60.0


@dataclasses.dataclass
class Gateway:
    home: Home
    store_url: str
    max_running: int | None
    forks: bool
    store: Store
    steward: Steward
    closing: asyncio.Future[str]
    """Set, with the reason, when the daemon is to stop."""

    def application(self) -> web.Application:
        app = web.Application(middlewares=[_errors_as_json], client_max_size=MAX_VALUE_BYTES + 1)
        watching = streams.Streams(self.store, self.steward, self.closing)
        app.add_routes(
            [
                web.post("/v1/hello", self.hello),
                web.get("/v1/status", self.status),
                web.post("/v1/down", self.down),
                web.put("/v1/values", self.upload),
                web.get("/v1/values", self.download),
                web.post("/v1/swarms", self.found),
                web.post("/v1/gc", self.collect),
                web.get("/v1/agents", self.agents),
                web.delete("/v1/agent", self.remove),
                web.post("/v1/agent/messages", self.send),
                web.post("/v1/agent/stop", self.stop),
                web.post("/v1/agent/resume", self.resume),
                web.post("/v1/agent/fork", self.fork),
                web.post("/v1/agent/rewind", self.rewind),
                web.get("/v1/agent/tree", self.tree),
                web.get("/v1/agent/log", watching.log),
                web.get("/v1/agent/watch", watching.watch),
                web.get("/v1/agent/replay", watching.replay),
            ]
        )
        return app

    # The daemon

    async def hello(self, request: web.Request) -> web.Response:
        """Begins every command: checks that it suits this daemon, and lends its credentials to swarms that lack any."""
        body = await _body(request, bodies.Hello)
        restart = "run `shoal down` first (unfinished work goes on afterwards), or use another SHOAL_HOME"
        if body.version != shoal.__version__:
            raise UsageError(f"the daemon is Shoal {shoal.__version__} and this command is {body.version}; {restart}")
        if body.store not in (None, self.store_url):
            raise UsageError(f"the running daemon uses the store {self.store_url}, not {body.store}; {restart}")
        if body.max_running not in (None, self.max_running):
            raise UsageError(f"the running daemon has SHOAL_MAX_RUNNING={self.max_running or 'unset'}; {restart}")
        taken = {}
        if body.caller:
            credentials = self._credentials(body.caller)
            taken = await self.steward.users.offer(credentials)
            for swarm in taken:
                self.steward.remember(swarm, credentials)
        return web.json_response({"resumed": [name for name in taken.values() if name]})

    async def status(self, request: web.Request) -> web.Response:
        report = await self.steward.users.status()
        own = {"version": shoal.__version__, "store": self.store_url, "forked_workers": self.forks}
        return web.json_response({"pid": os.getpid(), "supervisor_pid": self.steward.supervisor_pid, **report, **own})

    async def down(self, request: web.Request) -> web.Response:
        if not self.closing.done():
            self.closing.set_result("the daemon was shut down; unfinished work goes on with the next shoal command")
        return web.json_response({"pid": os.getpid()})

    # Values

    async def upload(self, request: web.Request) -> web.Response:
        swarm, kind = request.query.get("swarm", ""), request.query.get("kind")
        if not re.fullmatch(bodies.SWARM_ID, swarm) or kind not in get_args(Kind):
            raise UsageError("an upload needs the id of its swarm and its kind")
        value = await Blobs(self.store, swarm).save(Packed(kind, await request.read()))  # type: ignore[arg-type]
        return web.json_response(value.model_dump())

    async def download(self, request: web.Request) -> web.Response:
        key = request.query.get("blob", "")
        if not layout.BLOB_KEY.fullmatch(key):
            raise UsageError("that is not the key of a blob")
        return web.Response(body=await Blobs(self.store, "").read(key))

    # Swarms

    async def found(self, request: web.Request) -> web.Response:
        body = await _body(request, bodies.NewSwarm)
        settings, blobs = body.settings, Blobs(self.store, body.id)
        window = settings.context_window
        model = await asyncio.to_thread(
            resolve_model, settings.model or "", settings.base_url, body.caller.keys, window
        )
        config = SwarmConfig(
            model=model.model_copy(update={"effort": settings.effort}),
            compatible_url=settings.base_url,
            window=window,
            directory=body.directory,
            system_prompt=await blobs.save_text(base_prompt() + body.instructions),
            tool_description=TOOL_DESCRIPTION,
            cell_timeout=settings.cell_timeout,
            idle_unload=settings.idle_unload,
            limits=Limits(max_agents=settings.max_agents, max_depth=settings.max_depth, max_steps=settings.max_steps),
        )
        task = Task(prompt=await blobs.save_text(body.prompt), profile=Profile(context=body.context))
        return await self._found(body.id, body.name, config, task, self._credentials(body.caller))

    async def fork(self, request: web.Request) -> web.Response:
        body, source = await _body(request, bodies.Fork), await self._locate(request)
        blobs = Blobs(self.store, body.id)
        branch = await branching.branch_at(self.store, blobs, source["id"], body.step)
        prompt = await blobs.save_text(body.prompt) if body.prompt else None
        task = Task(prompt=prompt, profile=source["profile"], branch=branch)
        return await self._found(body.id, body.name, source["config"], task, self._renewed(source["id"], body.caller))

    async def _found(
        self, swarm: str, name: str | None, config: SwarmConfig, task: Task, credentials: Credentials
    ) -> web.Response:
        self.steward.remember(swarm, credentials)
        path = await self._change(self.steward.users.found(swarm, name, config, task, credentials))
        return web.json_response({"id": swarm, "path": path, "assignment": 1, "offset": 0})

    async def remove(self, request: web.Request) -> web.Response:
        return await self._report_freed(await self.steward.cleaner.remove(streams.agent_in(request)))

    async def collect(self, request: web.Request) -> web.Response:
        body = await _body(request, bodies.Collect)
        return await self._report_freed(await self.steward.cleaner.collect(body.older_than))

    async def _report_freed(self, freed: Freed) -> web.Response:
        for swarm in freed.swarms:
            self.steward.mandate.credentials.pop(swarm, None)
            for folder in self.home.scratch.glob(f"{swarm}*"):
                await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
        return web.json_response(dataclasses.asdict(freed))

    # Agents

    async def agents(self, request: web.Request) -> web.Response:
        return web.Response(body=await self.steward.users.rows(), content_type="application/json")

    async def send(self, request: web.Request) -> web.Response:
        body = await _body(request, bodies.Send)
        agent = await self._prepare_to_wake(request, body.caller)
        text = await Blobs(self.store, layout.swarm_of(agent["id"])).save_text(body.text)
        assignment = await self._change(self.steward.users.tell(agent["id"], body.request, text))
        return web.json_response(agent | {"assignment": assignment})

    async def resume(self, request: web.Request) -> web.Response:
        body = await _body(request, bodies.Resume)
        agent = await self._prepare_to_wake(request, body.caller)
        assignment = await self._change(self.steward.users.resume(agent["id"], body.limits))
        return web.json_response(agent | {"assignment": assignment})

    async def rewind(self, request: web.Request) -> web.Response:
        body = await _body(request, bodies.Rewind)
        agent = await self._prepare_to_wake(request, body.caller)
        branch = await branching.branch_at(
            self.store, Blobs(self.store, layout.swarm_of(agent["id"])), agent["id"], body.step
        )
        await self._change(self.steward.users.rewind(agent["id"], body.request, branch))
        return web.json_response(agent)

    async def stop(self, request: web.Request) -> web.Response:
        agent = await self._locate(request)
        stopped = await self._change(self.steward.users.stop(agent["id"]))
        return web.json_response({"id": agent["id"], "path": agent["path"], "stopped": stopped})

    async def tree(self, request: web.Request) -> web.Response:
        agent = await self._locate(request)
        tree = await branching.steps_of(self.store, agent["id"])
        forks = await self.steward.users.forks(agent["id"])
        tree["forks"] = [
            {"id": fork, "path": path, "step": await branching.step_forked_at(self.store, fork)}
            for fork, path in forks.items()
        ]
        return web.json_response({"id": agent["id"], "path": agent["path"], **tree})

    async def _locate(self, request: web.Request) -> dict[str, Any]:
        return await self._change(self.steward.users.locate(streams.agent_in(request)))

    async def _prepare_to_wake(self, request: web.Request, caller: bodies.Caller) -> dict[str, Any]:
        agent = await self._locate(request)
        swarm, credentials = layout.swarm_of(agent["id"]), self._renewed(agent["id"], caller)
        self.steward.remember(swarm, credentials)
        await self.steward.users.grant(swarm, credentials)
        offset = await LogReader(self.store, layout.agent_log(agent["id"])).length()
        return {"id": agent["id"], "path": agent["path"], "offset": offset}

    def _credentials(self, caller: bodies.Caller) -> Credentials:
        return Credentials(caller.keys, environment.without_secrets(caller.environment, self.store_url))

    def _renewed(self, agent: str, caller: bodies.Caller) -> Credentials:
        """A swarm keeps the environment that it began with, but takes newer keys, which may mend a wrong one."""
        held = self.steward.mandate.credentials.get(layout.swarm_of(agent))
        return Credentials(held.keys | caller.keys, held.environment) if held else self._credentials(caller)

    async def _change(self, work: Awaitable[T]) -> T:
        try:
            return await asyncio.wait_for(work, CHANGE_SECONDS)
        except TimeoutError:
            trouble = (await self.steward.users.status())["trouble"] or "the supervisor is slow to answer"
            raise ShoalError(f"{trouble}; what you asked for takes effect once that is over") from None


async def _body(request: web.Request, kind: type[B]) -> B:
    try:
        # Python's own parser first: an environment may hold bytes that are not UTF-8, as lone surrogates.
        return kind.model_validate(json.loads(await request.read()))
    except ValidationError as error:
        problem = error.errors()[0]
        raise UsageError(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None
    except ValueError:
        raise UsageError("the request's body is not JSON") from None


@web.middleware
async def _errors_as_json(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    try:
        return await handler(request)
    except (web.HTTPException, ConnectionError):
        raise
    except Exception as error:
        if not isinstance(error, ShoalError):
            logger.error("%s failed", request.path, exc_info=error)
        status = 404 if isinstance(error, UnknownAgent) else 400 if isinstance(error, UsageError) else 500
        return web.json_response({"error": to_wire(error)}, status=status)
