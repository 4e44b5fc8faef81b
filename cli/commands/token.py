"""`shoal token` creates, lists and revokes the tokens with which people and programs use the gateway."""

from __future__ import annotations

import time
from typing import get_args

import click

from shoal.cli.client import open_client
from shoal.cli.options import json_option
from shoal.cli.terminal import say, say_json, table
from shoal.client.output import note
from shoal.runtime.base import parsers
from shoal.runtime.config.personal_tokens import new_token, token_hash
from shoal.runtime.errors import UsageError
from shoal.runtime.protocol import routes
from shoal.runtime.protocol.identity import TokenKind
from shoal.runtime.protocol.requests import CreateTokenRequest
from shoal.runtime.protocol.responses import TokenListing


@click.group()
def token() -> None:
    """Create, list and revoke tokens for the gateway. Only an administrator can."""


@token.command()
@click.argument("name")
@click.option(
    "--kind",
    type=click.Choice(get_args(TokenKind)),
    default="person",
    show_default=True,
    help="A person can use only their own swarms, an admin can do anything, and metrics can only read /metrics.",
)
@json_option
def create(name: str, kind: TokenKind, as_json: bool) -> None:
    """Create a token for NAME, and print it. It cannot be shown again."""
    try:
        name = parsers.user_name(name)
    except ValueError as expected:
        raise UsageError(f"NAME must be {expected}") from None
    secret = new_token()
    created = open_client().call(routes.CREATE_TOKEN, CreateTokenRequest(hash=token_hash(secret), name=name, kind=kind))
    if as_json:
        say_json({**created, "token": secret})
    else:
        say(secret)
        note(f"created the {kind} token {created['id']} for {name}; it cannot be shown again")


@token.command(name="list")
@json_option
def list_tokens(as_json: bool) -> None:
    """List the tokens, without their secrets."""
    tokens = open_client().call(routes.LIST_TOKENS)
    if as_json:
        say_json(tokens)
    elif tokens:
        say(table([["ID", "NAME", "KIND", "CREATED"], *map(_row, tokens)]))
    else:
        note("there are no tokens yet; make one with `shoal token create NAME`")


def _row(one: TokenListing) -> list[str]:
    return [one["id"], one["name"], one["kind"], time.strftime("%Y-%m-%d %H:%M", time.localtime(one["created_at"]))]


@token.command()
@click.argument("name_or_id")
def revoke(name_or_id: str) -> None:
    """Revoke one token by its id, or all of a name's tokens.

    The swarms of someone who has no token left are paused, and the daemon forgets that person's keys.
    """
    answer = open_client().call(routes.REVOKE_TOKEN, id=name_or_id)
    if not answer["revoked"]:
        raise UsageError("no token has that name or id; `shoal token list` shows them")
    for one in answer["revoked"]:
        note(f"revoked the token {one['id']} of {one['name']}")
    if answer["paused"]:
        note(f"paused {', '.join(answer['paused'])}, until the owner has a new token or an administrator takes over")
