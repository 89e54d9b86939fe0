"""The memory that a new pair could have."""

import threading
from contextlib import closing, suppress

import psutil

from ..core.errors import DraftscopeError
from ..core.pipe import FreeVram, MeasureVram
from ..models.memory import Room
from .engine_process import EngineProcess


def measure_room() -> Room:
    """Counts the RAM that our own engine holds as free, since a new pair replaces it."""
    ram_bytes = psutil.virtual_memory().available
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            ram_bytes += child.memory_info().rss
    vram_bytes = 0
    with suppress(DraftscopeError), closing(EngineProcess()) as process:
        for report in process.run(MeasureVram(), threading.Event()):
            if isinstance(report, FreeVram):
                vram_bytes = report.size_bytes
    return Room(ram_bytes, vram_bytes)
