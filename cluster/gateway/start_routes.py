"""The routes that start work: a new swarm, a fork, or a map over a user's items."""

from __future__ import annotations

import asyncio
import dataclasses

from shoal.cluster.gateway import instructions, values
from shoal.cluster.gateway.gateway import Gateway
from shoal.cluster.gateway.provider_batches import check_batch_api
from shoal.cluster.gateway.router import QueryString, Router
from shoal.runtime.agent import branching, swarm_config
from shoal.runtime.agent.chunk import chunk_task
from shoal.runtime.agent.prompt import base_prompt
from shoal.runtime.errors import UsageError
from shoal.runtime.protocol import requests, responses, routes
from shoal.runtime.protocol.credentials import Credentials
from shoal.runtime.protocol.harness_settings import HarnessSettings
from shoal.runtime.protocol.identity import Identity
from shoal.runtime.protocol.messages import Instruction, Profile, Task
from shoal.runtime.protocol.supervisor_types import MapRequest
from shoal.runtime.protocol.swarm_config import SwarmConfig
from shoal.runtime.storage import layout
from shoal.runtime.supervisor.map_service import map_id

router = Router()


@router.route(routes.CREATE_SWARM)
async def create_swarm(gateway: Gateway, body: requests.CreateSwarmRequest, query: QueryString) -> responses.Assigned:
    workspace = await values.checked_workspace(gateway.store, body.workspace)
    context = await values.checked_value(gateway.store, body.id, body.context, "context") if body.context else None
    if body.conduct.permissions:
        body.settings = dataclasses.replace(body.settings, permissions=body.conduct.permissions, sandbox=False)
    elif body.settings.permission_level != "full":
        body.conduct.permissions = body.settings.permission_level
    config = await _config_for(gateway, query.identity, body)
    if body.conduct.crew and not body.template:
        body.template = instructions.CREW_TEMPLATE
    instruction, template = await instructions.build(gateway, body, body.prompt, config, body.id)
    model = None
    if template:
        config = instructions.with_template_limits(config, template)
        model = await instructions.choose_model(
            config.model, template.model, template.effort, body.settings, body.caller
        )
        if template.max_cost:
            swarm_config.check_priced(model)
    profile = Profile(model=model, context=context, workspace=workspace)
    task = Task(
        prompt=instruction.text,
        role=instruction.role,
        owes=instruction.owes,
        profile=profile,
        attachments=instruction.attachments,
    )
    return await _create(gateway, body, config, task, gateway.credentials(query.identity, body.caller), instruction)


async def _config_for(gateway: Gateway, identity: Identity, body: requests.CreateSwarmRequest) -> SwarmConfig:
    harness = values.parse(HarnessSettings, body.harness, "harness")
    system_prompt = await gateway.blobs_of(body.id).save_text(base_prompt() + body.instructions)
    keys, environment = body.caller.keys, body.caller.environment
    config = await asyncio.to_thread(
        swarm_config.swarm_config, body.settings, keys, environment, body.directory, system_prompt
    )
    return config.model_copy(update={"harness": harness.used_by(identity.only_owner)})


@router.route(routes.FORK)
async def fork(gateway: Gateway, body: requests.ForkRequest, query: QueryString) -> responses.Assigned:
    source = await gateway.find(query.agent)
    if source.profile.asks:
        raise UsageError(f"{source.path} is a chunk of rows and has no conversation to fork")
    branch = await branching.branch_at(gateway.store, gateway.blobs_of(body.id), source.id, body.step)
    profile = source.profile
    if profile.workspace.owner:  # the fork gets its own worktree, which starts from the source's latest version
        worktree = source.folders.get("worktree")
        own = {"mode": "worktree", "tree": worktree.tree if worktree else profile.workspace.tree}
        profile = profile.model_copy(update={"workspace": profile.workspace.model_copy(update=own)})
    task = Task(prompt=await gateway.save_text(body.id, body.prompt), profile=profile, branch=branch)
    instruction = Instruction(conduct=source.autonomy.model_dump())  # otherwise a fork would escape a gate or a plan
    credentials = gateway.renewed_credentials(layout.swarm_of(source.id), query.identity, body.caller)
    config = source.config.model_copy(update={"harness": source.config.harness.used_by(query.identity.only_owner)})
    return await _create(gateway, body, config, task, credentials, instruction)


async def _create(
    gateway: Gateway,
    body: requests.CreateSwarmRequest | requests.ForkRequest,
    config: SwarmConfig,
    task: Task,
    credentials: Credentials,
    instruction: Instruction,
) -> responses.Assigned:
    creating = gateway.supervisor.users.create_swarm(body.id, body.name, config, task, credentials, instruction)
    path = await gateway.with_timeout(creating)  # this refuses the id of another user's swarm
    gateway.supervisor.remember(body.id, credentials)
    return {"id": body.id, "path": path, "assignment": 1 if task.prompt else 0, "offset": 0}


@router.route(routes.START_MAP)
async def start_map(gateway: Gateway, body: requests.StartMapRequest, query: QueryString) -> responses.AgentRef:
    """Start one agent for each item, or one worker for each chunk of rows, under an idle root."""
    root = await gateway.find(query.agent)
    store, swarm = gateway.store, layout.swarm_of(root.id)
    if body.workspace is None:
        workspace = root.profile.workspace.model_copy(update={"mode": "shared"})
    else:
        workspace = await values.checked_workspace(store, body.workspace)
    owes = await values.checked_schema(store, swarm, body.owes)
    model = root.config.ask_model or root.profile.model or root.config.model
    if body.batch:
        await check_batch_api(body, model, gateway.supervisor.config.credentials.get(swarm))
    if body.ask:
        batch = body.batch and not body.is_trial
        task = await chunk_task(gateway.blobs_of(swarm), body.prompt, owes, body.ask, model, root.config, batch)
    else:
        task = Task(prompt=await gateway.save_text(swarm, body.prompt), owes=owes, profile=Profile(workspace=workspace))
    request = MapRequest(
        id=map_id(root.id, body.name),
        task=task,
        items=await values.checked_items(store, swarm, body.items),
        name=body.name or ("chunk" if body.ask else "item"),
        concurrency=body.concurrency,
        timeout=body.timeout,
        first=body.first,
        is_trial=body.is_trial,
    )
    await gateway.grant_credentials(swarm)
    await gateway.with_timeout(gateway.supervisor.maps.start(root.id, request))
    return {"id": root.id, "path": root.path}
