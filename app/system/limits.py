"""Limits on memory that are set from outside. It keeps to the standard library, since under a
tight one nothing else may load.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .units import format_bytes

CGROUP_ROOT = Path("/sys/fs/cgroup")


class MemoryLimit(NamedTuple):
    size_bytes: int
    source: str

    def __str__(self) -> str:
        return (
            f"Memory is limited to {format_bytes(self.size_bytes)} by {self.source}. Raise that "
            "limit, or lift it."
        )


def process_limit() -> MemoryLimit | None:
    """Past this one an allocation fails, in any library and in any way."""
    if sys.platform == "win32":
        return None
    import resource

    kinds = {"`ulimit -v`": resource.RLIMIT_AS, "`ulimit -d`": resource.RLIMIT_DATA}
    limits = (MemoryLimit(resource.getrlimit(kind)[0], name) for name, kind in kinds.items())
    return min((one for one in limits if one.size_bytes != resource.RLIM_INFINITY), default=None)


def memory_limit() -> MemoryLimit | None:
    """That, or else a control group's, past which the process is killed."""
    return process_limit() or cgroup_limit(CGROUP_ROOT, read_note(Path("/proc/self/cgroup")))


def cgroup_limit(root: Path, membership: str) -> MemoryLimit | None:
    files = [folder / "memory.max" for folder in cgroup_folders(root, membership)]
    values = map(read_note, [*files, root / "memory/memory.limit_in_bytes"])
    least = min((int(value) for value in values if value.isdigit()), default=None)
    if least is None or least >= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        return None
    return MemoryLimit(least, "this container or control group")


def cgroup_folders(root: Path, membership: str) -> Iterator[Path]:
    """This process's control group, and each group above it."""
    groups = [Path(line[4:]) for line in membership.splitlines() if line.startswith("0::/")]
    yield from {root, *(root / above for group in groups for above in (group, *group.parents))}


def read_note(path: Path) -> str:
    """A file of Linux's kernel, or nothing where there is none."""
    if sys.platform == "linux":
        with suppress(OSError):
            return path.read_text("utf-8", "replace").strip()
    return ""
