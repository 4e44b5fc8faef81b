"""The swarm in which one analysis's findings are fixed. Its root stays idle, and the client directs its children."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Generator
from typing import get_args

from shoal.client import results
from shoal.client.fixing.outcomes import StepResult
from shoal.client.fixing.patches import Patch
from shoal.client.output import note
from shoal.client.permissions import change_permissions
from shoal.client.starting import gate_of, new_id, new_swarm
from shoal.client.transport import GatewayClient
from shoal.client.uploading import GatewayObjects, upload_directory
from shoal.runtime.analysis.identity import short_hash
from shoal.runtime.analysis.report import Report
from shoal.runtime.config.settings import with_model
from shoal.runtime.errors import AgentFailed, Interrupted, UnknownAgent, UsageError
from shoal.runtime.protocol import requests, routes
from shoal.runtime.protocol.autonomy import AutonomySettings
from shoal.runtime.protocol.constants import LimitName
from shoal.runtime.protocol.json_types import ProgressJson, ResultJson, WorkspaceJson
from shoal.runtime.protocol.responses import Assigned, is_progress

_GATE_FIELDS = {"gate": "gates", "gate_timeout": "gate_timeout", "protect": "protected"}
"""The field of `AutonomyChanges` for each setting."""


class FixSwarm:
    """The swarm's name follows from the analysis and the folder, so a later command finds the same swarm.

    `flags` names the settings that the user gave as flags. Only those change a swarm that exists.
    Methods that are generators yield while an agent is working, and do not block.
    """

    def __init__(self, client: GatewayClient, report: Report, flags: Collection[str]) -> None:
        self.name = f"fix-{short_hash(str(client.directory), report.subject, report.question, report.date)[:8]}"
        self.client = client
        self._flags = flags
        self._is_running = False
        self.exists = self.has_agent(self.name)
        self.autonomy = AutonomySettings(**gate_of(client.settings).given())
        if self.exists:
            self._apply_flags()

    @property
    def root(self) -> Assigned:
        return {"id": self.name, "path": self.name, "assignment": 0, "offset": None}

    def _apply_flags(self) -> None:
        client, settings = self.client, self.client.settings
        progress = self.progress(self.name)
        if "model" in self._flags and with_model(settings, client.hosts, client.caller.keys).model != progress["model"]:
            raise UsageError(
                f"the fixes of this analysis were started with {progress['model']}; leave out --model, "
                f"or discard them with `shoal rm {self.name}`"
            )
        if "permissions" in self._flags or "sandbox" in self._flags:
            change_permissions(client, self.name, settings.permission_level)
        if given := {field: getattr(settings, name) for name, field in _GATE_FIELDS.items() if name in self._flags}:
            changes = requests.AutonomyChanges(**given)
            client.call(
                routes.SEND,
                requests.SendRequest(request=new_id(), conduct=changes, caller=client.caller),
                agent=self.name,
            )
        stored = client.call(routes.AUTONOMY, agent=self.name)
        self.autonomy = AutonomySettings(gates=tuple(stored["gates"]), protected=tuple(stored["protected"]))
        note(f"picked up {self.name}; its finished work is not paid for again")

    def _run(self) -> None:
        """Create or resume the swarm, once. A command that only applies finished patches never needs this."""
        client = self.client
        if self._is_running:
            return
        if self.exists:
            limits = {name: getattr(client.settings, name) for name in get_args(LimitName) if name in self._flags}
            client.resume(self.name, limits)
        else:
            client.settings = with_model(client.settings, client.hosts, client.caller.keys)
            swarm = new_swarm(client, None, self.name, workspace={"mode": "none"})
            swarm.conduct = gate_of(client.settings)
            client.call(routes.CREATE_SWARM, swarm)
        self.exists = self._is_running = True

    def stop(self) -> None:
        if self.exists:
            self.client.call(routes.STOP, agent=self.name)

    # Reading

    def progress(self, agent: str) -> ProgressJson:
        return next(filter(is_progress, results.follow(self.client, agent)))

    def has_agent(self, agent: str) -> bool:
        try:
            self.client.call(routes.AUTONOMY, agent=agent)
        except UnknownAgent:
            return False
        return True

    def path_of(self, name: str, index: int) -> str:
        return f"{self.name}/{name}-{index}"

    def count_agents(self, name: str) -> int:
        """Return how many agents have been started under this name."""
        return next(index for index in itertools.count() if not self.has_agent(self.path_of(name, index)))

    def count_answers(self, result: ResultJson) -> int:
        """Count an agent's finished tasks up to this one. A stop ends an assignment too, but does not count."""
        streams = (results.watch(self.client, result["agent"], number) for number in range(1, result["assignment"]))
        earlier = (next(filter(is_progress, stream))["result"] for stream in streams)
        return 1 + sum(one is None or one["outcome"] == "done" for one in earlier)

    def patch_of(self, agent: str) -> Patch:
        worktree = self.client.call(routes.WORKTREE, agent=agent)
        return Patch(GatewayObjects(self.client), worktree["base"], worktree["tree"], self.client.directory)

    def result_of(self, agent: str) -> Generator[None, None, ResultJson]:
        """Wait for the agent's latest result. Raises AgentFailed, or Interrupted if the user has stopped it."""
        result = self.progress(agent)["result"]
        if result is None or result["outcome"] == "stopped":
            self._run()
            while (result := self.progress(agent)["result"]) is None:
                yield
        if result["outcome"] == "done":
            return result
        error = Interrupted if result["outcome"] == "stopped" else AgentFailed
        raise error(f"{agent} did not finish: {result['reason']}. `shoal resume {agent}` continues it")

    # Directing agents

    @functools.cached_property
    def _checkout(self) -> WorkspaceJson:
        return upload_directory(self.client, with_history=bool(self.client.settings.gateway))

    def start_in_worktree(self, name: str, index: int, prompt: str) -> None:
        """Start an agent in a copy of the checkout, with its uncommitted work."""
        self._start(name, index, prompt, lambda: self._checkout)

    def start_in_snapshot(self, name: str, prompt: str, tree: str) -> None:
        """Start an agent in a read-only copy of a stored tree."""
        self._start(name, 0, prompt, lambda: {"mode": "snapshot", "tree": tree})

    def _start(self, name: str, index: int, prompt: str, workspace: Callable[[], WorkspaceJson]) -> None:
        self._run()
        # As a trial, the end of this one agent is not reported to the hook as the end of the swarm.
        body = requests.StartMapRequest(
            prompt=prompt,
            items=[{"kind": "text", "inline": name}],
            workspace=workspace(),
            name=name,
            first=index,
            is_trial=True,
        )
        self.client.call(routes.START_MAP, body, agent=self.name)

    def reply(self, result: ResultJson, text: str) -> None:
        """Answer an agent's result with its next task. A second reply to the same result is ignored."""
        self._run()
        request = short_hash(result["agent"], result["assignment"])
        body = requests.SendRequest(request=request, text=text, caller=self.client.caller)
        self.client.call(routes.SEND, body, agent=result["agent"])

    def gate_result(self, agent: str) -> Generator[None, None, StepResult]:
        """Return the result of the gate on the agent's present files, and run the gate if its log has none.

        Giving one of the gate's flags also repeats a run that failed, as the cause may have been outside the patch.
        """
        logged = self._logged_gate_result(agent)
        if logged and (logged.passed or _GATE_FIELDS.keys().isdisjoint(self._flags)):
            return logged
        self._run()
        body = requests.CommandRequest(request=new_id(), caller=self.client.caller)
        position = self.client.call(routes.RUN_GATE, body, agent=agent)
        yield from self.result_of(agent)
        if logged := self._logged_gate_result(agent, position["offset"]):
            return logged
        raise Interrupted(f"the gate did not finish; see `shoal log {agent}`")

    def _logged_gate_result(self, agent: str, offset: int | None = None) -> StepResult | None:
        latest = None
        for event in self.client.stream(routes.LOG, lambda: routes.Query(agent=agent, offset=offset)):
            if event["kind"] in ("cell_started", "user_cell_started", "undo_started"):
                latest = None
            elif event["kind"] == "gated" and tuple(event["run"]["checks"]) == self.autonomy.checks:
                latest = StepResult("failure" not in event["run"], event["text"])
        return latest
