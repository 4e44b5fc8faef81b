"""Drive the page of `shoal web` in Chromium, against a real daemon."""

import contextlib
import re
import socket
import socketserver
import threading
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.cli.test_report_page import MARKUP
from tests.support import loopback
from tests.support.browser import chromium, needs_chromium
from tests.support.model import KEY, Refuse, Say, echo
from tests.support.shoal import until
from tests.support.web import live_page, served

pytestmark = [needs_chromium, pytest.mark.slow]
WAIT_FOR_FILE = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.02)"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def shows(page, selector, text):
    """Wait until a visible element has this text."""
    page.locator(selector, has_text=text).first.wait_for()


def test_a_reply_and_output_stream_as_text_and_the_user_sends_and_answers(shoal, model, browser):
    shoal.env |= {"SHOAL_USER": "analyst", "PRIVATE": "a-private-variable"}
    name, _ = shoal.detach(
        f"print({MARKUP!r}, flush=True)\n{WAIT_FOR_FILE}",
        "print(await rlm.ask_user('Which one?', ['left', 'right']), await rlm.ask_user('Why?'))",
        echo,
    )
    with served(shoal, name) as web, live_page(browser, web.url) as page:
        answers = []
        page.on("requestfinished", lambda request: answers.append(request.response()))
        shows(page, "#draft pre", MARKUP)
        assert (
            web.token not in page.url and not page.context.cookies() and "owned by analyst" in page.inner_text("#about")
        )
        (shoal.project / "go").touch()
        page.click(".question >> text=right")
        page.get_by_label("Your answer").fill("because")
        page.keyboard.press("Enter")
        shows(page, "#entries [data-title=reply]", "right because")

        page.fill("#message", model.script(Say(f"{MARKUP}{'.' * len(MARKUP)}", hold=(hold := threading.Event()))))
        page.keyboard.press("Enter")
        shows(page, "#draft [data-title=reply]", MARKUP)
        hold.set()
        shows(page, "#entries [data-title=reply]", f"{MARKUP}...")
        assert page.inner_text("#draft") == page.input_value("#message") == "" and page.locator("img, a").count() == 0

        page.click("#show-nodes")
        shows(page, ".node-card", "head")
        assert not re.search(f"{KEY}|a-private-variable", "".join(answer.text() for answer in answers))
        page.go_back()
        page.reload()
        shows(page, "#entries", "right because")


def test_the_user_approves_rejects_and_raises_anothers_budget_in_a_narrow_window(shoal, model, browser):
    shoal.env["SHOAL_PRICE"] = "3,15"
    steps = ("open('first', 'w')  # \u202e", "open('second', 'w')", Say("finished"))
    asking, prompt = shoal.detach(*steps, flags=["--permissions", "ask"])
    shoal.env["SHOAL_USER"] = "reviewer"
    limited, _ = shoal.detach(Say("paid for"), flags=["--max-tokens", "100"])
    del shoal.env["SHOAL_USER"]
    with served(shoal, asking) as web, live_page(browser, web.url, 380, 700, color_scheme="dark") as page:
        shows(page, ".question pre", "open('first', 'w')  # \\u202e")
        page.fill(".question input", "not that file")
        page.keyboard.press("Enter")
        shows(page, ".question pre", "second")
        page.click(".question .primary")
        shows(page, "#entries", "finished")
        assert [(shoal.project / file).exists() for file in ("first", "second")] == [False, True]
        assert "not that file" in str(model.requests(prompt)[-1].body)

        page.click("#show-swarms")
        page.fill("#find-swarms", f"{limited} paused")
        shows(page, ".swarm:visible", "0 / 100 tokens")
        page.keyboard.press("ArrowDown")
        page.keyboard.press("Enter")
        shows(page, "#paused", "its limit of 100 tokens")
        assert page.evaluate("document.querySelector('main').scrollWidth") == 380
        page.click("#resume")
        shows(page, "#confirm", "belongs to reviewer")
        page.click("#confirm-button")
        page.fill("#confirm-number", "500000")
        page.keyboard.press("Enter")
        shows(page, "#toast", "uses that user's keys")
        shows(page, "#swarm-state", "done")
        assert "of 500K tokens" in page.inner_text("#figures")
        shoal("rm", limited)
        shows(page, "#toast", "may have been removed")


def test_a_map_is_browsed_with_the_keyboard_paused_stopped_and_resumed(shoal, model, browser):
    item = model.script("import time; time.sleep(600 * (context > 1)); rlm.finish(4 // context)", Refuse(400, MARKUP))
    name, _ = shoal.detach(
        f"await rlm.map({item!r}, range(300), name='scan', concurrency=1, workspace='none')", Say("ok")
    )
    with served(shoal, name) as web, live_page(browser, web.url) as page:
        shows(page, ".agent-line", "1/300 · 1 failed")
        page.keyboard.press("Escape")
        page.keyboard.press("End")
        shows(page, "#tree [aria-selected=true]", "scan-299")
        assert page.locator(".agent-line").count() < 60
        for key in ("/", *"failed", "Enter", "End", "Enter"):
            page.keyboard.press(key)
        shows(page, "#entries [data-title=failure]", MARKUP)
        page.click("#states >> text=1 failed")

        page.click("button[data-view=timeline]")
        page.wait_for_function("() => board.rows.get(place.agent).spans.length > 1")
        page.click("#lanes >> text=scan[]")
        page.click("#lanes >> text='scan-2'")
        shows(page, "#activity", "A cell is running")
        page.locator("#scroller").press("+")
        page.click("#whole")

        page.click("#pause")
        shows(page, "#swarm-state", "paused")
        shows(page, "#activity", "the user paused it")
        assert "shoal resume" not in page.inner_text("body")
        page.click("#resume")
        shows(page, "#swarm-state", "running")
        page.click("#stop-agent")
        page.click("#cancel")
        page.click("#stop")
        page.click("#confirm-button")
        shows(page, "#swarm-state", "stopped")
        page.click("#resume")
        shows(page, "#swarm-state", "running")

        page.click("button[data-view=results]")
        shows(page, "#causes", MARKUP)
        assert page.locator("tbody tr:nth-child(2) td").all_inner_texts() == ["1", "1", "4", ""]
        page.click("#stop-map")
        page.click("#confirm-button")
        shows(page, "#map-counts", "299 failed")
        page.click("tbody tr:nth-child(2) .link")
        shows(page, "#entries [data-title=result]", "4")


