"""Headless Chromium, for pages that must work alone."""

import contextlib
import shutil

import pytest

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the PATH")


@contextlib.contextmanager
def opened(file, width=1200, height=800, **options):
    """Fails if the page asks for anything but itself, or has any error. A request would not get out."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as browser:
        page, seen = browser.new_page(viewport={"width": width, "height": height}, offline=True, **options), []
        page.on("request", lambda request: seen.append(request.url))
        page.on("console", lambda message: seen.append(message.text))
        page.on("pageerror", lambda error: seen.append(error.stack))
        page.goto(file.as_uri())
        yield page
        assert seen == [file.as_uri()], seen
