"""Tokenises in processes of its own, so that it neither waits for replies nor holds them up."""

import threading
import time
from contextlib import closing

from ..protocol.errors import CancelledError, PromptError
from ..protocol.pipe import Report, VocabularyJob
from .process import EngineProcess

MOST_SECONDS = 30.0
TOO_SLOW = (
    f"The prompt took over {MOST_SECONDS:.0f} s to render and tokenise. Send fewer messages, or "
    "less text."
)


class VocabularyClient:
    """Each job that runs meanwhile has a process. One stays afterwards, for the next job."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: EngineProcess | None = None
        self._is_closed = False

    def ask(self, job: VocabularyJob, cancel: threading.Event) -> Report:
        with self._lock:
            process, self._idle = self._idle, None
        if not (process and process.is_alive):
            self._keep(process)
            process = EngineProcess()
        deadline = time.monotonic() + MOST_SECONDS
        answers = []
        try:
            # Closing the reports ends the process, if the job has not ended.
            with closing(process.run(job, threading.Event())) as reports:
                for report in reports:
                    if report:
                        answers.append(report)
                    elif cancel.is_set() or self._is_closed:
                        raise CancelledError
                    elif time.monotonic() > deadline:
                        raise PromptError(TOO_SLOW)
        finally:
            self._keep(process)
        return answers[0]

    def close(self) -> None:
        with self._lock:
            process, self._idle, self._is_closed = self._idle, None, True
        self._keep(process)

    def _keep(self, process: EngineProcess | None) -> None:
        """As the idle one, if it is of use; or else it is ended."""
        with self._lock:
            if process and process.is_alive and not (self._idle or self._is_closed):
                self._idle = process
                return
        if process:
            process.close()
