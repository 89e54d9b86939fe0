"""Asks llama.cpp itself whether files would load: a header that looks right proves little."""

from pathlib import Path

from ..client.process import EngineProcess
from ..protocol.errors import EngineDiedError, InputError
from ..protocol.pipe import DryRun, Survey
from ..system.progress import Monitor

CRASHES = "llama.cpp crashes on loading it. Get a GGUF of the model from another publisher."


class DryRunner:
    """Uses one engine process for all files, and starts another if a file crashes it."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._process: EngineProcess | None = None

    def problem(self, path: Path) -> str | None:
        """Raises DraftscopeError where the fault is not the file's."""
        if not (self._process and self._process.is_alive):
            self.close()
            self._process = EngineProcess()
            # A job that needs no model, so that an engine that cannot start is not blamed on one.
            list(self._process.run(Survey(), self._monitor.cancel, 0))
        try:
            list(self._process.run(DryRun(str(path)), self._monitor.cancel, 0))
        except InputError as error:
            return str(error)
        except EngineDiedError:
            return CRASHES
        return None

    def close(self) -> None:
        if self._process:
            self._process.close()
