"""The commands that start, stop and show the daemon, and the one that trusts a project's settings."""

from __future__ import annotations

import contextlib
from pathlib import Path

import click

import shoal
from shoal.cli.client import open_client
from shoal.cli.health import check_health
from shoal.cli.options import foreground_option, json_option, take_over_option
from shoal.cli.terminal import say, say_json
from shoal.client import launch
from shoal.client.output import note
from shoal.client.starting import current_directory
from shoal.client.transport import GatewayClient, NoAnswer
from shoal.runtime.base.text import pluralize
from shoal.runtime.config import settings, settings_loader
from shoal.runtime.config.daemon_config import Role
from shoal.runtime.config.home import Home
from shoal.runtime.errors import ShoalError, Unreachable, UsageError
from shoal.runtime.protocol import routes
from shoal.runtime.protocol.constants import PROTOCOL_VERSION, RESTART_ADVICE
from shoal.runtime.protocol.responses import StatusResponse

STATUS_SECONDS = 9.0


@click.command()
@foreground_option
@take_over_option
def up(foreground: bool, take_over: bool) -> None:
    """Start the daemon. Other commands also start it when they need it."""
    client = open_client()
    if foreground or take_over:
        if client.settings.gateway:
            raise UsageError("--foreground and --take-over start a daemon on this machine; unset SHOAL_GATEWAY")
        if Role.load(client.home).kind == "member":
            raise UsageError("this machine is a member of a cluster; start it with `shoal cluster join`")
        client.home.create()
        launch.start_daemon(client.home, client.settings, note, foreground=foreground, take_over=take_over)
    say(_describe(client.call(routes.STATUS)))


@click.command()
def down() -> None:
    """Stop this machine's daemon and all of its processes. Unfinished work continues when it next starts."""
    home = Home.find()
    client = GatewayClient(home, settings.Settings(), Path("/"), note)
    is_stopping = False
    # If the request fails, `stop_daemon` sends a signal. That stops a cluster member, and a daemon that is starting,
    # frozen or of an older version.
    client.timeout = STATUS_SECONDS
    with contextlib.suppress(ShoalError):
        client.call_once(routes.TROUBLE)  # check that it answers before allowing it the long timeout
        client.timeout = launch.STOP_SECONDS
        for loss in client.call_once(routes.SHUTDOWN)["unsaved"]:
            note(loss)
        is_stopping = True
    if not (launch.stop_daemon(home, note) or is_stopping):
        note("no daemon is running on this machine")
    with contextlib.suppress(UsageError):  # a setting is invalid
        if gateway := open_client().settings.gateway:
            note(f"`shoal down` does not use the gateway at {gateway}; to stop that daemon, run it on the head")


@click.command()
@click.option("--check", is_flag=True, help="Only check health: exit with 1 unless the daemon and its store are well.")
@json_option
def status(check: bool, as_json: bool) -> None:
    """Show the daemon and its nodes, without starting it."""
    if check:
        _check(as_json)
        return
    try:
        client = open_client()
    except UsageError:  # show the daemon even if a setting is invalid
        client = GatewayClient(Home.find(), settings.Settings(), current_directory(), note)
    client.timeout = STATUS_SECONDS
    try:
        client.offer_store_variables()
        found = client.call_once(routes.STATUS)
    except NoAnswer as error:
        where = " on the head" if client.settings.gateway else ""
        raise ShoalError(f"{error}; try again, or stop it with `shoal down`{where}") from None
    except Unreachable:
        found = None
    if as_json:
        say_json(found or {"pid": None, "supervisor_pid": None, "nodes": []})
    elif found:
        say(_describe(found))
    elif client.settings.gateway:
        say(client.why_unreachable())
    elif launch.running_daemon(client.home) and Role.load(client.home).kind != "member":
        say(f"the daemon is starting or stopping; see {client.home.log}")
    else:
        say("the daemon is not running")
    if found and not _is_compatible(found):
        note(f"this command is Shoal {shoal.__version__} and cannot use that daemon; {RESTART_ADVICE}")


def _check(as_json: bool) -> None:
    health = check_health()
    if as_json:
        say_json(health)
    if health["state"] != "ok":
        raise ShoalError(health["reason"])
    if not as_json:
        say("ok")


def _is_compatible(found: StatusResponse) -> bool:
    return found.get("protocol") == PROTOCOL_VERSION


def _describe(found: StatusResponse) -> str:
    lines = [f"daemon      pid {found['pid']}, Shoal {found['version']}"]
    if not _is_compatible(found):  # its other fields may differ from ours
        return lines[0]
    if found["working"] is None:
        return "\n".join([*lines, f"supervisor  {found['trouble']}", f"store       {found['store']}"])
    waiting = f", {count:,} waiting for a key" if (count := found.get("waiting_for_keys")) else ""
    lines += [
        f"supervisor  pid {found['supervisor_pid']}, {pluralize(found['working'], 'swarm')} working{waiting}",
        f"store       {found['store']}" + (f" ({found['trouble']})" if found["trouble"] else ""),
    ]
    lines += [f"{pluralize(wait['agents'], 'agent'):<11} {wait['reason']}" for wait in found["waits"]]
    lines += [f"waiting     {wait['swarm']}: {wait['reason']}" for wait in found.get("key_waits", [])]
    lines += [f"paused      {pause['swarm']}: {pause['reason']}" for pause in found.get("daily_pauses", [])]
    for node in found["nodes"]:
        load = f"{node['loaded']} loaded, {node['running']} of {node['max_running']} running"
        lines.append(f"node        {node['address']} {node['state']}: {node['reason'] or load}")
    if traces := found.get("traces"):
        lines.append(f"traces      {traces}")
    if not found["forked_workers"]:
        lines.append("workers     stock Ray workers and cold kernels, which are slower to start than forked ones")
    return "\n".join(lines)


@click.command()
def trust() -> None:
    """Let this project's .shoal/config.toml set endpoints, the store and commands to run."""
    home = Home.find()
    project = settings_loader.find_project(home, current_directory())
    if project is None:
        raise UsageError(f"there is no {settings_loader.PROJECT_FILE} here or above, so there is nothing to trust")
    settings_loader.trust(home, project)
    say(f"trusted {project}")
