"""`shoal cluster` makes this machine the head or a member of a cluster, and lists the nodes."""

from __future__ import annotations

import ipaddress
import re
import socket
from collections.abc import Callable
from typing import Any, TypeVar

import click

from shoal.cli.client import open_client
from shoal.cli.options import foreground_option, json_option, take_over_option
from shoal.cli.terminal import say, say_json, table
from shoal.client import launch
from shoal.client.output import note
from shoal.client.transport import GatewayClient
from shoal.runtime.config.daemon_config import GATEWAY_PORT, RAY_PORT, Role, save_token
from shoal.runtime.config.home import Home
from shoal.runtime.errors import UsageError
from shoal.runtime.protocol import routes
from shoal.runtime.protocol.responses import NodeStatus

F = TypeVar("F", bound=Callable[..., Any])
PORT = click.IntRange(1, 65_535)
RAY_DEFAULT_PORT = 6379
_LABEL_WORD = r"\w([\w.-]{0,61}\w)?"


def _unless_default(context: click.Context, _: click.Parameter, port: int) -> int:
    """Return 0 if the flag was not given, so that the setting applies."""
    return 0 if context.get_parameter_source("gateway_port") is click.core.ParameterSource.DEFAULT else port


gateway_option = click.option(
    "--gateway-port",
    type=PORT,
    default=GATEWAY_PORT,
    show_default=True,
    callback=_unless_default,
    help="The port for remote clients. It replaces the setting gateway_port.",
)


def node_options(command: F) -> F:
    for option in (
        click.option("--host", metavar="IP", help="The address at which other nodes reach this one."),
        click.option("--label", "labels", multiple=True, metavar="NAME=VALUE", help="A label for rlm(labels=...)."),
        click.option(
            "--resource", "resources", multiple=True, metavar="NAME=N", help="An amount for rlm(resources=...)."
        ),
        foreground_option,
    ):
        command = option(command)
    return command


@click.group()
def cluster() -> None:
    """Run swarms on several machines."""


@cluster.command()
@click.option("--port", type=PORT, default=RAY_PORT, show_default=True, help="The port that members connect to.")
@gateway_option
@node_options
@take_over_option
def head(
    port: int,
    gateway_port: int,
    host: str | None,
    labels: tuple[str, ...],
    resources: tuple[str, ...],
    foreground: bool,
    take_over: bool,
) -> None:
    """Make this machine the head of a cluster.

    The cluster uses the store that SHOAL_STORE names.
    """
    client, host = open_client(), _own_address(host, None)
    role = Role(
        "head",
        host,
        port,
        gateway_port,
        store=client.settings.store,
        max_running=client.settings.max_running,
        labels=_parse_labels(labels),
        resources=_parse_resources(resources),
    )
    if not role.store or role.store.startswith("file:"):
        note(
            "the store is a folder, so only machines that mount it at the same path can join; set SHOAL_STORE to s3://..."
        )
    _start_in_role(client, role, foreground, take_over)
    say(f"this is the head. On each other machine, with SHOAL_TOKEN set to the content of {client.home.token}:")
    say(f"  shoal cluster join {host}:{port}")


@cluster.command()
@click.argument("address")
@node_options
def join(address: str, host: str | None, labels: tuple[str, ...], resources: tuple[str, ...], foreground: bool) -> None:
    """Add this machine to the cluster whose head is at ADDRESS.

    This needs SHOAL_TOKEN and the store's credentials.
    """
    client, address = open_client(), _with_port(address, RAY_PORT)
    role = Role(
        "member",
        _own_address(host, address),
        address=address,
        max_running=client.settings.max_running,
        labels=_parse_labels(labels),
        resources=_parse_resources(resources),
    )
    _start_in_role(client, role, foreground)
    say(f"joined {address}")


@cluster.command()
@click.argument("address")
@gateway_option
@foreground_option
@take_over_option
def attach(address: str, gateway_port: int, foreground: bool, take_over: bool) -> None:
    """Use the existing Ray cluster at ADDRESS.

    Run this on one of that cluster's machines. Its other jobs are left alone.
    """
    client = open_client()
    role = Role(
        "guest",
        address=_with_port(address, RAY_DEFAULT_PORT),
        gateway_port=gateway_port,
        store=client.settings.store,
        max_running=client.settings.max_running,
    )
    _start_in_role(client, role, foreground, take_over)
    say(f"attached to {role.address}")


@cluster.command()
@click.argument("node", required=False)
def leave(node: str | None) -> None:
    """Remove this machine from its cluster.

    Its agents move to other nodes first. On the head, give NODE to remove another machine.
    """
    if node is not None:
        open_client().call(routes.DRAIN, node=node)
        return
    home = Home.find()
    if Role.load(home).kind == "alone":
        raise UsageError("this machine is in no cluster; `shoal down` stops its daemon")
    launch.stop_daemon(home, note)
    home.role.unlink(missing_ok=True)


