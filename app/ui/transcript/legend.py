"""The key to the token colours, with a count of each origin."""

from PySide6.QtCore import QRectF, QSize, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

from ...core.run import Run
from ...services.settings import Colouring
from ..theme import Theme
from .looks import LOOKS, mark

PADDING, SPACING = 4, 8


class Legend(QWidget):
    def __init__(self, theme: Theme) -> None:
        super().__init__()
        self._theme = theme
        self._colouring: Colouring = "origin"
        self.entries: list[str] = []
        self.setMinimumWidth(1)
        theme.changed.connect(self.update)
        self.show_run(None, "origin")

    def show_run(self, run: Run | None, colouring: Colouring) -> None:
        looks, self._colouring = LOOKS[colouring], colouring
        counted = run.origins.items() if run and colouring == "origin" else ()
        counts: dict[str, int] = dict(counted)
        self.entries = [f"{look.name} {counts.get(key, '')}".strip() for key, look in looks.items()]
        self.setToolTip("\n".join(f"{look.name}: {look.meaning}" for look in looks.values()))
        self.setAccessibleName(", ".join(self.entries))
        self.update()

    def sizeHint(self) -> QSize:
        width = sum(self._width_of(entry) + SPACING for entry in self.entries)
        return QSize(width, self.fontMetrics().height() + 6)

    def paintEvent(self, event: QPaintEvent) -> None:
        height, left = self.fontMetrics().height() + 4, 0
        with QPainter(self) as painter:
            for entry, look in zip(self.entries, LOOKS[self._colouring].values(), strict=True):
                box = QRectF(left, (self.height() - height) // 2, self._width_of(entry), height)
                painter.setPen(QColor(self._theme.colours.text))
                painter.drawText(box, Qt.AlignmentFlag.AlignCenter, entry)
                mark(painter, self._theme.colours, [box.toRect()], look)
                left += self._width_of(entry) + SPACING

    def _width_of(self, entry: str) -> int:
        return self.fontMetrics().horizontalAdvance(entry) + 2 * PADDING
