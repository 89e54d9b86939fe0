"""The widget. Colours are painted over the visible text alone, so their cost never grows."""

from collections.abc import Iterator

from PySide6.QtCore import QMimeData, QPoint, QPointF, QRectF, Qt, QTimer, Signal
from PySide6.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPen, QTextOption
from PySide6.QtWidgets import QTextEdit, QToolTip

from ...core.run import Run
from ...services.settings import View
from ..theme import Theme
from .formatted import FormattedSource
from .lines import LineSource
from .looks import Marker, look_of
from .spans import Span, Spans
from .styles import Styles
from .token_view import TokenSource
from .tooltip import token_tooltip
from .writer import Writer

FOLLOW_MARGIN = 24


class Transcript(QTextEdit):
    token_chosen = Signal(object, int)  # a run, and an index into its tokens
    reasoning_toggled = Signal()

    def __init__(self, theme: Theme, *, framed: bool = True) -> None:
        super().__init__(readOnly=True, undoRedoEnabled=False, objectName="bare")
        self.setAccessibleName("Transcript")
        self.setMouseTracking(True)
        self.setAcceptDrops(False)  # they belong to the window
        flags = Qt.TextInteractionFlag
        self.setTextInteractionFlags(flags.TextSelectableByMouse | flags.TextSelectableByKeyboard)
        self.document().setDocumentMargin(14 if framed else 2)
        self._theme, self._framed, self._view = theme, framed, View()
        self._runs: list[Run] = []
        self._selected: tuple[Run, int] | None = None
        self._hovered: tuple[Run, int] | None = None
        self._following = True
        self._backlog = QTimer(self, singleShot=True, interval=1)
        self._backlog.timeout.connect(self.refresh)
        self.verticalScrollBar().rangeChanged.connect(self._follow)
        self.verticalScrollBar().valueChanged.connect(self._note_scroll)
        theme.changed.connect(self._rewrite)
        self._rewrite()

    @property
    def spans(self) -> Spans:
        return self._writer.spans

    @property
    def is_writing(self) -> bool:
        return self._backlog.isActive()

    def show_runs(self, runs: list[Run]) -> None:
        grows = bool(self._runs) and runs[: len(self._runs)] == self._runs
        self._runs, self._following = list(runs), True
        if grows:
            self.refresh()
        else:
            self._rewrite()

    def refresh(self) -> None:
        """Writes whatever the runs have gained."""
        if self._writer.write(self._runs):
            self._backlog.start()

    def set_view(self, view: View) -> None:
        before, self._view = self._view, view
        self.zoomIn(view.zoom - before.zoom)
        if (view.layout, view.reasoning) != (before.layout, before.reasoning):
            self._rewrite()
        self.viewport().update()

    def select(self, run: Run | None, token: int | None) -> None:
        selected = (run, token) if run and token is not None else None
        if selected != self._selected:
            self._selected = selected
            self.viewport().update()
            if selected and (position := self.spans.position_of(*selected)) is not None:
                self._reveal(position)

    def token_at(self, point: QPoint) -> tuple[Run, int] | None:
        span, position = self._span_at(point)
        if span and span.part == "reply":
            offset = min(span.offset_at(position), span.source + span.characters - 1)
            return span.run, span.run.token_at(offset)
        return (span.run, span.source) if span and span.part == "guess" else None

    def boxes(self, start: int, end: int) -> Iterator[QRectF]:
        """One for each line that the range touches, in the viewport."""
        block = self.document().findBlock(start)
        layout = block.layout()
        corner = self.document().documentLayout().blockBoundingRect(block).topLeft()
        corner -= QPointF(self.horizontalScrollBar().value(), self.verticalScrollBar().value())
        start, end = start - block.position(), min(end - block.position(), block.length() - 1)
        while start < end and (line := layout.lineForTextPosition(start)).isValid():
            stop = min(end, line.textStart() + line.textLength())
            left, right = sorted((line.cursorToX(start)[0], line.cursorToX(stop)[0]))  # type: ignore[index]
            yield QRectF(left, line.y(), right - left, line.height()).translated(corner)
            start = max(stop, start + 1)

    def createMimeDataFromSelection(self) -> QMimeData:
        cursor, data = self.textCursor(), QMimeData()
        data.setText(self.spans.source_text(cursor.selectionStart(), cursor.selectionEnd()))
        return data

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        super().mouseMoveEvent(event)
        token = None if event.buttons() else self.token_at(event.position().toPoint())
        if token != self._hovered or not QToolTip.isVisible():
            self._hovered, details = token, token_tooltip(*token) if token else ""
            QToolTip.showText(event.globalPosition().toPoint(), details, self)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        span, _ = self._span_at(event.position().toPoint())
        if span and span.part == "toggle":
            self.reasoning_toggled.emit()
        elif token := self.token_at(event.position().toPoint()):
            self.token_chosen.emit(*token)

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        area, line = event.rect(), self.fontMetrics().height()
        start = self.cursorForPosition(QPoint(0, area.top() - line)).position()
        end = self.cursorForPosition(QPoint(self.width(), area.bottom() + line)).position() + 1
        with QPainter(self.viewport()) as painter:
            for run, index, left, right in self.spans.tokens_within(start, end):
                look = look_of(run, index, self._view.colouring)
                chosen = (run, index) == self._selected
                for box in self.boxes(left, right) if look.colour or chosen else ():
                    box = QRectF(box.toRect())
                    self._marker.paint(painter, box, look, index % 2 if look.cue == "solid" else 1)
                    if chosen:
                        painter.setPen(QPen(QColor(self._theme.colours.text), 2))
                        painter.drawRect(box.adjusted(0, -1, -1, 0))

    def _span_at(self, point: QPoint) -> tuple[Span | None, int]:
        place = QPointF(point) + QPointF(0, self.verticalScrollBar().value())
        position = self.document().documentLayout().hitTest(place, Qt.HitTestAccuracy.ExactHit)
        return next(iter(self.spans.within(position, position + 1)), None), position

    def _reveal(self, position: int) -> None:
        cursor, bar = self.textCursor(), self.verticalScrollBar()
        cursor.setPosition(position)
        place = self.cursorRect(cursor)
        if not self.viewport().rect().contains(place):
            bar.setValue(bar.value() + place.center().y() - self.viewport().height() // 2)

    def _source_for(self, run: Run) -> LineSource:
        if self._view.layout == "formatted":
            return FormattedSource(run, show_reasoning=self._view.reasoning)
        return TokenSource(run, show_rejected=self._view.layout == "rejected")

    def _rewrite(self) -> None:
        following, scrolled = self._following, self.verticalScrollBar().value()
        colours, option = self._theme.colours, self.document().defaultTextOption()
        marks = QTextOption.Flag.ShowTabsAndSpaces
        option.setFlags(QTextOption.Flag(0) if self._view.layout == "formatted" else marks)
        self._marker = Marker(colours)
        self._writer = Writer(
            self.document(), Styles(colours), self._source_for, framed=self._framed
        )
        self.document().setDefaultTextOption(option)
        self.refresh()
        self.verticalScrollBar().setValue(scrolled)
        self._following = following
        self._follow()

    def _follow(self) -> None:
        if self._following:
            self.verticalScrollBar().setValue(self.verticalScrollBar().maximum())

    def _note_scroll(self, value: int) -> None:
        self._following = value >= self.verticalScrollBar().maximum() - FOLLOW_MARGIN
