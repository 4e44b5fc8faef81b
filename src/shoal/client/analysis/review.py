"""Apply the baseline, the dismissals and the gate to a report. No agent is given any of them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from shoal.client.analysis.options import AnalysisOptions
from shoal.runtime.analysis import baseline
from shoal.runtime.analysis.coverage import unread_files
from shoal.runtime.analysis.dismissals import DISMISSALS_FILE, Dismissal, apply_dismissals, parse_dismissals
from shoal.runtime.analysis.events import StudyLog
from shoal.runtime.analysis.findings import Severity
from shoal.runtime.analysis.gate import decide_gate, with_abandoned_findings
from shoal.runtime.analysis.quote_locations import CurrentCode
from shoal.runtime.analysis.report import Report
from shoal.runtime.analysis.request import Request
from shoal.runtime.base.frozen import Frozen
from shoal.runtime.base.text import decode
from shoal.runtime.config.project_files import WORKING_TREE, ProjectFiles
from shoal.runtime.errors import ShoalError, UsageError
from shoal.runtime.repo.changes import starting_commit
from shoal.runtime.repo.filters import repository_top
from shoal.runtime.repo.folder import escape_path, unescape_path
from shoal.runtime.repo.repository import Repo
from shoal.runtime.workspace.git import git

MAX_BASELINE_MEGABYTES = 256
MAX_DISMISSALS_MEGABYTES = 4


class ReportReview(Frozen):
    """The baseline, the dismissals and the gate as they were when the analysis began."""

    root: Path
    request: Request
    fail_on: Severity | None
    is_narrowed: bool
    """Whether the user asked about only a change or a part of the project."""
    dismissals_file: Path
    folder: str
    """The analysed folder, relative to the one that the paths in the dismissals file start from."""
    dismissals: list[Dismissal]
    baseline_report: Report | None
    digests: dict[str, str]
    """The digest of each file, if there is a baseline. They show which files were edited during the run."""
    warnings: list[str]

    @classmethod
    def read(cls, root: Path, options: AnalysisOptions, request: Request, project: ProjectFiles) -> Self:
        """Read and check the baseline and the dismissals, so call this before anything is spent.

        `project` says which revision the dismissals are read from.
        """
        holder = _folder_with_dismissals(root, project)
        dismissals_file = holder / DISMISSALS_FILE
        folder = escape_path(root.relative_to(holder).as_posix()) if root != holder else ""
        dismissals, earlier, digests, warnings = [], None, {}, []
        if os.path.lexists(source := project.source(dismissals_file)):
            name = escape_path(str(dismissals_file)) + ("" if project is WORKING_TREE else " at the base revision")
            dismissals = parse_dismissals(_read(source, name, MAX_DISMISSALS_MEGABYTES), name, folder)
        if options.baseline:
            name = f"the baseline {escape_path(str(options.baseline))}"
            text = _committed_baseline(root, options.baseline, options.since, name) if options.since else None
            earlier = read_report(options.baseline, name) if text is None else baseline.parse_baseline(text, name)
            repo = Repo(root, include=request.include, filters=request.filters())
            digests = {file.path: file.digest for file in repo.files}
            paths = digests.keys() | repo.set_aside.keys()
            baseline.check_same_code(earlier, request.subject, request.provenance, paths)
            warnings = baseline.warnings_about(earlier, request.question, request.provenance.repository)
        return cls(
            root=root,
            request=request,
            fail_on=options.fail_on,
            is_narrowed=any((request.since, folder, request.only, options.exclude, request.ignore_files)),
            dismissals_file=dismissals_file,
            folder=folder,
            dismissals=dismissals,
            baseline_report=earlier,
            digests=digests,
            warnings=warnings,
        )

    @property
    def changes_findings(self) -> bool:
        return bool(self.baseline_report or self.dismissals)

    def apply(self, report: Report, study: StudyLog, abandoned: Sequence[StudyLog]) -> Report:
        """Return the report of `study` as the user gets it. `abandoned` are the root's other studies in this run."""
        report = with_abandoned_findings(report, abandoned)
        if self.changes_findings:
            code = self._current_code()
            if self.baseline_report:
                report = baseline.compare(report, self.baseline_report, code)
            has_read_all = report.status == "complete" and not unread_files(study.begun, report.coverage)
            report = apply_dismissals(report, self.dismissals, code, has_read_all and not self.is_narrowed)
        if self.fail_on:
            report = report.model_copy(update={"gate": decide_gate(report, study.begun, self.fail_on)})
        return report

    def _current_code(self) -> CurrentCode:
        repo = Repo(self.root, include=self.request.include, filters=self.request.filters())

        def text_of(path: str) -> str:
            try:
                return repo.text(path)
            except ShoalError:  # It changed a moment ago, which must not cost the user the report.
                code.edited.add(path)
                return ""

        def exists(path: str) -> bool:
            return os.path.lexists(repo.root / unescape_path(path))

        edited = {file.path for file in repo.files if self.digests.get(file.path) != file.digest}
        code = CurrentCode((file.path for file in repo.files), text_of, exists, edited)
        return code


def read_report(file: Path, name: str) -> Report:
    """Read a file that `shoal analyze --json` wrote. Raises UsageError, which uses `name` for the file."""
    return baseline.parse_baseline(_read(file, name, MAX_BASELINE_MEGABYTES), name)


def _folder_with_dismissals(root: Path, project: ProjectFiles) -> Path:
    """Return the nearest folder from `root` upwards in its repository that has the file, or else the top folder."""
    top = repository_top(root)
    folders = (folder for folder in (root, *root.parents) if folder.is_relative_to(top))
    return next((folder for folder in folders if os.path.lexists(project.source(folder / DISMISSALS_FILE))), top)


def _committed_baseline(root: Path, file: Path, since: str, name: str) -> str | None:
    """Return the base revision's version of a baseline that git tracks, so that a change cannot excuse itself."""
    top, file = repository_top(root), Path(os.path.realpath(file))
    if not file.is_relative_to(top):
        return None
    path = file.relative_to(top).as_posix()
    if not git(top, "--literal-pathspecs", "ls-files", "--", path, as_user=True)[1]:
        return None
    failed, data = git(
        top, "cat-file", "blob", f"{starting_commit(top, since)}:{path}", as_user=True, expected=range(256)
    )
    if failed:
        raise UsageError(f"{name} was added after {since}, and a change cannot bring its own; merge it first")
    return decode(data) or ""


def _read(file: Path, name: str, megabytes: int) -> str:
    try:
        with file.open("rb") as stream:
            data = stream.read((megabytes << 20) + 1)
    except OSError as error:
        raise UsageError(f"cannot read {name} ({error.strerror})") from None
    if len(data) > megabytes << 20:
        raise UsageError(f"{name} is over {megabytes} MB")
    if (text := decode(data)) is None:
        raise UsageError(f"{name} is not text; save it as UTF-8")
    return text
