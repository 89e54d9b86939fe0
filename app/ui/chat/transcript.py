"""The conversation, with every token of a reply coloured by its origin."""

from PySide6.QtCore import QMimeData, QPoint, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QTextEdit, QToolTip

from ...core.run import Run
from ...sessions.session import Session
from ..theme import Theme
from .details import token_details
from .origins import LOOKS
from .spans import Span
from .transcript_writer import TranscriptWriter

FOLLOW_MARGIN = 24


class Transcript(QTextEdit):
    run_clicked = Signal(object)

    def __init__(self, theme: Theme) -> None:
        super().__init__(readOnly=True, undoRedoEnabled=False, objectName="bare")
        self.setAccessibleName("Transcript")
        self.setMouseTracking(True)
        self.setAcceptDrops(False)  # they belong to the window
        self.setTextInteractionFlags(
            Qt.TextInteractionFlag.TextSelectableByMouse
            | Qt.TextInteractionFlag.TextSelectableByKeyboard
        )
        self.document().setDocumentMargin(14)
        self._theme = theme
        self._session = Session()
        self._writer = TranscriptWriter(self.document(), theme.colours)
        self._hovered: Span | None = None
        self._following = True
        bar = self.verticalScrollBar()
        bar.rangeChanged.connect(self._follow)
        bar.valueChanged.connect(self._note_scroll)
        theme.changed.connect(self._rewrite)

    def show_session(self, session: Session) -> None:
        self._session, self._following = session, True
        self._rewrite()

    def show_growth(self, run: Run) -> None:
        self._following |= not run.rounds
        self._writer.write(run)

    def span_at(self, point: QPoint) -> Span | None:
        place = QPointF(point) + QPointF(0, self.verticalScrollBar().value())
        position = self.document().documentLayout().hitTest(place, Qt.HitTestAccuracy.ExactHit)
        return next(self._writer.spans.within(position, position + 1), None)

    def createMimeDataFromSelection(self) -> QMimeData:
        cursor, data = self.textCursor(), QMimeData()
        data.setText(self._writer.spans.source_text(cursor.selectionStart(), cursor.selectionEnd()))
        return data

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        super().mouseMoveEvent(event)
        span = None if event.buttons() else self.span_at(event.position().toPoint())
        if span is not self._hovered or not QToolTip.isVisible():
            self._hovered, details = span, ""
            if span and span.run and span.token is not None:
                details = token_details(span.run, span.token)
            QToolTip.showText(event.globalPosition().toPoint(), details, self)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        if (span := self.span_at(event.position().toPoint())) and span.run:
            self.run_clicked.emit(span.run)

    def paintEvent(self, event: QPaintEvent) -> None:
        """Text formats have no borders, so the boxes round corrections are drawn here."""
        super().paintEvent(event)
        area = event.rect()
        start = self.cursorForPosition(QPoint(0, area.top())).block().position()
        end = self.cursorForPosition(QPoint(self.width(), area.bottom())).position() + 1
        with QPainter(self.viewport()) as painter:
            painter.setPen(QColor(self._theme.colours.corrected).darker(110))
            for span in self._writer.spans.within(start, end):
                if (
                    span.run
                    and span.token is not None
                    and LOOKS[span.run.tokens[span.token].origin].boxed
                ):
                    for box in self.boxes(span):
                        painter.drawRect(box.adjusted(0, 0, -1, -1))

    def boxes(self, span: Span) -> list[QRectF]:
        """One for each line that the span touches, in the viewport."""
        block = self.document().findBlock(span.start)
        layout = block.layout()
        if not layout.lineCount():
            return []
        corner = self.document().documentLayout().blockBoundingRect(block).topLeft()
        corner -= QPointF(0, self.verticalScrollBar().value())
        start = span.start - block.position()
        end = min(span.end - block.position(), block.length() - 1)
        boxes = []
        while start < end:
            line = layout.lineForTextPosition(start)
            stop = min(end, line.textStart() + line.textLength())
            left, right = sorted(line.cursorToX(place)[0] for place in (start, stop))  # type: ignore[index]
            if stop < end or right <= left:
                right = line.naturalTextWidth()
            if right > left:
                boxes.append(QRectF(left, line.y(), right - left, line.height()).translated(corner))
            start = max(stop, start + 1)
        return boxes

    def _rewrite(self) -> None:
        following, scrolled = self._following, self.verticalScrollBar().value()
        self._writer = TranscriptWriter(self.document(), self._theme.colours)
        for run in self._session.turns:
            self._writer.write(run)
        self.verticalScrollBar().setValue(scrolled)
        self._following = following
        self._follow()

    def _follow(self) -> None:
        if self._following:
            self.verticalScrollBar().setValue(self.verticalScrollBar().maximum())

    def _note_scroll(self, value: int) -> None:
        self._following = value >= self.verticalScrollBar().maximum() - FOLLOW_MARGIN
