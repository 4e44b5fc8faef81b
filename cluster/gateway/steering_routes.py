"""The routes by which a user acts on an agent that already exists."""

from __future__ import annotations

import asyncio
import json

from shoal.cluster.gateway import instructions
from shoal.cluster.gateway.access import own_reference
from shoal.cluster.gateway.gateway import Gateway
from shoal.cluster.gateway.router import QueryString, Router
from shoal.runtime.agent import branching, swarm_config
from shoal.runtime.errors import UsageError
from shoal.runtime.models.catalogue import with_effort
from shoal.runtime.models.types import ModelSpec
from shoal.runtime.protocol import requests, responses, routes
from shoal.runtime.protocol.identity import Identity
from shoal.runtime.protocol.messages import Command
from shoal.runtime.storage import layout
from shoal.runtime.supervisor.views import AgentDetails

router = Router()


@router.route(routes.SEND)
async def send(gateway: Gateway, body: requests.SendRequest, query: QueryString) -> responses.Assigned:
    agent = await gateway.find(query.agent)
    if body.text is None and not body.conduct.given():
        raise UsageError("text: a message needs some")
    if body.conduct.permissions:
        await asyncio.to_thread(swarm_config.check_level_is_possible, body.conduct.permissions)
    if body.conduct.crew and not agent.autonomy.crew:
        body.template = instructions.CREW_TEMPLATE
    instruction, _ = await instructions.build(gateway, body, body.text, agent.config, layout.swarm_of(agent.id))
    model = None
    if body.settings and body.settings.model:
        model = await instructions.choose_model(agent.model, body.settings.model, None, body.settings, body.caller)
        _check_priced(agent, model)
    instruction = instruction.model_copy(update={"model": model, "follow_up": body.follow_up})
    position = await gateway.prepare_to_wake(agent, query.identity, body.caller)
    assignment = await gateway.with_timeout(gateway.supervisor.users.instruct(agent.id, body.request, instruction))
    return {**position, "assignment": assignment}


def _check_priced(agent: AgentDetails, model: ModelSpec) -> None:
    if agent.config.limits.max_cost:
        swarm_config.check_priced(model)


@router.route(routes.STOP)
async def stop(gateway: Gateway, _: None, query: QueryString) -> responses.StopResponse:
    agent = await gateway.find(query.agent)
    stopped = await gateway.with_timeout(gateway.supervisor.users.stop(agent.id))
    return {"id": agent.id, "path": agent.path, "stopped": stopped}


@router.route(routes.STOP_MAP)
async def stop_map(gateway: Gateway, _: None, query: QueryString) -> responses.StopMapResponse:
    await own_reference(gateway, query.identity, layout.swarm_of(query.text("map")))
    return {"stopped": await gateway.supervisor.maps.stop(query.text("map"))}


@router.route(routes.PAUSE)
async def pause(gateway: Gateway, _: None, query: QueryString) -> responses.Empty:
    agent = await gateway.find(query.agent)
    await gateway.with_timeout(gateway.supervisor.users.pause(agent.id))
    return {}


@router.route(routes.RESUME)
async def resume(gateway: Gateway, body: requests.ResumeRequest, query: QueryString) -> responses.Resumed:
    agent = await gateway.find(query.agent)
    if "max_cost" in body.limits:
        swarm_config.check_priced(agent.config.model)
    identity, notices = query.identity, []
    if not identity.owns(agent.owner):
        notices.append(await _take_over_if_needed(gateway, agent, identity, body.caller))
        agent = await gateway.find(agent.id)
    position = await gateway.prepare_to_wake(agent, identity, body.caller)
    if await gateway.with_timeout(gateway.supervisor.spending.must_stay_paused(agent.id)):
        name = agent.path.partition("/")[0]
        notices.append(f"{name} stays paused until midnight UTC, or until an administrator raises the daily limit")
    assignment = await gateway.with_timeout(gateway.supervisor.users.resume(agent.id, body.limits))
    return {**position, "assignment": assignment, "notice": "; ".join(notices) or None}


