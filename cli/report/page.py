"""Combine the report's data, style and scripts into one HTML page, whose policy lets it load and run nothing else."""

from __future__ import annotations

import html
import json
import string

from shoal.cli.drawing import AGENT_SCRIPTS, BASE_SCRIPTS, MAP_SCRIPTS, read_files, shared_markup
from shoal.client.safe_html import content_policy, markdown_to_html
from shoal.runtime.base.text import clean
from shoal.runtime.protocol.responses import ReportData


def render(data: ReportData) -> str:
    scripts = [*BASE_SCRIPTS, "report/data.js"]
    if "map" in data:
        scripts += [*MAP_SCRIPTS, "report/map.js"]
    if data["rows"]:
        scripts += [*AGENT_SCRIPTS, "report/transcript.js", "report/sections.js"]
    style, script = read_files("drawing/style.css", "report/page.css"), read_files(*scripts)
    published = data["published"]
    page = string.Template(read_files("report/page.html")).substitute(
        shared_markup(),
        policy=content_policy(script, style),
        title=html.escape(data["path"]),
        style=style,
        published=f'<article id="published">{markdown_to_html(published)}</article>' if published else "",
        data=_embedded_json({name: part for name, part in data.items() if name not in ("transcripts", "published")}),
        transcripts=_embedded_json(data["transcripts"]),
        script=script,
    )
    return clean(page)


def _embedded_json(value: object) -> str:
    """Return JSON with every `<` escaped, so that its text cannot close the script element around it."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
