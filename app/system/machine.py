"""Facts about this computer."""

import os
import platform
from pathlib import Path

import psutil

from ..protocol.events import Hardware
from .cores import performance_cores
from .limits import CGROUP_MEMBERSHIP, CGROUP_ROOT, cgroup_folders, memory_limit, read_kernel_file


def usable_cores() -> int:
    """Physical cores, less what affinity or a container's quota withholds.

    llama.cpp's threads spin while they wait for each other, so one too many is ruinous.
    """
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if allowed := _affinity():
        limits.append(len(allowed))
    limits += cgroup_quotas(CGROUP_ROOT, read_kernel_file(CGROUP_MEMBERSHIP))
    return max(1, min(limits))


def default_threads() -> int:
    """The performance cores: threads wait for each other after every operation of a pass."""
    cores = usable_cores()
    return min(cores, performance_cores(_affinity()) or cores)


def _affinity() -> list[int]:
    """The logical processors that this process may use. Empty where the system does not say."""
    return psutil.Process().cpu_affinity() if hasattr(psutil.Process, "cpu_affinity") else []


def cgroup_quotas(root: Path, membership: str) -> list[int]:
    """Whole cores allowed by this process's control group and by each group above it."""
    cores = []
    for folder in cgroup_folders(root, membership, "cpu"):
        quota, _, period = read_kernel_file(folder / "cpu.max").partition(" ")
        if not quota:  # cgroup v1
            quota = read_kernel_file(folder / "cpu.cfs_quota_us")
            period = read_kernel_file(folder / "cpu.cfs_period_us")
        if quota.isdigit() and period.isdigit():  # no quota reads "max" in v2, and -1 in v1
            cores.append(int(quota) // int(period))
    return cores


def available_bytes() -> int:
    """The machine's free memory, or what a container's limit or `ulimit` leaves if that is less."""
    available, limit = psutil.virtual_memory().available, memory_limit()
    return min(available, limit.free_bytes) if limit else available


def hardware() -> Hardware:
    return Hardware(
        system=f"{platform.system()} {platform.machine()}",
        processor=_processor(),
        usable_cores=usable_cores(),
        memory_bytes=psutil.virtual_memory().total,
    )


def _processor() -> str:
    for line in read_kernel_file(Path("/proc/cpuinfo")).splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
