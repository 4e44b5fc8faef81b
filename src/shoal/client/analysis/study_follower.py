"""Fold the events that an analysis's root publishes, and build the report from them."""

from __future__ import annotations

import time

from pydantic import ValidationError

from shoal.client import results
from shoal.client.analysis.saved_reports import saved_version
from shoal.client.transport import GatewayClient
from shoal.runtime.analysis.events import PUBLISHED_AS, PublishedEvent, StudyBegun, StudyEvent, StudyLog
from shoal.runtime.analysis.report import Report
from shoal.runtime.analysis.report_building import build_report
from shoal.runtime.errors import UsageError
from shoal.runtime.protocol import routes
from shoal.runtime.protocol.json_types import ProgressJson
from shoal.runtime.protocol.responses import WatchItem, is_progress

CATCH_UP_SECONDS = 0.5
MAX_CATCH_UPS = 20


class StudyFollower:
    """Folds the study events that an analysis's root publishes, as they arrive."""

    def __init__(self, client: GatewayClient, begun: StudyBegun) -> None:
        self.study = StudyLog(begun)
        """The study that the latest event belonged to."""
        self.progress: ProgressJson | None = None
        self.steps = 0
        """How many steps the root has taken."""
        self._first_answer = ""
        """The root's first result, which a reminder to finish must not lose."""
        self._client = client
        self.offset = 0
        """The offset of the next event in the root's log."""
        self._studies: dict[str, StudyLog] = {}

    @property
    def has_study(self) -> bool:
        return bool(self._studies)

    @property
    def other_studies(self) -> list[StudyLog]:
        return [study for study in self._studies.values() if study is not self.study]

    def apply(self, item: WatchItem) -> StudyEvent | None:
        """Fold one item from `results.watch`, and return the study event that it held, if any."""
        if is_progress(item):
            self.progress = item
            if not (self._first_answer or self.study.ended) and item["result"] and (value := item["result"]["value"]):
                self._first_answer = results.fetch(self._client, value).decode(errors="replace")
            return None
        self.offset = item["offset"] + 1
        self.steps += item["kind"] == "replied"
        if item["kind"] != "published" or item["name"] != PUBLISHED_AS:
            return None
        try:
            published = PublishedEvent.model_validate_json(results.fetch(self._client, item["value"]))
        except ValidationError:  # the model's own code may publish anything under this name
            return None
        self.study = self._studies.setdefault(published.study, StudyLog(self.study.begun))
        self.study.apply(published.entry)
        return published.entry

    def report(self, cut_short: str | None = None) -> Report:
        """Build the report as of the latest progress. `cut_short` says why the caller stopped following, if it did."""
        progress = self.progress
        assert progress is not None
        if progress["paused"] and not cut_short:
            self._catch_up(progress["agent"])
        reason = cut_short or _why_unfinished(progress)
        report = build_report(self.study, dict(progress["usage"]), reason, self._first_answer)
        return report.model_copy(update={"swarm": progress["path"]})

    def read_log(self, root: str) -> None:
        """Fold the events in the root's log that have not been seen yet."""
        for event in self._client.stream(routes.LOG, lambda: routes.Query(agent=root, offset=self.offset)):
            self.apply(event)

    def _catch_up(self, root: str) -> None:
        """Read the root's log until it stops growing.

        A swarm already counts as paused while its root's cell is still checking the last replies.
        """
        for _ in range(MAX_CATCH_UPS):
            time.sleep(CATCH_UP_SECONDS)
            offset_before = self.offset
            self.read_log(root)
            if self.offset == offset_before:
                return


def _why_unfinished(progress: ProgressJson) -> str:
    """Return the reason to report if the root turns out not to have finished its study."""
    if progress["paused"]:
        return f"the swarm is paused: {progress['paused']}"
    result = progress["result"]
    if result is None:
        return "the root has no result" if progress["settled"] else "it is still running"
    if result["outcome"] == "done":
        return "the root gave its answer without finishing its study"
    verb = "was stopped" if result["outcome"] == "stopped" else "failed"
    return f"the root {verb}: {result['reason']}"


def load_report(client: GatewayClient, name: str) -> Report:
    """Return the report of the latest study of the analysis with this name or id, without waiting for it to end."""
    follower = StudyFollower(client, StudyBegun(question=""))
    for item in results.watch(client, name, offset=0):
        follower.apply(item)
        if is_progress(item):  # it comes after every event that is in the log so far
            break
    if not follower.has_study:
        raise UsageError(f"{name} has not begun an analysis; name a swarm that `shoal analyze` started")
    assert follower.progress is not None
    return saved_version(client.home, follower.progress["agent"], follower.report())
