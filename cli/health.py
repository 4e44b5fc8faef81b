"""Ask the daemon whether it is healthy, for `shoal status --check`. This never starts a daemon."""

from __future__ import annotations

import contextlib
import json
import time

import psutil

from shoal.cli.client import open_client
from shoal.client import launch
from shoal.client.transport import GatewayClient, NoAnswer
from shoal.runtime.config.daemon_config import Role
from shoal.runtime.config.home import Home
from shoal.runtime.errors import ShoalError, Unreachable
from shoal.runtime.protocol import routes
from shoal.runtime.protocol.responses import HealthResponse

CHECK_SECONDS = 5.0
"""The daemon itself gives the store and the supervisor three seconds."""
POLL_SECONDS = 0.05


def check_health() -> HealthResponse:
    try:
        return _ask(open_client())
    except ShoalError as error:  # such as a refused token, or a setting that leaves it unclear which daemon to ask
        return {"state": "unreachable", "reason": str(error)}


def _ask(client: GatewayClient) -> HealthResponse:
    home, gateway = client.home, client.settings.gateway
    client.timeout = CHECK_SECONDS
    try:
        if not gateway and Role.load(home).kind == "member":
            return _ask_member(home)
        return client.call_once(routes.HEALTH)
    except NoAnswer as error:
        return {"state": "unreachable", "reason": f"{error} within {CHECK_SECONDS:.0f} s"}
    except Unreachable:
        if gateway:
            return {"state": "unreachable", "reason": client.why_unreachable()}
        if launch.running_daemon(home):
            return {"state": "starting", "reason": f"the daemon is starting or stopping; see {home.log}"}
        return {"state": "not_running", "reason": "the daemon is not running"}


def _ask_member(home: Home) -> HealthResponse:
    """A member has no gateway. Its `NodeMonitor` answers through a file, the next time that the head polls it."""
    if (pid := launch.running_daemon(home)) is None:
        raise Unreachable
    earlier, deadline = _member_answer(home), time.monotonic() + CHECK_SECONDS
    try:
        if psutil.Process(pid).status() == psutil.STATUS_STOPPED:
            return {"state": "unreachable", "reason": f"the daemon (pid {pid}) is suspended"}
        home.health_request.touch()
    except (OSError, psutil.Error):
        raise Unreachable from None
    while (answer := _member_answer(home)) in (earlier, None):
        if time.monotonic() > deadline:
            reason = f"this member has not heard from its head at {Role.load(home).address} for {CHECK_SECONDS:.0f} s"
            return {"state": "supervisor_unresponsive", "reason": f"{reason}; see {home.log}"}
        time.sleep(POLL_SECONDS)
    assert answer is not None
    return answer[1]


def _member_answer(home: Home) -> tuple[int, HealthResponse] | None:
    """Return the latest answer and the time at which it was written, unless it is missing or half written."""
    with contextlib.suppress(OSError, ValueError):
        return home.health_answer.stat().st_mtime_ns, json.loads(home.health_answer.read_bytes())
    return None
