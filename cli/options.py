"""Options that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import click

from shoal.runtime.base import parsers
from shoal.runtime.config.settings import DECLARATIONS, FlagGroup, flag_name
from shoal.runtime.errors import UsageError

F = TypeVar("F", bound=Callable[..., Any])

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead.")
foreground_option = click.option(
    "--foreground", is_flag=True, help="Run as a service: stay in the foreground, and log to standard error."
)
take_over_option = click.option(
    "--take-over", is_flag=True, help="Start even if another daemon is running on the store, which stops that one."
)
detach_option = click.option("--detach", is_flag=True, help="Print the swarm's name and return at once.")
name_option = click.option("--name", help="The swarm's name, which is also its root agent's path.")


def setting_option(name: str, default_text: str | None = None) -> Callable[[F], F]:
    """Return the flag for one setting. The command gets the unparsed value, and passes it to `settings.load`.

    A flag that is not given has the value None or (), so that variables and settings files still apply.
    `default_text` describes the default for a command that does not use the setting's own.
    """
    declaration = DECLARATIONS[name]
    if declaration.parse is parsers.boolean:
        return click.option(flag_name(name), is_flag=True, default=None, help=declaration.help)
    help = declaration.help
    if default_text := default_text or declaration.default_text:
        help += f" The default is {default_text}."
    return click.option(flag_name(name), metavar=declaration.metavar, multiple=declaration.default == (), help=help)


def _add_flags(group: FlagGroup, command: F, **default_texts: str) -> F:
    for name, declaration in reversed(DECLARATIONS.items()):  # click lists the last one added first
        if declaration.flag == group:
            command = setting_option(name, default_texts.get(name))(command)
    return command


def start_options(command: F) -> F:
    """Add the flags of a command that starts a swarm."""
    return _add_flags("start", command)


def analysis_start_options(command: F) -> F:
    """Add the flags of `start_options` for an analysis, which ignores the permission level in the settings."""
    return _add_flags("start", command, permissions="read-only")


def limit_options(command: F) -> F:
    return _add_flags("limit", command)


def gate_options(command: F) -> F:
    return _add_flags("gate", command)


def _checked_encoding(context: click.Context, parameter: click.Parameter, name: str | None) -> str | None:
    if name is not None:
        try:
            b"a".decode(name, "replace")
        except (LookupError, ValueError):
            raise UsageError(f"--encoding {name!r} is not a text encoding; name one such as utf-8 or cp1250") from None
    return name


encoding_option = click.option(
    "--encoding", metavar="NAME", callback=_checked_encoding, help="The input's encoding, if it is detected wrongly."
)
