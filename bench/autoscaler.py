"""Grow and shrink a stock Ray cluster with Ray's own autoscaler, which starts its nodes on this machine.

Usage: `python -m bench.autoscaler [v1|v2] [CHECK...]`. It needs root, for a network namespace. With no version it tries
both. The checks are the functions in `CHECKS`, and `all` names every one. The default is `grow_and_shrink`.
"""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

from bench.network import isolate
from shoal.runtime.config.home import Home
from tests.support.model import Say, ScriptedModel, echo
from tests.support.shoal import Shoal, kill, until

ADDRESS = "127.0.0.1:6379"
MAX_AGENT_NODES = 3
POOLS = {
    "head": {"resources": {"CPU": 1, "shoal_agents": 1}, "max_workers": 0},
    "agents": {"resources": {"CPU": 1, "shoal_agents": 1}, "max_workers": MAX_AGENT_NODES},
    "licensed": {"resources": {"CPU": 1, "licence": 1}, "labels": {"zone": "b"}, "max_workers": 2},
    "theirs": {"resources": {"CPU": 1, "theirs": 1}, "max_workers": 1},
}
ON_EVERY_NODE = {"TPU": 0, "object_store_memory": 80 * 2**20}  # detecting TPUs can ask a metadata address
PROVIDER = {
    "type": "external",  # the type fake_multinode reads a file of defaults that Ray's wheel lacks
    "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
    "gcs_address": ADDRESS,
    "launch_multiple": True,
    "use_node_id_as_ip": True,
    "disable_node_updaters": True,
    "disable_launch_config_check": True,
}
WAIT_SECONDS = 150


class Cluster:
    """A Ray cluster with Shoal attached. This process is another job on it."""

    def __init__(self, version, ray, shoal):
        self.version, self.ray, self.shoal, self.model = version, ray, shoal, shoal.model
        self._began = time.monotonic()

    def nodes(self, resource="CPU"):
        """Return the ids of the live nodes that have this resource, other than the head."""
        alive = (node for node in self.ray.nodes() if node["Alive"])
        others = (node for node in alive if "node:__internal_head__" not in node["Resources"])
        return {node["NodeID"] for node in others if resource in node["Resources"]}

    def demand(self):
        groups = self.ray.util.placement_group_table()
        return {id for id, group in groups.items() if group["state"] != "REMOVED"}

    def until(self, probe, what):
        value = until(lambda: time.sleep(0.25) or probe(), what, WAIT_SECONDS)
        print(f"{self.version} {time.monotonic() - self._began:4.0f} s  {what}", flush=True)
        return value

    def held_script(self, step):
        """Return a script that the model answers only after the returned event has been set."""
        go = threading.Event()
        return self.model.script(lambda _: go.wait(2 * WAIT_SECONDS) and step), go


def grow_and_shrink(cluster):
    """Run `shoal map` over more items than the cluster can hold, while another job has requested a node."""
    from ray.autoscaler.sdk import request_resources

    shoal, items = cluster.shoal, range(12)
    request_resources(bundles=[{"theirs": 1}])
    child, go = cluster.held_script("rlm.finish(int(context) ** 2)")
    (shoal.project / "items.txt").write_text("".join(f"{item}\n" for item in items))

    def nodes_of_items():
        return [row["node"] for path, row in shoal.agents().items() if "/" in path and row["node"]]

    with shoal.start("map", child, "--items", "items.txt", "-o", "squares.jsonl") as mapping:
        cluster.until(lambda: len(cluster.nodes("shoal_agents")) == MAX_AGENT_NODES, "the pool is at its maximum")
        (theirs,) = cluster.until(lambda: cluster.nodes("theirs"), "the other job has its node")
        cluster.until(lambda: len(set(nodes_of_items())) > MAX_AGENT_NODES, "each node runs an agent")
        used = nodes_of_items()
        assert len(used) == len(set(used)) and theirs not in used, f"shoal_agents was not obeyed: {used}"
        go.set()
        errors = mapping.communicate(timeout=WAIT_SECONDS)[1]
    assert mapping.returncode == 0, errors
    rows = [json.loads(line) for line in (shoal.project / "squares.jsonl").read_text().splitlines()]
    assert sorted(row["result"] for row in rows) == [item**2 for item in items], rows
    assert cluster.nodes("theirs") == {theirs}, "the other job's request was overwritten"
    request_resources()
    cluster.until(lambda: not cluster.nodes(), "the answers are right, and only the head is left")
    assert not cluster.demand()


