"""Run a Ray cluster of one node, as someone other than Shoal would."""

import contextlib
import shutil
import subprocess
import sys
import tempfile

# Started as Shoal starts one, because `ray start` probes cloud metadata addresses. It has none of Shoal's set-up.
_PROGRAM = """
import sys, pathlib
from shoal.cluster import ray_private
from shoal.runtime.config.daemon_config import Role
address = ray_private.start_node(Role("head"), pathlib.Path(sys.argv[1]), None, [])
import ray
ray.init(address, namespace="theirs", log_to_driver=False, _temp_dir=sys.argv[1])
@ray.remote(num_cpus=0)
class Job:
    def ping(self): return "alive"
job = Job.options(name="agent:theirs:x:y").remote()
print(address, flush=True)
input()
print(ray.get(job.ping.remote()), [actor["namespace"] for actor in ray.util.list_named_actors(True)], flush=True)
"""


@contextlib.contextmanager
def existing_ray(shoal):
    """Give `shoal` the cluster's token, and yield its address and its process, which ends once it has read a line."""
    rays = {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": "a-token-for-the-tests-only",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    variables = {"PATH": shoal.env["PATH"], "HOME": shoal.env["HOME"], "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0", **rays}
    shoal.env |= rays
    folder = tempfile.mkdtemp(prefix="ray-", dir="/tmp")  # its sockets need a short path
    with subprocess.Popen(
        [sys.executable, "-c", _PROGRAM, folder], env=variables, stdin=-1, stdout=-1, text=True
    ) as process:
        yield process.stdout.readline().strip(), process
    shutil.rmtree(folder)
