"""The run and token that the transcript, the inspector and the charts all point at."""

from PySide6.QtCore import QObject, QTimer, Signal

from ...runs.run import Run

# On a CPU every moment spent drawing is taken from the model, whose threads move in step.
LIVE_INTERVAL_MS = 900


class Selection(QObject):
    changed = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.run: Run | None = None
        self.token: int | None = None  # None follows the newest round
        self._stale = False
        self._pause = QTimer(
            self, singleShot=True, interval=LIVE_INTERVAL_MS, timeout=self._catch_up
        )

    def choose(self, run: Run | None, token: int | None = None) -> None:
        self.run, self.token = run, None
        if run and run.tokens and token is not None:
            self.token = max(0, min(token, len(run.tokens) - 1))
        self._announce()

    def note_growth(self, run: Run) -> None:
        if run is not self.run:
            self.choose(run)
        elif self._pause.isActive() and not (run.finished and (run.rerun or run).finished):
            self._stale = True
        else:
            self._announce()

    def _catch_up(self) -> None:
        if self._stale:
            self._announce()

    def _announce(self) -> None:
        self._stale = False
        self._pause.start()
        self.changed.emit()