def empty_pools(cluster):
    """Ask for a resource and a label that no node has yet, and for a resource that no pool has."""
    shoal = cluster.shoal
    child, go = cluster.held_script("rlm.finish(context)")
    name, _ = shoal.detach(f"await rlm.map({child!r}, range(4), resources={{'licence': 1}})", echo)
    cluster.until(lambda: len(cluster.model.requests(child)) == 2, "a pool that was empty runs two agents")
    go.set()
    assert shoal("wait", name).stdout == "[0, 1, 2, 3]\n" and not cluster.nodes("shoal_agents")
    cluster.until(lambda: not cluster.nodes(), "only the head is left")
    by_label = shoal.cell(f"await rlm.map({child!r}, [7], labels={{'zone': 'b'}})")
    assert by_label == "[7]" if cluster.version == "v2" else "no node has labels" in by_label, by_label
    shoal.env["SHOAL_NODE_TIMEOUT"] = "5s"
    never = shoal.cell("await rlm.map('x', [1], resources={'quantum': 1})")
    del shoal.env["SHOAL_NODE_TIMEOUT"]
    assert "no node with resources {'quantum': 1.0} joined within 5 s" in never, never
    cluster.until(lambda: not (cluster.nodes() or cluster.demand()), "the impossible has failed, and nothing is left")


def asks(cluster):
    """Run a map of asks with more chunks than the head takes at once, against a slow model that has no rate limit."""
    shoal, has_grown = cluster.shoal, threading.Event()

    def slow_reply(_):
        has_grown.wait(10)
        return Say("done")

    prompt = cluster.model.script(slow_reply)
    (shoal.project / "rows.txt").write_text("".join(f"{row}\n" for row in range(6000)))
    with shoal.start("map", "--ask", prompt + " {item}", "--items", "rows.txt", "-o", "rows.jsonl") as mapping:
        cluster.until(lambda: cluster.nodes("shoal_agents") or mapping.poll() is not None, "a node for the chunks")
        has_grown.set()
        assert cluster.nodes("shoal_agents"), mapping.stderr.read()
        errors = mapping.communicate(timeout=WAIT_SECONDS)[1]
    assert mapping.returncode == 0 and len((shoal.project / "rows.jsonl").read_text().splitlines()) == 6000, errors
    cluster.until(lambda: not cluster.nodes(), "every row has a result, and only the head is left")


def losing_nodes(cluster):
    """Preempt an agent's node, freeze its next node, and then leave the agent idle on a third."""
    shoal, go = cluster.shoal, cluster.shoal.home / "go"
    child = cluster.model.script(
        f"import os, time\nwhile not os.path.exists('{go}'): time.sleep(.1)\nkept = 42; open('edit', 'w').write('kept')",
        "time.sleep(3)",
        "rlm.finish([kept, open('edit').read()])",
    )
    call = f"await (await rlm({child!r}, name='c', workspace='worktree', resources={{'licence': 1}})).result()"
    name, _ = shoal.detach(call, echo)

    def node():
        return shoal.agents().get(f"{name}/c", {}).get("node")

    cluster.until(lambda: cluster.model.requests(child), "an agent runs on a new node")
    assert len(cluster.nodes()) == 1, "one agent was given two nodes"
    first, preemption = node(), ["--reason", "DRAIN_NODE_REASON_PREEMPTION", "--reason-message", "a trial"]
    ray_command("drain-node", "--address", ADDRESS, "--node-id", first, *preemption, "--deadline-remaining-seconds", 60)
    cluster.until(lambda: "draining" in [row["state"] for row in shoal.status()["nodes"]], "the node is draining")
    go.touch()
    assert shoal("wait", name).stdout == "[42, 'kept']\n" and node() != first
    assert "unknown" not in cluster.model.requests(child)[-1].raw.decode()
    second = cluster.until(lambda: first not in cluster.nodes() and node(), "the agent has moved and lost nothing")

    (raylet,) = [p for p in psutil.process_iter(["cmdline"]) if f"--node_id={second}" in (p.info["cmdline"] or ())]
    frozen = [raylet, *raylet.children(recursive=True)]
    for process in frozen:
        process.suspend()
    cluster.until(lambda: not node(), "a frozen node has been given up")
    kill(*frozen)
    assert shoal.follow_up(f"{name}/c", "open('edit').read()") == "'kept'"
    cluster.until(node, "the agent is idle on another node")
    cluster.until(lambda: not cluster.nodes(), "only the head is left")


