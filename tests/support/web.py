"""Run `shoal web`, and open its page in a browser."""

import contextlib
import signal
from urllib.parse import parse_qs, urlsplit


class Served:
    """A running `shoal web`, and the parts of the address that it printed."""

    def __init__(self, process):
        self.process, self.url = process, process.stdout.readline().strip()
        assert self.url, process.stderr.read()
        parts = urlsplit(self.url)
        self.port, self.origin = parts.port, f"http://{parts.netloc}"
        (self.token,) = parse_qs(parts.fragment)["token"]


@contextlib.contextmanager
def served(shoal, *arguments, opens=False):
    """Yield a running `shoal web`. Fail unless Ctrl+C ends it, and it has printed no traceback."""
    with shoal.start("web", *arguments, *([] if opens else ["--no-open"])) as process:
        yield Served(process)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=30)
        assert process.returncode == 130 and "Traceback" not in errors, (process.returncode, errors)


@contextlib.contextmanager
def live_page(browser, url, width=1400, height=850, **options):
    """Yield the page. Fail if a script has an error, breaks the policy or asks another origin for anything."""
    with browser.new_context(viewport={"width": width, "height": height}, **options) as context:
        page, faults, origin = context.new_page(), [], url.partition("#")[0]
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("request", lambda request: request.url.startswith(origin) or faults.append(request.url))
        page.on("console", lambda message: "/api/" in message.location["url"] or faults.append(message.text))
        page.goto(url)
        try:
            yield page
        finally:
            assert not faults, faults
