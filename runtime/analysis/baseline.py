"""Compare a report with an earlier one, and give each finding its state. This module does no I/O."""

from __future__ import annotations

import difflib
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection

from pydantic import ValidationError

from shoal.runtime.analysis.anchors import LineRange
from shoal.runtime.analysis.coverage import EMPTY, Coverage, covers
from shoal.runtime.analysis.identity import anchor_of, with_ids, without_whitespace
from shoal.runtime.analysis.provenance import Provenance
from shoal.runtime.analysis.quote_locations import CurrentCode, Location, Quoted, quoted_in, shared_neighbours
from shoal.runtime.analysis.report import Report, ReportedFinding
from shoal.runtime.base.text import one_line, pluralize
from shoal.runtime.errors import UsageError
from shoal.runtime.repo.patterns import folders_of

MIN_SHARED_WORDS = 0.3
"""Findings of different categories on the same code are the same if they share this fraction of their longer words."""
MIN_QUOTE_SIMILARITY = 0.6
"""An edited quote is recognised if at least this fraction of its words and symbols is unchanged."""
MIN_SHARED_FILES = 0.5


def parse_baseline(text: str, name: str) -> Report:
    """Read the output of `shoal analyze --json` from any release. Raises UsageError, which uses `name` for the file."""
    if not text.strip():
        raise UsageError(f"{name} is empty; if the output is redirected to the same file, choose another")
    try:
        return Report.model_validate_json(text)
    except ValidationError as error:
        problem = error.errors()[0]
        why = "".join(f"{part}: " for part in problem["loc"][:3]) + problem["msg"]
        if problem["type"] == "missing":
            why = f"it has no field {'.'.join(map(str, problem['loc']))}"
        raise UsageError(f"{name} is not a report from `shoal analyze --json` ({one_line(why)})") from None


def check_same_code(baseline: Report, subject: str, provenance: Provenance, paths: Collection[str]) -> None:
    """Raise UsageError if the baseline is about another repository, or another folder of this one.

    A fork or a second clone has another name, so a baseline is also accepted if most of its files are here.
    """
    is_same_name = baseline.repository == provenance.repository
    if is_same_name and baseline.folder != provenance.folder:
        raise UsageError(
            f"the baseline is for the folder {one_line(baseline.folder or '.')} of this repository, and this run is "
            f"for {provenance.folder or '.'}; analyse the same folder, or make a new baseline"
        )
    is_same_remote = is_same_name and "/" in baseline.repository
    is_same_checkout = baseline.subject == subject and (is_same_name or not baseline.repository)
    earlier = _listed_paths(baseline.coverage)
    shared = sum(path in paths for path in earlier)
    if not (is_same_remote or is_same_checkout) and shared <= MIN_SHARED_FILES * len(earlier):
        raise UsageError(
            f"the baseline is for {one_line(baseline.repository or baseline.subject)}, and only {shared:,} of its "
            f"{pluralize(len(earlier), 'path')} exist here; make a baseline for this code with --json"
        )


def warnings_about(baseline: Report, question: str, repository: str) -> list[str]:
    """Say what makes a baseline less useful, although it can be used."""
    warnings = []
    if baseline.repository not in ("", repository):
        warnings.append(f"the baseline is for {one_line(baseline.repository)}, and this repository is {repository}")
    if not _answers(baseline, question):
        asked = one_line(baseline.question)
        warnings.append(f"the baseline answers another question, so none of its findings can count as fixed: {asked}")
    if baseline.status != "complete":
        warnings.append("the baseline is not a complete report, so findings that it did not reach count as new")
    return warnings


