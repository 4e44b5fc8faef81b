"""Run an analysis for `shoal.analyze()`, which shows no progress and asks nothing."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from shoal.client import results
from shoal.client.analysis.options import AnalysisOptions
from shoal.client.analysis.run import Analysis
from shoal.client.calls import in_thread, open_gateway, report_waits, stopped_on_interrupt
from shoal.runtime.analysis.report import Report
from shoal.runtime.errors import UsageError
from shoal.runtime.protocol.responses import Assigned, is_progress

_RESUME_ADVICE = "The same call takes what was read from the cache"


def analyze(directory: Path, path: str | os.PathLike[str], arguments: dict[str, Any]) -> Report:
    """`arguments` holds both options and settings. Relative paths, such as `path`, start at `directory`."""
    options = AnalysisOptions.take_from(arguments)
    options = options.model_copy(
        update={name: directory / file.expanduser() for name, file in options if isinstance(file, Path)}
    )
    if not (subject := (directory / Path(path).expanduser()).resolve()).exists():
        raise UsageError(f"{subject} does not exist; check the path")
    keywords = AnalysisOptions.model_fields
    analysis = Analysis.open(
        subject, options, arguments, lambda files: open_gateway(directory, arguments, files, keywords)
    )
    gateway, reporter, reported = analysis.client, analysis.reporter, set[str]()

    def watch(root: Assigned) -> None:
        for item in results.watch(gateway, root["id"], root["assignment"], root["offset"]):
            reporter.follower.apply(item)
            if is_progress(item):
                report_waits(item, reported)

    # Uploading a directory runs an event loop, so it needs a thread in a notebook, which has a loop running.
    swarm = in_thread(analysis.swarm_request).result()
    gateway.connect()
    with stopped_on_interrupt(gateway, lambda: reporter.start(swarm), _RESUME_ADVICE) as root:
        reporter.wait(root, watch)
    report = reporter.report()
    reporter.files.write(report)
    reporter.record_outcome(report)
    return report
