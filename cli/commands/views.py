"""The commands that show a whole swarm: the Agents View, the live page and the HTML report."""

from __future__ import annotations

from pathlib import Path

import click

from shoal.cli import repl
from shoal.cli.agents_view import open_view
from shoal.cli.client import open_client
from shoal.cli.report import write_report
from shoal.cli.terminal import say
from shoal.client.output_files import STANDARD_OUTPUT


@click.command()
@click.argument("agent", required=False)
@click.option(
    "--filter",
    "pattern",
    default="",
    metavar="WORDS",
    help="Show only agents that match these states or parts of a path.",
)
def agents(agent: str | None, pattern: str) -> int:
    """Browse the live tree of agents.

    The cursor starts on AGENT. You can open any agent in the REPL, or stop it. In a pipe or a dumb terminal, the tree
    is printed once.
    """
    client = open_client()
    chosen = open_view(client, agent, pattern)
    return repl.run(client, chosen) if chosen else 0


@click.command()
@click.argument("agent", required=False)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="PORT",
    help="The port to listen on, on loopback. By default it is any free one.",
)
@click.option("--no-open", is_flag=True, help="Print the address, but do not open a browser.")
def web(agent: str | None, port: int, no_open: bool) -> None:
    """Watch and steer swarms in a browser.

    This prints the address of a live page, opens it on AGENT, and serves it until you press Ctrl+C. The address holds
    a token that is made for this run.
    """
    from shoal.cli.web import serve

    serve(open_client(), agent, port, not no_open)


@click.command()
@click.argument("agent")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="The file to write, or - for standard output. The default is AGENT.report.html.",
)
def report(agent: str, output: Path | None) -> None:
    """Write an HTML report about a swarm.

    The report is one file. It shows the failures, timeline, costs and transcripts of AGENT and its descendants. For a
    map, it begins with the prompt and the results.
    """
    if (written := write_report(open_client(), agent, output)) != STANDARD_OUTPUT:
        say(str(written))
