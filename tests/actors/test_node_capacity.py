"""A node's capacity follows the limits of its cgroup, which may be set on a parent, as systemd's slices are."""

from types import SimpleNamespace

import proclimits
import psutil
import pytest

from shoal.actors import node

MB = 2**20
VERSION_1 = {
    "cgroup": "1:cpu,memory:/slice/service",
    "mount": "cgroup cgroup rw,cpu,memory",
    "service": {
        "memory.limit_in_bytes": 2**63 - 4096,
        "memory.usage_in_bytes": 0,
        "memory.stat": "total_inactive_file 0",
        "cpu.cfs_quota_us": -1,
    },
    "slice": {
        "memory.limit_in_bytes": 640 * MB,
        "memory.usage_in_bytes": 600 * MB,
        "memory.stat": f"active_file 0\ntotal_active_file {300 * MB}\ntotal_inactive_file {100 * MB}",
        "cpu.cfs_quota_us": 50_000,
        "cpu.cfs_period_us": 100_000,
    },
}
VERSION_2 = {
    "cgroup": "0::/slice/service",
    "mount": "cgroup2 cgroup2 rw",
    "service": {"memory.max": "max", "memory.current": 0, "cpu.max": "max 100000"},
    "slice": {
        "memory.max": 640 * MB,
        "memory.current": 600 * MB,
        "memory.stat": f"active_file {300 * MB}\ninactive_file {100 * MB}",
        "cpu.max": "50000 100000",
    },
}


@pytest.fixture(params=[VERSION_1, VERSION_2], ids=["v1", "v2"])
def limited_cgroup(request, tmp_path, monkeypatch):
    """Make this process seem to be in a cgroup whose parent allows half a core and 640 MB."""
    for name, folder in (("service", tmp_path / "slice/service"), ("slice", tmp_path / "slice")):
        folder.mkdir(parents=True, exist_ok=True)
        for file, content in request.param[name].items():
            (folder / file).write_text(f"{content}\n")
    (tmp_path / "cgroup").write_text(request.param["cgroup"])
    (tmp_path / "mountinfo").write_text(f"37 36 0:33 / {tmp_path} rw - {request.param['mount']}")
    monkeypatch.setattr("proclimits._cgroup._PROC_SELF_CGROUP", tmp_path / "cgroup")
    monkeypatch.setattr("proclimits._cgroup._PROC_SELF_MOUNTINFO", tmp_path / "mountinfo")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=2**36, available=2**35))
    proclimits.clear_cache()
    node._limiting_cgroup.cache_clear()
    yield
    proclimits.clear_cache()
    node._limiting_cgroup.cache_clear()


def test_the_limits_of_a_cgroup_decide_the_capacity_and_cached_files_count_as_free(limited_cgroup):
    assert node.capacity(node.NodeSetup("", "")) == (1, 9, 5)
