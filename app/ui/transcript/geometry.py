"""Where a range of the document lies on screen."""

from collections.abc import Iterator

from PySide6.QtCore import QPointF, QRect
from PySide6.QtGui import QTextDocument


class Geometry:
    """Remembers the last line, since each call into Qt is slow and most ranges follow the last."""

    def __init__(self, document: QTextDocument, scrolled: QPointF) -> None:
        self._document, self._scrolled = document, scrolled
        self._start = self._end = 0
        self._edge = (-1, 0)  # a position, and its x

    def boxes(self, start: int, end: int) -> Iterator[QRect]:
        """One for each line that the range touches."""
        while start < end and (self._start <= start < self._end or self._find_line(start)):
            stop = min(end, self._end)
            one = self._edge[1] if self._edge[0] == start else self._x(start)
            other = self._x(stop)
            self._edge = stop, other
            yield QRect(min(one, other), self._top, abs(other - one), self._height)
            start = stop

    def _x(self, position: int) -> int:
        return round(self._left + self._line.cursorToX(position - self._origin)[0])  # type: ignore[index]

    def _find_line(self, position: int) -> bool:
        block = self._document.findBlock(position)
        corner = self._document.documentLayout().blockBoundingRect(block).topLeft() - self._scrolled
        self._origin, self._edge = block.position(), (-1, 0)
        self._line = line = block.layout().lineForTextPosition(position - self._origin)
        self._start = self._end = 0
        if line.isValid():
            self._start = self._origin + line.textStart()
            self._end = self._start + line.textLength()
            self._left, self._top = corner.x(), round(corner.y() + line.y())
            self._height = round(line.height())
        return self._start <= position < self._end
