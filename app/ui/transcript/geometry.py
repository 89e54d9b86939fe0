"""Where text stands in the viewport."""

from bisect import bisect_right
from collections.abc import Iterator

from PySide6.QtCore import QPointF, QRect, QRectF
from PySide6.QtGui import QTextDocument


class TextGeometry:
    """Finds the rectangles of ranges of text. Caches the last line, as calls into Qt are slow."""

    def __init__(self, document: QTextDocument, scrolled: QPointF, em: int) -> None:
        self._document, self._scrolled, self._em = document, scrolled, em
        self._start = self._end = 0
        self._edge = (-1, 0)  # a position, and its x
        self.baseline = 0.0  # of the last box's line

    def boxes(self, start: int, end: int) -> Iterator[QRect]:
        """One for each line that the range touches."""
        while start < end and (self._start <= start < self._end or self._find_line(start)):
            stop = min(end, self._end)
            start_x = self._edge[1] if self._edge[0] == start else self._x(start)
            stop_x = self._x(stop)  # less than start_x in right-to-left text
            self._edge = stop, stop_x
            yield QRect(min(start_x, stop_x), self._top, abs(stop_x - start_x), self._height)
            start = stop

    def block_box(self, position: int) -> QRectF:
        block = self._document.findBlock(position)
        return self._document.documentLayout().blockBoundingRect(block).translated(-self._scrolled)

    def range_at(self, position: int, y: float) -> tuple[int, int]:
        """Of the lines that the block at `position` wraps into, the one nearest to that height."""
        block = self._document.findBlock(position)
        y, layout = y - self.block_box(position).top(), block.layout()
        if not layout.lineCount():
            return position, position
        index = bisect_right(range(layout.lineCount()), y, key=lambda n: layout.lineAt(n).y())
        line = layout.lineAt(max(0, index - 1))
        start = block.position() + line.textStart()
        return start, start + line.textLength()

    def first_box(self, position: int) -> QRect:
        """The box of one character, or at an empty line a box without width."""
        if box := next(self.boxes(position, position + 1), None):
            return box
        block = self.block_box(position).toRect()
        return QRect(block.left(), block.top(), 0, block.height())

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
            self._left, self.baseline = corner.x(), corner.y() + line.y() + line.ascent()
            # A tall formula makes its line taller, but not the boxes of the words beside it.
            ascent, descent = min(line.ascent(), 1.3 * self._em), min(line.descent(), self._em / 3)
            self._top, self._height = round(self.baseline - ascent), round(ascent + descent)
        return self._start <= position < self._end