def compare(report: Report, baseline: Report, code: CurrentCode) -> Report:
    """Return the report with a state for each finding, and with the baseline's findings that it does not repeat."""
    reported = [*baseline.findings, *baseline.dismissed, *baseline.not_checked]
    earlier = reported + [entry.finding for entry in (*baseline.checks.dismissed, *baseline.checks.duplicates)]
    comparison = _Comparison(report, baseline, code, earlier)
    current = report.all_findings()
    matches = comparison.match(earlier, current)
    earlier_ids = {finding.id for finding in earlier}
    updated = []
    for index, finding in enumerate(current):
        update: dict[str, object] = {"state": "new", "id": "" if finding.id in earlier_ids else finding.id}
        if index in matches:
            old = earlier[matches[index]]
            update |= {"state": "persisting", "baseline_severity": old.gate_severity, "id": old.id or update["id"]}
        updated.append(finding.model_copy(update=update))

    refuted_ids = {entry.finding.id for entry in report.checks.refuted}
    refuted = {old for index, old in matches.items() if current[index].id in refuted_ids}
    repeated = set(matches.values()) - refuted
    missing = [comparison.judge(old, index in refuted) for index, old in enumerate(reported) if index not in repeated]
    identified = with_ids(updated + missing, earlier_ids)
    missing = identified[len(updated) :]
    return report.with_findings(identified[: len(updated)]).model_copy(
        update={
            "fixed": [finding for finding in missing if finding.state == "fixed"],
            "not_checked": [finding for finding in missing if finding.state == "not checked"],
            "baseline": Provenance(**{name: getattr(baseline, name) for name in Provenance.model_fields}),
        }
    )


def _answers(report: Report, question: str) -> bool:
    return report.question.casefold().split() == question.casefold().split()


def _listed_paths(coverage: Coverage) -> set[str]:
    return {*coverage.read, *coverage.partly_read, *coverage.searched, *coverage.skipped, *coverage.failed}


class _Comparison:
    """Decides, from where the earlier findings' code is now and what was read, what became of each."""

    def __init__(self, report: Report, baseline: Report, code: CurrentCode, earlier: list[ReportedFinding]) -> None:
        self._code = code
        self._coverage = report.coverage
        self._read = set(report.coverage.read)
        self._is_complete = report.status == "complete"
        self._is_same_question = _answers(baseline, report.question)
        self._new_paths = (code.paths | _listed_paths(report.coverage)) - _listed_paths(baseline.coverage)
        unread = self._new_paths - (self._read - code.edited)
        skipped = report.coverage.skipped
        self._unread_new_paths = sorted(path for path in unread if code.exists(path) and skipped.get(path) != EMPTY)
        quoted = dict.fromkeys(place for finding in earlier for place in quoted_in(finding))
        self._located = code.locate(quoted, self._new_paths)

    def match(self, earlier: list[ReportedFinding], current: list[ReportedFinding]) -> dict[int, int]:
        """Pair current findings with earlier ones by index, best pairs first, and use each at most once."""
        in_file = defaultdict(list)
        for index, finding in enumerate(current):
            in_file[finding.path].append(index)
        in_new_files = [index for index, finding in enumerate(current) if finding.path in self._new_paths]
        pairs = []
        for old_index, old in enumerate(earlier):
            location = self._located.get(quoted_in(old)[0])
            path = location.path if location else old.path
            for index in in_file[path] + ([] if path in self._code.paths else in_new_files):
                new = current[index]
                if (closeness := _closeness(old, location, new)) and (agreement := _agreement(old, new)):
                    pairs.append((-agreement - closeness, old_index, index))
        matches: dict[int, int] = {}
        used = set()
        for _, old_index, index in sorted(pairs):
            if index not in matches and old_index not in used:
                matches[index] = old_index
                used.add(old_index)
        return matches

    def judge(self, old: ReportedFinding, is_refuted: bool) -> ReportedFinding:
        """Return an earlier finding that this run does not report, as fixed or not checked, at its present place."""
        places = quoted_in(old)
        if old.quotes_removed_lines:
            changed = places[:1] if places[0] in self._located else []  # The removed lines are back.
        else:
            changed = [place for place in places if self._has_changed(place)]
        unread = next(filter(None, map(self._why_unread, [places[0], *changed])), None)
        state = "not checked"
        if not self._is_same_question:
            reason = "the baseline answers another question"
        elif unread:
            reason = unread
        elif changed and not self._is_complete and (places[0] in self._located) != old.quotes_removed_lines:
            reason = "the run is not complete, so it may have ended before this was reported"
        elif changed and (places[0] in self._located or old.path in self._code.paths):
            state, reason = "fixed", "its code changed and was read again"
        elif changed:
            renamed = " or renamed, and its code is in none of the new files" if self._new_paths else ""
            state, reason = "fixed", f"its file was deleted{renamed}"
        elif is_refuted:
            reason = "a verifier refuted it this time, but its code has not changed"
        elif old.quotes_removed_lines:
            reason = "it was not reported again, but the lines that it quotes are still missing"
        else:
            reason = f"it was not reported again, but {'its code' if old.anchors else 'its quote'} has not changed"
        update: dict[str, object] = {"state": state, "state_reason": reason}
        if location := self._located.get(places[0]):
            update |= {"path": location.path, "lines": location.lines}
            if not old.anchors and not old.related:
                update["anchors"] = [location.anchor]
        return old.model_copy(update=update | {"on_changed_line": False, "baseline_severity": None, "dismissal": None})

    def _has_changed(self, place: Quoted) -> bool:
        location = self._located.get(place)
        return location is None or (place.anchor is not None and place.anchor.context != location.anchor.context)

    def _why_unread(self, place: Quoted) -> str | None:
        """Return the reason, unless a model has read whatever now stands in place of this code."""
        if location := self._located.get(place):
            context = self._code.file(location.path).context(location.lines)
            return self._why_lines_unread(location.path, [(context[0], context[-1])])
        if place.path in self._code.paths:
            file = self._code.file(place.path)
            if place.anchor and (definitions := file.named(place.anchor.definition)):
                return self._why_lines_unread(place.path, [(found.start, found.end) for found in definitions])
            if reason := self._why_lines_unread(place.path, [file.whole]):
                return reason
            if not (place.anchor and place.anchor.definition):
                return None
        elif reason := self._why_set_aside(place.path):
            return f"{place.path} is set aside ({reason})"
        # The file or the definition is gone. It may have been moved and edited, so each new file like it must be read.
        suffix = posixpath.splitext(place.path)[1]
        for path in self._unread_new_paths:
            if path.endswith("/") or posixpath.splitext(path)[1] == suffix:
                return f"its code is gone from {place.path}, but may be in {path}, which is new and was not read"
        return None

    def _why_set_aside(self, path: str) -> str | None:
        """Return why a file that is not among the text files was excluded, or None if it does not exist."""
        skipped = self._coverage.skipped
        reasons = (skipped[name] for name in (path, *folders_of(path)) if name in skipped)
        return next(reasons, "ignored") if self._code.exists(path) else None

    def _why_lines_unread(self, path: str, wanted: list[LineRange]) -> str | None:
        if path in self._code.edited:
            return f"{path} was edited during the run"
        coverage = self._coverage
        seen = coverage.partly_read.get(path, ())
        if path in self._read or all(first > last or covers(seen, first, last) for first, last in wanted):
            return None
        reason = coverage.failed.get(path) or coverage.skipped.get(path)
        return f"no model read its lines in {path}" + (f" ({reason})" if reason else "")


