"""Finish an analysis in `shoal resume` or `shoal wait`, with the options that its own command saved."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from shoal.cli.analysis import run
from shoal.cli.waiting import say_result_json
from shoal.client.analysis.report_files import ReportFiles
from shoal.client.analysis.reporter import AnalysisReporter
from shoal.client.analysis.saved_options import load_options
from shoal.client.output import note
from shoal.client.transport import GatewayClient
from shoal.runtime.analysis.markdown import markdown
from shoal.runtime.analysis.report import Report
from shoal.runtime.protocol.json_types import ProgressJson
from shoal.runtime.protocol.responses import Assigned


@dataclass(frozen=True)
class ResumedAnalysis:
    """An analysis that another command started. With `as_json`, it prints lines of JSON as for any other agent."""

    reporter: AnalysisReporter
    root: Assigned
    as_json: bool

    @classmethod
    def load(cls, client: GatewayClient, progress: ProgressJson, as_json: bool, max_steps: float | None) -> Self | None:
        """Return None if the agent has no saved options, or has gone on to a follow-up question."""
        options = load_options(client.home, progress["agent"])
        if options is None or (options.finished_in is not None and progress["assignment"] > options.finished_in):
            return None
        if max_steps is not None:
            options = options.model_copy(update={"max_steps": int(max_steps)})
        # After the final report has been written, the files may hold that of a newer run.
        files = ReportFiles(options.html, options.sarif) if options.finished_in is None else ReportFiles(None, None)
        reporter = AnalysisReporter(client, options, files)
        reporter.follower.read_log(progress["agent"])
        root = Assigned(id=progress["agent"], path=progress["path"], assignment=progress["assignment"], offset=None)
        return cls(reporter, root, as_json)

    def wait(self) -> int:
        return run.finish(self.reporter, self.root, self._output, self.as_json)

    def resume(self, start: Callable[[], Assigned]) -> int:
        return run.start_and_finish(self.reporter, start, self._output, self.as_json)

    def _output(self, report: Report) -> None:
        if not self.as_json:
            run.output_report(report, self.reporter.files, as_json=False)
            return
        progress = self.reporter.follower.progress
        assert progress is not None
        result = progress["result"]
        if progress["paused"] or not result:
            outcome, reason = "paused" if progress["paused"] else "stopped", progress["paused"] or report.reason
        else:
            outcome, reason = result["outcome"], result["reason"]
        protected = result["protected"] if result else ()
        try:
            say_result_json(
                progress, outcome, reason, markdown(report), protected, report=report.model_dump(mode="json")
            )
        finally:
            self.reporter.files.write(report, note)
