"""The table of every subcommand, and the group that loads them.

A subcommand's module is imported only when that subcommand is used, so that commands start quickly.
"""

from __future__ import annotations

import importlib
import re
import unicodedata
from typing import TYPE_CHECKING, NamedTuple

import click

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


class Subcommand(NamedTuple):
    """`module` is in `shoal.cli.commands`. `summary` is shown by `shoal --help`, and must fit on one line."""

    name: str
    module: str
    summary: str


GROUPS = {
    "Start work": [
        Subcommand("repl", "repl", "Talk to a new agent in this directory."),
        Subcommand("run", "swarm", "Run a task and print its result."),
        Subcommand("analyze", "analyze", "Answer a question about a codebase."),
        Subcommand("fix", "fix", "Turn the findings of an analysis into patches."),
        Subcommand("map", "map", "Run a prompt on each row of a data set."),
        Subcommand("demo", "swarm", "Try Shoal with a scripted model. It needs no key."),
    ],
    "Follow work": [
        Subcommand("ls", "swarm", "List every agent."),
        Subcommand("agents", "views", "Browse the live tree of agents."),
        Subcommand("web", "views", "Watch and steer swarms in a browser."),
        Subcommand("conversations", "conversations", "List or search earlier conversations."),
        Subcommand("attach", "repl", "Open the REPL on an existing agent."),
        Subcommand("wait", "swarm", "Wait for an agent and print its result."),
        Subcommand("results", "results", "Print or save the results of a map."),
        Subcommand("findings", "findings", "Print or save the report of an analysis."),
        Subcommand("log", "history", "Print an agent's log."),
        Subcommand("diff", "changes", "Print an agent's changes to files as a patch."),
        Subcommand("jobs", "jobs", "List, tail or kill an agent's shell jobs."),
        Subcommand("usage", "spending", "Show tokens and cost."),
        Subcommand("context", "conversations", "Show what fills an agent's context window."),
        Subcommand("report", "views", "Write an HTML report about a swarm."),
    ],
    "Steer agents": [
        Subcommand("send", "swarm", "Send an agent a message or its next task."),
        Subcommand("approve", "unattended", "Approve a plan, cell or command, or answer a question."),
        Subcommand("permissions", "permissions", "Show or change what a swarm's agents may do."),
        Subcommand("interrupt", "steering", "End an agent's current turn."),
        Subcommand("pause", "swarm", "Pause a whole swarm."),
        Subcommand("stop", "swarm", "Stop an agent and its descendants."),
        Subcommand("resume", "swarm", "Continue after a pause, a stop or a failure."),
        Subcommand("model", "steering", "Show or change an agent's model."),
        Subcommand("effort", "steering", "Show or change an agent's reasoning effort."),
        Subcommand("py", "steering", "Run Python in an agent's kernel."),
        Subcommand("compact", "steering", "Summarise the older part of a conversation."),
        Subcommand("name", "steering", "Rename a swarm."),
    ],
    "Plan and automate": [
        Subcommand("plan", "unattended", "Have an agent plan a task for your approval."),
        Subcommand("grill", "unattended", "Have a second agent criticise the plan."),
        Subcommand("crew", "unattended", "Give a task to a team of agents with fixed roles."),
        Subcommand("goal", "unattended", "Show or set a goal that an agent keeps working on."),
        Subcommand("gate", "unattended", "Show, set or remove the command that work must pass."),
        Subcommand("autonomous", "unattended", "Let a swarm work without asking you, or set its gates."),
        Subcommand("heartbeat", "timers", "Wake an agent at an interval."),
        Subcommand("schedule", "timers", "Give an agent a task later or repeatedly."),
    ],
    "Manage history": [
        Subcommand("undo", "changes", "Take back the changes to files of an agent's last turn."),
        Subcommand("tree", "history", "Show an agent's steps, or go back to one."),
        Subcommand("fork", "history", "Start a new swarm from any step of an agent."),
        Subcommand("clone", "history", "Copy an agent into a new swarm."),
        Subcommand("export", "export", "Write a conversation as Markdown."),
        Subcommand("replay", "history", "Rebuild and check an agent's model requests."),
        Subcommand("rm", "history", "Delete swarms."),
        Subcommand("gc", "history", "Free unused space in the store."),
    ],
    "Improve agents": [
        Subcommand("harness", "harness", "Show and edit memories, notes, skills and rules."),
        Subcommand("refine", "harness", "Improve the harness from an agent's history."),
        Subcommand("eval", "evaluation", "Compare Shoal with a plain model call on test tasks."),
    ],
    "Set up": [
        Subcommand("login", "login", "Store a provider's API key, or sign in."),
        Subcommand("mcp", "mcp", "Sign in to MCP servers that use OAuth."),
        Subcommand("models", "models", "List the models that you can use."),
        Subcommand("doctor", "doctor", "Check that Shoal works, and say what to fix."),
        Subcommand("trust", "daemon", "Trust this project's settings file."),
        Subcommand("completion", "repl", "Print the tab completion script for your shell."),
    ],
    "Daemon and cluster": [
        Subcommand("status", "daemon", "Show the daemon and its nodes."),
        Subcommand("up", "daemon", "Start the daemon."),
        Subcommand("down", "daemon", "Stop the daemon."),
        Subcommand("daily-limit", "spending", "Show or set the most that swarms may cost in a day."),
        Subcommand("cluster", "cluster", "Run swarms on several machines."),
        Subcommand("token", "token", "Create, list and revoke tokens for the gateway."),
    ],
}
MAY_BE_A_COMMAND = "shoal.may_be_a_command"
"""The key in click's `meta` that is true if the user typed neither `repl` nor `--` before the REPL's arguments."""
SUBCOMMANDS = {subcommand.name: subcommand for group in GROUPS.values() for subcommand in group}


