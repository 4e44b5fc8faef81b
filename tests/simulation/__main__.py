"""Run the simulation's scenarios with many seeds, and print the first five failures.

Usage: `python -m tests.simulation [COUNT [FIRST]]`. By default it runs 1,000 seeds, starting from 0.
Logging is on only when COUNT is 1.
"""

import logging
import multiprocessing
import sys
import time
import traceback

from tests.simulation import ask_map, daily_limit, fan_out, goal, steering


def failure_of(seed):
    """Run every scenario with this seed. Return a description of the failure, or None if they all pass."""
    try:
        fan_out.run_seed(seed)
        goal.run_seed(seed)
        steering.run_seed(seed)
        ask_map.run_seed(seed)
        daily_limit.run_seed(seed)
    except Exception:
        return f"seed {seed} failed; repeat it with: python -m tests.simulation 1 {seed}\n{traceback.format_exc(-2)}"
    return None


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    first = int(sys.argv[2]) if len(sys.argv) > 2 else 0
    logging.disable(logging.CRITICAL if count > 1 else logging.NOTSET)
    began = time.monotonic()
    with multiprocessing.get_context("fork").Pool() as pool:
        failures = [failure for failure in pool.imap(failure_of, range(first, first + count), 10) if failure]
    print(*failures[:5], sep="\n")
    print(f"{count - len(failures)} of {count} seeds passed in {time.monotonic() - began:.0f} s")
    sys.exit(bool(failures))
