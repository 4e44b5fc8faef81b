"""Copies run their own code with the user's packages, on real virtual environments and with real Node."""

import asyncio
import dataclasses
import os
import shutil
import subprocess
import sys

import pytest

from shoal.runtime.errors import WorkspaceError
from shoal.runtime.kernel import sandbox
from shoal.runtime.protocol.swarm_config import Sandbox
from shoal.runtime.workspace import node_modules, saving
from shoal.runtime.workspace.copies import unpack
from shoal.runtime.workspace.dependencies import Dependencies
from shoal.runtime.workspace.exec_policy import ExecPolicy
from shoal.runtime.workspace.python_environment import THIS_PYTHON
from shoal.runtime.workspace.relocation import with_relative_paths
from shoal.runtime.workspace.tree import LINK, read_tree
from tests.support.memory_store import MemoryStore
from tests.support.projects import install, node_project, python_project, state_of, write

needs_node = pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")
FINDER = """
import sys
from importlib.machinery import PathFinder

class Finder:
    def find_spec(name, path=None, target=None):
        return PathFinder.find_spec(name, [{folder!r}]) if name == "shop" else None

sys.meta_path.insert(0, Finder)
"""


class Copy:
    """A copy of a project, made as a worktree's files are."""

    def __init__(self, project, home, variables=None, setup=None, sandboxed=False):
        self.project, self.home, self.root = project, home, home / "files"
        environment = {"PATH": os.environ["PATH"]} | (variables or {})
        self.policy = ExecPolicy(environment, sandbox=Sandbox() if sandboxed else None, project=str(project))
        self.dependencies = Dependencies(project, self.policy, setup, home.parent / "caches")

    async def make(self, changes=None):
        store, scans = MemoryStore(), self.home.parent / "workspaces" / "scans"
        saved = await saving.snapshot(store, self.project, scans, (), 2**30, lambda: asyncio.sleep(0))
        await unpack(store, self.root, await read_tree(store, saved.tree))
        write(self.root, changes or {})
        self.description = self.dependencies.describe(saved.lacks)
        self.provided = await self.dependencies.provide(self.home, self.root)
        return self

    def run(self, command):
        exec_env = self.dependencies.apply(self.provided, self.policy.exec_env(self.root, None, None))
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run(command, shell=True, cwd=self.root, env=exec_env.environment, **output).stdout.strip()


@pytest.fixture
def project(tmp_path):
    return tmp_path / "my-project"


@pytest.fixture
def copy(project, tmp_path):
    return lambda name="copy", **options: Copy(project, tmp_path / "node" / name, **options)


def finder(folder):
    return {"shop.pth": "import shop_finder\n", "shop_finder.py": FINDER.format(folder=str(folder))}


INSTALLS = {
    "path file": lambda project: {"shop.pth": f"{project}/src\n"},
    "import hook": lambda project: finder(project / "src"),
    "symlink": lambda project: {"shop": (LINK, f"{project}/src/shop")},
    "links in a build folder": lambda project: {"shop.pth": f"{project}/build/links\n"},
    "not editable": lambda project: {"shop/__init__.py": "", "shop/a.py": "value = 1"},
}
FIXED = {"src/shop/a.py": "value = 2"}


@pytest.mark.parametrize("kind", [*INSTALLS, "from a wheel"])
async def test_every_kind_of_install_is_pointed_at_the_copy(kind, project, copy):
    site = python_project(project)
    write(project, {"build/links/shop": (LINK, f"{project}/src/shop")})
    contents = INSTALLS.get(kind, INSTALLS["not editable"])(project)
    install(site, "shop", contents, source=project if kind in INSTALLS else None)
    made = await copy().make(FIXED)
    assert made.run("check a; env -u PYTHONPATH .venv/bin/check a") == "2\n2" and not made.provided.warnings
    assert made.run(f"env -u PYTHONPATH {project}/.venv/bin/check a") == "1"


