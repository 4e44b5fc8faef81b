"""The calls that the page may make. Each builds its own request to the gateway, so the page can reach no other route.

The user's keys and environment are added here, and are in no answer.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Generator
from typing import Annotated, Any, get_type_hints

from pydantic import BaseModel, Field, ValidationError, create_model

from shoal.cli.web import transcript
from shoal.cli.web.board import Board
from shoal.cli.web.map_results import MapResults
from shoal.client.starting import checked_text
from shoal.client.transport import GatewayClient
from shoal.runtime.errors import UsageError, describe_invalid
from shoal.runtime.protocol import requests, routes
from shoal.runtime.protocol.constants import LimitName, Verdict
from shoal.runtime.protocol.responses import TimelineResponse

Json = dict[str, Any]

MAX_WANTED_SWARMS = 100
MAX_EVENTS_BACK = 20_000
GATEWAY_SECONDS = 90.0


class PageCalls:
    """Only `start_daemon` starts a daemon, so an open page does not undo `shoal down`."""

    def __init__(self, client: GatewayClient) -> None:
        self._client = client
        self._board = Board(client)
        self._map_results = MapResults(client)
        reads = (self.board, self.timeline, self.transcript, self.map_results, self.nodes)
        self._actions = (self.send, self.answer, self.pause, self.resume, self.stop, self.stop_map, self.start_daemon)
        self._calls: dict[str, tuple[Callable[..., object], type[BaseModel]]] = {
            call.__name__: (call, _arguments_of(call)) for call in (*reads, *self._actions)
        }

    def connect(self, agent: str | None) -> str | None:
        """Reach the daemon as any command does, and return the id of the agent with this path or id."""
        found = self._board.open(agent)
        self._client.reconnects, self._client.timeout = False, GATEWAY_SECONDS
        return found

    def call(self, name: str, body: bytes) -> object:
        """Make a call, whose arguments are the fields of a JSON object. An action may return a notice for the user."""
        if name not in self._calls:
            raise UsageError(f"there is no call {name[:200]!r}")
        function, model = self._calls[name]
        try:
            arguments = model.model_validate_json(body)
        except ValidationError as error:
            raise UsageError(describe_invalid(error)) from None
        answer = function(**dict(arguments))
        if function in self._actions:
            self._board.expire()
        return answer

    # Reading

    def board(
        self,
        swarm: str | None,
        wanted: Annotated[list[str], Field(max_length=MAX_WANTED_SWARMS)],
        swarms_cursor: str,
        tree_cursor: str,
    ) -> Json:
        trouble = self._client.call(routes.TROUBLE)["trouble"]
        return self._board.changes(swarm, wanted, swarms_cursor, tree_cursor) | {"trouble": trouble}

    def timeline(self, swarm: str, agents: list[str], loaded: list[str]) -> TimelineResponse:
        return self._client.call(routes.TIMELINE, requests.TimelineRequest(agents=agents, loaded=loaded), agent=swarm)

    def transcript(
        self, agent: str, offset: int | None, last: Annotated[int, Field(ge=0, le=MAX_EVENTS_BACK)]
    ) -> Generator[Json, None, None]:
        return transcript.follow(self._client, routes.Query(agent=agent, offset=offset, last=last))

    def map_results(self, agent: str, map_id: str, started: int, total: int, cursor: str) -> Json:
        return self._map_results.summary(agent, map_id, started, total, cursor)

    def nodes(self) -> Json:
        status = self._client.call(routes.STATUS)
        return {name: dict(status)[name] for name in ("version", "working", "queued", "trouble", "waits", "nodes")}

    # Acting

    def send(self, agent: str, request: str, text: str) -> None:
        body = requests.SendRequest(request=request, text=checked_text(text, "message"), caller=self._client.caller)
        self._client.call(routes.SEND, body, agent=agent)

    def answer(self, agent: str, question: str, verdict: Verdict, text: str | None) -> None:
        text = None if text is None else checked_text(text, "answer")
        body = requests.AnswerRequest(question=question, verdict=verdict, text=text, caller=self._client.caller)
        self._client.call(routes.ANSWER, body, agent=agent)

    def pause(self, agent: str) -> None:
        self._client.call(routes.PAUSE, agent=agent)

    def resume(self, agent: str, limits: dict[LimitName, int | float]) -> str | None:
        body = requests.ResumeRequest(limits=limits, caller=self._client.caller)
        return self._client.call(routes.RESUME, body, agent=agent).get("notice")

    def stop(self, agent: str) -> None:
        self._client.call(routes.STOP, agent=agent)

    def stop_map(self, map_id: str) -> None:
        self._client.call(routes.STOP_MAP, map=map_id)

    def start_daemon(self) -> None:
        if self._client.settings.gateway:
            raise UsageError("the daemon is on another machine, so it must be started there")
        starter = copy.copy(self._client)
        starter.reconnects = True
        starter.call(routes.STATUS)


def _arguments_of(function: Callable[..., object]) -> type[BaseModel]:
    """Return a model of the parameters. With `validate_call`, Ctrl+C during a call would abort the process."""
    hints = get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {name: (hint, ...) for name, hint in hints.items() if name != "return"}
    return create_model(function.__name__, __config__={"extra": "forbid"}, **fields)