async def _take_over_if_needed(
    gateway: Gateway, agent: AgentDetails, identity: Identity, caller: requests.Caller
) -> str:
    """Take over another user's swarm, unless it can continue with its owner's keys. Returns a sentence about that."""
    name, model = agent.path.partition("/")[0], agent.config.model
    if gateway.has_usable_credentials(agent):
        return f"{name} belongs to {agent.owner}, and uses that user's keys and environment, not yours"
    if not gateway.credentials(identity, caller).has_key_for(model):
        raise UsageError(f"{name} is not yours, and to take it over you need a key for {model.base_url}")
    await gateway.take_over(agent, identity)
    before = f"belonged to {agent.owner}" if agent.owner else "had no owner"
    return f"{name} {before}; you ({identity.name}) now own it, and it uses your keys and environment"


@router.route(routes.REWIND)
async def rewind(gateway: Gateway, body: requests.RewindRequest, query: QueryString) -> responses.LogPosition:
    agent = await gateway.find(query.agent)
    branch = await branching.branch_at(gateway.store, gateway.blobs_of(agent.id), agent.id, body.step)
    position = await gateway.prepare_to_wake(agent, query.identity, body.caller)
    await gateway.with_timeout(gateway.supervisor.users.rewind(agent.id, body.request, branch))
    return position


@router.route(routes.INTERRUPT)
async def interrupt(gateway: Gateway, _: None, query: QueryString) -> responses.Empty:
    await gateway.with_timeout(gateway.supervisor.users.interrupt(query.agent))
    return {}


@router.route(routes.RENAME)
async def rename(gateway: Gateway, body: requests.RenameRequest, query: QueryString) -> responses.AgentRef:
    agent = await gateway.find(query.agent)
    await gateway.with_timeout(gateway.supervisor.users.rename(agent.id, body.name))
    return {"id": agent.id, "path": body.name}


# Commands, which the agent's actor carries out between steps


@router.route(routes.RUN_PYTHON)
async def run_python(gateway: Gateway, body: requests.RunPythonRequest, query: QueryString) -> responses.LogPosition:
    return await post_command(gateway, await gateway.find(query.agent), query.identity, body, "python", body.code)


@router.route(routes.COMPACT)
async def compact(gateway: Gateway, body: requests.CommandRequest, query: QueryString) -> responses.LogPosition:
    return await post_command(gateway, await gateway.find(query.agent), query.identity, body, "compact")


@router.route(routes.REFINE)
async def refine(gateway: Gateway, body: requests.RefineRequest, query: QueryString) -> responses.LogPosition:
    text = json.dumps({"id": body.request, "focus": body.focus})
    return await post_command(gateway, await gateway.find(query.agent), query.identity, body, "refine", text)


@router.route(routes.CHANGE_MODEL)
async def change_model(
    gateway: Gateway, body: requests.ChangeModelRequest, query: QueryString
) -> responses.LogPosition:
    agent, settings = await gateway.find(query.agent), body.settings
    model = await instructions.choose_model(agent.model, settings.model, settings.effort, settings, body.caller)
    model = with_effort(model, model.effort or agent.model.effort)
    _check_priced(agent, model)
    return await post_command(gateway, agent, query.identity, body, "model", model=model)


async def post_command(
    gateway: Gateway,
    agent: AgentDetails,
    identity: Identity,
    body: requests.CommandRequest,
    name: Command,
    text: str | None = None,
    model: ModelSpec | None = None,
) -> responses.LogPosition:
    position = await gateway.prepare_to_wake(agent, identity, body.caller)
    stored = await gateway.save_text(agent.id, text)
    await gateway.with_timeout(gateway.supervisor.users.command(agent.id, body.request, name, stored, model))
    return position
