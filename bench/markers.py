"""`python -m bench.markers [--three-nodes] [LINES]`: does `shoal analyze` find 50 markers in a million lines?

The tree is a copy of installed packages. The scripted readers see only what they are sent, give lines
that are off, and invent two citations for each true one. That measures the machinery, not a model.
On three nodes, which need root and `weed`, child agents do the reading.
"""

import json
import secrets
import shutil
import sys
import sysconfig
import tempfile
import time
from collections import Counter
from pathlib import Path

from bench.network import SERVICES, Machine, isolate
from bench.rig import fresh_shoal
from shoal.runtime.repo import Repo
from tests.support.analyst import FINISH, START, Cast, found_in, plant
from tests.support.model import ScriptedModel
from tests.support.seaweed import seaweed

MARKERS = 50
PATIENCE_SECONDS = 3600


def copy_packages(project, least_lines):
    """Python files, package by package, until there are enough lines that count."""
    installed, lines, copies = Repo(sysconfig.get_path("purelib")), 0, []
    for file in installed.files:
        if lines > least_lines:
            return copies
        if file.path.endswith(".py"):
            copies.append(project / "packages" / file.path)  # not at the top, where a kernel would import them
            copies[-1].parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(installed.root / file.path, copies[-1])
            lines += file.lines
    sys.exit(f"only {lines:,} lines of Python are installed; name a smaller number")


def analyze(shoal, cast):
    for prompts in cast.prompts.values():
        prompts.clear()
    began = time.monotonic()
    done = shoal("analyze", ".", cast.question, "--yes", "--json", timeout=PATIENCE_SECONDS)
    report = json.loads(done.stdout)
    calls = ", ".join(f"{len(prompts):,} {role}" for role, prompts in cast.prompts.items() if prompts)
    print(f"  {time.monotonic() - began:.0f} s, {report['spent']['tokens']:,} tokens; calls: {calls}")
    return report


def find_markers(shoal, least_lines, agents):
    planted = plant(copy_packages(shoal.project, least_lines), MARKERS, seed=1)
    cast = Cast(shoal.model, START, f"await study.read(agents={agents})", FINISH)
    shoal.model.keeps_bodies = False
    print("first run:")
    report = analyze(shoal, cast)
    coverage, checks, found = report["coverage"], report["checks"], found_in(report, shoal.project)
    print(f"  {coverage['lines_read']:,} of {coverage['lines']:,} lines read, in {len(coverage['read']):,} files")
    print(f"  {report['spent']['shards']:,} shards; {len(found.items() & planted.items())} of {MARKERS} markers found")
    print(
        f"  {len(checks['dropped'])} of {cast.lies} invented citations dropped; {checks['corrected']} lines corrected"
    )
    print("  longest prompts:", {role: max(map(len, prompts)) for role, prompts in cast.prompts.items() if prompts})
    assert found == planted and len(report["findings"]) == MARKERS and len(checks["dropped"]) == 2 * MARKERS
    assert coverage["lines_read"] == coverage["lines"] > least_lines and report["status"] == "complete"

    file, _ = next(iter(planted.values()))
    file.write_bytes(file.read_bytes() + b"\n# one more line\n")
    print("after one file changed:")
    again = analyze(shoal, cast)
    print(f"  {again['spent']['cached_shards']:,} of {again['spent']['shards']:,} shards from the cache")
    assert found_in(again, shoal.project) == planted
    return report


def on_three_nodes(least_lines):
    isolate("bench.markers")
    with (
        tempfile.TemporaryDirectory() as folder,
        seaweed(Path(folder, "s3"), SERVICES) as store,
        ScriptedModel(SERVICES) as model,
    ):
        variables = store | {"SHOAL_TOKEN": secrets.token_hex(16), "SHOAL_MAX_RUNNING": "3"}
        head, *members = machines = [Machine(number, model, variables) for number in (1, 2, 3)]
        try:
            head("cluster", "head")
            for member in members:
                member("cluster", "join", head.address)
            swarm = find_markers(head, least_lines, agents=True)["swarm"]
            sample = [path for path in head.agents(swarm) if path != swarm][::10]
            nodes = Counter(
                next(one["node"] for one in head.events(path) if one["kind"] == "loaded") for path in sample
            )
            print(f"every tenth reader, by node: {sorted(nodes.values())}")
            assert len(nodes) == 3
        finally:
            for machine in machines:
                machine.power_cut()


def main(arguments):
    least_lines = next((int(word) for word in arguments if word.isdecimal()), 1_000_000)
    if "--three-nodes" in arguments:
        return on_three_nodes(least_lines)
    with fresh_shoal() as shoal:
        return find_markers(shoal, least_lines, agents=False)


if __name__ == "__main__":
    main(sys.argv[1:])
