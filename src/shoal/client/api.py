"""The Python API. `AsyncClient` is built from this module's `Client`."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, get_args

from shoal.client import results as watching
from shoal.client.calls import (
    in_thread,
    open_gateway,
    report_waits,
    stopped_on_interrupt,
    upload_schema,
    value_or_raise,
)
from shoal.client.context import read_context
from shoal.client.map_call import MapCall, ask_options, ask_rows, packed_items
from shoal.client.map_estimate import EstimateReview, MapEstimate
from shoal.client.map_results import result_values
from shoal.client.maps import map_results
from shoal.client.output import note
from shoal.client.permissions import change_permissions
from shoal.client.progress import choose_bar
from shoal.client.starting import checked_text, current_directory, gate_of, new_id, new_swarm
from shoal.client.tables.frames import with_results
from shoal.client.tables.json_lines import ItemResult
from shoal.client.transport import GatewayClient
from shoal.client.types import Agent, Event, Paused, Setting, T, Workspace
from shoal.runtime.analysis.request import ASK_ABOVE_DOLLARS
from shoal.runtime.config.permission_levels import PermissionLevel
from shoal.runtime.config.settings import DECLARATIONS, LIMITS, checked, with_model
from shoal.runtime.data_frames import library_of
from shoal.runtime.errors import AgentFailed, UsageError
from shoal.runtime.inkernel.schemas import ResultSchema
from shoal.runtime.packing import pack
from shoal.runtime.protocol import routes
from shoal.runtime.protocol.constants import LimitName
from shoal.runtime.protocol.requests import SendRequest
from shoal.runtime.protocol.responses import Assigned, is_progress

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from shoal.runtime.analysis.findings import Severity
    from shoal.runtime.analysis.report import Report

_RESUME_ADVICE = "Go on with: shoal.wait(shoal.resume({path!r}))"


class Client:
    """Runs swarms in `directory`, or else in the current directory. It starts the daemon when needed.

    Other keyword arguments are settings, such as `model` or `max_cost`. Those of a call override those of the client,
    which override environment variables and settings files.
    A `schema` is a pydantic model, a type such as list[int], or a JSON Schema.
    An `agent` is what `start` or `send` returned, a path or an id.
    """

    def __init__(self, directory: str | os.PathLike[str] | None = None, **settings: Setting) -> None:
        self.directory = None if directory is None else Path(directory).expanduser().resolve()
        self.settings = settings
        if self.directory and not self.directory.is_dir():
            raise UsageError(f"{self.directory} is not a directory; check the path")

    def run(
        self,
        /,
        prompt: str,
        *,
        context: object = None,
        schema: TypeForm[T] | dict[str, Any] | None = None,
        name: str | None = None,
        template: str | None = None,
        goal: bool = False,
        autonomous: bool = False,
        **settings: Setting,
    ) -> T:
        """Run a swarm until it settles, and return its result. Ctrl+C or cancelling stops the swarm.

        `context` is a JSON value, bytes, a pydantic model, or the Path of a file or folder to read.
        Raises AgentFailed, or Paused at a limit.
        """
        with self._new_swarm(prompt, context, schema, name, template, goal, autonomous, settings) as (gateway, agent):
            result: T = _result(gateway, agent, None)
            return result

    def start(
        self,
        /,
        prompt: str,
        *,
        context: object = None,
        schema: TypeForm[T] | dict[str, Any] | None = None,
        name: str | None = None,
        template: str | None = None,
        goal: bool = False,
        autonomous: bool = False,
        **settings: Setting,
    ) -> Agent[T]:
        """Like `run`, but return at once. The swarm goes on even if this process ends."""
        with self._new_swarm(prompt, context, schema, name, template, goal, autonomous, settings) as (_, agent):
            return agent

    def map(
        self,
        /,
        prompt: str,
        items: Iterable[object],
        *,
        schema: TypeForm[T] | dict[str, Any] | None = None,
        concurrency: int | None = None,
        timeout: float | None = None,
        workspace: Workspace = "snapshot",
        name: str | None = None,
        progress: bool | None = None,
        cache: bool = False,
        fresh: bool = False,
        ask: bool = False,
        system: str | None = None,
        temperature: float | None = None,
        retries: int | None = None,
        escalate: bool | Callable[[T], object] = False,
        batch: bool = False,
        **settings: Setting,
    ) -> list[T | AgentFailed]:
        """Run one agent for each item, with the item as its `context`, and return the results in order.

        An item that fails is an AgentFailed in the list. `timeout` is in seconds, for each item. If Ctrl+C, a crash
        or a limit interrupts a map, an identical call resumes it, and finished items are not paid for twice.
        With `cache`, an item that an earlier map has answered is not run again. `fresh` renews those results.

        With `ask`, each item gets one model call and no agent, `{column}` in the prompt is filled in, and results are
        always cached. `system`, `temperature`, `retries` and `max_output` are then as for `rlm.ask`. With `escalate`,
        an item that fails goes to an agent, and so does one for whose result that function returns true.
        With `batch`, the calls go to the provider's batch API, at half the price and within a day, and an interrupt
        leaves them running.
        A pandas, Polars or Arrow table comes back as a table of the same kind, with the results as further columns.
        """
        asking = {"system": system, "temperature": temperature, "retries": retries}
        options = {"concurrency": concurrency, "timeout": timeout, "workspace": workspace, "name": name}
        more = {"cache": cache, "fresh": fresh, "escalate": escalate, "batch": batch}
        call = self._map_call(prompt, items, schema, ask, asking, options | more, settings)
        is_table = library_of(items) is not None
        found: dict[int, Any] = {}
        with contextlib.closing(_each_result(call, progress)) as finished:
            try:
                found.update((result.index, result if is_table else result.value) for result in finished)
            except Paused as paused:
                paused.results = {index: result.value for index, result in found.items()} if is_table else found
                raise
        if is_table:
            return cast(
                "list[Any]", with_results(items, found.values(), call.schema.json_schema if call.schema else None)
            )
        return [found[index] for index in range(len(found))]

    def as_completed(
        self,
        /,
        prompt: str,
        items: Iterable[object],
        *,
        schema: TypeForm[T] | dict[str, Any] | None = None,
        concurrency: int | None = None,
        timeout: float | None = None,
        workspace: Workspace = "snapshot",
        name: str | None = None,
        progress: bool | None = None,
        cache: bool = False,
        fresh: bool = False,
        ask: bool = False,
        system: str | None = None,
        temperature: float | None = None,
        retries: int | None = None,
        escalate: bool | Callable[[T], object] = False,
        batch: bool = False,
        **settings: Setting,
    ) -> Generator[tuple[int, T | AgentFailed], None, None]:
        """Like `map`, but yield (index, result) as each item finishes. Leaving the loop stops the rest."""
        asking = {"system": system, "temperature": temperature, "retries": retries}
        options = {"concurrency": concurrency, "timeout": timeout, "workspace": workspace, "name": name}
        more = {"cache": cache, "fresh": fresh, "escalate": escalate, "batch": batch}
        call = self._map_call(prompt, items, schema, ask, asking, options | more, settings)
        with contextlib.closing(_each_result(call, progress)) as finished:
            for result in finished:
                yield result.index, result.value

    def analyze(
        self,
        /,
        path: str | os.PathLike[str],
        question: str,
        *,
        name: str | None = None,
        estimate: bool = False,
        yes: bool = False,
        ask_above: float | None = None,
        verify: bool = False,
        since: str | None = None,
        include: str | Iterable[str] = (),
        exclude: str | Iterable[str] = (),
        only: str | Iterable[str] = (),
        fresh: bool = False,
        baseline: str | os.PathLike[str] | None = None,
        fail_on: Severity | None = None,
        html: str | os.PathLike[str] | None = None,
        sarif: str | os.PathLike[str] | None = None,
        **settings: Setting,
    ) -> Report:
        """Answer a question about the code at `path`, and return the report. Ctrl+C or cancelling stops the swarm.

        The keywords are the options of `shoal analyze`, and settings. A run that ends early still returns a report,
        so check its `status`. An estimate above `ask_above` ends the run unless `yes` is true.
        """
        from shoal.client.analysis.api import analyze  # slow to import

        reading = {"question": question, "name": name, "verify": verify, "fresh": fresh}
        files = {"since": since, "include": include, "exclude": exclude, "only": only}
        cost = {"estimate": estimate, "yes": yes, "ask_above": ask_above}
        outputs = {"baseline": baseline, "fail_on": fail_on, "html": html, "sarif": sarif}
        arguments = {**self.settings, **settings, **reading, **files, **cost, **outputs}
        return analyze(self.directory or current_directory(), path, arguments)

    def results(self, name: str, *, schema: TypeForm[T] | dict[str, Any] | None = None) -> list[T | AgentFailed]:
        """Return the results of the finished map with this name or id, in the order of its items."""
        return result_values(self._gateway({}), _text(name, "name"), _result_schema(schema))

    def wait(
        self,
        agent: Agent[T] | str,
        *,
        schema: TypeForm[T] | dict[str, Any] | None = None,
        timeout: float | None = None,
    ) -> T:
        """Wait for the agent's result. After TimeoutError, Ctrl+C or cancelling, the agent keeps working."""
        known = _agent(agent)
        result: T = _result(
            self._gateway({}), dataclasses.replace(known, shape=_result_schema(schema) or known.shape), timeout
        )
        return result

    def send(self, agent: Agent[Any] | str, text: str, *, follow_up: bool = False) -> Agent[Any]:
        """Steer a working agent, or give a finished one its next assignment. Pass what this returns to `wait`.

        With `follow_up`, the text is kept until the present assignment has ended.
        """
        gateway, known = self._gateway({}), _agent(agent)
        body = SendRequest(request=new_id(), text=_text(text, "message"), follow_up=follow_up, caller=gateway.caller)
        answer = gateway.call(routes.SEND, body, agent=known.id)
        return _assigned(answer, known.shape if answer["assignment"] == known.assignment else None)

    def stop(self, agent: Agent[Any] | str) -> None:
        """Stop an agent and its descendants, keeping their work."""
        gateway = self._gateway({})
        gateway.resumes = False  # otherwise the swarm that is to stop could be resumed first
        gateway.call(routes.STOP, agent=_agent(agent).id)

    def resume(self, /, agent: Agent[T] | str, **limits: Setting) -> Agent[T]:
        """Continue after a pause, a stop or a failure, with any new limits. Pass what this returns to `wait`."""
        gateway, known = self._gateway(limits), _agent(agent)
        for name in limits.keys() - LIMITS:
            raise UsageError(f"{name} cannot be changed by resume; it takes {', '.join(LIMITS)}")
        changed = {
            name: getattr(gateway.settings, name) for name in get_args(LimitName) if limits.get(name) is not None
        }
        return _assigned(gateway.resume(known.id, changed), known.shape)

    def permissions(self, agent: Agent[Any] | str, level: PermissionLevel | None = None) -> PermissionLevel:
        """Return the permission level of the agent's swarm, after changing it to `level` if that is given."""
        gateway, id = self._gateway({}), _agent(agent).id
        if level is not None:
            change_permissions(gateway, id, checked("permissions", level))
        return gateway.call(routes.AUTONOMY, agent=id)["permissions"]

    def events(
        self, agent: Agent[Any] | str, *, offset: int | None = None, follow: bool = False
    ) -> Generator[Event, None, None]:
        """Yield the agent's log as it grows, and its progress as it changes, until it settles or is paused.

        It begins at `offset`, or else where the assignment in `agent` began, or else at the start of the log.
        With `follow` it never ends, and also yields each `draft` of a reply as the model writes it.
        """
        gateway, known = self._gateway({}), _agent(agent)
        start = (known.offset or 0) if offset is None else offset
        items = (
            watching.follow(gateway, known.id, start)
            if follow
            else watching.watch(gateway, known.id, known.assignment, start)
        )
        last_progress = None
        for item in items:
            if is_progress(item):
                if item == last_progress:
                    continue
                last_progress = item
            data: dict[str, Any] = dict(item)
            yield Event(data["kind"], data.get("text", ""), data.get("offset"), data)

    def _gateway(self, settings: dict[str, Setting]) -> GatewayClient:
        return open_gateway(self.directory or current_directory(), self.settings | settings)

    def _gateway_with_model(self, settings: dict[str, Setting]) -> GatewayClient:
        gateway = self._gateway(settings)
        gateway.settings = with_model(gateway.settings, gateway.hosts, gateway.caller.keys)
        return gateway

    def _map_call(
        self,
        prompt: str,
        items: Iterable[object],
        schema: object,
        is_ask: bool,
        asking: Mapping[str, object],
        options: Mapping[str, Any],
        settings: dict[str, Setting],
    ) -> MapCall:
        for setting in settings.keys() & {name for name, declared in DECLARATIONS.items() if declared.flag == "gate"}:
            raise UsageError(f"{setting} is for run(); check a map's results with a schema's validators")
        # In a map of asks, the call's own `max_output` caps the asks, and not the agents of escalated rows.
        max_output = settings.pop("max_output", self.settings.get("max_output")) if is_ask else None
        ask = ask_options(is_ask, max_output=max_output, **asking)
        gateway, rows = self._gateway_with_model(settings), ask_rows(items) if is_ask else packed_items(items)
        caps_agents = (self.settings | settings).get("max_agents") is not None
        prompt, result_schema = _text(prompt, "prompt"), _result_schema(schema)
        return MapCall(gateway, prompt, rows, result_schema, caps_agents=caps_agents, ask=ask, **options)

    @contextlib.contextmanager
    def _new_swarm(
        self,
        prompt: str,
        context: object,
        schema: Any,
        name: str | None,
        template: str | None,
        goal: bool,
        autonomous: bool,
        settings: dict[str, Setting],
    ) -> Iterator[tuple[GatewayClient, Agent[Any]]]:
        gateway, prompt, shape = self._gateway_with_model(settings), _text(prompt, "prompt"), _result_schema(schema)
        if isinstance(context, Path):
            value = read_context(gateway.directory / context.expanduser(), use_stdin=False)
        else:
            value = None if context is None else dataclasses.astuple(pack(context))
        gateway.connect()
        # Uploading a directory runs an event loop, so it needs a thread in a notebook, which has a loop running.
        swarm = in_thread(lambda: new_swarm(gateway, prompt, name, value)).result()
        swarm.owes, swarm.template, swarm.goal = upload_schema(gateway, swarm.id, shape), template, goal
        swarm.conduct = gate_of(gateway.settings)
        swarm.conduct.autonomous = autonomous
        with stopped_on_interrupt(gateway, lambda: gateway.call(routes.CREATE_SWARM, swarm), _RESUME_ADVICE) as answer:
            yield gateway, _assigned(answer, shape)


