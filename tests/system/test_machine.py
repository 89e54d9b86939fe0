import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from app.system import limits
from app.system.machine import available_bytes, cgroup_quotas, usable_cores

MB = 10**6
WriteCgroups = Callable[[str, dict[str, object]], None]
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc and /sys")


def write_files(root: Path, contents: dict[str, object]) -> None:
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")


@pytest.fixture
def cgroups(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> WriteCgroups:
    """Puts a folder in place of /sys/fs/cgroup, and a file in place of /proc/self/cgroup."""
    monkeypatch.setattr(limits, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(limits, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    return lambda membership, files: write_files(tmp_path, {"membership": membership, **files})


@linux_only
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


@linux_only
def test_a_v1_quota_is_found_in_the_process_s_own_group(tmp_path: Path) -> None:
    for group, quota in {"cpu": -1, "cpu/app": 250000, "cpu/other": 100000}.items():
        write_files(tmp_path / group, {"cpu.cfs_quota_us": quota, "cpu.cfs_period_us": 100000})
    assert cgroup_quotas(tmp_path, "3:cpuset:/other\n2:cpu,cpuacct:/app\n0::/") == [2]


@linux_only
def test_groups_without_a_limit_do_not_count(cgroups: WriteCgroups) -> None:
    unlimited = {"a/memory.max": "max", "memory/a/memory.limit_in_bytes": 2**63 - 4096}
    cgroups("4:memory:/a\n0::/a", unlimited | {"other/memory.max": 100 * MB})
    assert limits.memory_limit() is None


@linux_only
def test_in_v2_the_page_cache_is_free_and_tmpfs_is_not(cgroups: WriteCgroups) -> None:
    megabytes = {"anon": 250, "file": 220, "shmem": 100, "active_file": 40, "inactive_file": 80}
    stat = "\n".join(f"{key} {size * MB}" for key, size in megabytes.items())
    stat += f"\nslab_reclaimable {10 * MB}"
    cgroups("0::/", {"memory.max": 500 * MB, "memory.current": 480 * MB, "memory.stat": stat})
    assert available_bytes() == 150 * MB
    assert "500 MB by this container" in str(limits.memory_limit())


@linux_only
@pytest.mark.parametrize("folder", ["memory/docker/abc", "memory"], ids=["host", "container"])
def test_in_v1_the_page_cache_of_the_groups_below_is_free_too(
    cgroups: WriteCgroups, folder: str
) -> None:
    stat = f"inactive_file {MB}\ntotal_active_file {50 * MB}\ntotal_inactive_file {100 * MB}"
    files: dict[str, object] = {
        f"{folder}/memory.limit_in_bytes": 500 * MB,
        f"{folder}/memory.usage_in_bytes": 450 * MB,
        f"{folder}/memory.stat": stat,
    }
    cgroups("4:memory:/docker/abc\n0::/", files)
    assert available_bytes() == 200 * MB


@linux_only
def test_a_higher_limit_above_binds_once_other_groups_have_filled_it(cgroups: WriteCgroups) -> None:
    own = {"pod/app/memory.max": 300 * MB, "pod/app/memory.current": 100 * MB}
    for pod_usage, free, named in ((100, 200, 300), (550, 50, 600), (610, 0, 600)):
        pod = {"pod/memory.max": 600 * MB, "pod/memory.current": pod_usage * MB}
        cgroups("0::/pod/app", {**own, **pod})
        assert available_bytes() == free * MB
        assert f"limited to {named} MB" in str(limits.memory_limit())


@linux_only
def test_a_limit_holds_where_the_usage_cannot_be_read(cgroups: WriteCgroups) -> None:
    cgroups("0::/a/b", {"a/memory.max": 200 * MB})
    assert available_bytes() == 200 * MB


@contextmanager
def address_space_limited_to(size_bytes: int) -> Iterator[None]:
    import resource

    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (size_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


@linux_only
def test_ulimit_leaves_what_is_not_mapped_yet_and_hides_no_cgroup(cgroups: WriteCgroups) -> None:
    with address_space_limited_to(psutil.Process().memory_info().vms + 400 * MB):
        assert available_bytes() == pytest.approx(400 * MB, abs=20 * MB)
        assert "`ulimit -v`" in str(limits.memory_limit())
        cgroups("0::/", {"memory.max": 100 * MB})
        assert available_bytes() == 100 * MB
