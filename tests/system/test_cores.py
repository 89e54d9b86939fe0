"""Performance cores, on made-up /sys trees and on records laid out as Windows's."""

import struct

import psutil
import pytest

from app.experiments.tune.search import thread_counts
from app.system import cores, machine
from tests.system.test_machine import linux_only, write_files

# A Core i9-13900K: 8 performance cores of two threads, then 16 efficiency cores.
RAPTOR_LAKE = {"cpu_core/cpus": "0-15", "cpu_atom/cpus": "16-31"} | {
    f"system/cpu/cpu{cpu}/topology/thread_siblings_list": (
        f"{cpu & ~1}-{cpu | 1}" if cpu < 16 else cpu
    )
    for cpu in range(32)
}


def with_capacities(*capacities):
    return {f"system/cpu/cpu{cpu}/cpu_capacity": value for cpu, value in enumerate(capacities)}


@linux_only
@pytest.mark.parametrize(
    ("files", "allowed", "expected"),
    [
        (RAPTOR_LAKE, range(32), 8),
        (RAPTOR_LAKE, [0, 1, 2, 16, 17], 2),
        (RAPTOR_LAKE, range(16, 32), None),
        (with_capacities(414, 414, 414, 414, 1024, 1024, 1024, 1024), range(8), 4),
        (with_capacities(280, 280, 280, 855, 855, 855, 855, 1024), range(8), 5),
        (with_capacities(414, 414, 1024, 1024), [0, 1], None),
        (with_capacities(1017, 1024), range(2), None),
        ({}, range(4), None),
    ],
)
def test_linux_tells_the_performance_cores(tmp_path, files, allowed, expected):
    write_files(tmp_path, files)
    assert cores.count_in_sysfs(tmp_path, allowed) == expected


def test_windows_tells_the_performance_cores():
    def record(efficiency_class, mask):
        relationship = struct.pack("<BB20xH", 0, efficiency_class, 1)
        return struct.pack("<II", 0, 48) + relationship + struct.pack("<QH6x", mask, 0)

    records = b"".join(record(1, 3 << 2 * core) for core in range(6))
    records += b"".join(record(0, 1 << cpu) for cpu in range(12, 20))
    affinities = range(20), [0, 1, 2, 19], range(12, 20), []
    counts = [cores.count_in_windows_records(records, allowed) for allowed in affinities]
    assert counts == [6, 2, None, None]


@linux_only
def test_threads_default_to_the_performance_cores_and_tune_tries_all(
    load, pair, tmp_path, monkeypatch
):
    write_files(tmp_path, RAPTOR_LAKE)
    monkeypatch.setattr(cores, "SYS_DEVICES", tmp_path)
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 24)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: list(range(32)))
    assert thread_counts() == [8, 24, 7, 6, 4]
    write_files(tmp_path, {"cpu.max": "300000 100000"})
    assert thread_counts() == [3, 2, 1]
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: [0, 1, 16, 17])
    loaded = load(*pair, threads=None).pair.loaded
    assert (loaded.target.threads, loaded.draft.threads, loaded.hardware.usable_cores) == (1, 1, 3)
