"""The HTTP client of the gateway, which both the command line and the Python API use.

It is built on `http.client`, because importing httpx would double a command's start-up time.
"""

from __future__ import annotations

import contextlib
import functools
import http.client
import json
import os
import socket
import ssl
import string
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, Unpack, overload
from urllib.parse import quote, urlencode

import shoal
from shoal.client import launch
from shoal.client.keys import Keys
from shoal.client.output import SilenceWatcher
from shoal.runtime.config import environment, user_name
from shoal.runtime.config.home import Home
from shoal.runtime.config.settings import Settings
from shoal.runtime.config.tokens import LoginFailed
from shoal.runtime.errors import ShoalError, UnknownAgent, Unreachable, UsageError, from_wire
from shoal.runtime.models.providers import available_providers
from shoal.runtime.protocol import routes
from shoal.runtime.protocol.constants import PROTOCOL_VERSION, LimitName
from shoal.runtime.protocol.identity import USER_HEADER
from shoal.runtime.protocol.requests import Caller, HelloRequest, ResumeRequest, StoreVariablesRequest
from shoal.runtime.protocol.responses import Assigned
from shoal.runtime.protocol.routes import Query, RequestT, ResponseT, Route, StreamRoute

ItemT = TypeVar("ItemT")

SILENCE_SECONDS = 600.0
PROBE_SECONDS = 3.0
MAX_RECONNECTS = 20
MAX_REMOTE_RECONNECTS = 1500
RECONNECT_PAUSE_SECONDS = 0.2
_LOST = (OSError, http.client.HTTPException)


class _UnixConnection(http.client.HTTPConnection):
    def __init__(self, path: Path, timeout: float) -> None:
        super().__init__("shoal", timeout=timeout)
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(str(self._path))


class NoAnswer(Unreachable):
    """The daemon accepted the connection, but did not answer in time."""


class Cancelled(BaseException):
    """The equivalent of KeyboardInterrupt, for a client in a thread that signals do not reach."""


class Cancellation:
    """Lets another thread end a client's stream or its wait to reconnect. A plain request is left to finish."""

    def __init__(self) -> None:
        self._wanted = threading.Event()
        self._stream: socket.socket | None = None

    def cancel(self) -> None:
        self._wanted.set()
        if stream := self._stream:
            with contextlib.suppress(OSError):
                stream.shutdown(socket.SHUT_RDWR)

    def check(self, pause: float = 0) -> None:
        """Wait for `pause` seconds, or raise Cancelled. It raises only once, so that the client can still clean up."""
        if self._wanted.wait(pause):
            self._wanted.clear()
            raise Cancelled

    def watch(self, stream: socket.socket) -> None:
        self._stream = stream
        self.check()


