"""The frame round a code block, and its Copy button. Both are painted, so they cost no layout."""

from collections.abc import Iterator
from typing import NamedTuple

from PySide6.QtCore import QPointF, QRect, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QTextBlock, QTextDocument

from ...runs.attachments import code_blocks
from ...runs.colours import Colours
from ...runs.run import Run
from .document import FRAME, FRAME_PADDING

RADIUS, BUTTON_WIDTH = 6, 64
ABOVE, BELOW = 4, 1
BEYOND = 50  # where a code block continues out of view, its frame is drawn this far past the edge


class CodeFrame(NamedTuple):
    box: QRectF
    heading: QRectF | None  # None once it has scrolled away
    position: int  # of its first line in view

    @property
    def button(self) -> QRectF:
        heading = self.heading or QRectF()
        return heading.adjusted(max(0, heading.width() - BUTTON_WIDTH), 0, 0, 0)


def frames_within(
    document: QTextDocument, start: int, end: int, scrolled: QPointF
) -> Iterator[CodeFrame]:
    def place(block: QTextBlock) -> QRectF:
        return document.documentLayout().blockBoundingRect(block).translated(-scrolled)

    block, right = document.findBlock(start), document.textWidth() - document.documentMargin()
    while block.isValid() and block.position() <= end:
        first, last, block = block, block, block.next()
        if not (kind := _kind(first)):
            continue
        while (continues := _kind(block) == "code") and block.position() <= end:
            last, block = block, block.next()
        left = document.documentMargin() + first.blockFormat().leftMargin() - FRAME_PADDING
        top = place(first).top() - (ABOVE if kind == "fence" else BEYOND)
        bottom = place(last).bottom() + (BEYOND if continues else BELOW)
        box = QRectF(left + 0.5, round(top) + 0.5, right - left - 1, round(bottom - top) + 4)
        heading = QRectF(box.left(), box.top(), box.width(), place(first).height() + 2 * ABOVE)
        yield CodeFrame(box, heading if kind == "fence" else None, first.position())


def _kind(block: QTextBlock) -> object:
    return block.isValid() and block.blockFormat().property(FRAME)


def paint_frame(painter: QPainter, colours: Colours, frame: CodeFrame, button: str) -> None:
    painter.save()
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(QColor(colours.border))
    painter.drawRoundedRect(frame.box, RADIUS, RADIUS)
    if heading := frame.heading:
        painter.drawLine(heading.bottomLeft(), heading.bottomRight())
        painter.setPen(QColor(colours.accent))
        words: QRect = frame.button.toRect().adjusted(0, 0, -FRAME_PADDING, 0)
        painter.drawText(words, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter, button)
    painter.restore()


def code_at(run: Run, offset: int) -> str:
    """The block whose first line starts at this offset of the reply."""
    part = next(span for span in reversed(run.parts.spans) if span.start <= offset)
    text = run.text_between(part.start, part.end)
    line = text.count("\n", 0, offset - part.start)
    return next((block.code for block in reversed(code_blocks(text)) if block.line < line), "")