def test_an_agents_map_of_asks_is_counted_in_rows_and_its_results_are_whole(shoal, model, browser):
    rows = [model.script(Say("yes"))] * 11 + [model.script(Refuse(400, "too hard"))]
    name = shoal.new_name()
    shoal.run(f"await rlm.map('{{item}}', {rows!r}, ask=True, name='labels')", Say("ok"), name=name)
    assert "11 rows done, 1 row failed" in shoal("agents", name).stdout
    for path in (f"{name}/labels", f"{name}/labels[]"):
        done = shoal("results", path, code=1)
        assert done.stdout.count('"yes"') == 11 and done.stderr == "shoal: of 12 items, 1 failed\n"
    assert "there is no map" in shoal.refusal("results", f"{name}/other")
    with served(shoal, name) as web, live_page(browser, web.url) as page:
        shows(page, ".agent-line", "labels[]")
        assert "11 rows done · 1 row failed" in page.inner_text("#tree")
        page.click("button[data-view=results]")
        shows(page, "#map-counts", "11 done")
        assert "same map again" not in page.inner_text("body")


class _Tunnel(socketserver.BaseRequestHandler):
    """Forwards bytes to another loopback port, as `ssh -L` does."""

    def handle(self):
        def forward(source, target):
            with contextlib.suppress(OSError):
                while data := source.recv(2**16):
                    target.sendall(data)
                target.shutdown(socket.SHUT_WR)

        with socket.create_connection(("127.0.0.1", self.server.target_port)) as far_end:
            threading.Thread(target=forward, args=(self.request, far_end), daemon=True).start()
            forward(far_end, self.request)


class _OtherSite(loopback.Handler):
    def do_GET(self):
        self.server.received.append(str(self.headers))
        self.send(200, "text/html", "<!doctype html><title>Another site</title>")


TRY_TO_STOP = """async ([origin, token, agent]) => {
    const request = {method: "POST", body: JSON.stringify({agent}), credentials: "include"};
    await fetch(`${origin}/api/stop`, {...request, mode: "no-cors"}).catch(() => {});
    const frame = document.body.appendChild(Object.assign(document.createElement("iframe"), {src: `${origin}/#token=${token}`}));
    await new Promise((loaded) => (frame.onload = loaded));
    return fetch(`${origin}/api/stop`, {...request, headers: {authorization: `Bearer ${token}`}}).then(() => "read", () => "refused");
}"""


def test_the_page_works_through_a_tunnel_and_another_site_cannot_drive_it(shoal, browser, tmp_path):
    (opener := tmp_path / "browser").write_text(
        f'#!/bin/sh\necho "$@" > {tmp_path}/part; mv {tmp_path}/part {tmp_path}/opened'
    )
    opener.chmod(0o700)
    shoal.env["BROWSER"] = str(opener)
    name, _ = shoal.detach(WAIT_FOR_FILE)
    with (
        served(shoal, name, opens=True) as web,
        loopback.Server(_Tunnel) as tunnel,
        loopback.Server(_OtherSite) as site,
        browser.new_context() as context,
    ):
        tunnel.target_port, site.received = web.port, []
        assert f"cannot listen on port {web.port}" in shoal.refusal("web", "--port", web.port, "--no-open")
        until((tmp_path / "opened").exists, "the browser's command line")
        opened = (tmp_path / "opened").read_text().strip()
        assert web.token not in opened and Path(urlsplit(opened).path).parent.stat().st_mode & 0o077 == 0
        (page := context.new_page()).goto(opened)
        shows(page, "#agent-state", "running")

        (other := context.new_page()).goto(site.url)
        assert other.evaluate(TRY_TO_STOP, [web.origin, web.token, name]) == "refused"
        assert other.frames[1].locator("#top").count() == 0 and web.token not in str(site.received)
        assert shoal.agents(name)[name]["outcome"] is None

        page.goto(f"http://localhost:{tunnel.server_port}/")
        shows(page, "#connection", "does not have the token")
        page.goto(f"http://localhost:{tunnel.server_port}/#{urlsplit(web.url).fragment}")
        page.click("#stop-agent")
        page.click("#confirm-button")
        shows(page, "#agent-state", "stopped")
        page.click("#resume-agent")
        shows(page, "#agent-state", "running")


def test_the_page_says_what_it_has_lost_and_recovers(own_shoal, browser):
    shoal = own_shoal
    name, _ = shoal.detach(f"print('before', flush=True)\n{WAIT_FOR_FILE}", Say("after the crash"))
    with browser.new_context() as context:
        page = context.new_page()
        with served(shoal, name) as web:
            page.goto(web.url)
            shows(page, "#draft", "before")
            shoal.kill_all()
            shows(page, "#connection", "Lost the daemon")
            assert not shoal.processes()
            page.click("#start-daemon")
            shows(page, "#entries", "after the crash")
            shows(page, "#status", "Live")
            assert page.locator("#entries [data-title=cell]").count() == 1 and page.inner_text("#draft") == ""
        shows(page, "#connection", "Cannot reach shoal web")
