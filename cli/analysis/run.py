"""Run an analysis for the command line: show its progress, print its report, and choose the exit code."""

from __future__ import annotations

from collections.abc import Callable

import click

from shoal.cli.analysis.gate import conclude_gate
from shoal.cli.analysis.progress import StudyProgress
from shoal.cli.progress import summary
from shoal.cli.terminal import print_error, print_result, say_json
from shoal.cli.waiting import start_and_wait, watch
from shoal.client.analysis.report_files import ReportFiles
from shoal.client.analysis.reporter import AnalysisReporter
from shoal.client.analysis.run import Analysis
from shoal.client.output import note
from shoal.runtime.analysis.events import Estimate, StudyLog
from shoal.runtime.analysis.markdown import format_estimate, markdown
from shoal.runtime.analysis.report import Report
from shoal.runtime.protocol.json_types import ProgressJson
from shoal.runtime.protocol.responses import Assigned, WatchItem


def analyze(analysis: Analysis, as_json: bool) -> int:
    """Run the analysis, print its report, and return the exit code. After Ctrl+C, it prints a partial report."""
    reporter, swarm = analysis.reporter, analysis.swarm_request()
    return start_and_finish(
        reporter, lambda: reporter.start(swarm), lambda report: output_report(report, reporter.files, as_json)
    )


def start_and_finish(
    reporter: AnalysisReporter,
    start: Callable[[], Assigned],
    output: Callable[[Report], None],
    json_events: bool = False,
) -> int:
    """Start or resume the root, and then `finish`. Ctrl+C stops the swarm, and outputs a partial report."""
    try:
        return start_and_wait(
            reporter.client, start, False, False, lambda _, root, __: finish(reporter, root, output, json_events)
        )
    except click.Abort:  # the swarm has been stopped first, because printing may block or fail
        if reporter.follower.progress:
            output(reporter.report("it was interrupted"))
        raise


def finish(reporter: AnalysisReporter, root: Assigned, output: Callable[[Report], None], json_events: bool) -> int:
    """Show the root's progress until it ends, pass its report to `output`, and return the exit code."""
    follower, study_progress = reporter.follower, StudyProgress()

    def observe(item: WatchItem) -> None:
        if follower.progress and follower.progress["questions"]:
            study_progress.restart_pace()
        if event := follower.apply(item):
            study_progress.apply(event)
        if isinstance(event, Estimate) and event.tokens:
            note(format_estimate(event))

    def summarise(progress: ProgressJson) -> str:
        return summary(progress, study_progress.describe(follower.study))

    reporter.wait(root, lambda assigned: watch(reporter.client, assigned, json_events, observe, summarise))
    report = reporter.report()
    output(report)
    reporter.record_outcome(report)
    assert follower.progress is not None
    return conclude_gate(report, reporter.options.review, _conclude(report, follower.study, follower.progress))


def output_report(report: Report, files: ReportFiles, as_json: bool) -> None:
    """Print the report and write its files. If one of those fails, the other still happens."""
    try:
        if as_json:
            say_json(report.model_dump(mode="json"))
        else:
            print_result(markdown(report).encode(), is_text=True)
    finally:
        files.write(report, note)


def _conclude(report: Report, study: StudyLog, progress: ProgressJson) -> int:
    """Say why the report is not complete, if it is not, and return the exit code."""
    if report.status == "estimate":
        note("run it again without --estimate to go on; whatever was read is in the cache")
    if report.status != "partial":
        return 0
    if study.ended and study.ended.how == "not approved":
        print_error(f"{report.reason}; run it again with --yes, or a higher --ask-above. What was read is in the cache")
        return 3
    cache_note = ". What was read is in the cache" if report.spent.shards else ""
    print_error(f"the report is partial, as {report.reason}{cache_note}")
    result = progress["result"]
    return 3 if progress["paused"] or (result and result["at_limit"]) else 1
