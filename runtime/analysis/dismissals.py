"""Read the file in which a team dismisses findings, and apply it to a report. This module does no I/O."""

from __future__ import annotations

import posixpath
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass

import tomlkit

from shoal.runtime.analysis.identity import ID_DIGITS, fingerprint, id_of_copy
from shoal.runtime.analysis.quote_locations import CurrentCode
from shoal.runtime.analysis.report import Report, ReportedFinding
from shoal.runtime.base.text import clean, one_line
from shoal.runtime.errors import UsageError

DISMISSALS_FILE = ".shoal/dismissals.toml"
MAX_REASON_CHARACTERS = 1000
_TABLE = "dismissal"
_KEYS = ("id", "reason", "path", "title")


@dataclass(frozen=True)
class Dismissal:
    id: str
    reason: str
    path: str = ""
    """The finding's file, relative to the analysed folder. It tells the finding from a copy in another file."""


def parse_dismissals(text: str, name: str = DISMISSALS_FILE, folder: str = "") -> list[Dismissal]:
    """Read the text of a dismissals file. Raises UsageError, which uses `name` for the file.

    `folder` is the analysed folder, relative to the one that holds `.shoal`, as the file's paths are.
    """
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{name} is not valid TOML: {error}") from None
    entries = document.pop(_TABLE, [])
    if document or not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        found = f", but it has {one_line(min(document))!r}" if document else ""
        raise UsageError(f"each entry in {name} must begin with the line [[{_TABLE}]]{found}")
    return [_parse_entry(entry, f"dismissal {number} in {name}", folder) for number, entry in enumerate(entries, 1)]


def _parse_entry(entry: dict[str, object], where: str, folder: str) -> Dismissal:
    for key, value in entry.items():
        if key not in _KEYS:
            raise UsageError(f"{where} has the unknown key {one_line(key)!r}; the keys are {', '.join(_KEYS)}")
        if not isinstance(value, str):
            raise UsageError(f"the {key} of {where} must be text in quotation marks")
    id_, reason, path = (str(entry.get(key, "")).strip() for key in ("id", "reason", "path"))
    if not re.fullmatch(f"[0-9a-f]{{{ID_DIGITS}}}", id_.lower()):
        given = f", not {one_line(id_, 40)!r}" if id_ else ""
        raise UsageError(f"{where} needs the finding's id, which has {ID_DIGITS} hexadecimal digits{given}")
    if not reason:
        raise UsageError(f"{where} has no reason; say why {id_} is dismissed")
    path = path and posixpath.relpath(posixpath.join("/", path.replace("\\", "/")), f"/{folder}")
    return Dismissal(id_.lower(), one_line(clean(reason), MAX_REASON_CHARACTERS), path)


def entry_for(finding: ReportedFinding, folder: str = "") -> str:
    """Return the text that dismisses a finding once its reason is filled in."""
    entry = {"id": finding.id, "path": posixpath.join(folder, finding.path), "title": finding.title, "reason": ""}
    return tomlkit.dumps({_TABLE: [entry]})


def apply_dismissals(
    report: Report, dismissals: Sequence[Dismissal], code: CurrentCode, is_full_review: bool = False
) -> Report:
    """Move each dismissed finding from `findings` to `dismissed`. One entry dismisses at most one finding.

    If the report is a complete review of the whole project, it warns of the entries that match no finding.
    """
    current = report.all_findings()
    known = {finding.id: finding for finding in (*report.not_checked, *current)}
    fingerprints = [(fingerprint(finding), finding) for finding in current]
    reasons, warnings, unmatched = {}, [], []
    for dismissal in dismissals:
        named = known.get(dismissal.id)
        if named and not _may_be_copy(named, dismissal, code):
            reasons[named.id] = dismissal.reason
            continue
        # An id changes when a copy of its code in another file is first reported, or is no longer reported.
        alike = [one for value, one in fingerprints if dismissal.id in (value, id_of_copy(value, dismissal.path))]
        in_its_file = [finding for finding in alike if not _may_be_copy(finding, dismissal, code)]
        if dismissal.path and len({finding.path for finding in in_its_file}) == 1:
            reasons[in_its_file[0].id] = dismissal.reason
        elif alike and not dismissal.path:
            warnings.append(f"the dismissal of {dismissal.id} needs a path, as that code is in more than one file")
        else:
            unmatched.append(dismissal.id)
    if unmatched and is_full_review:
        ids = one_line(", ".join(dict.fromkeys(unmatched)), 300)
        warnings.append(f"these ids in {DISMISSALS_FILE} match no finding, so they may be mistyped or outdated: {ids}")

    def marked(findings: list[ReportedFinding]) -> list[ReportedFinding]:
        return [finding.model_copy(update={"dismissal": reasons.get(finding.id)}) for finding in findings]

    report = report.with_findings(marked(current))
    return report.model_copy(
        update={
            "findings": [finding for finding in report.findings if not finding.dismissal],
            "dismissed": [finding for finding in report.findings if finding.dismissal],
            "not_checked": marked(report.not_checked),
            "warnings": report.warnings + warnings,
        }
    )


def _may_be_copy(finding: ReportedFinding, dismissal: Dismissal, code: CurrentCode) -> bool:
    """Return whether the finding may be a copy, in another file, of the code that was dismissed."""
    if finding.id == dismissal.id and finding.state in ("persisting", "not checked"):
        return False  # The comparison with the baseline has followed the code.
    if dismissal.path:
        return finding.path != dismissal.path and (dismissal.path.startswith("../") or code.exists(dismissal.path))
    is_new = finding.on_changed_line and finding.id == fingerprint(finding)
    return is_new and any(path != finding.path for path in code.files_with([finding.quote])[finding.quote])
