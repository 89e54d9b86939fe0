import psutil
import pytest

from app.system.limits import cgroup_limit
from app.system.machine import cgroup_quotas, usable_cores


@pytest.mark.posix
def test_quotas_come_from_every_group_above_the_process(tmp_path):
    for group, quota in {
        ".": "max",
        "pod": "350000",
        "pod/app": "800000",
        "other": "100000",
    }.items():
        (tmp_path / group).mkdir(exist_ok=True)
        (tmp_path / group / "cpu.max").write_text(f"{quota} 100000\n")
    assert sorted(cgroup_quotas(tmp_path, "0::/pod/app")) == [3, 8]


@pytest.mark.skipif(not hasattr(psutil.Process, "cpu_affinity"), reason="no affinity here")
def test_affinity_limits_the_cores():
    process = psutil.Process()
    allowed = process.cpu_affinity()
    process.cpu_affinity(allowed[:1])
    try:
        assert usable_cores() == 1
    finally:
        process.cpu_affinity(allowed)


@pytest.mark.posix
def test_a_control_group_s_memory_limit_is_the_least_on_the_way_up(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "a/b/memory.max").write_text("max\n")
    assert cgroup_limit(tmp_path, "0::/a/b") is None
    (tmp_path / "a/memory.max").write_text("500000000\n")
    assert "500 MB by this container" in str(cgroup_limit(tmp_path, "0::/a/b"))
