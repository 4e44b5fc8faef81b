"""The commands that start, wait for, message, stop and list swarms."""

from __future__ import annotations

import dataclasses
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import click

from shoal.cli import listing
from shoal.cli.client import open_client
from shoal.cli.commands.steering import current_progress
from shoal.cli.options import (
    detach_option,
    encoding_option,
    gate_options,
    json_option,
    limit_options,
    name_option,
    start_options,
)
from shoal.cli.permissions import first_start_notice
from shoal.cli.terminal import say, say_json, table
from shoal.cli.waiting import start_and_wait, wait_for
from shoal.client.context import read_context
from shoal.client.output import note
from shoal.client.starting import checked_text, gate_of, new_id, new_swarm
from shoal.client.transport import GatewayClient
from shoal.runtime.base.text import pluralize
from shoal.runtime.config import settings
from shoal.runtime.protocol import requests, routes
from shoal.runtime.protocol.constants import LimitName
from shoal.runtime.protocol.responses import Assigned

if TYPE_CHECKING:
    from shoal.cli.analysis.resuming import ResumedAnalysis

GRILL_ROUNDS = 2

wait_option = click.option("--wait", "waits", is_flag=True, help="Wait for the agent to finish, and print its result.")


def warn_if_no_sandbox() -> None:
    """Tell the user if planning cannot use a read-only workspace, which needs the sandbox."""
    from shoal.runtime.kernel import sandbox

    if reason := sandbox.unavailable():
        note(f"planning in a throwaway copy, not a read-only workspace: {reason}")


def _find_analysis(
    client: GatewayClient, agent: str, as_json: bool, max_steps: float | None = None
) -> ResumedAnalysis | None:
    """Return the analysis that the agent is working on, if it has saved options. Other agents skip the slow imports."""
    if not client.home.analyses.is_dir():
        return None
    progress = current_progress(client, agent)
    if not any(client.home.analyses.glob(f"{progress['agent']}.*")):
        return None
    from shoal.cli.analysis.resuming import ResumedAnalysis

    return ResumedAnalysis.load(client, progress, as_json, max_steps)


@click.command()
@click.argument("prompt")
@name_option
@click.option(
    "--context",
    type=click.Path(path_type=Path, readable=False),
    help="A file or folder to load into the variable `context`.",
)
@encoding_option
@click.option("--no-stdin", is_flag=True, help="Do not read piped input into `context`.")
@click.option("--template", metavar="NAME", help="Start the root agent from this harness template.")
@click.option("--goal", is_flag=True, help="Keep prompting the root until it reports that the task is done.")
@click.option("--autonomous", is_flag=True, help="Let agents decide for themselves instead of asking you.")
@click.option("--plan", is_flag=True, help="Change no files until you have approved a plan.")
@click.option("--grill", is_flag=True, help="Like --plan, but a second agent criticises the plan first.")
@click.option("--crew", is_flag=True, help="Use a coordinator, an explorer, executors and a verifier.")
@gate_options
@start_options
@limit_options
@detach_option
@json_option
def run(
    prompt: str,
    name: str | None,
    context: Path | None,
    encoding: str | None,
    no_stdin: bool,
    template: str | None,
    goal: bool,
    autonomous: bool,
    plan: bool,
    grill: bool,
    crew: bool,
    detach: bool,
    as_json: bool,
    **flags: object,
) -> int:
    """Give PROMPT to a new swarm, wait for it, and print its result.

    Ctrl+C stops the swarm. If this command is killed or its terminal closes, the swarm keeps running.
    """
    client = open_client(**flags)
    client.settings = settings.with_model(client.settings, client.hosts, client.caller.keys)
    prompt = checked_text(prompt, "prompt")
    autonomy = dataclasses.replace(gate_of(client.settings), autonomous=autonomous, crew=crew)
    if plan or grill:
        warn_if_no_sandbox()
        autonomy.planning, autonomy.grill_rounds = True, GRILL_ROUNDS if grill else 0
    if sys.stderr.isatty() and (notice := first_start_notice(client, "--permissions")):
        note(notice)
    swarm = new_swarm(client, prompt, name, read_context(context, not no_stdin, encoding))
    swarm.template, swarm.goal, swarm.conduct = template, goal, autonomy
    return start_and_wait(client, lambda: client.call(routes.CREATE_SWARM, swarm), detach, as_json)


