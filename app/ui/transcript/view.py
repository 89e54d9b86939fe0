"""The transcript's widget. Only visible tokens are coloured, so a long text paints no slower."""

from collections.abc import Iterator, Sequence
from html import escape

from PySide6.QtCore import QMimeData, QPoint, QPointF, QRect, Qt, QTimer, Signal
from PySide6.QtGui import QMouseEvent, QPainter, QPaintEvent, QPen, QTextDocument, QTextOption
from PySide6.QtWidgets import QApplication, QTextEdit, QToolTip

from ...protocol.events import Candidate
from ...runs.run import Run
from ...runs.wording import VISIBLE, token_lines
from ..state.preferences import View
from ..state.theme import Theme
from .code_frames import CodeFrame, code_at, frames_within, paint_frame
from .document import Span, Spans, Styles, Writer
from .formatted import FormattedSource
from .lines import LineSource
from .looks import Look, look_of, mark
from .message_actions import ActionsFor
from .token_view import TokenSource

FOLLOW_MARGIN, COPIED_MS = 24, 1500
LINE_SLACK = 12  # a point between two lines may count as either


class TextGeometry:
    """Finds the rectangles of ranges of text. Caches the last line, as calls into Qt are slow."""

    def __init__(self, document: QTextDocument, scrolled: QPointF) -> None:
        self._document, self._scrolled = document, scrolled
        self._start = self._end = 0
        self._edge = (-1, 0)  # a position, and its x

    def boxes(self, start: int, end: int) -> Iterator[QRect]:
        """One for each line that the range touches."""
        while start < end and (self._start <= start < self._end or self._find_line(start)):
            stop = min(end, self._end)
            start_x = self._edge[1] if self._edge[0] == start else self._x(start)
            stop_x = self._x(stop)  # less than start_x in right-to-left text
            self._edge = stop, stop_x
            yield QRect(min(start_x, stop_x), self._top, abs(stop_x - start_x), self._height)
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


