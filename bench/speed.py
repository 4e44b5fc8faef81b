"""`python -m bench.speed [--prime-agent PATH]`: Shoal beside its own stock path and its peers, in one run."""

import argparse
import contextlib
import itertools
import statistics
import threading
import time

import psutil

from bench import peers
from bench.rig import fresh_shoal
from shoal.cli.terminal import table
from tests.support.model import Say, echo
from tests.support.shoal import until

WORK = {
    "map_64_slow_s": "64 children, 2 s model latency (s)",
    "map_64_slow_mb": "  peak memory (MB)",
    "map_256_s": "256 children, one cell each (s)",
    "map_256_mb": "  peak memory (MB)",
    "map_2560_s": "2,560 children (s)",
    "map_2560_mb": "  peak memory (MB)",
    "step_ms": "Overhead of a step (ms)",
    "ask_1000_s": "ask_all of 1,000 (s)",
    "cold_s": "One cell and an answer, cold (s)",
    "warm_s": "One cell and an answer, warm (s)",
    "wake_ms": "Waking, to the first cell (ms)",
    "rest_mb": "Daemon at rest (MB)",
    "rest_percent": "Daemon at rest (% of a core)",
}


def of_each_process(shoal, measure):
    amounts = {}
    for process in shoal.processes():
        with contextlib.suppress(psutil.Error):
            amounts[process.pid] = measure(process)
    return amounts


def megabytes(shoal):
    return sum(of_each_process(shoal, lambda process: process.memory_full_info().pss).values()) / 2**20


def percent_of_a_core(shoal, seconds=10):
    """Process by process, so that one which exits does not take its past with it."""

    def used():
        return of_each_process(shoal, lambda process: sum(process.cpu_times()[:2]))

    before = used()
    time.sleep(seconds)
    return 100 * sum(after - before.get(pid, 0) for pid, after in used().items()) / seconds


def timed(work):
    began = time.monotonic()
    work()
    return time.monotonic() - began


def one_agent(variables):
    with fresh_shoal(**variables) as shoal:
        found = {"cold_s": timed(lambda: shoal.cell("1"))}
        found["warm_s"] = statistics.median((time.sleep(1), timed(lambda: shoal.cell("1")))[1] for _ in range(5))
        steps = shoal.run(*(f"x = {n}" for n in range(200)), Say("done"), name="steps")
        found["step_ms"] = 1000 * statistics.median(b.at - a.answered for a, b in itertools.pairwise(steps))
        code = f"assert await rlm.ask_all([{shoal.model.script(Say('!'))!r}] * 1000) == ['!'] * 1000"
        asked = shoal.run("1", code, echo)
        assert asked[2].output == "(no output)"
        found["ask_1000_s"] = asked[2].at - asked[1].at
        found["wake_ms"] = 1000 * statistics.median(wake(shoal, "steps") for _ in range(5))

        for name in shoal.agents():
            shoal("stop", name)
        until(lambda: len(shoal.parts()["actor"]) == 1, "the pool to shrink")
        return found | {"rest_percent": percent_of_a_core(shoal), "rest_mb": megabytes(shoal)}


def wake(shoal, name):
    """From the supervisor's record of the message to the agent's record that its cell has started."""
    shoal("stop", name)
    assert shoal.follow_up(name, "x") == "199"
    started = [event["at"] for event in shoal.events(name) if event["kind"] == "cell_started"][-1]
    segments = sorted(shoal.home.glob(f"store/swarms/{shoal.agents()[name]['id']}/swarm/log/*"))
    posted = [line for segment in segments for line in segment.read_text().splitlines() if '"kind":"posted"' in line]
    return started - float(posted[-1].removeprefix('{"at":').partition(",")[0])


def fan_out(variables, name, children, latency=0):
    def after_latency(step):
        return lambda request: time.sleep(latency) or (step(request) if callable(step) else step)

    with fresh_shoal(SHOAL_MAX_AGENTS="3000", **variables) as shoal:
        shoal.cell("1")
        child = shoal.model.script(after_latency("rlm.finish(context * context)"))
        root = shoal.model.script(
            after_latency(f"sum(await rlm.map({child!r}, range({children}), schema=int))"), after_latency(echo)
        )
        sizes, ended = [], threading.Event()

        def sample():
            while not ended.wait(2):  # seldom, as reading it takes CPU from the run
                sizes.append(megabytes(shoal))

        threading.Thread(target=sample, daemon=True).start()
        began = time.monotonic()
        assert int(shoal("run", root, timeout=1800).stdout) == sum(n * n for n in range(children))
        seconds = time.monotonic() - began
        ended.set()
        return {f"{name}_s": seconds, f"{name}_mb": max(sizes)}


def measure(variables, largest):
    found = one_agent(variables) | fan_out(variables, "map_64_slow", 64, latency=2) | fan_out(variables, "map_256", 256)
    return found | fan_out(variables, "map_2560", 2560) if largest else found


def main(prime_agent):
    ours = measure({}, largest=True)
    others = {"Stock path": measure({"SHOAL_TEMPLATES": "off"}, largest=False), "rlms": peers.measure_rlms()}
    if prime_agent:
        others["Prime Agent"] = peers.measure_prime_agent(prime_agent)
    rows = [["Work", "Shoal", *others]]
    for key, title in WORK.items():
        theirs = (
            f"{found[key]:,.4g} ({found[key] / ours[key]:.1f}x)" if key in found else "" for found in others.values()
        )
        rows.append([title, f"{ours[key]:,.4g}", *theirs])
    print(table(rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prime-agent", metavar="PATH", help="a built copy")
    main(parser.parse_args().prime_agent)
