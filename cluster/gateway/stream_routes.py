"""The routes that stream events. They read logs from the store, so a slow client never slows an agent."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from typing import cast

from shoal.actors import calls
from shoal.actors.agent import AgentActor
from shoal.cluster.gateway.gateway import POLL_SECONDS, Gateway
from shoal.cluster.gateway.router import QueryString, Router
from shoal.runtime.agent import events
from shoal.runtime.agent.history import OwnEvents
from shoal.runtime.agent.log_follower import LogFollower
from shoal.runtime.agent.partial_replies import PartialReply
from shoal.runtime.agent.replay import replay
from shoal.runtime.errors import Damaged, StoreUnavailable, Unreachable, UsageError
from shoal.runtime.protocol import routes
from shoal.runtime.protocol.json_types import PauseJson, ProgressJson
from shoal.runtime.protocol.progress import Progress
from shoal.runtime.protocol.responses import (
    Draft,
    FollowItem,
    LoggedEvent,
    MapEndingItem,
    MapItem,
    MapResultItem,
    ReplayItem,
    WatchItem,
)

DRAFT_SECONDS = 0.04
ACTOR_TIMEOUT_SECONDS = 2.0
REPEAT_SECONDS = 4.0
"""`follow` repeats its progress this often, since only a write shows that a client has gone."""
COUNTING_SHARE = 0.05
"""The share of the supervisor's time that a map's progress may take. Counting is slower the more agents there are."""
LONGEST_COUNTING_PAUSE_SECONDS = 10.0
AGENTS_COUNTED_PER_SECOND = 40_000

router = Router()


def _event_item(agent: str, offset: int, event: events.AgentEvent) -> LoggedEvent:
    fields = event.model_dump(mode="json", exclude_none=True)
    return {"kind": event.kind, "agent": agent, "offset": offset, **fields, "text": events.text_of(event)}


async def _new_events(follower: LogFollower, progress: Progress, actor: object) -> AsyncGenerator[LoggedEvent, None]:
    """Yield the events since the last call. The agent's actor, if it has one, knows whether there are any."""
    segments = None
    if actor:
        with contextlib.suppress(Unreachable, TimeoutError):
            asking = calls.proxy(AgentActor, actor).log_segments(progress.agent)
            segments = await asyncio.wait_for(asking, ACTOR_TIMEOUT_SECONDS)
    with contextlib.suppress(StoreUnavailable, Damaged):  # the progress or the result will report it
        async for offset, event in follower.poll(progress, segments):
            yield _event_item(progress.agent, offset, event)


def _poll_seconds(progress: Progress) -> float:
    """Return how long to wait before the next poll. Each one counts every agent, so a large swarm gets fewer."""
    seconds = sum(progress.agents.values()) / AGENTS_COUNTED_PER_SECOND
    return min(max(POLL_SECONDS, seconds), LONGEST_COUNTING_PAUSE_SECONDS)


async def _progress_item(gateway: Gateway, progress: Progress) -> ProgressJson:
    item = {"kind": "progress", **progress.model_dump(mode="json", exclude={"goal", "questions"})}
    item["goal"] = await gateway.with_text(progress.goal) if progress.goal else None
    item["questions"] = [await gateway.with_text(question) for question in progress.questions]
    return cast(ProgressJson, item)


@router.stream(routes.LOG)
async def log(gateway: Gateway, query: QueryString) -> AsyncGenerator[LoggedEvent, None]:
    agent = await gateway.supervisor.views.details(query.agent)
    logged = OwnEvents(gateway.store, agent.id).since(query.number("offset") or 0)
    return (_event_item(agent.id, offset, event) async for offset, event in logged)


@router.stream(routes.REPLAY)
async def replay_requests(gateway: Gateway, query: QueryString) -> AsyncGenerator[ReplayItem, None]:
    """Rebuild each model request from the log. With `request`, send only that one, with its body."""
    agent, wanted = await gateway.supervisor.views.details(query.agent), query.number("request")

    async def items() -> AsyncGenerator[ReplayItem, None]:
        number = 0
        async for request in replay(gateway.store, agent.id):
            number += 1
            item = ReplayItem(kind="request", number=number, purpose=request.logged.purpose, matches=request.matches)
            if wanted is None:
                yield item
            elif wanted == number:
                yield {**item, "body": request.rebuilt.body.decode()}
                return
        if wanted is not None:
            raise UsageError(f"there is no request {wanted}, as the agent has made {number}")

    return items()


