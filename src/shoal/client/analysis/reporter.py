"""Wait for the root of an analysis and make its report, in the command that started it or in a later one."""

from __future__ import annotations

from collections.abc import Callable

from shoal.client.analysis.report_files import ReportFiles
from shoal.client.analysis.saved_options import SavedOptions, delete_options, save_options
from shoal.client.analysis.saved_reports import save_report, saved_version
from shoal.client.analysis.study_follower import StudyFollower
from shoal.client.output import note
from shoal.client.transport import GatewayClient
from shoal.runtime.analysis.events import StudyBegun
from shoal.runtime.analysis.report import Report
from shoal.runtime.protocol import routes
from shoal.runtime.protocol.requests import CreateSwarmRequest, SendRequest
from shoal.runtime.protocol.responses import Assigned

REMINDER = (
    "This is an automatic reminder, not a new question. Your answer does not count until you finish your study. "
    "Run `study = await analysis.start()` only if you have no study yet, and record any findings that it lacks. "
    'Then give your whole answer in a cell, with `await study.finish(r"""...""")`, and not as text or with rlm.finish.'
)


class AnalysisReporter:
    """The caller calls `wait` and `report`, gives the report to the user, and then calls `record_outcome`."""

    def __init__(self, client: GatewayClient, options: SavedOptions, files: ReportFiles) -> None:
        self.client = client
        self.options = options
        self.files = files
        request = options.review.request
        begun = StudyBegun(question=request.question, subject=request.subject, provenance=request.provenance)
        self.follower = StudyFollower(client, begun)

    def start(self, swarm: CreateSwarmRequest) -> Assigned:
        """Create the swarm. The options are saved first, so that it never runs without them."""
        save_options(self.client.home, swarm.id, self.options)
        return self.client.call(routes.CREATE_SWARM, swarm)

    def wait(self, root: Assigned, watch: Callable[[Assigned], object]) -> None:
        """Wait for the root, and remind it once if it answers without finishing its study and has steps left.

        `watch` waits for one assignment, and passes each item that it sees to `follower.apply`.
        """
        client, follower, options = self.client, self.follower, self.options
        watch({**root, "offset": follower.offset})
        may_remind = options.finished_in is None and follower.steps < options.max_steps
        if may_remind and self._has_answered and not follower.study.ended:
            reminder = SendRequest(request=options.reminder_request, text=REMINDER, caller=client.caller)
            watch({**client.call(routes.SEND, reminder, agent=root["id"]), "offset": follower.offset})

    def report(self, cut_short: str | None = None) -> Report:
        """Return the report that the user gets. `cut_short` says why the caller stopped following, if it did."""
        follower, review, home = self.follower, self.options.review, self.client.home
        assert follower.progress is not None
        root = follower.progress["agent"]
        report = review.apply(follower.report(cut_short), follower.study, follower.other_studies)
        for warning in report.warnings:
            note(warning)
        report = report.model_copy(update={"warnings": self.options.warnings + report.warnings})
        if self.options.finished_in is not None:  # The code may have changed since the final report was made.
            return saved_version(home, root, report)
        if review.changes_findings or report.gate:
            save_report(home, root, report)
        return report

    def record_outcome(self, report: Report) -> None:
        """If the report is final, record that, so that a later command does not take a follow-up for this analysis."""
        progress = self.follower.progress
        assert progress is not None
        if report.gate is None and report.status == "complete":
            delete_options(self.client.home, progress["agent"])
        elif self._has_answered and not (report.gate and report.gate.outcome == "incomplete"):
            finished = self.options.model_copy(update={"finished_in": progress["assignment"]})
            save_options(self.client.home, progress["agent"], finished)

    @property
    def _has_answered(self) -> bool:
        result = self.follower.progress["result"] if self.follower.progress else None
        return result is not None and result["outcome"] == "done"
