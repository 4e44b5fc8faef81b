"""Choose the findings to fix and the folder to work in, and find their code in the checkout as it is now."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from shoal.runtime.analysis.dismissals import DISMISSALS_FILE
from shoal.runtime.analysis.identity import ID_DIGITS, with_ids
from shoal.runtime.analysis.quote_locations import CurrentCode, quoted_in
from shoal.runtime.analysis.report import Report, ReportedFinding
from shoal.runtime.base.text import one_line
from shoal.runtime.errors import UsageError
from shoal.runtime.repo.repository import Repo
from shoal.runtime.workspace.repository import top_folder

IDS_SHOWN = 10


class Stale(Exception):
    """A finding's code is no longer in the checkout. The message says why."""


def choose_findings(report: Report, prefixes: Sequence[str]) -> list[ReportedFinding]:
    """Return the findings whose ids start with these prefixes. Without any, return all findings above info."""
    findings = with_ids(report.findings)  # a report from an earlier release has no ids
    ids = [finding.id for finding in findings]
    if len(set(ids)) < len(ids) or not all(re.fullmatch(f"[0-9a-f]{{{ID_DIGITS}}}", id) for id in ids):
        raise UsageError(f"the report has been edited: each id must be unique, and have {ID_DIGITS} hexadecimal digits")
    if not prefixes:
        return [finding for finding in findings if finding.severity != "info"]
    chosen = {_only_id(ids, prefix, report) for prefix in prefixes}
    return [finding for finding in findings if finding.id in chosen]


def _only_id(ids: list[str], prefix: str, report: Report) -> str:
    matching = [id for id in ids if prefix and id.startswith(prefix.lower())]
    if len(matching) == 1:
        return matching[0]
    if matching:
        raise UsageError(f"{prefix!r} is the start of several ids ({_listed(matching)}); give more of the id")
    for finding in (*report.dismissed, *report.not_checked):
        if prefix and finding.dismissal and finding.id.startswith(prefix.lower()):
            raise UsageError(
                f"the finding {one_line(finding.id, 40)} is dismissed ({one_line(finding.dismissal)}); to fix it, "
                f"remove its entry from {DISMISSALS_FILE} and analyse the code again"
            )
    known = f"the ids are {_listed(ids)}" if ids else "it has no findings"
    raise UsageError(f"no finding of the report has the id {one_line(prefix, 40)!r}; {known}")


def _listed(ids: list[str]) -> str:
    return ", ".join(ids[:IDS_SHOWN]) + (", ..." if len(ids) > IDS_SHOWN else "")


def folder_of_saved_report(report: Report, current: Path) -> Path:
    """Return the analysed folder in this checkout. A saved report may come from another machine, or from anyone."""
    base = (top_folder(current) if report.repository else None) or current
    folder = Path(os.path.realpath(base / report.folder))
    if not (folder.is_relative_to(base) and folder.is_dir()):
        raise UsageError(
            f"the report is about the folder {one_line(report.folder)!r}, which is not in {base}; "
            "run this in a checkout of the repository that was analysed"
        )
    return folder


def working_folder(analysed: Path, current: Path) -> Path:
    """Return the current directory if it is above the analysed folder in one repository, and else that folder.

    After `shoal analyze src`, the tests and the gate's other files are usually outside `src`.
    """
    top = top_folder(analysed)
    return current if top and current.is_relative_to(top) and analysed.is_relative_to(current) else analysed


def locate(finding: ReportedFinding, repo: Repo) -> ReportedFinding:
    """Return the finding with the path and lines that its quote has now. Raises Stale."""
    if finding.quotes_removed_lines:  # the fault is that these lines are gone
        return finding
    paths, quoted = {file.path for file in repo.files}, quoted_in(finding)[0]
    if location := CurrentCode(paths, repo.text, paths.__contains__).locate([quoted], paths).get(quoted):
        return finding.model_copy(update={"path": location.path, "lines": location.lines})
    what = "has changed since the analysis" if finding.path in paths else "is gone"
    raise Stale(f"{finding.path} {what}, and the quoted code was not found")


def with_prefix(finding: ReportedFinding, prefix: str) -> ReportedFinding:
    """Return the finding with `prefix`, such as "src/", before each of its paths."""
    related = [place.model_copy(update={"path": prefix + place.path}) for place in finding.related]
    return finding.model_copy(update={"path": prefix + finding.path, "related": related})
