"""A small model of Google Cloud Storage's XML API. The emulators do not serve the requests that obstore makes."""

import time
from email.utils import formatdate
from urllib.parse import parse_qs, unquote, urlsplit

from tests.support.loopback import Handler, Server


class FakeGcs(Server):
    """It has one bucket, named `b`. `requests` has the method of each request, and `writes` each name written."""

    def __init__(self):
        self.objects, self.written_at, self.requests, self.writes = {}, {}, [], []
        self.token = "first-token"
        super().__init__(_Handler)
        self.variables = {"GOOGLE_BASE_URL": self.url.removesuffix("/v1"), "GOOGLE_BEARER_TOKEN": self.token}


class _Handler(Handler):
    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        name, data = unquote(url.path).removeprefix("/b/"), self.rfile.read(int(self.headers.get("content-length", 0)))
        server.requests.append(self.command)
        if self.headers["authorization"] != f"Bearer {server.token}":
            return self._answer(401, b"<Error><Code>AuthenticationRequired</Code></Error>")
        if prefix := parse_qs(url.query).get("prefix"):
            row = "<Contents><Key>{}</Key><Size>0</Size><LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
            rows = "".join(row.format(key) for key in server.objects if key.startswith(prefix[0]))
            return self._answer(200, f"<ListBucketResult>{rows}</ListBucketResult>".encode())
        if self.command == "PUT":
            if name in server.objects and self.headers["x-goog-if-generation-match"] == "0":
                return self._answer(412)
            server.objects[name], server.written_at[name] = data, time.time()
            server.writes.append(name)
            return self._answer(200)
        if name not in server.objects:
            return self._answer(404)
        if self.command == "DELETE":
            del server.objects[name]
            return self._answer(204)
        return self._answer(200, server.objects[name], server.written_at[name])

    do_PUT = do_HEAD = do_DELETE = do_GET

    def _answer(self, status, body=b"", written_at=None):
        self.send_response(status)
        self.send_header("content-length", len(body))
        self.send_header("etag", '"1"')
        self.send_header("last-modified", formatdate(written_at, usegmt=True))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