@click.command()
@click.argument("path", default=".", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@json_option
def demo(path: Path, as_json: bool) -> int:
    """Analyse the files under PATH with a real swarm and a scripted model. This needs no key."""
    from shoal.cli.demo.run import run_demo

    return run_demo(path, as_json)


@click.command()
@click.argument("agent")
@json_option
def wait(agent: str, as_json: bool) -> int:
    """Wait for an agent to finish, and print its result.

    An analysis ends as `shoal analyze` would have, with its baseline, dismissals, gate, report files and exit code.
    """
    client = open_client()
    if analysis := _find_analysis(client, agent, as_json):
        return analysis.wait()
    return wait_for(client, Assigned(id=agent, path=agent, assignment=0, offset=None), as_json)


@click.command()
@click.argument("agent")
@click.argument("text")
@wait_option
@click.option("--model", metavar="PROVIDER/NAME", help="Switch to another model, keeping the history.")
@click.option("--follow-up", is_flag=True, help="Deliver the message only after the current assignment ends.")
@json_option
def send(agent: str, text: str, waits: bool, model: str | None, follow_up: bool, as_json: bool) -> int:
    """Send TEXT to an agent. A working agent reads it at its next step, and an idle one takes it as a new task."""
    client = open_client(model=model)
    client.fetch_tokens(model)
    message = requests.SendRequest(
        request=new_id(),
        text=checked_text(text, "message"),
        follow_up=follow_up,
        settings=client.settings if model else None,
        caller=client.caller,
    )
    receiver = client.call(routes.SEND, message, agent=agent)
    if waits:
        return wait_for(client, receiver, as_json)
    if as_json:
        say_json({"kind": "sent", "agent": receiver["id"], "path": receiver["path"]})
    return 0


@click.command()
@click.argument("agent")
def stop(agent: str) -> None:
    """Stop an agent and its descendants, keeping their work."""
    client = open_client()
    client.resumes = False  # otherwise connecting could resume the swarm that is about to be stopped
    stopped = client.call(routes.STOP, agent=agent)
    path = stopped["path"]
    if stopped["stopped"]:
        note(f"stopped {pluralize(stopped['stopped'], 'agent')}. Go on with: shoal resume {shlex.quote(path)}")
    else:
        note(f"{path} had no assignment under way")
    open_client().connect()  # now resume any other swarms that are waiting for credentials


@click.command()
@click.argument("agent")
def pause(agent: str) -> None:
    """Pause an agent's whole swarm. Running model calls and cells finish, but no new model call starts."""
    open_client().call(routes.PAUSE, agent=agent)


@click.command()
@click.argument("agent")
@limit_options
@detach_option
@json_option
def resume(agent: str, detach: bool, as_json: bool, **flags: object) -> int:
    """Continue after a pause, a stop or a failure, and print the result. The flags change the swarm's limits.

    An analysis ends as `shoal analyze` would have, with its baseline, dismissals, gate, report files and exit code.
    """
    client = open_client(**flags)
    limits = {name: getattr(client.settings, name) for name in get_args(LimitName) if flags.get(name) is not None}

    def start() -> Assigned:
        return client.resume(agent, limits)

    if not detach and (analysis := _find_analysis(client, agent, as_json, limits.get("max_steps"))):
        return analysis.resume(start)
    return start_and_wait(client, start, detach, as_json)


@click.command()
@json_option
def ls(as_json: bool) -> None:
    """List every agent.

    On a terminal, each map is one line. A pipe and --json get a line for each of its items. A terminal
    also shows each swarm's owner, if there are several.
    """
    from shoal.client.saved_results import maps_without_swarm  # the other commands do not need sqlite3

    client = open_client()
    agents = client.call(routes.LIST_AGENTS)
    paths = {agent["path"] for agent in agents}
    agents += [listing.cached_map(name) for name in maps_without_swarm(client.home) if name not in paths]
    if as_json:
        say_json(agents)
    elif agents:
        say(table(listing.rows(agents, is_terminal=sys.stdout.isatty())))
    else:
        note("there are no agents yet; try `shoal demo`")
