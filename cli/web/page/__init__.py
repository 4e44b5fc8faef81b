"""Join the page's markup, styles and scripts into one document, whose policy lets it run and load nothing else."""

from __future__ import annotations

import string

from shoal.cli.drawing import AGENT_SCRIPTS, BASE_SCRIPTS, MAP_SCRIPTS, read_files, shared_markup
from shoal.client.safe_html import content_policy

_SCRIPTS = (
    "address.js",
    "requests.js",
    "board.js",
    "connection.js",
    "actions.js",
    "swarm_list.js",
    "swarm_header.js",
    "tree_view.js",
    "timeline_view.js",
    "results_view.js",
    "nodes_view.js",
    "transcript.js",
    "questions.js",
    "agent_panel.js",
    "main.js",
)
_MORE_POLICY = "connect-src 'self'; img-src data:; frame-ancestors 'none'; require-trusted-types-for 'script'"


def render() -> tuple[str, str]:
    """Return the page and its Content-Security-Policy."""
    style = read_files("drawing/style.css", "web/page/page.css")
    script = read_files(*BASE_SCRIPTS, *AGENT_SCRIPTS, *MAP_SCRIPTS, *(f"web/page/{name}" for name in _SCRIPTS))
    page = string.Template(read_files("web/page/page.html")).substitute(shared_markup(), style=style, script=script)
    return page, f"{content_policy(script, style)}; {_MORE_POLICY}"
