"""The bodies of requests to the gateway. A client chooses ids, so that it can repeat a request after a crash."""

from __future__ import annotations

import json
from typing import Annotated, Any, Literal, TypeVar

from aiohttp import web
from pydantic import ConfigDict, Field, ValidationError

from shoal.runtime.conduct import Verdict
from shoal.runtime.contracts import Schema, Workspace
from shoal.runtime.errors import UsageError
from shoal.runtime.frozen import Frozen
from shoal.runtime.settings import Settings
from shoal.runtime.text import MAX_MESSAGE_CHARACTERS
from shoal.runtime.values import Value

B = TypeVar("B", bound=Frozen)

MAX_GRILL_ROUNDS = 10
SWARM_ID = r"[0-9a-f]{10}"

SwarmId = Annotated[str, Field(pattern=f"^{SWARM_ID}$")]
Text = Annotated[str, Field(min_length=1, max_length=MAX_MESSAGE_CHARACTERS)]
LimitName = Literal["max_agents", "max_depth", "max_steps", "max_tokens", "max_cost", "max_turns", "max_time"]
Step = Annotated[int, Field(ge=0)]


class Caller(Frozen):
    keys: dict[str, str] = Field(repr=False)
    environment: dict[str, str] = Field(repr=False)


class Hello(Frozen):
    version: str
    store: str | None = None
    max_running: int | None = None
    caller: Caller | None = None


class ConductChanges(Frozen):
    model_config = ConfigDict(extra="forbid")

    autonomous: bool | None = None
    gates: tuple[Text, ...] | None = None
    gate_timeout: Annotated[float, Field(gt=0)] | None = None
    protected: tuple[Text, ...] | None = None
    planning: bool | None = None
    grill_rounds: Annotated[int, Field(ge=0, le=MAX_GRILL_ROUNDS)] | None = None
    crew: bool | None = None


class Brief(Frozen):
    """How an agent is to go about what it is told."""

    template: str | None = None
    owes: Schema | None = None
    goal: bool = False
    conduct: ConductChanges = ConductChanges()


class NewSwarm(Brief):
    id: SwarmId
    name: str | None = None
    prompt: Text | None = None
    context: Value | None = None
    directory: str
    workspace: Workspace = Workspace()
    instructions: str = ""
    harness: dict[str, Any] = {}
    settings: Settings
    caller: Caller


class Send(Brief):
    request: str
    text: Text | None = None
    follow_up: bool = False
    settings: Settings | None = None
    """To go on with their model."""
    caller: Caller


class Order(Frozen):
    request: str
    caller: Caller


class Python(Order):
    code: Text


class ChangeModel(Order):
    settings: Settings


class Rename(Frozen):
    name: str


class ChangeGoal(Frozen):
    action: Literal["pause", "resume", "clear"]
    caller: Caller


class Answer(Frozen):
    request: str | None = None
    question: str
    verdict: Verdict = "approve"
    text: Text | None = None
    caller: Caller


class NewTimer(Frozen):
    id: SwarmId
    kind: Literal["heartbeat", "schedule"]
    text: Text
    every: float | None = None
    cron: str | None = None
    at: float | None = None
    zone: str = "UTC"
    caller: Caller


class Resume(Frozen):
    limits: dict[LimitName, int | float] = {}
    caller: Caller


class Fork(Frozen):
    id: SwarmId
    name: str | None = None
    step: Step | None = None
    prompt: Text | None = None
    caller: Caller


class Rewind(Frozen):
    request: str
    step: Step
    caller: Caller


class Collect(Frozen):
    older_than: float | None = None


async def read(request: web.Request, kind: type[B]) -> B:
    try:
        # Python's own parser first: an environment may hold bytes that are not UTF-8, as lone surrogates.
        return kind.model_validate(json.loads(await request.read()))
    except ValidationError as error:
        problem = error.errors()[0]
        raise UsageError(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None
    except ValueError:
        raise UsageError("the request's body is not JSON") from None
