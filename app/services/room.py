"""The devices, and the memory that a new pair could have on them."""

import threading
from contextlib import closing, suppress

import psutil

from ..core.errors import DraftscopeError
from ..core.pipe import Survey, Surveyed
from ..models.memory import Room
from .engine_process import EngineProcess


def survey(rpc: tuple[str, ...] = (), cancel: threading.Event | None = None) -> Surveyed:
    with closing(EngineProcess()) as process:
        reports = list(process.run(Survey(rpc), cancel or threading.Event(), patience_seconds=0))
    return next(report for report in reports if isinstance(report, Surveyed))


def measure_room() -> Room:
    """Counts the RAM that our own engine holds as free, since a new pair replaces it."""
    ram_bytes = psutil.virtual_memory().available
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            ram_bytes += child.memory_info().rss
    vram_bytes = 0
    with suppress(DraftscopeError):
        vram_bytes = sum(device.free_bytes for device in survey().devices if device.kind == "gpu")
    return Room(ram_bytes, vram_bytes)
