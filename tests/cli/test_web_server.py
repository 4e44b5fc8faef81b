"""Test the checks of the server of `shoal web`, and the changes that it sends. No daemon is running."""

import contextlib
import http.client
import json
import random
import threading

import pytest

from shoal.cli.web.calls import PageCalls
from shoal.cli.web.row_history import VERSIONS_KEPT, RowHistory
from shoal.cli.web.server import MAX_BODY_BYTES, PageServer
from shoal.client.transport import GatewayClient
from shoal.runtime.config.home import Home
from shoal.runtime.config.settings import Settings


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    client = GatewayClient(Home(folder), Settings(), folder, print)
    client.reconnects, client._greeted = False, True  # as if the daemon had ended after `connect`
    with PageServer(0, PageCalls(client)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def request(server, path="/api/nodes", body="{}", method="POST", **changes):
    """Make the request that the page would, except for these headers. Those that are None are left out."""
    host = changes.get("host", "127.0.0.1:9")
    headers = {"host": host, "origin": f"http://{host}", "authorization": f"Bearer {server.token}"}
    headers |= {name.replace("_", "-"): value for name, value in changes.items()}
    with contextlib.closing(http.client.HTTPConnection(*server.server_address, timeout=30)) as connection:
        connection.request(method, path, body, {name: value for name, value in headers.items() if value is not None})
        response = connection.getresponse()
        return response.status, response.read().decode(), response.headers


@pytest.mark.parametrize("host", ["127.0.0.1:9", "localhost:8000", "[::1]:8000", "localhost"])
def test_the_page_can_call_from_any_loopback_port_and_starts_no_daemon(server, host):
    status, text, _ = request(server, host=host)
    assert (status, json.loads(text)["error"]["type"]) == (503, "Unreachable")


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({"authorization": None}, 401),
        ({"authorization": "Bearer "}, 401),
        ({"authorization": "Bearer é"}, 401),
        ({"origin": None}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://127.0.0.1:10"}, 403),
        ({"host": "other.test:9"}, 403),
        ({"host": "localhost.other.test"}, 403),
        ({"host": "other.test", "method": "GET", "path": "/"}, 403),
        ({"method": "GET"}, 404),
        ({"method": "GET", "path": "/../server.py"}, 404),
        ({"method": "OPTIONS"}, 501),
        ({"content_length": "-1"}, 400),
        ({"content_length": str(MAX_BODY_BYTES + 1)}, 400),
    ],
)
def test_a_request_that_the_page_would_not_make_is_refused(server, changes, status):
    found, _, headers = request(server, **changes)
    assert found == status and not any(name.lower().startswith(("access-control", "set-cookie")) for name in headers)


def test_the_token_counts_only_in_its_header(server):
    token = server.token
    assert request(server, f"/api/nodes?token={token}", authorization=None, cookie=f"token={token}")[0] == 401


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("/api/connect", '{"agent": null}', "there is no call 'connect'"),
        ("/v1/shutdown", "{}", "there is no call '/v1/shutdown'"),
        ("/api/stop", "{", "Invalid JSON"),
        ("/api/stop", "[1]", "an object"),
        ("/api/stop", "{}", "agent"),
        ("/api/send", '{"agent": "a", "request": "r", "text": "hi", "caller": {}}', "caller"),
        ("/api/send", '{"agent": "a", "request": "r", "text": " "}', "the message is empty"),
        ("/api/resume", '{"agent": "a", "limits": {"model": 1}}', "limits"),
    ],
)
def test_only_the_listed_calls_with_their_own_arguments_are_passed_on(server, path, body, message):
    status, text, _ = request(server, path, body)
    assert status == 400 and message in json.loads(text)["error"]["message"]


def test_the_page_holds_no_token_and_cannot_be_framed(server):
    status, text, headers = request(server, "/", None, "GET", authorization=None, origin=None)
    policy = headers["content-security-policy"]
    assert status == 200 and server.token not in text and server.server_address[0] == "127.0.0.1"
    assert policy.startswith("default-src 'none';") and "frame-ancestors 'none'" in policy and "unsafe" not in policy


def test_pages_that_apply_the_changes_have_the_same_rows():
    for rng in map(random.Random, range(30)):
        history, rows = RowHistory(("id", "value")), {}
        pages = [("", {})] * rng.choice((1, 3, 2 * VERSIONS_KEPT))
        for _ in range(100):
            id, number = str(rng.randrange(8)), rng.randrange(len(pages))
            rows = {key: row for key, row in (rows | {id: (id, rng.randrange(2))}).items() if rng.random() > 0.02}
            cursor, held = pages[number]
            if changes := history.changes_since(cursor, rows):
                assert changes["whole"] or all(held.get(row[0]) != row for row in changes["rows"])
                assert not changes["whole"] or len(pages) > 3 or not held or held.keys() - rows.keys()
                held = ({} if changes["whole"] else held) | {row[0]: row for row in changes["rows"]}
                pages[number] = changes["cursor"], held
            assert held == rows
