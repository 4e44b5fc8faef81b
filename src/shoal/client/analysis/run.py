"""Turn the options of an analysis into the request for its swarm."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

from shoal.client.analysis.base_revision import BaseRevision
from shoal.client.analysis.options import AnalysisOptions
from shoal.client.analysis.read_only import read_only_settings, sandbox_hides_history, without_project_code
from shoal.client.analysis.report_files import ReportFiles
from shoal.client.analysis.reporter import AnalysisReporter
from shoal.client.analysis.review import ReportReview
from shoal.client.analysis.saved_options import SavedOptions
from shoal.client.analysis.selection import check_patterns, locate, without_baseline
from shoal.client.output import note
from shoal.client.output_files import STANDARD_OUTPUT
from shoal.client.starting import new_id, new_swarm
from shoal.client.transport import GatewayClient
from shoal.runtime import repo
from shoal.runtime.analysis.provenance import describe_checkout
from shoal.runtime.analysis.request import ASK_ABOVE_DOLLARS, Consent, Request
from shoal.runtime.base.text import clean
from shoal.runtime.config import settings
from shoal.runtime.config.project_files import WORKING_TREE, ProjectFiles
from shoal.runtime.protocol.requests import CreateSwarmRequest
from shoal.runtime.repo.changes import changes_since, starting_commit
from shoal.runtime.repo.filters import read_ignore_files

TEMPLATE = "analyst"
ESTIMATE_TOKENS = 500_000
"""The default budget of a run with --estimate. It bounds a root that does not use the analysis library."""
GATE_NOTICE = (
    "This run is a gate, which passes only if models read every file in scope in full. "
    "So call `await study.read()` without `paths` or `matching` before you finish."
)


class Analysis:
    """One analysis of the client's directory, which may be a file. Creating it checks the options and spends nothing.

    The caller creates the swarm from `swarm_request`, and then follows it with `reporter`.
    """

    def __init__(
        self,
        client: GatewayClient,
        options: AnalysisOptions,
        can_ask: bool = False,
        base: BaseRevision | None = None,
        read_only: bool = True,
    ) -> None:
        self.client = client
        self.project_files = base.files if base else WORKING_TREE
        """Where to read anything from that steers the analysis."""
        self._base = base
        self._read_only = read_only
        self.options = options
        report_files = ReportFiles(options.html, options.sarif)
        self.request = _request_for(client, options, _choose_consent(options, can_ask), self.project_files)
        self.warnings = check_patterns(client.directory, self.request)
        self.request = without_baseline(client.directory, self.request, options.baseline)
        if base:
            self.warnings += base.warnings()
            include = (*self.request.include, *base.hidden_by_the_change(client.directory, self.request))
            self.request = self.request.model_copy(update={"include": include})
        review = ReportReview.read(client.directory, options, self.request, self.project_files)
        self.warnings += review.warnings
        for warning in self.warnings:
            note(warning)
        saved = SavedOptions(
            review=review,
            html=_absolute(options.html),
            sarif=_absolute(options.sarif),
            warnings=self.warnings,
            max_steps=client.settings.max_steps,
            reminder_request=new_id(),
        )
        self.reporter = AnalysisReporter(client, saved, report_files)

    @classmethod
    def open(
        cls,
        path: Path,
        options: AnalysisOptions,
        given_settings: Mapping[str, object],
        open_client: Callable[[ProjectFiles], GatewayClient],
        can_ask: bool = False,
    ) -> Self:
        """Create the analysis of `path` and its client, whose settings come from the base revision with `since`."""
        base = None if options.since is None else BaseRevision(path if path.is_dir() else path.parent, options.since)
        client = open_client(base.files if base else WORKING_TREE)
        client.directory = path
        has_chosen_level = given_settings.get("permissions") or given_settings.get("sandbox")
        return cls(client, options, can_ask, base, read_only=not has_chosen_level)

    def swarm_request(self) -> CreateSwarmRequest:
        """Return the request that creates the analysis's swarm."""
        client = self.client
        client.settings = settings.with_model(client.settings, client.hosts, client.caller.keys)
        if self.options.estimate and not client.settings.max_tokens:
            client.settings = dataclasses.replace(client.settings, max_tokens=ESTIMATE_TOKENS)
        if self._read_only:
            client.settings = read_only_settings(client)
        elif self._base:
            client.settings = without_project_code(client.settings)
        request = _with_what_the_root_lacks(self.request, client)
        context = request.model_dump_json(exclude_none=True).encode()
        prompt = f"The question: {self.options.question}"
        if request.gated and not request.since:
            prompt += f"\n\n{GATE_NOTICE}"
        swarm = new_swarm(client, prompt, self.options.name, ("json", context), files=self.project_files)
        swarm.template = TEMPLATE
        return swarm


def _absolute(file: Path | None) -> Path | None:
    return file if file is None or file == STANDARD_OUTPUT else file.absolute()


def _choose_consent(options: AnalysisOptions, can_ask: bool) -> Consent:
    """Decide what happens when the estimate is over the threshold."""
    if options.estimate:
        return "estimate only"
    if options.yes:
        return "given"
    return "ask" if can_ask else "nobody to ask"


def _request_for(client: GatewayClient, options: AnalysisOptions, consent: Consent, files: ProjectFiles) -> Request:
    """Build the root's context. A bad glob is refused here."""
    client.directory, globs = locate(client.directory, options)
    return Request(
        question=options.question,
        subject=clean(str(client.directory)),
        provenance=describe_checkout(client.directory),
        since=options.since,
        include=globs["include"],
        exclude=globs["exclude"],
        only=globs["only"],
        ignore_files=read_ignore_files(files.source(client.directory)),
        verify=options.verify,
        fresh=options.fresh,
        ask_above=ASK_ABOVE_DOLLARS if options.ask_above is None else options.ask_above,
        consent=consent,
        gated=options.fail_on is not None,
    )


def _with_what_the_root_lacks(request: Request, client: GatewayClient) -> Request:
    """A remote root's copy lacks the excluded files, and perhaps git's history. The sandbox may hide that too."""
    directory = client.directory
    if not (client.settings.gateway or (request.since and sandbox_hides_history(directory))):
        return request
    changes = changes_since(directory, starting_commit(directory, request.since)) if request.since else None
    excluded = repo.Repo(directory, include=request.include, filters=request.filters()).set_aside
    return request.model_copy(update={"changes": changes, "left_behind": excluded})
