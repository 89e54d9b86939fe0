"""What this installation can use, and how to get more out of the machine."""

import threading

from msgspec import Struct

from ..core import paths
from ..core.events import Build, Device, Hardware
from ..core.gpus import BACKENDS, gpu_makers
from ..core.machine import hardware
from ..core.units import format_bytes
from .room import survey


class Diagnosis(Struct, frozen=True, kw_only=True):
    summary: str
    advice: str
    build: Build
    hardware: Hardware
    devices: list[Device]
    unused_gpus: list[str]  # by maker
    folders: dict[str, str]

    def device_lines(self) -> list[str]:
        return [
            f"{device.name}: {device.description}, {format_bytes(device.free_bytes)} free of "
            f"{format_bytes(device.total_bytes)}"
            for device in self.devices
        ]


def diagnose(rpc: tuple[str, ...] = (), cancel: threading.Event | None = None) -> Diagnosis:
    found = survey(rpc, cancel)
    unused = [] if found.build.gpu_offload else gpu_makers()
    summary = "GPU build" if found.build.gpu_offload else "CPU-only build"
    if unused:
        summary += f", although an {unused[0]} GPU is present"
    backend = BACKENDS[unused[0]] if unused else "cuda|metal|vulkan"
    advice = (
        f"For a GPU build, run `python3 packaging/bootstrap.py --backend {backend}` in a checkout."
    )
    folders = paths.home(), paths.models_folder(), paths.sessions_folder()
    return Diagnosis(
        summary=summary,
        advice="" if found.build.gpu_offload else advice,
        build=found.build,
        hardware=hardware(),
        devices=found.devices,
        unused_gpus=unused,
        folders=dict(zip(("home", "models", "sessions"), map(str, folders), strict=True)),
    )
