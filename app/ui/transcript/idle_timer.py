"""A timer for work that can wait, and should not lengthen a frame that is already busy."""

import time
from collections.abc import Callable

from PySide6.QtCore import QObject, Qt, QTimer

INTERVAL_MS, LATE_MS = 4, 2
MOST_POSTPONEMENTS = 5  # a window that is never idle must still get the work done


class IdleTimer(QObject):
    """A timer that fires late has waited for other work, so it lets that frame end first."""

    def __init__(self, parent: QObject, work: Callable[[], object]) -> None:
        super().__init__(parent)
        self._work, self._started, self._postponements = work, 0.0, 0
        self._timer = QTimer(self, singleShot=True, interval=INTERVAL_MS, timeout=self._fire)
        self._timer.setTimerType(Qt.TimerType.PreciseTimer)

    def start(self) -> None:
        if not self._timer.isActive():
            self._started = time.perf_counter()
            self._timer.start()

    def _fire(self) -> None:
        is_late = 1000 * (time.perf_counter() - self._started) > INTERVAL_MS + LATE_MS
        if is_late and self._postponements < MOST_POSTPONEMENTS:
            self._postponements += 1
            self.start()
        else:
            self._postponements = 0
            self._work()
