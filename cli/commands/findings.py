"""The `shoal findings` command, which gives the report of an existing analysis in any format."""

from __future__ import annotations

from pathlib import Path

import click

from shoal.cli.client import open_client
from shoal.cli.options import json_option


@click.command()
@click.argument("name")
@click.option("--html", type=Path, metavar="FILE", help="Also write the report to this HTML file.")
@click.option("--sarif", type=Path, metavar="FILE", help="Also write the findings to this SARIF file.")
@json_option
def findings(name: str, html: Path | None, sarif: Path | None, as_json: bool) -> None:
    """Print the report of an existing analysis, with no model call.

    The report is that of the latest question that NAME was asked. If the analysis is still running, it is partial.
    Work that no command waited for, as after `shoal resume --detach`, has no baseline, dismissals or gate until
    `shoal wait` applies them.
    """
    from shoal.cli.analysis.run import output_report
    from shoal.client.analysis.report_files import ReportFiles
    from shoal.client.analysis.study_follower import load_report

    files = ReportFiles(html, sarif)
    output_report(load_report(open_client(), name), files, as_json)
