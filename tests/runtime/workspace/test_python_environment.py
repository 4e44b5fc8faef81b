"""Finding a project's Python environment, and what a sandbox shows of it."""

import base64
import hashlib
import os
import sys

import pytest

from shoal.runtime.protocol.swarm_config import Sandbox
from shoal.runtime.workspace import kernel_environment
from shoal.runtime.workspace.exec_policy import ExecPolicy
from shoal.runtime.workspace.python_environment import find_environment, read_environment
from tests.support.environments import write


def environment(prefix, name="python3.12", conda=False, home="/usr/bin"):
    """Write the files by which an environment is recognised."""
    marker = {"conda-meta/history": ""} if conda else {"pyvenv.cfg": f"home = {home}\n"}
    write(prefix, {"bin/python": "", f"lib/{name}/site-packages/a.py": "", **marker})
    return prefix


def found(directory, **variables):
    result = find_environment(directory, {name: str(value) for name, value in variables.items()})
    return result and result.prefix


def test_the_active_environment_wins_unless_it_is_condas_base_or_shoals_own(tmp_path):
    project, active, conda = tmp_path / "project", environment(tmp_path / "a"), environment(tmp_path / "c", conda=True)
    if sys.prefix != sys.base_prefix:
        assert str(found(project, VIRTUAL_ENV=sys.prefix)) == sys.prefix
    own = environment(project / "venv")
    assert found(project) == own
    assert found(project, VIRTUAL_ENV=active, CONDA_PREFIX=conda) == active
    assert found(project, CONDA_PREFIX=conda, CONDA_DEFAULT_ENV="c") == conda
    assert found(project, CONDA_PREFIX=conda, CONDA_DEFAULT_ENV="base") == own
    assert found(project, VIRTUAL_ENV=sys.prefix) == own
    assert found(project, VIRTUAL_ENV=tmp_path / "deleted") == own


def test_the_search_goes_up_to_the_top_of_the_repository_and_no_further(tmp_path):
    environment(tmp_path / ".venv")
    write(package := tmp_path / "repository/packages/a", {".env": "KEY=1", "env/settings.py": ""})
    assert found(package) is None
    (tmp_path / "repository/.git").mkdir()
    assert found(package) is None
    top = environment(tmp_path / "repository/.venv")
    assert found(package) == top
    assert environment(package / ".venv") == found(package)
    (package / ".venv/bin/python").unlink()
    assert found(package) == top


def test_poetry_and_pipenv_keep_an_environment_under_a_hash_of_the_projects_path(tmp_path):
    def name(path):
        return f"shop-{base64.urlsafe_b64encode(hashlib.sha256(bytes(path)).digest()[:6]).decode()}"

    write(tmp_path, {"a/poetry.lock": "", "b/Pipfile": "", "c/poetry.lock": ""})
    poetry = environment(tmp_path / f"cache/virtualenvs/{name(tmp_path / 'a')}-py3.12")
    pipenv = environment(tmp_path / ".local/share/virtualenvs" / name(tmp_path / "b/Pipfile"))
    variables = {"HOME": tmp_path, "POETRY_CACHE_DIR": tmp_path / "cache"}
    assert [found(tmp_path / project, **variables) for project in "abc"] == [poetry, pipenv, None]


def test_the_version_is_that_of_the_real_folder(tmp_path):
    conda = environment(tmp_path / "c", "python3.10", conda=True)
    (conda / "lib/python3.1").symlink_to("python3.10")
    assert read_environment(conda).version == (3, 10)
    made_twice = environment(environment(tmp_path / "v", "python3.13"), "python3.11")
    (made_twice / "pyvenv.cfg").write_text("home = /usr/bin\r\nversion_info = 3.11.9\r\n")
    assert read_environment(made_twice).python_name == "python3.11"


def test_activating_takes_other_virtual_environments_off_the_path(tmp_path):
    project = read_environment(environment(tmp_path))
    variables = project.activated({"PATH": "/old/bin:/usr/bin", "VIRTUAL_ENV": "/old", "PYTHONHOME": "/", "A": "1"})
    assert variables == {"PATH": f"{tmp_path}/bin:/usr/bin", "VIRTUAL_ENV": str(tmp_path), "A": "1"}
    assert project.activated(variables) == variables


@pytest.mark.parametrize("name", ["python3.10", "python3.14", "python3.13t", "pypy3.11"])
def test_a_kernel_cannot_run_on_a_python_that_shoal_does_not_support(tmp_path, name):
    project = read_environment(environment(tmp_path, name))
    assert f"needs CPython 3.11, 3.12 or 3.13, but {tmp_path} has {name}" in kernel_environment.refusal(project)
    assert "kernel_python" not in kernel_environment.warning(project)


def test_a_sandbox_shows_the_environment_and_its_python_but_nothing_else_that_it_names(tmp_path):
    def visible():
        policy = ExecPolicy({"PATH": os.defpath}, sandbox=Sandbox(), project=str(project))
        return {path for path in policy.sandbox_spec().visible if path.startswith(str(tmp_path))} - {str(project)}

    write(tmp_path, {"python/lib/python3.12/os.py": "", "python/bin/a": "", "python/notes": "", "data/lib/a": ""})
    write(project := tmp_path / "repository/package", {"a": "", "../.git/HEAD": ""})
    above = environment(tmp_path / "repository/.venv", home=tmp_path / "python/bin")
    assert {str(above), f"{tmp_path}/python/bin", f"{tmp_path}/python/lib"} <= visible()
    assert not visible() & {f"{tmp_path}/python", f"{tmp_path}/python/notes"}

    (project / "venv").symlink_to(elsewhere := environment(tmp_path / "elsewhere"))
    assert str(elsewhere) not in visible()
    environment(project / ".venv", home=tmp_path / "data/bin")
    assert f"{tmp_path}/data/lib" not in visible()
