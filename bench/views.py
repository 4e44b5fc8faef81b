"""Measure the Agents View with 5,000 agents, the HTML report with 2,000, and `shoal web` with 10,000.

Usage: `python -m bench.views [view|report|web|picture|web-picture]...`. The default is `view report web`. The last two
measure nothing, but regenerate the screenshots for the docs.
"""

import io
import statistics
import sys
import time
from pathlib import Path

import psutil
from PIL import Image

from bench.common import fresh_shoal, timed
from shoal.cli.report.page import render
from tests.support.audit import finished_audit
from tests.support.browser import chromium, opened
from tests.support.model import Say
from tests.support.shoal import until
from tests.support.terminal import Terminal
from tests.support.web import live_page, served

SAMPLE_SECONDS = 10
FRAME_TIMES = """async (id) => {
    const [list, times] = [document.getElementById(id), []];
    for (let before = await new Promise(requestAnimationFrame); times.length < 300; ) {
        list.scrollTop += 120;
        const now = await new Promise(requestAnimationFrame);
        times.push(now - before);
        before = now;
    }
    return times;
}"""
BYTES_RECEIVED = """() => {
    const total = sum(performance.getEntriesByType("resource").map((entry) => entry.transferSize));
    performance.clearResourceTimings();
    return total;
}"""


def cpu_shares(*processes):
    def used():
        return [sum(process.cpu_times()[:2]) for process in processes]

    before = used()
    time.sleep(SAMPLE_SECONDS)
    return [f"{(after - first) / SAMPLE_SECONDS:.1%}" for first, after in zip(before, used(), strict=True)]


def view():
    """Measure the Agents View on a real map. Two of its items run at a time, for one second each."""
    with fresh_shoal(SHOAL_MAX_AGENTS="5001") as shoal:
        item = shoal.model.script("import time; time.sleep(1); rlm.finish(1)")
        name, _ = shoal.detach(f"await rlm.map({item!r}, range(5000), name='scan', concurrency=2)")
        until(lambda: shoal.model.requests(item), "the first item")
        supervisor = psutil.Process(shoal.status()["supervisor_pid"])
        print("the supervisor's CPU with no view:", *cpu_shares(supervisor))
        began = time.monotonic()
        with Terminal(shoal, "agents", name, rows=40) as terminal:
            terminal.wait("/5,000")
            print(f"from the command to the tree: {time.monotonic() - began:.2f} s")

            def response_ms(keys, wanted):
                return timed(lambda: (terminal.press(*keys), terminal.wait(wanted))) * 1000

            print(f"unfolding 5,000 items: {response_ms(('Down', 'Right'), 'scan-20 '):.0f} ms, including tmux")
            moves = [response_ms(("Down",), f"/scan-{number}") for number in range(30)]
            print(f"a move: {statistics.median(moves):.0f} ms, and {max(moves):.0f} at most")
            print("CPU of the supervisor and of the view:", *cpu_shares(supervisor, terminal.process()))
            print(f"typing a filter of five keys: {response_ms(('/4998',), '/scan-4998'):.0f} ms")
        shoal("stop", name)


def fill_store(shoal, objects):
    for key, data in objects.items():
        (file := shoal.home / "store" / key).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)


def report():
    """Measure the report of a simulated swarm with 20 kB of output per agent, read from a real store."""
    _, objects = finished_audit(1993, max_running=40, output=10_000)
    with fresh_shoal() as shoal:
        fill_store(shoal, objects)
        shoal("up")
        seconds, file = timed(lambda: shoal("report", "audit")), shoal.project / "audit.report.html"
        print(f"`shoal report`: {seconds:.1f} s for {file.stat().st_size / 1e6:.1f} MB")
        with opened(file) as page:
            painted = page.evaluate(
                "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
            )
            print(
                f"{page.evaluate('agents.length'):,} agents drawn {painted / 1000:.2f} s after the page was requested"
            )
            print(f"unfolding the map: {timed(lambda: page.click('#lanes >> text=review[]')):.2f} s")
            print(f"the first transcript: {timed(lambda: page.click('#lanes >> text=review-13')):.2f} s")


