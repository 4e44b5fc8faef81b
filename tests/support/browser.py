"""Open self-contained HTML files and live pages in headless Chromium."""

import contextlib
import shutil

import pytest

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the PATH")


@contextlib.contextmanager
def chromium():
    """Yield a Playwright browser."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS) as browser:
        yield browser


@contextlib.contextmanager
def opened(file, width=1200, height=800, **options):
    """Yield the file as an offline Playwright page. Fail if it makes a request, logs a message or has an error."""
    with chromium() as browser:
        page, seen = browser.new_page(viewport={"width": width, "height": height}, offline=True, **options), []
        page.on("request", lambda request: seen.append(request.url))
        page.on("console", lambda message: seen.append(message.text))
        page.on("pageerror", lambda error: seen.append(error.stack))
        page.goto(file.as_uri())
        yield page
        assert seen == [file.as_uri()], seen
