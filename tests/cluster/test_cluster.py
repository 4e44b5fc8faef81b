"""Several nodes on loopback. `python -m bench.three_nodes` does the same across network namespaces."""

import contextlib
import json
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

import shoal as package
from shoal.runtime.errors import UsageError
from shoal.runtime.protocol.constants import PROTOCOL_VERSION
from shoal.runtime.storage.permission_check import check_permissions
from tests.support import seaweed
from tests.support.analyst import START, ScriptedAnalyst
from tests.support.existing_ray import existing_ray
from tests.support.git import commit, git
from tests.support.memory_store import MemoryStore
from tests.support.model import ScriptedModel, echo
from tests.support.shoal import Shoal, until

pytestmark = pytest.mark.slow

TOKEN = "a-token-for-the-tests-only"
WHERE = "rlm.scratch.parents[2].name"


class Cluster:
    def __init__(self, folder, model, stack):
        self.folder, self.model, self.stack = folder, model, stack
        self.port, self.gateway_port = seaweed.free_ports(2)
        self.head = self.machine("head")
        self.head("cluster", "head", "--host", "127.0.0.1", "--port", self.port, "--gateway-port", self.gateway_port)
        self.join = ("cluster", "join", f"127.0.0.1:{self.port}")

    def machine(self, name):
        machine = self.stack.enter_context(Shoal(self.folder / name, self.folder / f"{name}-project", self.model))
        machine.env |= {"SHOAL_TOKEN": TOKEN, "SHOAL_MAX_RUNNING": "2"}
        return machine

    def nodes(self):
        return json.loads(self.head("cluster", "status", "--json").stdout)["nodes"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ScriptedModel() as model, contextlib.ExitStack() as stack:
        cluster = Cluster(tmp_path_factory.mktemp("cluster"), model, stack)
        cluster.gpu = cluster.machine("gpu")
        cluster.gpu(*cluster.join, "--label", "zone=b", "--resource", "GPU=1")
        yield cluster


def test_resources_and_labels_steer_placement_and_the_impossible_is_refused(cluster):
    child = cluster.model.script(
        f"import os; rlm.finish([{WHERE}, os.environ.get('CUDA_VISIBLE_DEVICES'), 'SHOAL_TOKEN' in os.environ])"
    )
    on_gpu, in_zone, too_many, shared = cluster.head.cells(
        f"await rlm.map({child!r}, [1, 2], resources={{'GPU': 1}})",
        f"await rlm.map({child!r}, [1], labels={{'zone': 'b'}})",
        "await rlm.map('x', [1], resources={'GPU': 2})",
        "await rlm('x', labels={'zone': 'b'})",
    )
    assert on_gpu == "[['gpu', '0', False], ['gpu', '0', False]]" and in_zone == "[['gpu', None, False]]"
    assert "no node has resources {'GPU': 2.0}" in too_many and "workspace='snapshot'" in shared


def test_agents_spread_over_the_nodes(cluster):
    go = cluster.folder / "go"
    child = cluster.model.script(
        f"import os, time\nwhile not os.path.exists('{go}'): time.sleep(.02)\nrlm.finish({WHERE})"
    )
    name, _ = cluster.head.detach(f"sorted(set(await rlm.map({child!r}, range(12))))", echo)
    until(lambda: len(cluster.model.requests(child)) == 4, "both nodes to fill")
    go.touch()
    assert cluster.head("wait", name).stdout == "['gpu', 'head']\n"


def test_removing_a_swarm_deletes_its_folders_on_every_node(cluster):
    child = cluster.model.script("(rlm.scratch / 'private').touch(); open('private', 'w').close(); rlm.finish(1)")
    call = f"(rlm.scratch / 'private').touch(); await rlm.map({child!r}, [1], labels={{'zone': 'b'}}, workspace='worktree')"
    for name in ("removed", "kept"):
        cluster.head.cells(call, name=name)
    cluster.head("rm", "removed")
    left = [path for node in (cluster.head, cluster.gpu) for path in node.home.rglob("private")]
    assert len(left) == 3 and all(cluster.head.agents()["kept"]["id"] in str(path) for path in left)


def test_a_node_that_leaves_finishes_its_step_and_hands_its_agent_on(cluster):
    first, second, go = cluster.machine("first"), cluster.machine("second"), cluster.folder / "go-on"
    first(*cluster.join, "--label", "pool=x")
    child = cluster.model.script(
        f"import os, time\nbegan = {WHERE}; open('edit', 'w').write('kept')\nwhile not os.path.exists('{go}'): time.sleep(.02)",
        f"import time; time.sleep(0 if {WHERE} != began else 1)",
        f"rlm.finish([began, {WHERE}, open('edit').read()])",
    )
    name, _ = cluster.head.detach(f"await rlm.map({child!r}, [1], labels={{'pool': 'x'}}, workspace='worktree')", echo)
    until(lambda: cluster.model.requests(child), "the child")
    with first.start("cluster", "leave") as leaving:
        until(lambda: "draining" in [node["state"] for node in cluster.nodes()], "the drain")
        go.touch()
    assert leaving.returncode == 0 and not first.processes()
    until(
        lambda: "waiting for a node with labels" in (cluster.head.agents()[f"{name}/map1-0"]["reason"] or ""),
        "the reason",
    )
    second(*cluster.join, "--label", "pool=x")
    assert cluster.head("wait", name).stdout == "[['first', 'second', 'kept']]\n"
    assert "unknown" not in cluster.model.requests(child)[-1].raw.decode()
    assert "run commands on the head" in second.refusal("ls")
    cluster.head("cluster", "leave", [node["id"] for node in cluster.nodes() if node["labels"]][-1])
    until(lambda: not second.processes(), "its exit")


def test_a_node_with_the_wrong_token_version_or_store_is_refused_by_name(cluster, tmp_path):
    stranger = cluster.machine("stranger")
    stranger.env["SHOAL_TOKEN"] = "not-the-clusters-token"
    assert "refused the token" in stranger.refusal(*cluster.join)
    assert "cannot reach 127.0.0.1:1 " in stranger.refusal("cluster", "join", "127.0.0.1:1", code=1)

    other = shutil.copytree(Path(package.__file__).parent, tmp_path / "shoal")
    (other / "__init__.py").write_text('__version__ = "0.0.1"')
    stranger.env |= {"SHOAL_TOKEN": TOKEN, "PYTHONPATH": str(tmp_path)}
    mismatch = f"127.0.0.1 has Shoal 0.0.1 (protocol {PROTOCOL_VERSION}) and the head has {package.__version__}"
    assert mismatch in stranger.refusal(*cluster.join)

    # On one machine every node sees every folder, so this one is given a store that opens elsewhere.
    (other / "__init__.py").write_text(f'__version__ = "{package.__version__}"')
    with (other / "runtime" / "storage" / "store.py").open("a") as module:
        module.write(f"\n_folder = lambda url: Path({str(tmp_path)!r})\n")
    assert "does not see the head's store" in stranger.refusal(*cluster.join)
    del stranger.env["PYTHONPATH"]


def test_a_laptop_drives_the_cluster_with_its_token_and_gets_a_patch_back(cluster):
    laptop = cluster.machine("laptop")
    (laptop.project / "a").write_text("one\n")
    laptop.env |= {"SHOAL_GATEWAY": f"localhost:{cluster.gateway_port}", "SHOAL_TOKEN": "wrong"}
    assert "refused the token" in laptop.refusal("ls")
    laptop.env["SHOAL_TOKEN"] = TOKEN
    reader = cluster.model.script("rlm.finish(open('a').read())")
    assert laptop.cell(f"rlm.edit('a', 'one', 'two'); await rlm.map({reader!r}, [1])", name="remote") == "['two\\n']"
    assert (laptop.project / "a").read_text() == "one\n" and not laptop.processes()
    subprocess.run(["git", "apply"], input=laptop("diff", "remote").stdout, text=True, cwd=laptop.project, check=True)
    assert (laptop.project / "a").read_text() == "two\n"
    laptop.env["SHOAL_GATEWAY"] = "localhost:1"
    assert "SSH tunnel" in laptop.refusal("ls", code=1)


def test_a_remote_analysis_leaves_out_what_the_laptop_excludes(cluster, tmp_path):
    files = dict.fromkeys(["pkg/a.py", "pkg/b.py", "pkg/c.py", "pkg/d.py"], "word = 1\n")
    commit(tmp_path, files | {".shoalignore": "/pkg/b.py\n"})
    laptop = Shoal(cluster.folder / "analyst", tmp_path / "pkg", cluster.model)
    laptop.env |= {"SHOAL_GATEWAY": f"localhost:{cluster.gateway_port}", "SHOAL_TOKEN": TOKEN}
    answer = "await study.finish(str([hit.path for hit in repo.search('word')]))"
    question = ScriptedAnalyst(cluster.model, START, "await study.read()", answer).question
    report = json.loads(laptop("analyze", ".", question, "--json", "--exclude", "c.py", "--only", "a.py").stdout)
    assert report["answer"] == "['a.py', 'd.py']" and report["coverage"]["read"] == ["a.py"]
    kinds = {path: reason.partition(":")[0] for path, reason in report["coverage"]["skipped"].items()}
    assert kinds == {"b.py": "excluded", "c.py": "excluded", "d.py": "not selected"}


@pytest.mark.parametrize("where", ["head", "laptop"])
def test_history_reaches_a_node_that_lacks_the_repository(where, cluster, tmp_path):
    commit(tmp_path, {"pkg/a": "one\n"})
    latest = commit(tmp_path, {"pkg/a": "two\n"}, "second")
    client = Shoal(cluster.folder / where, tmp_path / "pkg", cluster.model)
    client.env |= {"SHOAL_TOKEN": TOKEN}
    if where == "laptop":
        client.env["SHOAL_GATEWAY"] = f"localhost:{cluster.gateway_port}"

    def read_history(_):  # on one machine every node sees every folder, so the repository is moved away
        (tmp_path / ".git").rename(tmp_path / "away")
        return "!git log --format=%s; git blame -l a; echo three > a"

    child = cluster.model.script(read_history, echo)
    code = f"print(await (await rlm({child!r}, name='c', workspace='worktree', labels={{'zone': 'b'}})).result())"
    assert f"second\nfirst\n{latest}" in client.cell(code, name=f"history-{where}")
    patch = client("diff", f"history-{where}/c").stdout
    (tmp_path / "away").rename(tmp_path / ".git")
    git(client.project, "apply", stdin=patch)
    assert (client.project / "a").read_text() == "three\n"


def test_an_existing_ray_is_used_with_stock_workers_and_left_as_it_was(own_shoal):
    with existing_ray(own_shoal) as (address, theirs):
        own_shoal("cluster", "attach", address, "--gateway-port", *seaweed.free_ports(1))
        child = own_shoal.model.script("import os; rlm.finish('RAY_AUTH_TOKEN' in os.environ)")
        assert own_shoal.cell(f"await rlm.map({child!r}, [1])") == "[False]" and "stock" in own_shoal("status").stdout
        (gcs,) = [p for p in psutil.Process(theirs.pid).children(recursive=True) if p.name() == "gcs_server"]

        def health():
            with own_shoal.start("status", "--check", "--json") as check:
                return json.loads(check.communicate()[0])["state"]

        gcs.suspend()
        try:
            until(lambda: health() == "ray_unavailable", "the check to notice Ray's head")
        finally:
            gcs.resume()
        until(lambda: health() == "ok", "the check to pass")
        own_shoal("cluster", "leave")
        assert theirs.communicate("\n")[0] == "alive ['theirs']\n"


async def test_a_store_that_ignores_create_if_absent_is_refused():
    store = MemoryStore()
    store.write = lambda key, data, overwrite, write=store.write: write(key, data, True)
    with pytest.raises(UsageError, match="does not honour create-if-absent"):
        await check_permissions(store, "s3://lax")


@pytest.mark.skipif(not seaweed.is_installed(), reason="needs SeaweedFS (`weed`) for a real S3 server")
def test_a_new_daemon_reads_everything_from_s3_with_only_its_url(own_shoal, tmp_path):
    with seaweed.seaweed(tmp_path / "s3") as store:
        own_shoal.env |= store | {"AWS_SECRET_ACCESS_KEY": "wrong"}
        assert "cannot write to the store s3://" in own_shoal.refusal("ls")
        own_shoal.env |= store
        child = own_shoal.model.script("rlm.finish('x' * 5000)")
        assert seaweed.SECRET not in own_shoal.cell(f"rows = await rlm.map({child!r}, [1])\n!env", name="a")
        own_shoal("down")
        with Shoal(tmp_path / "elsewhere", own_shoal.project, own_shoal.model) as other:
            other.env |= store
            assert (
                other("wait", "a/map1-0").stdout == "x" * 5000 + "\n" and other.follow_up("a", "len(rows[0])") == "5000"
            )
            assert "removed 1 swarm" in other("gc", "--older-than", "0s").stdout and not other.agents()