def _closeness(old: ReportedFinding, location: Location | None, new: ReportedFinding) -> float:
    """Return how closely `new` quotes the code that `old` quoted, from 0 for other code to 1 for the same."""
    if old.quotes_removed_lines != new.quotes_removed_lines:
        return 0
    if location and not old.quotes_removed_lines:
        (first, last), (start, end) = location.lines, new.lines
        return max(min(last, end) - max(first, start) + 1, 0) / (max(last, end) - min(first, start) + 1)
    before, now = anchor_of(old), anchor_of(new)
    is_same_place = before.definition == now.definition and (before.definition or shared_neighbours(before, now))
    if old.anchors and not is_same_place:
        return 0
    if without_whitespace(old.quote) == without_whitespace(new.quote):
        return old.quotes_removed_lines  # Otherwise the code is a copy that belongs to another earlier finding.
    tokens = (re.findall(r"\w+|\S", finding.quote) for finding in (old, new))
    similarity = difflib.SequenceMatcher(None, next(tokens), next(tokens), autojunk=False).ratio()
    return similarity / 2 if similarity >= MIN_QUOTE_SIMILARITY else 0


def _agreement(old: ReportedFinding, new: ReportedFinding) -> float:
    """Return how well two findings on the same code agree about the problem, or 0 if they are about different ones."""
    fewer, more = sorted((set(re.findall(r"\w{4,}", f"{f.title} {f.claim}".lower())) for f in (old, new)), key=len)
    shared = len(fewer & more) / max(len(fewer), 1)
    if old.category and new.category and old.category != new.category:
        return 2 * shared if shared >= MIN_SHARED_WORDS else 0
    return 2 * shared + (2 if old.category and new.category else 0.5)
