"""The one engine that every page uses, in turn. Two would double the memory and spoil timings."""

from PySide6.QtCore import QObject, QTimer, Signal

from ...client.service import Chat
from ...protocol.errors import DraftscopeError
from .task import Task

HEALTH_INTERVAL_MS = 1000
CLOSE_WAIT_SECONDS = 2.0


class SharedEngine(QObject):
    busy_changed = Signal(bool)
    polled = Signal(object)  # what is loaded, whichever page loaded it
    died = Signal(object)  # while idle

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.chat = Chat()
        self._tasks: list[Task] = []
        self._health = QTimer(self, interval=HEALTH_INTERVAL_MS)
        self._health.timeout.connect(self._check_health)
        self._health.start()

    @property
    def is_busy(self) -> bool:
        return any(task.is_busy for task in self._tasks)

    def task(self, parent: QObject) -> Task:
        """Its work may use `chat`, if it starts while nothing is busy."""
        task = Task(parent)
        task.busy_changed.connect(self.busy_changed)
        self._tasks.append(task)
        return task

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()

    def close(self) -> None:
        self._health.stop()
        self.stop()
        self.chat.kill()
        for task in self._tasks:
            task.abandon(CLOSE_WAIT_SECONDS)
        self.chat.close()

    def _check_health(self) -> None:
        self.polled.emit(self.chat.loaded)
        if not self.is_busy:
            try:
                self.chat.check_alive()
            except DraftscopeError as error:
                self.died.emit(error)