class Transcript(QTextEdit):
    token_chosen = Signal(object, int)  # a run, and an index into its tokens
    reasoning_toggled = Signal()
    action_chosen = Signal(object, str)  # a run, and the name of one of its MessageActions
    written = Signal()  # all that the runs hold is in the document

    def __init__(self, theme: Theme, *, prompts: bool = True, footers: bool = True) -> None:
        super().__init__(readOnly=True, undoRedoEnabled=False, objectName="bare")
        self.setAccessibleName("Transcript")
        self.setMouseTracking(True)
        self.setAcceptDrops(False)  # the window handles drops
        flags = Qt.TextInteractionFlag
        self.setTextInteractionFlags(flags.TextSelectableByMouse | flags.TextSelectableByKeyboard)
        self.document().setDocumentMargin(14 if prompts else 2)
        self._theme, self._view = theme, View()
        self._extras = {"prompts": prompts, "footers": footers}
        self.actions_for: ActionsFor = lambda _run, _side: []
        self._runs: list[Run] = []
        self._selected: tuple[Run, int] | None = None
        self._hovered: tuple[Run, int] | None = None
        self._following, self.offers_copying = True, True
        self._copied: int | None = None  # the position of the code block that was just copied
        self._copied_timer = QTimer(self, singleShot=True, interval=COPIED_MS)
        self._copied_timer.timeout.connect(self.viewport().update)
        self._backlog = QTimer(self, singleShot=True, interval=1, timeout=self.refresh)
        self.verticalScrollBar().rangeChanged.connect(self._follow)
        self.verticalScrollBar().valueChanged.connect(self._note_scroll)
        theme.changed.connect(self._rewrite)
        self._rewrite()

    @property
    def spans(self) -> Spans:
        return self._writer.spans

    @property
    def runs(self) -> list[Run]:
        return self._runs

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
        else:
            self._backlog.stop()
            self.written.emit()

    def set_view(self, view: View) -> None:
        before, self._view = self._view, view
        self.zoomIn(view.zoom - before.zoom)
        same_text = view.layout == before.layout or (view.is_formatted and before.is_formatted)
        if not same_text or view.reasoning != before.reasoning:
            self._rewrite()
        self.viewport().update()

    def select(self, run: Run | None, token: int | None) -> None:
        selected = (run, token) if run and token is not None else None
        if selected != self._selected:
            self._selected = selected
            self.viewport().update()
            if selected and (position := self.spans.position_of(*selected)) is not None:
                self.reveal(position)

    def token_at(self, point: QPoint) -> tuple[Run, int] | None:
        span, position = self._span_at(point)
        if span and span.part == "reply":
            offset = min(span.offset_at(position), span.source + span.characters - 1)
            return span.run, span.run.token_at(offset)
        return (span.run, span.source) if span and span.part == "guess" else None

    def text_geometry(self) -> TextGeometry:
        return TextGeometry(self.document(), self._scrolled)

    def code_frames(self, area: QRect) -> list[CodeFrame]:
        return list(frames_within(self.document(), *self._positions_in(area), self._scrolled))

    def createMimeDataFromSelection(self) -> QMimeData:
        cursor, data = self.textCursor(), QMimeData()
        data.setText(self.spans.source_text(cursor.selectionStart(), cursor.selectionEnd()))
        return data

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        super().mouseMoveEvent(event)
        point, shapes = event.position().toPoint(), Qt.CursorShape
        is_button = self._copy_button_at(point) is not None
        self.viewport().setCursor(shapes.PointingHandCursor if is_button else shapes.IBeamCursor)
        token = self.token_at(point) if self._view.is_coloured and not event.buttons() else None
        if token != self._hovered or not QToolTip.isVisible():
            self._hovered, details = token, token_tooltip(*token) if token else ""
            QToolTip.showText(event.globalPosition().toPoint(), details, self)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        span, _ = self._span_at(event.position().toPoint())
        if fence := self._copy_button_at(event.position().toPoint()):
            QApplication.clipboard().setText(code_at(fence.run, fence.source))
            self._copied = self.document().findBlock(fence.start).position()
            self._copied_timer.start()
            self.viewport().update()
        elif span and span.part == "toggle":
            self.reasoning_toggled.emit()
        elif token := self.token_at(event.position().toPoint()):
            self.token_chosen.emit(*token)

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        start, end = self._positions_in(event.rect())
        with QPainter(self.viewport()) as painter:
            for frame in frames_within(self.document(), start, end, self._scrolled):
                was_copied = self._copied_timer.isActive() and frame.position == self._copied
                button = "Copied" if was_copied else "Copy"
                paint_frame(
                    painter, self._theme.colours, frame, button if self.offers_copying else ""
                )
            if self._view.is_coloured:
                self._paint_tokens(painter, start, end)

    @property
    def _scrolled(self) -> QPointF:
        return QPointF(self.horizontalScrollBar().value(), self.verticalScrollBar().value())

    def _positions_in(self, area: QRect) -> tuple[int, int]:
        start = self.cursorForPosition(QPoint(0, area.top() - LINE_SLACK)).position()
        end = self.cursorForPosition(QPoint(self.width(), area.bottom() + LINE_SLACK)).position()
        return start, end + 1

    def _copy_button_at(self, point: QPoint) -> Span | None:
        for frame in self.code_frames(QRect(point, point)):
            if frame.button.contains(point):
                end = frame.position + self.document().findBlock(frame.position).length()
                spans = self.spans.within(frame.position, end)
                return next((span for span in spans if span.part == "fence"), None)
        return None

    def _paint_tokens(self, painter: QPainter, start: int, end: int) -> None:
        geometry, colouring = self.text_geometry(), self._view.colouring
        groups: dict[tuple[Look, int], list[QRect]] = {}
        chosen: list[QRect] = []
        for run, index, left, right in self.spans.tokens_within(start, end):
            look = look_of(run, index, colouring)
            if look.colour:
                shade = index % 2 if look.cue == "solid" else 1
                groups.setdefault((look, shade), []).extend(geometry.boxes(left, right))
            if (run, index) == self._selected:
                chosen += geometry.boxes(left, right)
        for (look, shade), boxes in groups.items():
            mark(painter, self._theme.colours, boxes, look, shade)
        painter.setPen(QPen(self.palette().text(), 2))
        for box in chosen:
            painter.drawRect(box.adjusted(0, -1, -1, 0))

    def _span_at(self, point: QPoint) -> tuple[Span | None, int]:
        place = QPointF(point) + QPointF(0, self.verticalScrollBar().value())
        position = self.document().documentLayout().hitTest(place, Qt.HitTestAccuracy.ExactHit)
        return next(iter(self.spans.within(position, position + 1)), None), position

    def reveal(self, position: int) -> None:
        cursor, bar = self.textCursor(), self.verticalScrollBar()
        cursor.setPosition(position)
        place = self.cursorRect(cursor)
        self._following = self._following and not self.is_writing
        if not self.viewport().rect().contains(place):
            bar.setValue(bar.value() + place.center().y() - self.viewport().height() // 2)

    def _source_for(self, run: Run) -> LineSource:
        if self._view.is_formatted:
            return FormattedSource(run, show_reasoning=self._view.reasoning)
        return TokenSource(run, show_rejected=self._view.layout == "rejected")

    def _rewrite(self) -> None:
        following, scrolled = self._following, self.verticalScrollBar().value()
        colours, option = self._theme.colours, self.document().defaultTextOption()
        marks = QTextOption.Flag.ShowTabsAndSpaces
        option.setFlags(QTextOption.Flag(0) if self._view.is_formatted else marks)
        styles = Styles(colours)
        self._writer = Writer(self.document(), styles, self._source_for, **self._extras)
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


def token_tooltip(run: Run, index: int) -> str:
    title, *rest = map(escape, token_lines(run, index))
    guess = run.guess_for(index)
    columns = {"Target": run.tokens[index].top, "Draft": guess.top if guess else ()}
    cells = "".join(f"<td>{_ranking(name, top)}</td>" for name, top in columns.items() if top)
    lines = "<br>".join([f"<b>{title}</b>", *rest])
    return f'<p style="white-space: pre">{lines}</p><table><tr>{cells}</tr></table>'


def _ranking(name: str, top: Sequence[Candidate]) -> str:
    rows = "".join(
        f'<tr><td align="right">{candidate.probability:.1%}&nbsp;</td>'
        f"<td><code>{escape(candidate.label.translate(VISIBLE))}</code>&nbsp;&nbsp;&nbsp;</td></tr>"
        for candidate in top
    )
    return f'<table><tr><td colspan="2"><b>{name}</b></td></tr>{rows}</table>'
