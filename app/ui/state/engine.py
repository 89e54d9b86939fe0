"""The window as a client of the engine. Queued signals would pile up, so timers take its events."""

from collections import deque
from contextlib import suppress
from itertools import islice

import psutil
from PySide6.QtCore import QObject, QTimer, Signal

from ...client.handle import Ended, Event, Handle
from ...client.service import NO_JOB, EngineClient
from ...protocol.errors import CancelledError, DraftscopeError
from ...protocol.events import Progress, RunEvent, RunStarted
from ...protocol.provenance import Provenance
from ...protocol.requests import Request, Setup
from ...runs.continuation import Continuation
from ...runs.journal import Journal
from .task import DRAIN_INTERVAL_MS, LARGEST_BATCH, Task

STATUS_INTERVAL_MS = 1000


class RunFeed(QObject):
    """The jobs that one page has in the engine's queue, and their runs as they grow."""

    run_started = Signal(object)
    run_changed = Signal(object)
    progressed = Signal(object)
    failed = Signal(object)  # a DraftscopeError, but never a cancel
    ended = Signal()  # of a job, in any way, while it still counts as busy
    busy_changed = Signal(bool)

    def __init__(self, client: EngineClient, parent: QObject) -> None:
        super().__init__(parent)
        self._client = client
        self._handles: list[Handle] = []
        self._progress: Progress | None = None  # the latest, until the reply begins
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

    def hand_over(self, other: "RunFeed") -> None:
        """The jobs go on, and the other feed, which must be idle, tells of them from here."""
        handles, other._progress, self._progress = self._handles, self._progress, None
        self._set_handles([])
        other._set_handles(handles)
        if other._progress:
            other.progressed.emit(other._progress)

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
        if events:
            self._progress = None
        match events[-1:]:
            case [Progress() as progress]:
                self._progress = progress
                self.progressed.emit(progress)
            case [Ended(error)]:
                if error:
                    self.cancel()
                self.ended.emit()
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
        self.ejecting = Task(self, busy_changed=lambda _: self._poll())

    @property
    def memory_bytes(self) -> int:
        """The engine's resident memory: weights, caches and buffers, but none on a GPU."""
        with suppress(psutil.Error):
            if pid := self._client.pid:
                return psutil.Process(pid).memory_info().rss
        return 0

    def eject(self) -> None:
        """Waits for whatever is being written."""
        if not self.ejecting.is_busy:
            self.ejecting.start(self._client.eject().wait)

    def _note(self, job: int, event: Event) -> None:
        if job == NO_JOB and isinstance(event, Ended):
            self._deaths.append(event)

    def _poll(self) -> None:
        self.polled.emit(self._client.loaded)
        if self._deaths:
            self.died.emit(self._deaths.pop().error)