async def test_the_users_own_interpreter_and_import_path_lead_to_the_copy(project, copy):
    install(python_project(project), "shop", INSTALLS["path file"](project), project)
    write(project, {"tools/tool.py": "", "src/shop/_version.py": "value = 2", "build/log": ""})
    made = await copy("a folder with spaces", variables={"PYTHONPATH": f"{project}/tools"}).make(FIXED)
    assert made.run(f"{project}/.venv/bin/check a; check _version") == "2\n2"
    assert made.run("python -c 'import tool; print(tool.__file__)'") == f"{made.root}/tools/tool.py"
    assert made.description.startswith("It lacks these ignored paths: build/. It has the project's installed Python")


async def test_a_package_that_the_copy_deleted_is_not_taken_from_the_original(project, copy):
    install(python_project(project), "shop", INSTALLS["path file"](project), project)
    made = copy()
    write(made.root, {"README": ""})
    made.provided = await made.dependencies.provide(made.home, made.root)
    assert made.run("check a").endswith("No module named 'shop'")


async def test_an_install_that_runs_from_a_build_folder_is_reported_and_not_used(project, copy):
    install(python_project(project), "shop", finder(project / "build"), project)
    write(project, {"build/shop/a.py": "value = 1"})
    made = await copy().make(FIXED)
    assert made.run("check a") == "2" and "shop could not be pointed at this copy" in made.provided.warnings[0]


@pytest.mark.parametrize("place", ["active", "only on PATH", "not ignored"])
async def test_programs_in_a_copy_never_belong_to_the_users_environment(place, project, copy, tmp_path):
    prefix = project / "venv" if place == "not ignored" else tmp_path / "elsewhere"
    install(python_project(project, prefix), "shop", INSTALLS["path file"](project), project)
    (prefix / ".gitignore").unlink(missing_ok=True)
    write(prefix, {"bin/tool": (0o755, "#!/bin/sh\necho tool $1")})
    write(tmp_path, {"system/pip": (0o755, "#!/bin/sh\necho pip $@")})
    variables = {"PATH": f"{prefix}/bin:{tmp_path}/system:{os.defpath}", "PIP_TARGET": str(prefix)}
    made = await copy(variables=variables | ({"VIRTUAL_ENV": str(prefix)} if place == "active" else {})).make(FIXED)
    own = made.root / "venv" if place == "not ignored" else made.home / "environment"
    shown = made.run("check a; tool x; pip install; python -c 'import sys; print(sys.prefix)'; echo $PIP_TARGET")
    assert shown.splitlines() == ["2", "tool x", f"pip --python {own}/bin/python install", str(own)]


async def test_an_old_style_install_into_a_python_with_no_environment_is_pointed_at_the_copy(project, copy, tmp_path):
    shutil.rmtree(python_project(project).parents[2])
    metadata = {"PKG-INFO": "Name: shop\n", "entry_points.txt": "[console_scripts]\nshop = shop.a:main\n"}
    write(project / "src" / "shop.egg-info", metadata)
    write(project, {".gitignore": "*.egg-info"})
    write(tmp_path / "user" / "lib" / THIS_PYTHON / "site-packages", {"easy-install.pth": f"{project}/src\n"})
    variables = {"PATH": f"{sys.base_prefix}/bin:{os.defpath}", "PYTHONUSERBASE": str(tmp_path / "user")}
    made = await copy(variables=variables).make({"src/shop/a.py": "def main(): print(__file__)"})
    assert made.run("env -u PYTHONPATH shop") == f"{made.root}/src/shop/a.py"


async def test_the_set_up_runs_once_and_the_environment_that_it_makes_is_used(project, copy):
    write(project, {"README": ""})
    made = await copy(setup=f"{sys.executable} -m venv --without-pip .venv; echo run >> runs").make()
    assert await made.dependencies.provide(made.home, made.root) == made.provided
    assert made.run("cat runs; echo $VIRTUAL_ENV") == f"run\n{made.root}/.venv"
    with pytest.raises(WorkspaceError, match=r"workspace_setup.*exit code 3: oops"):
        await copy("failing", setup="echo oops; exit 3").make()


def test_a_node_without_the_users_directory_says_so(copy):
    dependencies = copy().dependencies
    told = dependencies.describe(".venv/, node_modules/ and more")
    assert told.startswith("It lacks these ignored paths: .venv/, node_modules/ and more. This machine has neither")
    assert dependencies.describe("", writable=False).endswith("so the project may not run.")
    assert (
        dataclasses.replace(dependencies, setup="make").describe("") == "The set-up command `make` has been run in it."
    )


