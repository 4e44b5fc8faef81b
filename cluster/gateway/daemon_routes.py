"""The routes about the daemon itself and its nodes."""

from __future__ import annotations

import asyncio
import os

import shoal
from shoal.cluster.gateway.gateway import POLL_SECONDS, SHUT_DOWN, Gateway
from shoal.cluster.gateway.router import QueryString, Router
from shoal.runtime.config import environment
from shoal.runtime.errors import ShoalError, Unreachable, UsageError
from shoal.runtime.kernel import sandbox
from shoal.runtime.protocol import requests, responses, routes
from shoal.runtime.protocol.constants import PROTOCOL_VERSION, RESTART_ADVICE
from shoal.runtime.protocol.identity import ANONYMOUS

DRAIN_SECONDS = 180.0
FIRST_RELEASE = "0.1.0"
"""Its clients send no protocol version. Every route that they use is still served."""
UNUSED_NODE = responses.NodeUse(loaded=0, running=0, max_running=0, labels={}, resources={})

router = Router()


@router.route(routes.HELLO)
async def hello(gateway: Gateway, body: requests.HelloRequest, query: QueryString) -> responses.HelloResponse:
    """Every command begins here. Its credentials go to those of its user's swarms that lack any."""
    gateway.used_at = asyncio.get_running_loop().time()
    _check_compatible(gateway, body)
    users, identity, resumed = gateway.supervisor.users, query.identity, []
    if identity.name == ANONYMOUS:  # it may not be the person who started the swarms of that name
        return {"resumed": [], "lacking": []}
    if body.caller:
        credentials = gateway.credentials(identity, body.caller)
        for swarm, name in (await users.offer_credentials(identity, credentials)).items():
            gateway.supervisor.remember(swarm, credentials)
            if name:
                resumed.append(name)
    return {"resumed": resumed, "lacking": await users.missing_keys(identity)}


def _check_compatible(gateway: Gateway, body: requests.HelloRequest) -> None:
    config = gateway.config
    is_known_release = body.protocol is None and body.version in (FIRST_RELEASE, shoal.__version__)
    if body.protocol != PROTOCOL_VERSION and not is_known_release:
        daemon = f"Shoal {shoal.__version__} (protocol {PROTOCOL_VERSION})"
        command = f"{body.version} (protocol {body.protocol or 'unknown'})"
        raise UsageError(f"the daemon is {daemon} and this command is {command}; {RESTART_ADVICE}")
    if body.store not in (None, config.store):
        raise UsageError(f"the running daemon uses the store {config.store}, not {body.store}; {RESTART_ADVICE}")
    if body.max_running not in (None, config.max_running):
        raise UsageError(f"the running daemon has SHOAL_MAX_RUNNING={config.max_running or 'unset'}; {RESTART_ADVICE}")


@router.route(routes.OFFER_STORE_VARIABLES)
async def offer_store_variables(
    gateway: Gateway, body: requests.StoreVariablesRequest, query: QueryString
) -> responses.Empty:
    """This does not call the supervisor, which may be waiting for these credentials."""
    if not query.identity.is_local:
        raise UsageError("the store's credentials are taken only from the daemon's own account, on its machine")
    gateway.supervisor.store_credentials.offer(environment.store_variables(body.variables, gateway.config.store))
    return {}


@router.route(routes.STATUS)
async def status(gateway: Gateway, _: None, query: QueryString) -> responses.StatusResponse:
    supervisor = gateway.supervisor
    try:
        summaries = await gateway.unless_supervisor_is_silent(supervisor.node_registry.summaries())
        work, use = await gateway.unless_supervisor_is_silent(supervisor.view_service.status(query.identity.only_owner))
        pauses = await gateway.unless_supervisor_is_silent(supervisor.spending.pauses(query.identity.only_owner))
        work["trouble"] = work["trouble"] or supervisor.own_store_trouble
    except Unreachable as error:
        summaries, use, pauses = [], {}, []
        work = responses.WorkStatus(working=None, timers=None, queued=None, trouble=str(error), waits=[])
    return {
        "pid": os.getpid(),
        "supervisor_pid": supervisor.supervisor_pid,
        "nodes": [{**node, **use.get(node["id"], UNUSED_NODE)} for node in summaries],
        **work,
        "version": shoal.__version__,
        "protocol": PROTOCOL_VERSION,
        "store": gateway.config.store,
        "forked_workers": gateway.config.forks,
        "daily_pauses": pauses,
        "traces": gateway.monitor.traces.description,
        "sandbox_problem": await asyncio.to_thread(sandbox.unavailable),
    }


@router.route(routes.TROUBLE)
async def trouble(gateway: Gateway, _: None, __: QueryString) -> responses.TroubleResponse:
    """Say at once why other requests may be delayed."""
    return {"trouble": gateway.supervisor.trouble}


@router.route(routes.SHUTDOWN)
async def shut_down(gateway: Gateway, _: None, __: QueryString) -> responses.ShutdownResponse:
    unsaved = await gateway.unload_all()
    gateway.close(SHUT_DOWN)
    return {"unsaved": unsaved}


@router.route(routes.DRAIN)
async def drain(gateway: Gateway, _: None, query: QueryString) -> responses.DrainResponse:
    """Answer once the node holds no agent."""
    node = await gateway.supervisor.node_registry.drain(query.text("node"))
    deadline = asyncio.get_running_loop().time() + DRAIN_SECONDS
    while (await gateway.supervisor.view_service.status())[1].get(node, UNUSED_NODE)["loaded"]:
        if asyncio.get_running_loop().time() > deadline:
            raise ShoalError("the node is still draining; see `shoal cluster status`")
        await asyncio.sleep(POLL_SECONDS)
    return {"id": node}
