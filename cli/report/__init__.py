"""Write the report of a swarm as one self-contained HTML file."""

from __future__ import annotations

from pathlib import Path

from shoal.client.output_files import check_writable, write_output
from shoal.client.transport import GatewayClient
from shoal.runtime.errors import UnknownAgent
from shoal.runtime.protocol import routes
from shoal.runtime.protocol.responses import ReportData


def write_report(client: GatewayClient, agent: str, path: Path | None) -> Path:
    """Write an agent's report, and return its path. By default the file is named after the agent.

    The page begins with what the agent last published under the name "report".
    """
    from shoal.cli.report.page import render

    check_writable(path or Path("report.html"))
    data = _report_data(client, agent)
    page = render(data).encode()
    path = path or Path(f"{data['path'].replace('/', '-')[-60:]}.report.html")
    write_output(path, page)
    return path


def _report_data(client: GatewayClient, agent: str) -> ReportData:
    from shoal.cli.drawing.map_summary import map_summary
    from shoal.client.map_results import find_map, missing_rows_notice
    from shoal.client.saved_results import maps_without_swarm

    try:
        data = client.call(routes.REPORT, agent=agent)
    except UnknownAgent:
        if agent not in maps_without_swarm(client.home):
            raise
        data = {"path": agent, "is_map": True, "rows": [], "critical": [], "transcripts": [], "published": None}
    if data.get("is_map"):
        found = find_map(client, agent)
        data["map"] = map_summary(found.prompt, found.rows(), missing_rows_notice(found))
    return data
