"""The messages between a client and the engine's process, one JSON value to a line."""

from msgspec import Struct

from .events import Loaded, Progress, RunEvent
from .requests import Quantise, Request, Setup

ENGINE_FLAG = "--engine-process"


class Stop(Struct, frozen=True, tag="stop"):
    pass


class Done(Struct, frozen=True, tag="done"):
    """Ends every job."""

    error: str | None = None
    exit_code: int = 0


class MeasureVram(Struct, frozen=True, tag="measure_vram"):
    pass


class FreeVram(Struct, frozen=True, tag="free_vram"):
    size_bytes: int


Job = Setup | Request | Quantise | MeasureVram
Command = Job | Stop
Report = Progress | Loaded | RunEvent | FreeVram | Done
