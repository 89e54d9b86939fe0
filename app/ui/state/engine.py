"""The window as a client of the engine. Queued signals would pile up, so timers take its events."""

from collections import deque
from itertools import islice

from PySide6.QtCore import QObject, QTimer, Signal

from ...client.handle import Ended, Event, Handle
from ...client.service import NO_JOB, EngineClient
from ...protocol.errors import CancelledError, DraftscopeError
from ...protocol.events import Progress, RunEvent, RunStarted
from ...protocol.provenance import Provenance
from ...protocol.requests import Request, Setup
from ...runs.continuation import Continuation
from ...runs.journal import Journal
from .task import DRAIN_INTERVAL_MS, LARGEST_BATCH

STATUS_INTERVAL_MS = 1000


class RunFeed(QObject):
    """The jobs that one page has in the engine's queue, and their runs as they grow."""

    run_started = Signal(object)
    run_changed = Signal(object)
    progressed = Signal(object)
    failed = Signal(object)  # a DraftscopeError, but never a cancel
    busy_changed = Signal(bool)

    def __init__(self, client: EngineClient, parent: QObject) -> None:
        super().__init__(parent)
        self._client = client
        self._handles: list[Handle] = []
        self._timer = QTimer(self, interval=DRAIN_INTERVAL_MS, timeout=self._drain)

    @property
    def is_busy(self) -> bool:
        return bool(self._handles)

    def submit(
        self,
        setup: Setup,
        request: Request | None = None,
        journal: Journal | None = None,
        continuation: Continuation | None = None,
        provenance: Provenance | None = None,
    ) -> None:
        handle = self._client.submit(setup, request, journal, continuation, provenance)
        self._set_handles([*self._handles, handle])

    def cancel(self) -> None:
        for handle in reversed(self._handles):  # the last first, so that none gets to start
            handle.cancel()

    def abandon(self) -> None:
        """Cancels, and tells no more of them. Their journals still get their ends."""
        self.cancel()
        self._set_handles([])

    def _set_handles(self, handles: list[Handle]) -> None:
        was_busy, self._handles = self.is_busy, handles
        if was_busy != self.is_busy:
            self._timer.start() if handles else self._timer.stop()
            self.busy_changed.emit(self.is_busy)

    def _drain(self) -> None:
        handle = self._handles[0]
        events = list(islice(iter(handle.take, None), LARGEST_BATCH))
        if any(isinstance(event, RunStarted) for event in events):
            self.run_started.emit(handle.run)
        if any(isinstance(event, RunEvent) for event in events):
            self.run_changed.emit(handle.run)
        match events[-1:]:
            case [Progress() as progress]:
                self.progressed.emit(progress)
            case [Ended(error)]:
                if error:
                    self.cancel()
                self._set_handles([other for other in self._handles if other is not handle])
                if error and not isinstance(error, CancelledError):
                    self.failed.emit(error)
                elif handle.journal_problem:
                    self.failed.emit(DraftscopeError(handle.journal_problem))


class EngineStatus(QObject):
    """What is loaded, whichever page loaded it."""

    polled = Signal(object)  # a Loaded, or None
    died = Signal(object)  # while it was idle

    def __init__(self, client: EngineClient, parent: QObject) -> None:
        super().__init__(parent)
        self._client, self._deaths = client, deque[Ended]()
        client.subscribe(self._note)
        timer = QTimer(self, interval=STATUS_INTERVAL_MS, timeout=self._poll)
        timer.start()

    def _note(self, job: int, event: Event) -> None:
        if job == NO_JOB and isinstance(event, Ended):
            self._deaths.append(event)

    def _poll(self) -> None:
        self.polled.emit(self._client.loaded)
        if self._deaths:
            self.died.emit(self._deaths.pop().error)
