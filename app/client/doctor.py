"""What this installation can use: its build, its devices and their free memory."""

import platform
import sys
from contextlib import suppress

import psutil
from msgspec import Struct

from ..gguf.memory import FreeMemory
from ..protocol.errors import DraftscopeError
from ..protocol.events import Build, Device, Hardware
from ..protocol.pipe import Survey, Surveyed
from ..protocol.requests import well_formed
from ..system import paths
from ..system.gpus import BACKENDS, gpu_makers
from ..system.machine import available_bytes, hardware
from ..system.progress import Monitor
from ..system.units import format_bytes
from .process import run_apart

_surveys: list[Surveyed] = []  # the last one: the window's is from before it loads a model


class Diagnosis(Struct, frozen=True, kw_only=True):
    summary: str
    advice: str
    kernels: str  # the instruction set of ours, or "stock"
    kernels_problem: str
    build: Build
    hardware: Hardware
    devices: list[Device]
    unused_gpus: list[str]  # by maker
    gpu_problem: str = ""  # why a build for GPUs has none to use
    folders: dict[str, str]

    def device_lines(self) -> list[str]:
        return [
            f"{device.name}: {device.description}, {format_bytes(device.free_bytes)} free of "
            f"{format_bytes(device.total_bytes)}"
            for device in self.devices
        ]


def _findings(found: Surveyed, unused: list[str]) -> tuple[str, str]:
    name = " and ".join(found.gpu_backends) or "GPU"
    if found.spare_gpus:
        return (
            f"{name} build, on the CPU",
            "A small integrated GPU is seldom quicker than the CPU. To use it, set the target's "
            "GPU layers to -1 (--gpu-layers). The self-test times both.",
        )
    if found.build.gpu_offload:
        return f"{name} build", ""
    present = f", although an {unused[0]} GPU is present" if unused else ""
    if found.gpu_backends:
        return (
            f"{name} build with no GPU to use{present}",
            f"The CPU does the work. {found.gpu_problem}",
        )
    backend = BACKENDS[unused[0]] if unused else "cuda|metal|vulkan"
    return (
        f"CPU-only build{present}",
        "A release uses a GPU with no toolkit. In a checkout, run "
        f"`python3 packaging/bootstrap.py --backend {backend}`.",
    )


def diagnose(monitor: Monitor, rpc: tuple[str, ...] = ()) -> Diagnosis:
    found = survey(rpc, monitor)
    unused = [] if found.build.gpu_offload else gpu_makers()
    summary, advice = _findings(found, unused)
    folders = map(str, (paths.home(), paths.models_folder(), paths.sessions_folder()))
    return Diagnosis(
        summary=summary,
        advice=advice,
        kernels=found.build.kernels_used,
        kernels_problem=found.kernels_problem,
        build=found.build,
        hardware=hardware(),
        devices=found.devices,
        unused_gpus=unused,
        gpu_problem=found.gpu_problem,
        folders=dict(zip(("home", "models", "sessions"), map(well_formed, folders), strict=True)),
    )


def survey(rpc: tuple[str, ...], monitor: Monitor) -> Surveyed:
    found = next(
        report for report in run_apart(Survey(rpc), monitor) if isinstance(report, Surveyed)
    )
    _surveys[:] = [found]
    return found


def _free_ram_bytes() -> int:
    """Counts what our own engine holds as free, since a new pair replaces it."""
    ram_bytes = available_bytes()
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            ram_bytes += child.memory_info().rss
    return ram_bytes


def free_memory_quickly(monitor: Monitor) -> FreeMemory:
    """Starts no engine to look for a GPU, where the system shows that there is none."""
    may_have_gpu = sys.platform != "linux" or gpu_makers()
    return free_memory(monitor) if _surveys or may_have_gpu else FreeMemory(_free_ram_bytes())


def free_memory(monitor: Monitor) -> FreeMemory:
    ram_bytes = _free_ram_bytes()
    if not _surveys:
        with suppress(DraftscopeError):
            survey((), monitor)
    monitor.check()
    gpus = [device for found in _surveys for device in found.devices if device.kind == "gpu"]
    is_apple = platform.machine() == "arm64" and any(
        "Metal" in found.gpu_backends for found in _surveys
    )
    return FreeMemory(ram_bytes, sum(gpu.free_bytes for gpu in gpus), is_apple)