@router.stream(routes.WATCH)
async def watch(gateway: Gateway, query: QueryString) -> AsyncGenerator[WatchItem, None]:
    """Send an agent's events from `offset` (or from now) and its progress, until it settles or is paused."""
    agent = await gateway.supervisor.views.details(query.agent)
    follower = LogFollower(OwnEvents(gateway.store, agent.id, agent.log_segments), query.number("offset"))

    async def items(assignment: int | None) -> AsyncGenerator[WatchItem, None]:
        seconds = POLL_SECONDS
        while True:
            progress = await gateway.supervisor.views.progress(agent.id, assignment, seconds)
            assignment, seconds = progress.assignment or None, _poll_seconds(progress)
            is_last = progress.settled or progress.paused
            actor = None if is_last else await gateway.supervisor.views.actor(agent.id)
            async for event in _new_events(follower, progress, actor):
                yield event
            yield await _progress_item(gateway, progress)
            if is_last:
                return

    return items(query.number("assignment"))


@router.stream(routes.FOLLOW)
async def follow(gateway: Gateway, query: QueryString) -> AsyncGenerator[FollowItem, None]:
    """Like `watch`, but it also streams replies and output, and never ends. `last` starts that many events back."""
    agent = await gateway.supervisor.views.details(query.agent)
    log = OwnEvents(gateway.store, agent.id, agent.log_segments)
    if (offset := query.number("offset")) is None:
        offset = max(0, await log.length() - (query.number("last") or 0))
    return _follow(gateway, agent.id, LogFollower(log, offset))


async def _follow(gateway: Gateway, agent: str, follower: LogFollower) -> AsyncGenerator[FollowItem, None]:
    now = asyncio.get_running_loop().time
    seen = reply_version = sent = None
    sent_at = 0.0
    gateway.followers += 1
    try:
        while True:
            if update := await gateway.supervisor.views.next_update(agent, seen):
                progress, actor, seen = update.progress, update.actor, update.version
                async for event in _new_events(follower, progress, actor):
                    yield event
            if progress != sent or now() - sent_at > REPEAT_SECONDS:
                yield await _progress_item(gateway, progress)
                sent, sent_at = progress, now()
            next_poll = now() + (DRAFT_SECONDS if progress.settled else _poll_seconds(progress))
            while actor and (reply := await _changed_reply(actor, agent, reply_version, next_poll - now())):
                reply_version = reply.version
                if reply.offset is None:  # the reply or cell has ended, and is about to be in the log
                    next_poll = now() + DRAFT_SECONDS
                    break
                draft = Draft(kind="draft", agent=agent, offset=reply.offset, text=reply.text, code=reply.code)
                yield {**draft, "output": reply.output} if reply.output else draft
                await asyncio.sleep(DRAFT_SECONDS)
            await asyncio.sleep(next_poll - now())
    finally:
        gateway.followers -= 1


async def _changed_reply(actor: object, agent: str, version: int | None, seconds: float) -> PartialReply | None:
    """Return the agent's streaming reply or output, if it changes within `seconds`."""
    with contextlib.suppress(Unreachable, TimeoutError):
        if seconds > 0:
            asking = calls.proxy(AgentActor, actor).partial_reply(agent, version, seconds)
            reply = await asyncio.wait_for(asking, ACTOR_TIMEOUT_SECONDS)
            return reply if reply and reply.version != version else None
    return None


@router.stream(routes.MAP_RESULTS)
async def map_results(gateway: Gateway, query: QueryString) -> AsyncGenerator[MapItem, None]:
    """Send each result after `cursor` and the swarm's progress, and finally how the map ended."""
    root, views, now = await gateway.find(query.agent), gateway.supervisor.views, asyncio.get_running_loop().time

    async def items(cursor: int) -> AsyncGenerator[MapItem, None]:
        next_count = 0.0
        while True:
            update = await views.map_update(root.id, cursor, POLL_SECONDS)
            cursor = update.cursor
            for after, index, result, usage in update.results:
                fields = result.model_dump(mode="json") | {"tokens": usage.tokens, "cost": usage.cost}
                yield cast(MapResultItem, {"kind": "result", "cursor": after, "index": index, **fields})
            if (began := now()) >= next_count or update.ending:
                yield await _progress_item(gateway, await views.progress(root.id, None, 0))
                pause = max(POLL_SECONDS, (now() - began) / COUNTING_SHARE)
                next_count = began + min(pause, LONGEST_COUNTING_PAUSE_SECONDS)
            if update.ending:
                paused = cast(PauseJson, update.pause.model_dump()) if update.pause else None
                yield MapEndingItem(kind="ending", outcome=update.ending, reason=update.reason, pause=paused)
                return

    return items(query.number("cursor") or 0)
