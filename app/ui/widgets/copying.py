"""A button that copies a text, and shows a tick for a moment to say that it has."""

from collections.abc import Callable

from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QApplication, QPushButton

from .icons import with_icon

TICK_MS = 1500


class CopyButton(QPushButton):
    def __init__(self, text_of: Callable[[], str], tip: str) -> None:
        super().__init__(toolTip=tip, accessibleName=tip)
        self.setProperty("role", "icon")
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self._text_of = text_of
        self._tick = QTimer(self, singleShot=True, interval=TICK_MS, timeout=self._rest)
        self.clicked.connect(self._copy)
        self._rest()

    def _copy(self) -> None:
        QApplication.clipboard().setText(self._text_of())
        with_icon(self, "check", "good")
        self._tick.start()

    def _rest(self) -> None:
        with_icon(self, "copy")
