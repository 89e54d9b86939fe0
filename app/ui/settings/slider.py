"""A slider over a list of values, which need not be evenly spaced."""

from collections.abc import Sequence

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtGui import QMouseEvent, QWheelEvent
from PySide6.QtWidgets import QSlider, QStyle

from ..widgets.basics import set_tone

HANDLE_WIDTH = 16  # as in settings.qss
PAGES = 8  # Page Up crosses the slider in so many presses


class StopSlider(QSlider):
    moved_to = Signal(object)  # one of its stops, and only by the user

    def __init__(self, name: str) -> None:
        super().__init__(Qt.Orientation.Horizontal, accessibleName=f"{name} slider")
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self._stops: Sequence[float] = ()
        for signal in (self.valueChanged, self.sliderPressed):
            signal.connect(lambda: self.moved_to.emit(self._stops[self.value()]))

    def show_value(self, stops: Sequence[float], value: float | None, *, is_set: bool) -> None:
        """At the stop that is nearest. A value that the user has not set looks faint."""
        self._stops = stops
        self.setVisible(len(stops) > 1)
        set_tone(self, "" if is_set else "faint")
        distances = [abs(stop - (value or 0)) for stop in stops]
        with QSignalBlocker(self):
            self.setRange(0, max(0, len(stops) - 1))
            self.setPageStep(max(1, len(stops) // PAGES))
            self.setValue(distances.index(min(distances)) if stops else 0)

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()  # it scrolls the panel

    def mousePressEvent(self, event: QMouseEvent) -> None:
        """The handle comes to the pointer and can be dragged at once. Qt would step by a page."""
        along, span = int(event.position().x()) - HANDLE_WIDTH // 2, self.width() - HANDLE_WIDTH
        handle = QStyle.sliderPositionFromValue(0, self.maximum(), self.value(), span)
        if event.button() != Qt.MouseButton.LeftButton or abs(along - handle) <= HANDLE_WIDTH // 2:
            super().mousePressEvent(event)
            return
        self.setValue(QStyle.sliderValueFromPosition(0, self.maximum(), along, span))
        centre = event.position()
        centre.setX(
            QStyle.sliderPositionFromValue(0, self.maximum(), self.value(), span) + HANDLE_WIDTH / 2
        )
        centre.setY(self.height() / 2)
        buttons = event.button(), event.buttons(), event.modifiers()
        super().mousePressEvent(
            QMouseEvent(event.type(), centre, self.mapToGlobal(centre), *buttons)
        )
