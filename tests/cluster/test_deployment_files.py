"""The files that run Shoal under systemd, Docker and Kubernetes must agree with the product and with each other."""

import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from shoal.client.launch import STOP_SECONDS
from shoal.runtime.config import settings
from tests.support.shoal import COMMAND
from tests.test_docs import command_faults

ROOT = Path(__file__).parents[2]
DOCKERFILE, COMPOSE, KUBERAY = (
    (ROOT / "cluster/deploy" / name).read_text() for name in ("Dockerfile", "compose.yaml", "kuberay.yaml")
)
UNIT = re.search(r"```ini\n(.*?)```", (ROOT / "docs/deploy.md").read_text(), re.DOTALL)[1]
SERVICES = yaml.safe_load(COMPOSE)["services"].values()
(CLUSTER,) = [found["spec"] for found in yaml.safe_load_all(KUBERAY) if found["kind"] == "RayCluster"]
PODS = [group["template"]["spec"] for group in (CLUSTER["headGroupSpec"], *CLUSTER["workerGroupSpecs"])]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "shoal.service"
    unit.write_text(UNIT.replace("/opt/shoal/bin/shoal", COMMAND))
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0 and "shoal.service" not in done.stderr, done.stderr  # an unknown key is only a warning


def test_the_commands_and_settings_exist():
    commands = re.findall(r"(?:/bin/|exec )(shoal .*)", UNIT + KUBERAY)
    commands += [found.replace(",", "") for found in re.findall(r"[\[ ](shoal, [^\]}]*)\]", COMPOSE + KUBERAY)]
    assert len(commands) == 8 and command_faults("\n\n".join(f"`{command}`" for command in commands)) == []
    variables = set(re.findall(r"SHOAL_[A-Z_]+", COMPOSE + KUBERAY)) - {"SHOAL_TOKEN"}
    assert variables <= set(map(settings.variable_name, settings.DECLARATIONS))


def test_every_manager_waits_as_long_as_a_daemon_may_take_to_stop():
    waits = [pod["terminationGracePeriodSeconds"] for pod in PODS]
    waits += [int(service["stop_grace_period"].removesuffix("s")) for service in SERVICES]
    assert min(*waits, int(re.search(r"TimeoutStopSec=(\d+)", UNIT)[1])) >= STOP_SECONDS


def test_the_image_pins_python_and_the_ray_of_the_manifest_and_installs_real_extras():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    ray_minor = CLUSTER["rayVersion"].rpartition(".")[0]
    assert re.search(r"^FROM python:3\.\d+\.\d+-", DOCKERFILE, re.MULTILINE)
    assert f'"ray[default]=={CLUSTER["rayVersion"]}"' in DOCKERFILE
    assert any(requirement.startswith(f"ray>={ray_minor},") for requirement in project["dependencies"])
    assert set(re.search(r"/tmp/shoal\[(.*?)\]", DOCKERFILE)[1].split(",")) <= project["optional-dependencies"].keys()


def test_kuberay_gives_every_container_the_token_and_no_variable_for_a_service():
    assert CLUSTER["authOptions"]["mode"] == "token"
    assert all(pod["enableServiceLinks"] is False for pod in PODS)
