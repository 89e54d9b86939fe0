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


Job = Setup | Request | Quantise
Command = Job | Stop
Report = Progress | Loaded | RunEvent | Done
