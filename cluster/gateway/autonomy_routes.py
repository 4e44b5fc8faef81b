"""The routes for goals, questions and timers."""

from __future__ import annotations

from typing import cast

from shoal.cluster.gateway.gateway import Gateway
from shoal.cluster.gateway.router import QueryString, Router
from shoal.runtime.errors import UsageError
from shoal.runtime.protocol import requests, responses, routes
from shoal.runtime.protocol.autonomy import Timer
from shoal.runtime.protocol.json_types import QuestionJson, TimerJson
from shoal.runtime.protocol.permissions import Permissions

router = Router()


@router.route(routes.AUTONOMY)
async def autonomy(gateway: Gateway, _: None, query: QueryString) -> responses.AutonomyResponse:
    agent = await gateway.find(query.agent)
    goal = await gateway.with_text(agent.goal) if agent.goal else None
    fields = {"id": agent.id, "path": agent.path, "goal": goal, **agent.autonomy.model_dump(exclude={"crew_ended"})}
    fields["permissions"] = Permissions.of(agent.config, agent.autonomy).level
    return cast(responses.AutonomyResponse, fields)


@router.route(routes.CHANGE_GOAL)
async def change_goal(gateway: Gateway, body: requests.ChangeGoalRequest, query: QueryString) -> responses.Assigned:
    agent = await gateway.prepare_to_wake(await gateway.find(query.agent), query.identity, body.caller)
    assignment = await gateway.with_timeout(gateway.supervisor.autonomy.change_goal(agent["id"], body.action))
    return {**agent, "assignment": assignment}


@router.route(routes.LIST_QUESTIONS)
async def list_questions(gateway: Gateway, _: None, query: QueryString) -> list[QuestionJson]:
    questions = await gateway.supervisor.autonomy.questions(query.text("agent"), query.identity.only_owner)
    return [await gateway.with_text(question) for question in questions]


@router.route(routes.ANSWER)
async def answer(gateway: Gateway, body: requests.AnswerRequest, query: QueryString) -> responses.LogPosition:
    agent = await gateway.prepare_to_wake(await gateway.find(query.agent), query.identity, body.caller)
    text = await gateway.save_text(agent["id"], body.text)
    request = body.request or f"{body.question} {body.verdict} {text and (text.blob or text.inline)}"
    await gateway.with_timeout(
        gateway.supervisor.autonomy.answer(agent["id"], request, body.question, body.verdict, text)
    )
    return agent


@router.route(routes.LIST_TIMERS)
async def list_timers(gateway: Gateway, _: None, query: QueryString) -> list[TimerJson]:
    timers = await gateway.supervisor.autonomy.timers(query.text("agent"), query.identity.only_owner)
    return [await gateway.with_text(timer) for timer in timers]


@router.route(routes.START_TIMER)
async def start_timer(gateway: Gateway, body: requests.StartTimerRequest, query: QueryString) -> responses.TimerStarted:
    if [body.every, body.cron, body.at].count(None) != 2:
        raise UsageError("give exactly one of every, cron and at")
    agent = await gateway.prepare_to_wake(await gateway.find(query.agent), query.identity, body.caller)
    timer = Timer(
        id=agent["id"] if body.kind == "heartbeat" else body.id,  # a user has one heartbeat for each agent
        agent=agent["id"],
        kind=body.kind,
        by_user=True,
        text=await gateway.blobs_of(agent["id"]).save_text(body.text),
        due=body.at or 0,
        every=body.every,
        cron=body.cron,
        zone=body.zone,
    )
    started = await gateway.with_timeout(gateway.supervisor.autonomy.start_timer(timer))
    return {"id": started.id, "due": started.due, "path": agent["path"]}


@router.route(routes.CLEAR_TIMER)
async def clear_timer(gateway: Gateway, _: None, query: QueryString) -> responses.TimerClearedResponse:
    clearing = gateway.supervisor.autonomy.clear_timer(query.text("id"), query.identity.only_owner)
    return {"cleared": await gateway.with_timeout(clearing)}
