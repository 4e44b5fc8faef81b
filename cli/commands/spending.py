"""The commands that show what has been used, and that set the daily limits on cost."""

from __future__ import annotations

import sys

import click

from shoal.cli.client import open_client
from shoal.cli.listing import fold_usage
from shoal.cli.options import json_option
from shoal.cli.terminal import say, say_json, table
from shoal.client.output import note
from shoal.client.transport import GatewayClient
from shoal.runtime.base import parsers
from shoal.runtime.errors import UsageError
from shoal.runtime.protocol import routes
from shoal.runtime.protocol.json_types import UsageJson
from shoal.runtime.protocol.requests import DailyLimitRequest
from shoal.runtime.protocol.spending import DAYS_KEPT, DAYS_SHOWN, DailyLimitsResponse, LimitScope

USAGE_HEADINGS = ["CALLS", "INPUT", "CACHED", "OUTPUT", "DOLLARS"]
NO_OWNER = "(no owner)"
WHAT_IS_COUNTED = (
    "The count is today's usage, plus the most that calls can have cost if they are running, "
    "reported no usage, or may have been cut off by a crash or a stop."
)


@click.command()
@click.argument("agent", required=False)
@click.option("--by-person", is_flag=True, help="Show each person's usage on each day (UTC) instead.")
@click.option(
    "--days",
    type=click.IntRange(1, DAYS_KEPT),
    metavar="N",
    help=f"Show that for the last N days, including today. The default is {DAYS_SHOWN}.",
)
@json_option
def usage(agent: str | None, by_person: bool, days: int | None, as_json: bool) -> None:
    """Show tokens, cache hits and cost for each swarm and for each model.

    With AGENT, show them for that agent and for the subtree of each of its children. On a terminal, each map is one
    line.
    """
    if not (by_person or days):
        _show_by_agent(agent, as_json)
    elif agent:
        raise UsageError("--by-person and --days cover all swarms, so they cannot be used with an agent")
    else:
        _show_by_person(days or DAYS_SHOWN, as_json)


def _show_by_agent(agent: str | None, as_json: bool) -> None:
    client = open_client()
    found = client.call(routes.USAGE, agent=agent)
    if as_json:
        say_json(found)
        return
    if agent and len(found["agents"]) > 1 and sys.stdout.isatty():
        found["agents"] = fold_usage(found["agents"], client.call(routes.LIST_AGENTS))
    rows = [["", *USAGE_HEADINGS]]
    for title, group in (("AGENTS, WITH DESCENDANTS", found["agents"]), ("MODELS", found["models"])):
        rows.append([title, "", "", "", "", ""])
        rows += [[name, *_usage_columns(used)] for name, used in group.items()]
    say(table(rows))


def _show_by_person(days: int, as_json: bool) -> None:
    found = open_client().call(routes.DAILY_USAGE, days=days)
    if as_json:
        say_json(found)
    else:
        rows = [[used["day"], used["person"] or NO_OWNER, *_usage_columns(used)] for used in found["usage"]]
        say(table([["DAY (UTC)", "PERSON", *USAGE_HEADINGS], *rows]))


def _usage_columns(used: UsageJson) -> list[str]:
    cached = used["cached_tokens"] / used["input_tokens"] if used["input_tokens"] else 0
    dollars = f"{used['cost']:.4f}" if used["cost"] else "-"
    return [f"{used['calls']:,}", f"{used['input_tokens']:,}", f"{cached:.0%}", f"{used['output_tokens']:,}", dollars]


@click.command("daily-limit")
@click.argument("amount", metavar="[USD|none]", required=False)
@click.option("--person", metavar="NAME", help="Set this person's limit.")
@click.option("--default", "is_default", is_flag=True, help="Set the limit of each person who has none of their own.")
@json_option
def daily_limit(amount: str | None, person: str | None, is_default: bool, as_json: bool) -> None:
    """Show or set the most that swarms may cost in one day (UTC).

    With no option, USD is the limit on all of the daemon's swarms together. The word none removes a limit. Swarms
    pause at a limit, and continue by themselves the next day or when it is raised. Only an administrator can set one.
    """
    if person is not None and is_default:
        raise UsageError("give --person or --default, not both")
    if amount is not None:
        scope: LimitScope = "default" if is_default else "daemon" if person is None else "person"
        request = DailyLimitRequest(scope=scope, person=person, dollars=_parse_limit(amount))
        client = open_client()
        limits = client.call(routes.SET_DAILY_LIMIT, request)
        if person and request.dollars is not None and not _is_known(client, person):
            note(f"the limit is set, but no token, swarm or usage has the name {person!r}; check its spelling")
    elif person is not None or is_default:
        raise UsageError("give the limit in dollars, or none to remove it")
    else:
        limits = open_client().call(routes.DAILY_LIMITS)
    if as_json:
        say_json(limits)
    else:
        say(_limits_table(limits))
        note(WHAT_IS_COUNTED)


def _is_known(client: GatewayClient, person: str) -> bool:
    return (
        any(token["name"] == person for token in client.call(routes.LIST_TOKENS))
        or any(used["person"] == person for used in client.call(routes.DAILY_USAGE, days=DAYS_KEPT)["usage"])
        or any(agent.get("owner") == person for agent in client.call(routes.LIST_AGENTS))
    )


def _parse_limit(amount: str) -> float | None:
    if amount == "none":
        return None
    try:
        return 0.0 if amount == "0" else parsers.dollars(amount)
    except ValueError:
        raise UsageError(f"a daily limit is 0, dollars such as 2.50, or none, not {amount[:40]!r}") from None


def _limits_table(limits: DailyLimitsResponse) -> str:
    def shown(limit: float | None) -> str:
        return "none" if limit is None else f"${limit:,.15g}"

    rows = [
        ["", "DAILY LIMIT", f"COUNTED ON {limits['day']} (UTC)"],
        ["All swarms", shown(limits["daemon"]["limit"]), f"${limits['daemon']['counted']:.4f}"],
        ["Each person, by default", shown(limits["default"]), ""],
    ]
    for one in limits["people"]:
        source = " (default)" if one["is_default"] and one["limit"] is not None else ""
        rows.append([one["person"] or NO_OWNER, shown(one["limit"]) + source, f"${one['counted']:.4f}"])
    return table(rows)
