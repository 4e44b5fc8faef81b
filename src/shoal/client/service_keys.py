"""Give a service's keys to the swarms that are waiting for them, as any command of its account would.

A command with `--foreground` starts this as a child, and then becomes the daemon, whose environment holds no key.
"""

from __future__ import annotations

import dataclasses
import os
import sys
import time

import shoal
from shoal.client.output import note
from shoal.client.starting import current_directory
from shoal.client.transport import GatewayClient
from shoal.runtime.config import settings_loader
from shoal.runtime.config.home import Home
from shoal.runtime.errors import ShoalError
from shoal.runtime.kernel import processes
from shoal.runtime.protocol import routes
from shoal.runtime.protocol.constants import PROTOCOL_VERSION
from shoal.runtime.protocol.requests import HelloRequest

POLL_SECONDS = 0.1
LOGIN_ATTEMPTS = 40
LOGIN_PAUSE_SECONDS = 15.0


def offer_keys(daemon: int) -> None:
    """Wait for the daemon with this process id to start, and offer the keys.

    A login that fails is tried again, because the network or a secret manager may be down just after a boot.
    """
    home, directory = Home.find(), current_directory()
    local_settings = dataclasses.replace(settings_loader.load(home, directory, os.environ, {}), gateway=None)
    for _ in range(LOGIN_ATTEMPTS):
        while os.getppid() == daemon and not home.is_listening():
            time.sleep(POLL_SECONDS)
        if os.getppid() != daemon:
            return
        client = GatewayClient(home, local_settings, directory, note)
        client.connect()
        hello = HelloRequest(version=shoal.__version__, protocol=PROTOCOL_VERSION)
        if client.caller.logins.keys().isdisjoint(client.call_once(routes.HELLO, hello)["lacking"]):
            return
        time.sleep(LOGIN_PAUSE_SECONDS)


if __name__ == "__main__":
    processes.die_with_parent()  # otherwise the client would start another daemon if this one were killed
    try:
        offer_keys(int(sys.argv[1]))
    except ShoalError as error:
        note(f"the service's keys were not given to the swarms that wait for them: {error}")