def withdrawal(cluster):
    """End a demand that cannot be met, in each of the possible ways."""
    shoal = cluster.shoal
    name, _ = shoal.detach("await rlm.map('x', range(3), resources={'quantum': 1})", echo)
    for command in ("pause", "stop"):
        cluster.until(cluster.demand, "there is demand")
        shoal(command, name)
        cluster.until(lambda: not cluster.demand(), f"`shoal {command}` has withdrawn it")
        shoal("resume", name, "--detach")
    shoal.detach("await rlm.map('x', range(3), resources={'quantum': 1})", echo)
    before = cluster.until(cluster.demand, "there is demand")
    kill(psutil.Process(shoal.status()["supervisor_pid"]))
    cluster.until(lambda: (now := cluster.demand()) and not now & before, "a new supervisor has replaced it")
    shoal.kill_all()
    cluster.until(lambda: not cluster.demand(), "the daemon's death has withdrawn it")


CHECKS = {check.__name__: check for check in (grow_and_shrink, empty_pools, asks, losing_nodes, withdrawal)}


def ray_command(*arguments):
    done = subprocess.run([Path(sys.executable).with_name("ray"), *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def start_ray(version, folder):
    """Start the head and its autoscaler, and return the variables that a client needs."""
    for_clients = {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_TMPDIR": "/mnt",
    }
    os.environ.update(for_clients, HOME=str(folder), RAY_FAKE_CLUSTER="1", AUTOSCALER_UPDATE_INTERVAL_S="1")
    os.environ.update(RAY_enable_autoscaler_v2=str(int(version == "v2")), RAY_enable_worker_prestart="0")
    from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

    os.environ.update(RAY_CLOUD_INSTANCE_ID=FAKE_HEAD_NODE_ID, RAY_OVERRIDE_NODE_ID_FOR_TESTING=FAKE_HEAD_NODE_ID)
    pools = {
        name.replace("head", "ray.head.default"): pool
        | {"resources": pool["resources"] | ON_EVERY_NODE, "node_config": {}}
        for name, pool in POOLS.items()
    }
    config = {
        "cluster_name": "bench",
        "provider": PROVIDER,
        "available_node_types": pools,
        "head_node_type": "ray.head.default",
        "max_workers": sum(pool["max_workers"] for pool in POOLS.values()),
        "idle_timeout_minutes": 0.1,
        "upscaling_speed": 1,
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        **{name: [] for name in ("initialization_commands", "setup_commands", "head_setup_commands")},
        **{name: [] for name in ("worker_setup_commands", "head_start_ray_commands", "worker_start_ray_commands")},
    }
    config_file = folder / "ray_bootstrap_config.yaml"  # without this file in HOME, Ray asks metadata addresses
    config_file.write_text(json.dumps(config))
    ray_command(
        "start",
        "--head",
        f"--autoscaling-config={config_file}",
        "--include-dashboard=false",
        "--num-cpus=1",
        f"--object-store-memory={ON_EVERY_NODE['object_store_memory']}",
        f"--resources={json.dumps({'shoal_agents': POOLS['head']['resources']['shoal_agents'], 'TPU': 0})}",
    )
    return for_clients


def run(version, checks):
    with tempfile.TemporaryDirectory(dir="/mnt", ignore_cleanup_errors=True) as name, ScriptedModel() as model:
        folder = Path(name)
        for_clients = start_ray(version, folder)
        import ray

        ray.init(ADDRESS, log_to_driver=False, logging_level="ERROR")
        with Shoal(folder / "home", folder / "project", model) as shoal:
            shoal.env |= for_clients
            shoal("cluster", "attach", ADDRESS)
            try:
                for check in checks:
                    CHECKS[check](Cluster(version, ray, shoal))
            except Exception:
                for log in (*folder.rglob("daemon.log"), *Path("/mnt/ray/session_latest/logs").glob("monitor.*")):
                    with contextlib.suppress(OSError):
                        print(f"-- {log}", *log.read_text().splitlines()[-20:], sep="\n")
                raise
            finally:
                shutil.rmtree(Home(folder / ".shoal/guest").sockets(), ignore_errors=True)


if __name__ == "__main__":
    versions = [word for word in sys.argv[1:] if word in ("v1", "v2")]
    names = [word for word in sys.argv[1:] if word not in versions]
    if unknown := set(names) - {"all", *CHECKS}:
        sys.exit(f"there is no check {min(unknown)}; choose from {', '.join(CHECKS)} and all")
    if len(versions) == 1:
        isolate("bench.autoscaler", with_bridge=False)
        run(versions[0], list(CHECKS) if "all" in names else names or ["grow_and_shrink"])
    else:
        for version in ("v1", "v2"):
            subprocess.run([sys.executable, "-m", "bench.autoscaler", version, *names], check=True)
