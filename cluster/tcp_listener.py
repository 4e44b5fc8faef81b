"""Open the gateway's TCP port. Requests carry tokens and keys, so any address but loopback needs TLS."""

from __future__ import annotations

import ipaddress
import socket
import ssl
from dataclasses import dataclass

from shoal.runtime.config.daemon_config import LOOPBACK, Role
from shoal.runtime.errors import UsageError


@dataclass(frozen=True)
class TcpListener:
    socket: socket.socket
    tls: ssl.SSLContext | None


def open_listener(role: Role) -> TcpListener:
    """Raises UsageError."""
    address, tls = ipaddress.ip_address(role.gateway_host or LOOPBACK), _tls_context(role)
    if tls is None and not address.is_loopback:
        raise UsageError(
            f"the gateway can listen on {address} only with TLS; set SHOAL_GATEWAY_CERT and SHOAL_GATEWAY_KEY to the "
            "PEM files of a certificate and its key, or unset gateway_host and use an SSH tunnel"
        )
    family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
    try:
        return TcpListener(socket.create_server((str(address), role.gateway_port), family=family), tls)
    except OSError as error:
        raise UsageError(
            f"cannot listen on port {role.gateway_port} of {address} ({error.strerror}); "
            "choose another --gateway-port, SHOAL_GATEWAY_PORT or SHOAL_GATEWAY_HOST"
        ) from None


def _tls_context(role: Role) -> ssl.SSLContext | None:
    if not (role.gateway_cert or role.gateway_key):
        return None
    if not (role.gateway_cert and role.gateway_key):
        raise UsageError("TLS needs a certificate and its key; set both SHOAL_GATEWAY_CERT and SHOAL_GATEWAY_KEY")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(role.gateway_cert, role.gateway_key, password="")  # None would ask on the terminal
    except OSError as error:
        raise UsageError(
            f"cannot use the certificate {role.gateway_cert} with the key {role.gateway_key} ({error.strerror}); "
            "both must be readable PEM files that belong together, and the key must have no passphrase"
        ) from None
    return context
