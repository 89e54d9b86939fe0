"""Replays runs at their recorded pace, all at once or one after another."""

import time
from collections.abc import Sequence

from PySide6.QtCore import QObject, QTimer, Signal

from ...runs.replay import Replay
from ...runs.run import Run

TICK_MS = 33


class Player(QObject):
    began = Signal(object)  # the growing copy of a run
    advanced = Signal(object)
    ticked = Signal(float)  # the milliseconds since the present heat began
    ended = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._timer = QTimer(self, interval=TICK_MS, timeout=self._tick)
        self._heats: list[Sequence[Run]] = []
        self._replays: list[Replay] = []
        self._began = 0.0

    @property
    def is_playing(self) -> bool:
        return self._timer.isActive()

    def play(self, heats: Sequence[Sequence[Run]]) -> None:
        """The runs of a heat start together."""
        self._heats, self._replays = list(heats), []
        self._timer.start()
        self._tick()

    def stop(self) -> None:
        if self.is_playing:
            self._timer.stop()
            self.ended.emit()

    def _tick(self) -> None:
        if all(replay.is_over for replay in self._replays):
            if not self._heats:
                self.stop()
                return
            self._replays, self._began = list(map(Replay, self._heats.pop(0))), time.monotonic()
            for replay in self._replays:
                self.began.emit(replay.run)
        elapsed_ms = 1000 * (time.monotonic() - self._began)
        for replay in self._replays:
            if replay.advance_to(elapsed_ms):
                self.advanced.emit(replay.run)
        self.ticked.emit(elapsed_ms)
