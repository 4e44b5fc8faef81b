"""`shoal web`, which serves a live page from the command's own process.

`server` checks each request and passes it to `calls`, which calls the gateway as the user. `board`, `transcript` and
`map_results` prepare what the page shows, and `page` holds its scripts.
"""

from __future__ import annotations

import html
import tempfile
import threading
import webbrowser
from pathlib import Path
from urllib.parse import urlencode

from shoal.cli.terminal import say
from shoal.cli.web.calls import PageCalls
from shoal.cli.web.server import PageServer
from shoal.client.output import note
from shoal.client.transport import GatewayClient
from shoal.runtime.errors import UsageError


def serve(client: GatewayClient, agent: str | None, port: int, opens_browser: bool) -> None:
    """Serve the page until the process is interrupted. A `port` of 0 means any free one."""
    calls = PageCalls(client)
    focus = calls.connect(agent)
    try:
        server = PageServer(port, calls)
    except OSError as error:
        raise UsageError(f"cannot listen on port {port} ({error.strerror}); choose another with --port") from None
    with server, tempfile.TemporaryDirectory(prefix="shoal-web-") as private_folder:
        fragment = urlencode({"token": server.token, **({"agent": focus} if focus else {})})
        say(url := f"http://127.0.0.1:{server.server_address[1]}/#{fragment}")
        note("Anyone who has this address and can reach the port can act as you. Ctrl+C ends the page, not the swarms.")
        if opens_browser:
            _open_browser(url, Path(private_folder))
        server.serve_forever()


def _open_browser(url: str, private_folder: Path) -> None:
    """Open a file that redirects to the address, because other users can read a browser's command line."""
    file = private_folder / "open.html"
    file.write_text(f'<!doctype html><meta http-equiv="refresh" content="0; url={html.escape(url)}">', encoding="utf-8")
    threading.Thread(target=webbrowser.open, args=(file.as_uri(),), daemon=True).start()  # it may block