def web():
    """Measure the live page on a real map. Two of its items run at a time, for one second each."""
    with fresh_shoal(SHOAL_MAX_AGENTS="10001") as shoal, chromium() as browser:
        item = shoal.model.script("import time; time.sleep(1); rlm.finish(1)")
        name, _ = shoal.detach(f"await rlm.map({item!r}, range(10_000), name='scan', concurrency=2)")
        until(lambda: shoal.model.requests(item), "the first item")
        processes = [psutil.Process(shoal.status()[field]) for field in ("supervisor_pid", "pid")]
        print("CPU of the supervisor and the daemon with no page:", *cpu_shares(*processes))
        began = time.monotonic()
        with served(shoal) as server, live_page(browser, server.url) as page:
            processes.append(psutil.Process(server.process.pid))

            def measure(view, control, is_ready):
                seconds = timed(lambda: (page.click(control), page.wait_for_function(f"() => {is_ready}")))
                page.evaluate(BYTES_RECEIVED)
                shares, rate = cpu_shares(*processes), page.evaluate(BYTES_RECEIVED) / SAMPLE_SECONDS / 1000
                print(f"{view}: shown in {seconds:.2f} s, then {rate:.0f} kB/s; CPU of those and `shoal web`:", *shares)

            def scroll(view, id):
                times = sorted(page.evaluate(FRAME_TIMES, id))
                print(f"a frame while scrolling {view}: {statistics.median(times):.0f} ms, and {times[-1]:.0f} at most")

            page.locator(".agent-line", has_text="/10,000").wait_for()
            print(f"from the command to the tree: {time.monotonic() - began:.2f} s")
            measure("the tree", "button[data-view=tree]", "agentTree.lines.length > 10_000")
            scroll("the tree", "tree")
            seconds = timed(lambda: (page.type("#find", "9998"), page.locator("#tree >> text=scan-9998").wait_for()))
            print(f"typing a filter of four keys: {seconds * 1000:.0f} ms")
            page.fill("#find", "")
            measure("the root's transcript", f"#tree >> text='{name}'", "byId('entries').children.length")
            page.click("#close-agent")
            measure("the timeline", "button[data-view=timeline]", "rootRow().spans.length")
            page.click("#lanes >> text=scan[]")
            scroll("the timeline", "scroller")
            measure("the results", "button[data-view=results]", "!byId('map').hidden")
        shoal("stop", name)


def web_picture():
    """Regenerate docs/images/web.png."""
    _, objects = finished_audit(48)
    with fresh_shoal(SHOAL_PRICE="3,15", SHOAL_USER="analyst") as shoal, chromium() as browser:
        fill_store(shoal, objects)
        for name, step, budget in (
            ("release-notes", Say("Done."), "0.5"),
            ("nightly-triage", "print(1)", "0.2"),
            ("migration", "await rlm.ask_user('May I drop the old table?')", "2"),
        ):
            shoal("run", shoal.model.script(step), "--name", name, "--max-cost", budget, "--detach")
        with served(shoal, "audit/storage") as server, live_page(browser, server.url, 1360, 640) as page:
            page.click("button[data-view=timeline]")
            page.wait_for_function("() => rootRow()?.spans.length")
            for text in ("paused", "asking", "$0.50"):
                page.locator(".swarm", has_text=text).wait_for()
            Image.open(io.BytesIO(page.screenshot())).quantize(128).save("docs/images/web.png", optimize=True)


def picture():
    """Regenerate docs/images/report.png."""
    image = Path("docs/images/report.png")
    image.parent.mkdir(exist_ok=True)
    (file := image.with_suffix(".html").absolute()).write_text(render(finished_audit(48)[0]), encoding="utf-8")
    with opened(file, width=1120, height=700) as page:
        page.locator("main").screenshot(path=image)
    file.unlink()


if __name__ == "__main__":
    for part in sys.argv[1:] or ("view", "report", "web"):
        {"view": view, "report": report, "web": web, "picture": picture, "web-picture": web_picture}[part]()