@needs_node
async def test_node_packages_load_the_copys_workspace_and_writes_never_reach_the_user(project, copy):
    node_project(project)
    write(project, {"node_modules/.cache/old": "", "packages/shop/node_modules/inner/index.js": "console.log('inner')"})
    before = state_of(project)
    first = await copy().make({"packages/shop/a.js": "exports.value = 2; require('inner')"})
    assert first.run("node_modules/.bin/check a; ls -A node_modules").split() == [
        *("inner", "2", ".bin", ".gitignore", "checker", "shop")
    ]
    (first.root / "node_modules/checker/main.js").write_text("broken")
    second = await copy("second").make()
    assert second.run("node_modules/.bin/check a") == "1" and state_of(project) == before
    shutil.rmtree(second.root / "node_modules")
    await second.dependencies.provide(second.home, second.root)
    assert second.run("node_modules/.bin/check a") == "1"


@needs_node
async def test_a_package_of_a_pnpm_monorepo_gets_the_packages_above_it(tmp_path):
    top, stored = tmp_path / "monorepo", "node_modules/.pnpm/tool@1/node_modules/tool"
    script = (
        f'#!/bin/sh\nbasedir=$(dirname "$0")\necho {top}/{stored}\nexec node "$basedir/../../../../{stored}/index.js"'
    )
    write(top, {".gitignore": "node_modules", f"{stored}/index.js": "console.log(__dirname)", "apps/a/index.js": ""})
    write(top / "apps/a/node_modules", {"tool": (LINK, f"../../../{stored}"), ".bin/tool": (0o755, script)})
    subprocess.run(["git", "init", "--quiet", top], check=True)
    made = await Copy(top / "apps" / "a", tmp_path / "node" / "copy").make()
    assert made.run("node -e 'require(\"tool\")'; node_modules/.bin/tool").split() == [f"{made.home}/{stored}"] * 3


async def test_node_modules_that_cannot_be_copied_are_reported(project, copy, monkeypatch):
    node_project(project)
    monkeypatch.setattr(node_modules, "MAX_FILES", 2)
    made = await copy().make()
    assert "could not be copied" in made.provided.warnings[0] and not (made.root / "node_modules").exists()


@pytest.mark.skipif(bool(sandbox.unavailable()), reason="bubblewrap cannot be used here")
async def test_only_without_the_sandbox_may_node_modules_lead_out_of_the_project(project, copy, tmp_path):
    write(tmp_path, {"outside/package/index.js": ""})
    write(project, {".gitignore": "node_modules", "node_modules": (LINK, f"{tmp_path}/outside")})
    assert (await copy("plain").make()).run("ls node_modules") == "package"
    made = await copy(sandboxed=True).make()
    assert made.provided.warnings and not os.path.lexists(made.root / "node_modules")


def test_a_shared_copy_is_replaced_after_an_install_but_not_after_a_test_run(project, copy):
    site = python_project(project)
    node_project(project)
    stamps = [(dependencies := copy().dependencies).stamp()]
    for folder, name in (
        (site, "__pycache__/a.pyc"),
        (project, "node_modules/.vite/results.json"),
        (site, "new-1.dist-info/METADATA"),
        (project, "node_modules/new/index.js"),
    ):
        write(folder, {name: ""})
        stamps.append(dependencies.stamp())
    assert [stamps.index(stamp) for stamp in stamps] == [0, 0, 0, 3, 4]


def test_paths_in_a_prompt_become_relative_unless_they_are_ignored():
    kept = ["data/rows.csv", "data", "data.", "data`", "src/a+b.log, then", "my cache/x"]
    moved = ["database/x", "data.py", "data-2", "dataé", "src/a.py", "src/data/x", ""]
    text = "\n".join(f"/work/{path}" for path in (*kept, *moved)).encode()
    result = with_relative_paths(text, "/work", ["data/", "src/a+b.log", "my cache/"])
    assert result.decode().split("\n") == [*(f"/work/{path}" for path in kept), *(f"./{path}" for path in moved)]