def find(name: str) -> click.Command | None:
    """Import and return the subcommand with this name, or None if there is none."""
    if name not in SUBCOMMANDS:
        return None
    members = vars(importlib.import_module(f"shoal.cli.commands.{SUBCOMMANDS[name].module}")).values()
    return next(member for member in members if isinstance(member, click.Command) and member.name == name)


def is_clearly_a_prompt(argument: str) -> bool:
    """One word may be a mistyped command, which must not become a paid call. Chinese and Japanese have no spaces."""
    has_wide_characters = any(unicodedata.east_asian_width(character) == "W" for character in argument)
    is_slash_command = re.fullmatch(r"/[a-z-]+(:[a-z-]+)*", argument) is not None
    return len(argument.split()) > 1 or has_wide_characters or is_slash_command


class LazyGroup(click.Group):
    """The top-level command. If no subcommand is named, it passes its arguments to `repl`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own_flags = {flag for parameter in self.get_params(ctx) for flag in parameter.opts}
        starts_with_repl_flag = args and args[0].startswith("-") and args[0] not in own_flags
        is_completing = ctx.resilient_parsing
        if starts_with_repl_flag or (is_clearly_a_prompt(args[0]) if args else not is_completing):
            ctx.meta[MAY_BE_A_COMMAND] = "--" not in args
            args = ["repl", *args]
        return super().parse_args(ctx, args)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.UsageError as error:
            advice = "To send a prompt, put it in quotes." if args[1:] else "A prompt of one word needs -- before it."
            raise click.UsageError(f"{error.format_message()} {advice}", ctx) from None

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(SUBCOMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        command = find(cmd_name)
        if command is None:  # click suggests a similar name from `self.commands`
            self.commands = {name: click.Command(name) for name in SUBCOMMANDS}
        elif ctx.resilient_parsing:
            from shoal.cli.shell_completion import complete_agents_in

            complete_agents_in(command)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, SUBCOMMANDS))
        for heading, group in GROUPS.items():
            with formatter.section(heading):
                formatter.write_dl([(subcommand.name.ljust(width), subcommand.summary) for subcommand in group])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        from click.shell_completion import CompletionItem

        if incomplete.startswith("-") and (repl := find("repl")):
            flags = super().shell_complete(ctx, incomplete) + repl.shell_complete(ctx, incomplete)
            return list({flag.value: flag for flag in flags}.values())
        names = [name for name in self.list_commands(ctx) if name.startswith(incomplete)]
        return [CompletionItem(name, help=SUBCOMMANDS[name].summary) for name in names]
