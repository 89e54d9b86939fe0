"""Parts that tell the user what to do next: a page's heading, next steps and empty states."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QBoxLayout, QPushButton, QWidget

from ..state.theme import current_colours
from .basics import CENTRE, STRETCH, button, column, label, row, show_text
from .icons import paint_icon, with_icon

EMPTY_ICON_SIZE, WIDEST_MESSAGE = 32, 460  # in pixels


class NextStep(NamedTuple):
    text: str
    action: Callable[[], object]
    icon: str = "arrow-right"
    tip: str = ""


def link(step: NextStep) -> QPushButton:
    widget = with_icon(button(step.text, step.action, "next", step.tip), step.icon, "accent")
    widget.setCursor(Qt.CursorShape.PointingHandCursor)
    return widget


def page_heading(title: str, sentence: str, *beside: QWidget) -> QBoxLayout:
    top = row(label(title, "figure"), STRETCH, *beside)
    return column(top, label(sentence, "muted", wordWrap=True), spacing=2)


class IconView(QWidget):
    def __init__(self, name: str, size: int, ink: str = "accent") -> None:
        super().__init__()
        self._name, self._ink = name, ink
        self.setFixedSize(size, size)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            paint_icon(painter, self.rect(), self._name, getattr(current_colours(), self._ink))


class NextSteps(QWidget):
    """What a verdict ends in. The first step is a button, and the others are links."""

    def __init__(self) -> None:
        super().__init__()
        self.buttons: dict[str, QPushButton] = {}
        self._row = row(spacing=6)
        self.setLayout(row(self._row, STRETCH, spacing=0))
        self.hide()

    def offer(self, steps: Sequence[NextStep], first_role: str = "primary") -> None:
        for old in self.buttons.values():
            old.hide()
            old.deleteLater()
        self.buttons = {}
        for step in steps:
            if self.buttons or first_role == "next":
                widget = link(step)
            else:
                widget = with_icon(button(step.text, step.action, first_role, step.tip), step.icon)
            self.buttons[step.text] = widget
            self._row.addWidget(widget)
        self.setVisible(bool(steps))


class EmptyView(QWidget):
    """Stands where a list or results will be, and says how to get them."""

    def __init__(self, icon: str = "") -> None:
        super().__init__()
        self.title = label(role="title", alignment=CENTRE, wordWrap=True)
        self.message = label(role="muted", alignment=CENTRE, wordWrap=True)
        self.steps = NextSteps()
        middle = QWidget(maximumWidth=WIDEST_MESSAGE)
        picture = [row(STRETCH, IconView(icon, EMPTY_ICON_SIZE, "faint"), STRETCH)] if icon else []
        parts = self.title, self.message, row(STRETCH, self.steps, STRETCH)
        middle.setLayout(column(STRETCH, *picture, *parts, STRETCH, spacing=10))
        self.setLayout(row(STRETCH, (middle, 100), STRETCH, spacing=0, margin=8))
        self.title.hide()

    def tell(self, message: str, title: str = "", steps: Sequence[NextStep] = ()) -> None:
        show_text(self.title, title)
        self.message.setText(message)
        self.steps.offer(steps, "")
