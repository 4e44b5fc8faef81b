"""Build reports from files in memory, through the real quote check, anchors and events."""

from shoal.runtime.analysis import quotes
from shoal.runtime.analysis.anchors import anchors_of
from shoal.runtime.analysis.baseline import compare, parse_baseline
from shoal.runtime.analysis.events import ShardRead, StudyBegun, StudyEnded, StudyLog
from shoal.runtime.analysis.findings import Finding
from shoal.runtime.analysis.quote_locations import CurrentCode
from shoal.runtime.analysis.report_building import build_report

FLAW = 'db.execute("SELECT * FROM users WHERE name = " + name)'
APP = f"""import db


def find(name):
    log(name)
    {FLAW}
    return db.rows()


def count():
    return 1
"""


def flag(files, path="app.py", quote=FLAW, occurrence=0, **fields):
    """Return a finding on one occurrence of the quote."""
    first_line = quote.split("\n")[0]
    numbers = [number for number, line in enumerate(files[path].split("\n"), 1) if first_line in line]
    defaults = {"claim": "The name reaches the query unescaped.", "severity": "high", "category": "CWE-89"}
    return Finding(path=path, lines=numbers[occurrence], quote=quote, **defaults | fields)


def study_of(files, findings, *events, read=None, **begun):
    """Return the log of a finished study that read the paths or spans in `read`, or else every file."""
    lines = {path: text.count("\n") for path, text in files.items()}
    spans = [(one, 1, lines[one]) if isinstance(one, str) else one for one in (files if read is None else read)]
    checked = quotes.check(findings, files, files.__getitem__)
    assert not checked.rejected
    log = StudyLog(StudyBegun(**{"question": "Is it safe?", "files": lines} | begun))
    anchors = anchors_of(checked.kept, files.__getitem__)
    reading = ShardRead(key="shard", spans=spans, findings=checked.kept, anchors=anchors)
    for event in (reading, *events, StudyEnded(how="answered", answer="No.")):
        log.apply(event)
    return log


def code_of(files, set_aside=(), edited=()):
    return CurrentCode(files, files.__getitem__, lambda path: path in files or path in set_aside, edited)


def report_of(files, findings, *events, baseline=None, edited=(), **options):
    report = build_report(study_of(files, findings, *events, **options), {})
    if baseline is None:
        return report
    code = code_of(files, options.get("set_aside", ()), edited)
    return compare(report, parse_baseline(baseline.model_dump_json(), "the baseline"), code)