class GatewayClient:
    """Calls the gateway's routes. It starts the daemon when needed, and repeats a request if the daemon dies."""

    def __init__(self, home: Home, settings: Settings, directory: Path, notify: Callable[[str], None]) -> None:
        self.home = home
        self.settings = settings
        self.directory = directory
        self.environment = environment.user_environment(directory)
        self.hosts = available_providers(self.environment, settings.base_url, settings.hosts)
        self.resumes = True
        """Whether to give this command's credentials to swarms that are waiting for some."""
        self.reconnects = True
        """If this is False, losing the daemon raises Unreachable, and no other daemon is started."""
        self.timeout = SILENCE_SECONDS
        """How long a request may go unanswered."""
        self.cancellation = Cancellation()
        self._notify = notify
        self._token = quote(os.environ.get("SHOAL_TOKEN", "").strip(), safe=string.punctuation, errors="replace")
        self._greeted = self._has_answered = False
        self._last_failure = ""

    @functools.cached_property
    def _headers(self) -> dict[str, str]:
        """The headers that say who is calling."""
        if not self.settings.gateway:
            return {USER_HEADER: quote(self.settings.user or user_name.account_name())}
        name = self.settings.user or user_name.remote_name(self.home) or ""
        return {USER_HEADER: quote(name), "authorization": f"Bearer {self._token}"}

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        try:
            return ssl.create_default_context(cafile=self.settings.gateway_ca)
        except OSError as error:
            problem = f"cannot read a certificate from {self.settings.gateway_ca} ({error.strerror})"
            raise UsageError(f"{problem}; set gateway_ca to a PEM file") from None

    @functools.cached_property
    def caller(self) -> Caller:
        """This command's keys and environment. A login's token is fetched when its key is first looked up."""
        is_remote = bool(self.settings.gateway)
        keys = Keys(self.home, self.hosts, self.environment, self.directory, is_remote)
        if not is_remote:
            return Caller(keys=keys, environment=self.environment, logins=keys.logins)
        for url, login in keys.logins.items():  # a remote daemon cannot run this machine's commands when it needs them
            if login.kind == "command":
                with contextlib.suppress(LoginFailed):
                    keys.get(url)
        return Caller(keys=keys, environment=self.environment)

    def fetch_tokens(self, *models: str | None) -> None:
        """Fetch the tokens that these models need, so that a login that fails is reported before any work starts."""
        for model in filter(None, models):
            if provider := self.hosts.get(model.partition("/")[0]):
                self.caller.keys.get(provider.base_url)

    def _caller_with_tokens(self, base_urls: list[str]) -> Caller:
        """Fetch the tokens for these URLs, and leave out each login that fails."""
        caller = self.caller
        keys = dict(caller.keys.items())
        for url in keys.keys() & base_urls:
            try:
                keys[url] = caller.keys[url]
            except ShoalError as error:
                self._notify(f"a swarm is waiting for the key for {url}: {error}")
                del keys[url]
        logins = {url: login for url, login in caller.logins.items() if url in keys}
        return Caller(keys=keys, environment=self.environment, logins=logins)

    def resume(self, agent: str, limits: dict[LimitName, float]) -> Assigned:
        """Resume an agent with this command's keys. Say so if its swarm is another user's, or stays paused."""
        resumed = self.call(routes.RESUME, ResumeRequest(limits=limits, caller=self.caller), agent=agent)
        if notice := resumed.get("notice"):
            self._notify(notice)
        return resumed

    def connect(self) -> None:
        """Start the daemon if it is not running, and check that this client can use it."""
        for _ in self._attempts():
            with self._retry_if_unreachable():
                self._greet()
                break

    def _greet(self) -> None:
        if self._greeted:
            return
        settings = self.settings
        if not settings.gateway:
            launch.ensure_daemon(self.home, settings, self._notify)
        self.offer_store_variables()
        # A daemon of version 0.1.0 compares `version`, and a later one compares `protocol`. Both say what to do.
        hello = HelloRequest(
            version=shoal.__version__, protocol=PROTOCOL_VERSION, store=settings.store, max_running=settings.max_running
        )
        answer = self.call_once(routes.HELLO, hello)
        if answer["lacking"] and self.resumes:
            hello.caller = self._caller_with_tokens(answer["lacking"])
            answer = self.call_once(routes.HELLO, hello)
        if answer["resumed"]:
            self._notify(f"resumed {', '.join(answer['resumed'])}")
        self._greeted = self._has_answered = True

    def offer_store_variables(self) -> None:
        """Give a local daemon this shell's cloud variables, in case its own stop working. Raises Unreachable."""
        variables = environment.variables_for_daemon(os.environ, environment.STORE_PREFIXES)
        if variables and not self.settings.gateway:
            try:
                self.call_once(routes.OFFER_STORE_VARIABLES, StoreVariablesRequest(variables=variables))
            except Unreachable:
                raise
            except ShoalError:
                pass  # the daemon of an earlier release lacks this route

    @overload
    def call(self, route: Route[None, ResponseT], /, **query: Unpack[Query]) -> ResponseT: ...
    @overload
    def call(self, route: Route[RequestT, ResponseT], body: RequestT, /, **query: Unpack[Query]) -> ResponseT: ...
    def call(self, route: Route[Any, ResponseT], body: Any = None, /, **query: Unpack[Query]) -> ResponseT:
        """Make a request. It raises the error that the gateway raised, if any."""
        for _ in self._attempts():
            with self._retry_if_unreachable():
                self._greet()
                return self.call_once(route, body, **query)
        raise AssertionError("unreachable")

    @overload
    def call_once(self, route: Route[None, ResponseT], /, **query: Unpack[Query]) -> ResponseT: ...
    @overload
    def call_once(self, route: Route[RequestT, ResponseT], body: RequestT, /, **query: Unpack[Query]) -> ResponseT: ...
    def call_once(self, route: Route[Any, Any], body: Any = None, /, **query: Unpack[Query]) -> Any:
        """Like `call`, but it raises Unreachable instead of starting a daemon or retrying."""
        data = body if isinstance(body, bytes | None) else json.dumps(body, default=vars).encode()
        with (
            SilenceWatcher(self._why_silent, self._notify),
            self._open(route.method, route.path, data, query, self.timeout) as response,
        ):
            answer = response.read()
            return json.loads(answer) if "json" in response.getheader("content-type", "") else answer

    def stream(self, route: StreamRoute[ItemT], query: Callable[[], Query]) -> Iterator[ItemT]:
        """Yield a stream's items. After a lost connection, `query` is called again for where to continue from."""
        attempts = self._attempts()
        while next(attempts):
            with self._retry_if_unreachable():
                self._greet()
                for item in self._events(route.path, query()):
                    attempts = self._attempts()  # only consecutive failures count
                    yield item
                return

    def _events(self, path: str, query: Query) -> Iterator[Any]:
        with (
            SilenceWatcher(self._why_silent, self._notify) as silence,
            self._open("GET", path, None, query, self.timeout, self.cancellation.watch) as response,
        ):
            for line in response:
                silence.heard()
                if line.startswith(b"data: ") and line.endswith(b"\n"):
                    item = json.loads(line[6:])
                    if item["kind"] == "end":
                        return
                    if item["kind"] == "error":
                        raise from_wire(item)
                    yield item
        raise Unreachable("the stream was cut off")

    def _why_silent(self) -> str | None:
        try:
            with self._open("GET", routes.TROUBLE.path, None, {}, PROBE_SECONDS) as response:
                trouble: str | None = json.loads(response.read())["trouble"]
                return trouble
        except NoAnswer as error:
            return f"waiting, as {error}"
        except ShoalError:  # the request itself is about to find that out
            return None

    def _connection(self, timeout: float) -> http.client.HTTPConnection:
        if not (gateway := self.settings.gateway):
            return _UnixConnection(self.home.socket, timeout)
        if gateway.startswith("https://"):
            return http.client.HTTPSConnection(gateway.removeprefix("https://"), timeout=timeout, context=self._tls)
        return http.client.HTTPConnection(gateway, timeout=timeout)

    def why_unreachable(self) -> str:
        """Describe the last failure to reach a remote gateway, with advice for the scheme that was used."""
        gateway = self.settings.gateway or ""
        if gateway.startswith("https://"):
            advice = "if it has no certificate, use an SSH tunnel and an address without https://"
        else:
            advice = f"if it has a certificate, use https://{gateway}"
        return (
            f"cannot reach the gateway at {gateway} ({self._last_failure}); {advice}, "
            "and otherwise check the head and any SSH tunnel"
        )

    def _attempts(self) -> Iterator[bool]:
        if self.settings.gateway:  # once it has answered, wait for a tunnel or a head to come back
            yield from [True] * (MAX_REMOTE_RECONNECTS if self._has_answered else 1)
            raise ShoalError(self.why_unreachable())
        yield from [True] * MAX_RECONNECTS
        raise ShoalError(f"the daemon keeps dying; see {self.home.log}")

    @contextlib.contextmanager
    def _retry_if_unreachable(self) -> Iterator[None]:
        try:
            yield
        except Unreachable:
            if not self.reconnects:
                raise
            self._greeted = False
            self.cancellation.check(RECONNECT_PAUSE_SECONDS)

    @contextlib.contextmanager
    def _open(
        self,
        method: str,
        path: str,
        data: bytes | None,
        query: Query,
        timeout: float,
        on_sent: Callable[[socket.socket], None] = lambda _: None,
    ) -> Iterator[http.client.HTTPResponse]:
        given = urlencode({name: value for name, value in query.items() if value is not None}, errors="replace")
        with contextlib.closing(self._connection(timeout)) as connection:
            try:
                connection.request(method, f"/v1/{path}?{given}", data, self._headers)
                on_sent(connection.sock)
                response = connection.getresponse()
                if response.status != 200:
                    error = _error_in(response)
                    raise self._explained(error, query.get("agent")) if isinstance(error, UnknownAgent) else error
                yield response
            except TimeoutError:
                gateway = self.settings.gateway
                where = f"at {gateway}" if gateway else f"(pid {launch.running_daemon(self.home)})"
                raise NoAnswer(f"the daemon {where} does not answer") from None
            except ssl.SSLCertVerificationError as error:
                raise UsageError(
                    f"the certificate of {self.settings.gateway} was refused ({error.verify_message.rstrip('.')}); use "
                    "a name that it was made for, and set SHOAL_GATEWAY_CA to the PEM file of a private authority"
                ) from None
            except _LOST as error:
                self._last_failure = str(error)
                raise Unreachable(f"lost the daemon: {error}") from None

    def _explained(self, error: UnknownAgent, name: str | None) -> UnknownAgent:
        """Return a clearer error if the name is one that `shoal ls` shows for a map, which the daemon does not know."""
        from shoal.client.saved_results import maps_without_swarm  # most commands do not need sqlite3

        if name in maps_without_swarm(self.home):
            return UnknownAgent(
                f"{name} is a map whose rows all came from the cache, so it ran nothing; "
                "`shoal results`, `shoal report` and `shoal rm` take its name"
            )
        if name and name.endswith("[]"):
            return UnknownAgent(f"{name[:200]!r} stands for all the items of a map; name one of them, or their parent")
        return error


def _error_in(response: http.client.HTTPResponse) -> ShoalError:
    try:
        return from_wire(json.loads(response.read())["error"])
    except (ValueError, KeyError):
        return ShoalError(f"the daemon answered {response.status} {response.reason}; run `shoal down` and try again")