def _each_result(call: MapCall, progress: bool | None) -> Generator[ItemResult, None, None]:
    """A program is never asked a question, but it is told of a high estimate unless it has turned progress off."""

    def review(estimate: MapEstimate) -> None:
        if progress or (progress is None and estimate.is_above(ASK_ABOVE_DOLLARS)):
            note(str(estimate))

    with contextlib.closing(choose_bar(progress, call.count)) as bar:
        yield from map_results(call, range(call.count), bar, EstimateReview(review))


def _text(text: object, what: str) -> str:
    if not isinstance(text, str):
        raise UsageError(f"the {what} must be a str, not a {type(text).__name__}; data goes in context or items")
    return checked_text(text, what)


def _result_schema(schema: object) -> ResultSchema | None:
    return None if schema is None else ResultSchema(schema)


def _agent(agent: Agent[Any] | str) -> Agent[Any]:
    if not isinstance(agent, Agent | str):
        raise UsageError(f"an agent is a path, an id or what start() returns, not a {type(agent).__name__}")
    return Agent(agent, agent) if isinstance(agent, str) else agent


def _assigned(answer: Assigned, shape: ResultSchema | None) -> Agent[Any]:
    return Agent(answer["id"], answer["path"], answer["assignment"] or None, answer["offset"], shape)


