"""The daemon, and trust in a project."""

from __future__ import annotations

import click

from shoal.cli.session import current_directory, open_client
from shoal.cli.swarm_commands import json_option
from shoal.cli.terminal import note, say, say_json
from shoal.cluster import launch
from shoal.cluster.client import Client, Json
from shoal.runtime import settings
from shoal.runtime.errors import Unreachable, UsageError
from shoal.runtime.home import Home
from shoal.runtime.text import counted


@click.command()
def up() -> None:
    """Start the daemon, which any command that needs it also does."""
    say(_describe(open_client().request("GET", "status")))


@click.command()
def down() -> None:
    """Stop the daemon and all that it started. Unfinished work goes on when it next starts."""
    if not launch.stop_daemon(Home.find()):
        note("the daemon is not running")


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show the daemon and its nodes, without starting it."""
    try:
        client = open_client()
    except UsageError:  # a wrong setting must not keep the daemon from being seen
        client = Client(Home.find(), settings.Settings(), current_directory(), note)
    try:
        found = client.request_once("GET", "status")
    except Unreachable:
        found = {"pid": None, "supervisor_pid": None, "nodes": []}
    if as_json:
        say_json(found)
    else:
        say(_describe(found) if found["pid"] else "the daemon is not running")


def _describe(found: Json) -> str:
    lines = [
        f"daemon      pid {found['pid']}, Shoal {found['version']}",
        f"supervisor  pid {found['supervisor_pid']}, {counted(found['working'], 'swarm')} working",
        f"store       {found['store']}" + (f" ({found['trouble']})" if found["trouble"] else ""),
    ]
    for node in found["nodes"]:
        load = f"{node['loaded']} loaded, {node['running']} of {node['max_running']} running"
        lines.append(f"node        {node['address']} {node['state']}: {node['reason'] or load}")
    if not found["forked_workers"]:
        lines.append("workers     stock Ray workers and cold kernels, which are slower to start than forked ones")
    return "\n".join(lines)


@click.command()
def trust() -> None:
    """Let this project's .shoal/config.toml set endpoints, the store and commands to run."""
    home = Home.find()
    project = settings.find_project(home, current_directory())
    if project is None:
        raise UsageError(f"there is no {settings.PROJECT_FILE} here or above, so there is nothing to trust")
    settings.trust(home, project)
    say(f"trusted {project}")
