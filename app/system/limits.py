"""Limits on memory that are set from outside: `ulimit`, and Linux's control groups (cgroups).

Only the standard library is imported, since under a tight limit nothing else may load.
"""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .units import format_bytes

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")


class MemoryLimit(NamedTuple):
    size_bytes: int
    source: str
    used_bytes: int = 0  # without what the kernel would reclaim to stay under the limit

    @property
    def free_bytes(self) -> int:
        return max(0, self.size_bytes - self.used_bytes)

    def __str__(self) -> str:
        return (
            f"Memory is limited to {format_bytes(self.size_bytes)} by {self.source}. Raise that "
            "limit, or lift it."
        )


class CgroupFiles(NamedTuple):
    limit: str
    usage: str
    # Keys of memory.stat. Its `file` and `cache` would include tmpfs, which cannot be dropped.
    reclaimable: tuple[str, ...]


CGROUP_V1 = CgroupFiles(
    "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
)
CGROUP_V2 = CgroupFiles(
    "memory.max", "memory.current", ("active_file", "inactive_file", "slab_reclaimable")
)


def process_limit() -> MemoryLimit | None:
    """The lowest `ulimit`. Past it an allocation fails, in any library and in any way."""
    return min(_process_limits(), default=None)


def memory_limit() -> MemoryLimit | None:
    """Of all limits, the one that leaves the least free. Past a cgroup's, the process is killed."""
    limits = _process_limits() + cgroup_limits(CGROUP_ROOT, read_kernel_file(CGROUP_MEMBERSHIP))
    return min(limits, key=lambda limit: limit.free_bytes, default=None)


def _process_limits() -> list[MemoryLimit]:
    if sys.platform == "win32":
        return []
    import resource

    used_kilobytes = _counters(Path("/proc/self/status"))
    limits = []
    for source, kind, counter in (
        ("`ulimit -v`", resource.RLIMIT_AS, "VmSize"),
        ("`ulimit -d`", resource.RLIMIT_DATA, "VmData"),
    ):
        size_bytes, _hard_limit = resource.getrlimit(kind)
        if size_bytes != resource.RLIM_INFINITY:
            limits.append(MemoryLimit(size_bytes, source, 1024 * used_kilobytes.get(counter, 0)))
    return limits


def cgroup_limits(root: Path, membership: str) -> list[MemoryLimit]:
    """Of this process's cgroup and of each above it, whose usage includes its other children's."""
    limits = []
    for folder in cgroup_folders(root, membership, "memory"):
        for files in (CGROUP_V1, CGROUP_V2):
            size = read_kernel_file(folder / files.limit)
            # Where there is no limit, v2 says "max", and v1 gives a number near 2**63.
            if size.isdigit() and int(size) < _physical_bytes():
                used_bytes = _unreclaimable_bytes(folder, files)
                limits.append(MemoryLimit(int(size), "this container or control group", used_bytes))
    return limits


def _unreclaimable_bytes(folder: Path, files: CgroupFiles) -> int:
    """A cgroup's usage includes the page cache, which any large download or model fills."""
    usage = read_kernel_file(folder / files.usage)
    if not usage.isdigit():
        return 0
    counters = _counters(folder / "memory.stat")
    return max(0, int(usage) - sum(counters.get(key, 0) for key in files.reclaimable))


def _physical_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def cgroup_folders(root: Path, membership: str, controller: str) -> set[Path]:
    """The folders of this process's cgroup and of each above it, in both versions of cgroups.

    `membership` is /proc/self/cgroup, with lines such as "0::/pod/app" (v2) or "4:memory:/app"
    (v1). A container may have its own group mounted as the root, so some folders may not exist.
    """
    folders = {root, root / controller}
    for controllers, group in re.findall(r"(?m)^\d+:([^:]*):/(.*)$", membership):
        if not controllers:
            mount = root
        elif controller in controllers.split(","):
            mount = root / controller
        else:
            continue
        folders.update(mount / above for above in (Path(group), *Path(group).parents))
    return folders


def _counters(path: Path) -> dict[str, int]:
    """From lines such as "active_file 4096" or "VmSize:   1024 kB"."""
    found = re.findall(r"(?m)^(\w+):?[ \t]+(\d+)", read_kernel_file(path))
    return {name: int(value) for name, value in found}


def read_kernel_file(path: Path) -> str:
    """The text of a file in /proc or /sys, or "" where there is none."""
    if sys.platform == "linux":
        with suppress(OSError):
            return path.read_text("utf-8", "replace").strip()
    return ""
