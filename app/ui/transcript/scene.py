"""What lies in a part of the viewport: lines, code frames, bubbles, images and formulas."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from PySide6.QtCore import QPointF, QRect, QRectF
from PySide6.QtGui import QTextDocument

from ...protocol.images import Image
from ...runs.run import Run
from .document import LineDocument, PlacedLine
from .formulas import formula_box
from .geometry import TextGeometry
from .spans import Span
from .styles import BUBBLE_PADDING, CODE_KINDS, CODE_PADDING

SLACK = 12  # a formula or a token's mark may reach this far out of its line
BEYOND = 50  # where a frame continues out of the area, it is drawn this far past its last line


class CodeFrame(NamedTuple):
    box: QRectF
    heading: QRectF | None  # None once it has scrolled away
    line: int  # the index of its first line in the area

    @property
    def button(self) -> QRectF:
        heading = self.heading or QRectF()
        side = heading.height()
        return QRectF(heading.right() - side - 2, heading.top(), side, side).adjusted(3, 3, -3, -3)


class PlacedImage(NamedTuple):
    run: Run
    image: Image
    box: QRect


class Scene:
    def __init__(
        self, qt_document: QTextDocument, document: LineDocument, scrolled: QPointF, area: QRect
    ) -> None:
        self.document, self.styles = document, document.styles
        self.geometry = TextGeometry(qt_document, scrolled, self.styles.em)
        self.left = -scrolled.x()
        self.right = qt_document.textWidth() - qt_document.documentMargin() - scrolled.x()
        top, bottom = area.top() - SLACK, area.bottom() + SLACK
        first = document.last_seen = self._line_at(top, document.last_seen)
        last = self._line_at(bottom, first)
        self._indices = range(max(0, first - 1), min(len(document.lines), last + 2))
        self.start = self.end = 0
        if document.lines:
            self.start, self.end = self._range_at(first, top)[0], self._range_at(last, bottom)[1]

    def _line_at(self, y: float, near: int) -> int:
        """The last line that starts above `y`. Qt's own search walks over every table.

        This one widens from `near`, since asking for a line makes Qt lay out all before it.
        """
        lines, step = self.document.lines, 8

        def top_of(line: PlacedLine) -> float:
            return self.geometry.block_box(line.start).top()

        low = high = min(near, len(lines) - 1)
        while low > 0 and top_of(lines[low]) > y:
            low, step = max(0, low - step), 2 * step
        while high < len(lines) - 1 and top_of(lines[high]) <= y:
            high, step = min(len(lines) - 1, high + step), 2 * step
        return max(0, bisect_right(lines, y, max(0, low), high + 1, key=top_of) - 1)

    def _range_at(self, index: int, y: float) -> tuple[int, int]:
        """The positions of a line's text at that height. A row's cells all count."""
        line = self.document.lines[index]
        if line.kind == "row":
            return line.start, self.document.end_of(index)
        return self.geometry.range_at(line.start, y)

    def lines(self) -> Iterator[tuple[int, PlacedLine]]:
        return ((index, self.document.lines[index]) for index in self._indices)

    def spans(self) -> list[Span]:
        return self.document.spans.within(self.start, self.end)

    def line_box(self, line: PlacedLine) -> QRectF:
        """From the line's indent to the column's right edge."""
        box = self.geometry.block_box(line.start)
        box.setLeft(self.left + self.styles.left_of(line.indent))
        box.setRight(self.right)
        return box

    def formulas(self) -> Iterator[tuple[Span, QRectF]]:
        for span in self.spans():
            if span.formula:
                place = QRectF(self.geometry.first_box(span.start))
                yield span, formula_box(span, place, self.geometry.baseline, self.styles)

    def images(self) -> Iterator[PlacedImage]:
        for span in self.spans():
            if span.image:
                image, width, height = span.image
                left = self.geometry.first_box(span.start).left()
                top = round(self.geometry.baseline) - height
                yield PlacedImage(span.run, image, QRect(left, top, width, height))

    def code_frames(self) -> Iterator[CodeFrame]:
        lines, em = self.document.lines, self.styles.em
        for first, last in self._stretches(CODE_KINDS):
            top, bottom = self.line_box(lines[first]), self.line_box(lines[last]).bottom()
            heading = top.adjusted(0, -round(em * 0.55), 0, round(em * 0.55))
            has_heading = lines[first].kind == "fence"
            bottom += BEYOND if self._kind_at(last + 1) == "code" else round(em * CODE_PADDING)
            box = QRectF(top.left(), heading.top() - (0 if has_heading else BEYOND), top.width(), 0)
            box.setBottom(bottom)
            yield CodeFrame(box, heading if has_heading else None, first)

    def bubbles(self) -> Iterator[tuple[PlacedLine, QRectF]]:
        lines, padding = self.document.lines, round(self.styles.em * BUBBLE_PADDING)
        for first, last in self._stretches(("prompt",)):
            box = self.geometry.block_box(lines[first].start)
            box.setBottom(self.geometry.block_box(lines[last].start).bottom())
            box.setRight(self.right)
            top = BEYOND if self._kind_at(first - 1) == "prompt" else padding
            bottom = BEYOND if self._kind_at(last + 1) == "prompt" else padding
            yield lines[first], box.adjusted(-padding, -top, 0, bottom)

    def _kind_at(self, index: int) -> str:
        lines = self.document.lines
        return lines[index].kind if 0 <= index < len(lines) else ""

    def _stretches(self, kinds: tuple[str, ...]) -> Iterator[tuple[int, int]]:
        """The first and the last index of each run of such lines. A fence starts a new one."""
        for is_wanted, group in groupby(self._indices, lambda index: self._kind_at(index) in kinds):
            if is_wanted:
                first, *rest = indices = list(group)
                starts = [first, *(index for index in rest if self._kind_at(index) == "fence")]
                yield from zip(
                    starts, [*(start - 1 for start in starts[1:]), indices[-1]], strict=True
                )