def _result(gateway: GatewayClient, agent: Agent[Any], timeout: float | None) -> Any:
    began, reported = time.monotonic(), set[str]()
    for progress in filter(is_progress, watching.watch(gateway, agent.id, agent.assignment)):
        report_waits(progress, reported)
        is_late = timeout is not None and time.monotonic() - began > timeout
        if is_late and not (progress["settled"] or progress["paused"]):
            raise TimeoutError(f"{progress['path']} is still working after {timeout} s; wait again, or stop it")
    if pause := progress["pause"]:
        message = f"{progress['path']} is paused: {pause['reason']}; go on with shoal.resume()"
        raise Paused(message, dataclasses.replace(agent, id=progress["agent"], path=progress["path"]))
    if not progress["result"]:
        raise AgentFailed(f"{progress['path']} has no result; send it a task")
    if protected := progress["result"]["protected"]:
        note(f"protected paths were changed: {', '.join(protected)}")
    return value_or_raise(gateway, progress["result"], agent.shape)


_default = Client()
run, start, wait, send, stop, resume = (
    _default.run,
    _default.start,
    _default.wait,
    _default.send,
    _default.stop,
    _default.resume,
)
map, as_completed, events, permissions = _default.map, _default.as_completed, _default.events, _default.permissions
results, analyze = _default.results, _default.analyze
