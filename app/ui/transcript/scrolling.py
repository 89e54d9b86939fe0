"""Keeps a transcript at its end while that grows, or in its place while it is written again."""

from PySide6.QtCore import QObject
from PySide6.QtWidgets import QTextEdit

FOLLOW_MARGIN = 24


class ScrollKeeper(QObject):
    def __init__(self, view: QTextEdit) -> None:
        super().__init__(view)
        self._view, self._bar = view, view.verticalScrollBar()
        self.is_following = True
        self._is_held = False
        self._bar.rangeChanged.connect(self.keep)
        self._bar.valueChanged.connect(self._note_scroll)

    def follow(self) -> None:
        self.is_following, self._is_held = True, False

    def hold(self) -> None:
        """Until `release`, the view stays where it is even if the text is too short for that."""
        self.is_following, self._is_held = False, True

    def release(self) -> None:
        if self._is_held:
            self._is_held = False
            height = self._view.document().size().height() - self._view.viewport().height()
            self._bar.setMaximum(max(0, int(height)))
            self._note_scroll(self._bar.value())

    def keep(self) -> None:
        if self.is_following:
            self._bar.setValue(self._bar.maximum())
        elif self._is_held and self._bar.value() > self._bar.maximum():
            self._bar.setMaximum(self._bar.value())  # Qt has yet to bring the value into range

    def _note_scroll(self, value: int) -> None:
        self.is_following = not self._is_held and value >= self._bar.maximum() - FOLLOW_MARGIN
