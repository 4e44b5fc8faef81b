"""The routes that describe agents and change nothing."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from typing import cast

from shoal.cluster.gateway.gateway import Gateway
from shoal.cluster.gateway.router import QueryString, Router
from shoal.runtime.agent import branching
from shoal.runtime.agent.context_use import context_use
from shoal.runtime.models.types import Usage
from shoal.runtime.protocol import requests, responses, routes
from shoal.runtime.protocol.json_types import UsageJson
from shoal.runtime.report.map_items import map_items
from shoal.runtime.report.report_data import report_data
from shoal.runtime.storage import layout
from shoal.runtime.storage.log import fold
from shoal.runtime.swarm.state import SWARM_LOG

router = Router()


@router.route(routes.LIST_AGENTS)
async def list_agents(gateway: Gateway, _: None, query: QueryString) -> list[responses.AgentListing]:
    return await gateway.supervisor.views.agent_lines(query.identity.only_owner)


@router.route(routes.CONVERSATIONS)
async def conversations(gateway: Gateway, _: None, query: QueryString) -> responses.ConversationsResponse:
    owner = query.identity.only_owner
    swarms = await gateway.with_timeout(gateway.supervisor.view_service.activity(owner))
    return await gateway.conversations[owner].find(swarms, query.text("folder"), query.text("words"))


@router.route(routes.CONTEXT)
async def context(gateway: Gateway, _: None, query: QueryString) -> responses.ContextResponse:
    agent = await gateway.find(query.agent)
    parts, largest = await context_use(gateway.store, agent.id, agent.config)
    return responses.ContextResponse(
        id=agent.id, path=agent.path, model=agent.model.name, window=agent.model.window, parts=parts, largest=largest
    )


@router.route(routes.BOARD)
async def board(gateway: Gateway, body: requests.BoardRequest, query: QueryString) -> responses.BoardResponse:
    found = await gateway.supervisor.views.board(body.cursors, query.text("agent"), query.identity.only_owner)
    return {**found, "user": query.identity.name}


@router.route(routes.USAGE)
async def usage(gateway: Gateway, _: None, query: QueryString) -> responses.UsageResponse:
    by_path, by_model = await gateway.supervisor.views.usage(query.text("agent"), query.identity.only_owner)
    return {"agents": _as_json(by_path), "models": _as_json(by_model)}


def _as_json(usage: dict[str, Usage]) -> dict[str, UsageJson]:
    return {name: cast(UsageJson, used.model_dump()) for name, used in usage.items()}


@router.route(routes.TREE)
async def tree(gateway: Gateway, _: None, query: QueryString) -> responses.TreeResponse:
    agent = await gateway.find(query.agent)
    history = await branching.steps_of(gateway.store, agent.id)
    forks = [
        responses.TreeFork(id=fork, path=path, step=await branching.step_forked_at(gateway.store, fork))
        for fork, path in (await gateway.supervisor.views.forks(agent.id, query.identity.only_owner)).items()
    ]
    return cast(responses.TreeResponse, {"id": agent.id, "path": agent.path, **history, "forks": forks})


@router.route(routes.REPORT)
async def report(gateway: Gateway, _: None, query: QueryString) -> responses.ReportData:
    agent = await gateway.find(query.agent)
    return await report_data(gateway.store, agent.id, gateway.supervisor.views.snapshot)


@router.route(routes.TIMELINE)
async def timeline(gateway: Gateway, body: requests.TimelineRequest, query: QueryString) -> responses.TimelineResponse:
    swarm = layout.swarm_of((await gateway.find(query.agent)).id)
    return await gateway.timelines.of(swarm).lanes(body.agents, set(body.loaded))


@router.stream(routes.MAP_ITEMS)
async def stored_map(gateway: Gateway, query: QueryString) -> AsyncGenerator[responses.StoredMapItem, None]:
    agent = await gateway.find(query.agent)
    swarm, map_id = layout.swarm_of(agent.id), query.text("map")
    if map_id:  # `shoal web` asks again and again, so it uses the state that is kept up to date for its timeline
        state = await gateway.timelines.of(swarm).state()
    else:
        state = (await fold(gateway.store, layout.swarm_log(swarm), SWARM_LOG)).state
    return map_items(gateway.store, state, agent.id, query.number("cursor") or 0, map_id)
