"""Facts about this computer."""

import math
import os
import platform
from pathlib import Path

import psutil

from ..protocol.events import Hardware
from .limits import CGROUP_ROOT, cgroup_folders, memory_limit, read_note


def usable_cores() -> int:
    """Physical cores, less what affinity or a container's quota withholds.

    llama.cpp's threads spin while they wait for each other, so one too many is ruinous.
    """
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if hasattr(psutil.Process, "cpu_affinity"):
        limits.append(len(psutil.Process().cpu_affinity()))
    limits += cgroup_quotas(CGROUP_ROOT, read_note(Path("/proc/self/cgroup")))
    return max(1, min(limits))


def cgroup_quotas(root: Path, membership: str) -> list[int]:
    """Whole cores allowed by this process's control group and by each group above it."""
    quotas = [read_note(folder / "cpu.max").split() for folder in cgroup_folders(root, membership)]
    quotas.append([read_note(root / "cpu" / f"cpu.cfs_{part}_us") for part in ("quota", "period")])
    return [
        math.floor(int(quota[0]) / int(quota[1]))
        for quota in quotas
        if len(quota) == 2 and quota[0].isdigit()
    ]


def available_bytes() -> int:
    """psutil's figure is the whole machine's, whatever this process is allowed."""
    available, limit = psutil.virtual_memory().available, memory_limit()
    return min(available, limit.size_bytes) if limit else available


def hardware() -> Hardware:
    return Hardware(
        system=f"{platform.system()} {platform.machine()}",
        processor=_processor(),
        usable_cores=usable_cores(),
        memory_bytes=psutil.virtual_memory().total,
    )


def _processor() -> str:
    for line in read_note(Path("/proc/cpuinfo")).splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
