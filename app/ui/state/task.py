"""Work in a background thread, reported to the window in batches."""

import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from PySide6.QtCore import QObject, QTimer, Signal

from ...protocol.errors import DraftscopeError
from ...protocol.events import Progress
from ...system.failures import explained
from ...system.progress import Monitor

DRAIN_INTERVAL_MS = 33
LARGEST_BATCH = 200

# Work that returns an iterator is followed, and its items are `produced`.
Work = Callable[[Monitor], object]


class _Outcome(NamedTuple):
    result: object
    error: DraftscopeError | None


class Task(QObject):
    """Runs one piece of work at a time. Queued signals would pile up, so a timer drains a queue."""

    progressed = Signal(object)  # the latest Progress
    produced = Signal(object)  # a list of the latest items
    succeeded = Signal(object)
    failed = Signal(object)  # a DraftscopeError
    busy_changed = Signal(bool)

    def __init__(self, parent: QObject, **slots: Any) -> None:
        """`slots` are connected to the signals of those names."""
        super().__init__(parent, **slots)
        self._timer = QTimer(self, interval=DRAIN_INTERVAL_MS, timeout=self._drain)
        self._items: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._monitor = Monitor()
        self._thread: threading.Thread | None = None

    @property
    def is_busy(self) -> bool:
        return self._timer.isActive()

    def start(self, work: Work) -> None:
        """Work that is still running is cancelled, and never heard from again."""
        self.cancel()
        items = self._items = queue.SimpleQueue()
        monitor = self._monitor = Monitor(items.put)

        def run() -> None:
            try:
                result = work(monitor)
                for item in result if isinstance(result, Iterator) else ():
                    items.put(item)
                items.put(_Outcome(result, None))
            except Exception as error:  # the window must not stay busy for ever
                items.put(_Outcome(None, explained(error)))

        self._thread = threading.Thread(target=run, name="task", daemon=True)
        self._thread.start()
        self._timer.start()
        self.busy_changed.emit(True)

    def cancel(self) -> None:
        self._monitor.cancel.set()

    def abandon(self, wait_seconds: float = 0.0) -> None:
        self.cancel()
        self._timer.stop()
        if self._thread:
            self._thread.join(wait_seconds)

    def _drain(self) -> None:
        items = [self._items.get() for _ in range(min(self._items.qsize(), LARGEST_BATCH))]
        outcome = items.pop() if items and isinstance(items[-1], _Outcome) else None
        if produced := [item for item in items if not isinstance(item, Progress)]:
            self.produced.emit(produced)
        if items and isinstance(items[-1], Progress):
            self.progressed.emit(items[-1])
        if isinstance(outcome, _Outcome):
            self._timer.stop()
            self.busy_changed.emit(False)
            if outcome.error:
                self.failed.emit(outcome.error)
            else:
                self.succeeded.emit(outcome.result)