@cluster.command()
@json_option
def status(as_json: bool) -> None:
    """List the nodes."""
    client = open_client()
    role = Role.load(client.home)
    if role.kind == "member" and not client.settings.gateway:
        is_running = launch.running_daemon(client.home) is not None
        if as_json:
            say_json({"member_of": role.address, "running": is_running})
        elif is_running:
            say(f"this machine is a member of {role.address}")
        else:
            say(f"this machine is stopped; run `shoal cluster join {role.address}`")
        return
    found = client.call(routes.STATUS)
    if as_json:
        say_json({"nodes": found["nodes"], "queued": found["queued"]})
        return
    say(table([["NODE", "ADDRESS", "STATE", "LOADED", "RUNNING", "OFFERS"], *map(_node_row, found["nodes"])]))
    if found["queued"] is None:
        note(found["trouble"] or "the supervisor does not answer")
    else:
        say(f"{found['queued']:,} queued")


def _node_row(node: NodeStatus) -> list[str]:
    offers = {**node["labels"], **node["resources"]}
    return [
        node["id"][:12],
        node["address"],
        f"{node['state']} (head)" if node["head"] else node["state"],
        str(node["loaded"]),
        f"{node['running']} of {node['max_running']}",
        node["reason"] or " ".join(f"{name}={value}" for name, value in offers.items() if name != "memory"),
    ]


def _start_in_role(client: GatewayClient, role: Role, foreground: bool, take_over: bool = False) -> None:
    """Save a role and start the daemon in it. If the daemon does not start, the earlier role is restored."""
    home, before, role = client.home, Role.load(client.home), role.with_listener(client.settings)
    home.create()
    if launch.running_daemon(home) is not None:
        if before == role and not foreground:
            return
        if not (before.kind == role.kind == "member"):
            raise UsageError(
                "a daemon is running here already; run `shoal down` first (unfinished work goes on afterwards)"
            )
        launch.stop_daemon(home, note)  # the head has moved
    save_token(home, may_generate=role.kind != "member")
    role.save(home)
    try:
        launch.start_daemon(home, client.settings, note, foreground=foreground, take_over=take_over)
    except BaseException:
        before.save(home)
        raise
    if role.kind != "member":
        client.connect()


def _parse_labels(pairs: tuple[str, ...]) -> dict[str, str]:
    return _parse_pairs("--label", pairs, _LABEL_WORD)


def _parse_resources(pairs: tuple[str, ...]) -> dict[str, float]:
    return {name: float(amount) for name, amount in _parse_pairs("--resource", pairs, r"\d+(\.\d+)?").items()}


def _parse_pairs(flag: str, pairs: tuple[str, ...], value_pattern: str) -> dict[str, str]:
    for pair in pairs:
        if not re.fullmatch(f"{_LABEL_WORD}={value_pattern}", pair, re.ASCII):
            raise UsageError(f"{flag} {pair!r} is not valid; write it like --label zone=a or --resource GPU=2")
    return dict(pair.split("=") for pair in pairs)


def _with_port(address: str, default: int) -> str:
    if not (found := re.fullmatch(r"([\w.-]+)(?::(\d{1,5}))?", address)) or int(found[2] or 1) > 65_535:
        raise UsageError(f"{address!r} is not an address; write it like 10.0.0.1:{default}")
    return f"{found[1]}:{found[2] or default}"


def _own_address(given: str | None, head: str | None) -> str:
    """Return this machine's address, which is `given`, the one that routes to `head`, or the only one."""
    try:
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            if given:
                probe.bind((given, 0))
            elif head:
                probe.connect((head.rpartition(":")[0], RAY_PORT))  # only chooses a route; nothing is sent
            else:
                return _only_address()
            if (address := probe.getsockname()[0]) != "0.0.0.0":
                return str(address)
    except OSError as error:
        raise UsageError(f"cannot use the address {given or head} ({error}); check it") from None
    raise UsageError("--host must be one address of this machine, at which the other nodes reach it")


def _only_address() -> str:
    """Return this machine's IPv4 address, if it has exactly one besides loopback."""
    import psutil

    found = [
        address.address
        for addresses in psutil.net_if_addrs().values()
        for address in addresses
        if address.family == socket.AF_INET
    ]
    external = [address for address in found if not ipaddress.ip_address(address).is_loopback]
    if len(external) != 1:
        raise UsageError(f"say with --host which address other nodes reach this one at: {', '.join(found)}")
    return external[0]
