"""Counts the performance cores of a processor that also has efficiency cores."""

import ctypes
import re
import struct
import sys
from collections.abc import Collection
from pathlib import Path

from .limits import read_kernel_file

SYS_DEVICES = Path("/sys/devices")
# Guessed: of the quickest core's capacity. Arm's middle cores have about 0.85, its little ones 0.4.
LEAST_CAPACITY_SHARE = 0.75
# Windows's SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX for a core: its size, efficiency class and mask.
WINDOWS_CORE = struct.Struct("<4xIxB22xQ")
RELATION_PROCESSOR_CORE = 0


def performance_cores(allowed: Collection[int]) -> int | None:
    """Physical ones, among the `allowed` logical processors. None where those are all alike."""
    if sys.platform == "darwin":  # it has no affinity
        return _sysctl("hw.perflevel0.physicalcpu") or None
    if sys.platform == "win32":
        return count_in_windows_records(_windows_records(), allowed)
    return count_in_sysfs(SYS_DEVICES, allowed)


def count_in_sysfs(devices: Path, allowed: Collection[int]) -> int | None:
    folders = {cpu: devices / f"system/cpu/cpu{cpu}" for cpu in allowed}
    # Intel's hybrids have a monitoring unit for each kind of core. Arm's state their capacity.
    quick = _cpu_list(read_kernel_file(devices / "cpu_core/cpus")) & folders.keys()
    if not quick:
        texts = {cpu: read_kernel_file(folder / "cpu_capacity") for cpu, folder in folders.items()}
        capacities = {cpu: int(text) for cpu, text in texts.items() if text.isdigit()}
        least = LEAST_CAPACITY_SHARE * max(capacities.values(), default=0)
        quick = {cpu for cpu, capacity in capacities.items() if capacity >= least}
    if len(quick) in (0, len(folders)):
        return None
    siblings = "topology/thread_siblings_list"
    return len({read_kernel_file(folders[cpu] / siblings) or cpu for cpu in quick})


def count_in_windows_records(records: bytes, allowed: Collection[int]) -> int | None:
    """The higher a core's efficiency class, the quicker it is."""
    allowed_mask, classes, offset = sum(1 << cpu for cpu in allowed), [], 0
    while offset < len(records):
        size, efficiency_class, mask = WINDOWS_CORE.unpack_from(records, offset)
        if mask & allowed_mask:
            classes.append(efficiency_class)
        offset += size
    return classes.count(max(classes)) if len(set(classes)) > 1 else None


def _cpu_list(text: str) -> set[int]:
    """From a list such as "0-3,8"."""
    ranges = re.findall(r"(\d+)(?:-(\d+))?", text)
    return {cpu for first, last in ranges for cpu in range(int(first), int(last or first) + 1)}


def _sysctl(name: str) -> int:
    """0 where there is no such name."""
    value = ctypes.c_int32()
    size = ctypes.c_size_t(ctypes.sizeof(value))
    arguments = ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0)
    return 0 if ctypes.CDLL(None).sysctlbyname(name.encode(), *arguments) else value.value


def _windows_records() -> bytes:
    describe, size = ctypes.CDLL("kernel32").GetLogicalProcessorInformationEx, ctypes.c_ulong()
    describe(RELATION_PROCESSOR_CORE, None, ctypes.byref(size))  # fails, and gives the size
    records = ctypes.create_string_buffer(size.value)
    return records.raw if describe(RELATION_PROCESSOR_CORE, records, ctypes.byref(size)) else b""
