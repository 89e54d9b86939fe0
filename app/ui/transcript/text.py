"""The transcript's text: written as its runs grow, in a column that is easy to read."""

import time
from collections.abc import Callable
from typing import cast
from weakref import WeakKeyDictionary

from PySide6.QtCore import QEvent, QMimeData, QPointF, QRect, Qt, QTimer, Signal
from PySide6.QtGui import QTextOption, QWheelEvent
from PySide6.QtWidgets import QAbstractScrollArea, QApplication, QTextEdit

from ...runs.run import Run
from ..state.preferences import View
from ..state.theme import Theme
from .document import LineDocument
from .formatted import FormattedSource
from .geometry import TextGeometry
from .idle_timer import IdleTimer
from .lines import LineSource
from .scene import Scene
from .scrolling import ScrollKeeper
from .spans import Span, Spans
from .styles import Styles
from .token_view import TokenSource
from .typesetter import TYPESETTER, loading_libraries
from .writer import Writer

COLUMN_EMS = 53  # about 780 pixels, and wider with the zoom
SCROLL_BAR_WIDTH, SMALLEST_POINTS = 10, 5
TYPESET_SECONDS = 0.006
PRELOAD_MS = 600
NEARBY_CHARACTERS = 3000  # formulas this close to the view are typeset before they are reached


class ReplyText(QTextEdit):
    written = Signal()  # all that the runs hold is in the document

    def __init__(self, theme: Theme, *, prompts: bool, footers: bool) -> None:
        super().__init__(readOnly=True, undoRedoEnabled=False, objectName="bare")
        flags = Qt.TextInteractionFlag
        self.setTextInteractionFlags(flags.TextSelectableByMouse | flags.TextSelectableByKeyboard)
        self._theme, self._view = theme, View()
        self._prompts, self._footers = prompts, footers
        # False for a run that has no recorded end and will get none, as after a crash.
        self.may_grow: Callable[[Run], bool] = lambda _run: True
        self.fills_its_width = False  # rather than a column in the middle
        self._runs: list[Run] = []
        self._cut_off: Run | None = None  # such a run, if it was written as one that has ended
        self._unfolded: WeakKeyDictionary[Run, bool] = WeakKeyDictionary()  # the user's choices
        self._scroll = ScrollKeeper(self)
        self._backlog = QTimer(self, singleShot=True, interval=1, timeout=self.refresh)
        self._typesetting = IdleTimer(self, self._place_formulas)
        # While the window is idle, since the import would make a streaming reply stutter.
        QTimer.singleShot(PRELOAD_MS, loading_libraries)
        theme.changed.connect(self._rewrite)
        self._rewrite()

    @property
    def spans(self) -> Spans:
        return self._document.spans

    @property
    def runs(self) -> list[Run]:
        return self._runs

    @property
    def is_writing(self) -> bool:
        return self._backlog.isActive()

    def show_runs(self, runs: list[Run]) -> None:
        grows = bool(self._runs) and runs[: len(self._runs)] == self._runs
        self._runs = list(runs)
        self._scroll.follow()
        if grows:
            self.refresh()
        else:
            self._rewrite()

    def refresh(self) -> None:
        """Writes whatever the runs have gained."""
        if self._cut_off and not self._has_ended(self._cut_off):
            self._writer.rewind_to(self._runs.index(self._cut_off))
        last = self._runs[-1] if self._runs else None
        self._cut_off = last if last and not last.finished and self._has_ended(last) else None
        if last and last.finished and not self._scroll.is_following:
            self._scroll.hold()  # a reply that defines links is written again at its end
        if self._writer.write(self._runs):
            self._backlog.start()
            return
        self._backlog.stop()
        self._scroll.release()
        if last and self._has_ended(last):
            self.viewport().update()  # its figures are painted, and change with a rerun
        self.written.emit()

    def finish_writing(self) -> None:
        """Writes all and typesets every formula before it returns, as a picture needs."""
        self.refresh()
        while self.is_writing:
            time.sleep(0.001)  # a lexer may be compiling
            self.refresh()
        for span in self._waiting_formulas(0, self.document().characterCount()):
            assert span.formula
            self._document.show_formula(span, TYPESETTER.finish(span.formula))

    def set_view(self, view: View) -> None:
        before, self._view = self._view, view
        same_text = view.layout == before.layout or (view.is_formatted and before.is_formatted)
        if not same_text or (view.reasoning, view.zoom) != (before.reasoning, before.zoom):
            self._rewrite()
        self.viewport().update()

    def is_reasoning_unfolded(self, run: Run) -> bool:
        """Unless the user has chosen, reasoning is in view until something follows it."""
        if run in self._unfolded:
            return self._unfolded[run]
        return self._view.reasoning and all(span.part == "reasoning" for span in run.parts.spans)

    def toggle_reasoning(self, run: Run) -> None:
        self._unfolded[run] = not self.is_reasoning_unfolded(run)
        if run not in self._runs or not self._view.is_formatted or not run.reasoning:
            return
        self._scroll.hold()
        self._writer.rewind_to(self._runs.index(run))
        self.refresh()
        geometry, height = self.text_geometry(), self.viewport().height()
        deadline = time.perf_counter() + 0.2
        # What is in view is written at once, so that it does not blink.
        while self.is_writing and time.perf_counter() < deadline:
            if geometry.block_box(self.document().characterCount() - 1).top() > height:
                break
            self.refresh()

    def unfold_reasoning(self, run: Run) -> None:
        if not self.is_reasoning_unfolded(run):
            self.toggle_reasoning(run)

    def reveal(self, position: int) -> None:
        cursor, bar = self.textCursor(), self.verticalScrollBar()
        cursor.setPosition(position)
        place = self.cursorRect(cursor)
        self._scroll.is_following = self._scroll.is_following and not self.is_writing
        if not self.viewport().rect().contains(place):
            bar.setValue(bar.value() + place.center().y() - self.viewport().height() // 2)

    def text_geometry(self) -> TextGeometry:
        return TextGeometry(self.document(), self._scrolled, self._document.styles.em)

    def scene(self, area: QRect | None = None) -> Scene:
        area = self.viewport().rect() if area is None else area
        return Scene(self.document(), self._document, self._scrolled, area)

    def createMimeDataFromSelection(self) -> QMimeData:
        cursor, data = self.textCursor(), QMimeData()
        start, end = cursor.selectionStart(), cursor.selectionEnd()
        if cursor.hasComplexSelection():  # Qt then shows whole cells as selected
            table = cursor.currentTable()
            row, rows, column, columns = cast(tuple[int, ...], cursor.selectedTableCells())
            start = table.cellAt(row, column).firstPosition()
            end = table.cellAt(row + rows - 1, column + columns - 1).lastPosition()
        data.setText(self.spans.source_text(start, end))
        return data

    def event(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Wheel:  # beside the column, where Qt would ignore it
            return self.viewportEvent(event)
        if event.type() == QEvent.Type.Resize:
            self._centre_column()
        return super().event(event)

    def wheelEvent(self, event: QWheelEvent) -> None:
        QAbstractScrollArea.wheelEvent(self, event)  # Ctrl would zoom behind the View's back

    def _centre_column(self) -> None:
        """The viewport is the column, so a wide window can be resized without a new layout."""
        column = COLUMN_EMS * self._document.styles.em + 2 * round(self.document().documentMargin())
        side = 0 if self.fills_its_width else max(0, self.width() - column) // 2
        self.setViewportMargins(side, 0, max(0, side - SCROLL_BAR_WIDTH), 0)

    @property
    def _scrolled(self) -> QPointF:
        return QPointF(self.horizontalScrollBar().value(), self.verticalScrollBar().value())

    def _has_ended(self, run: Run) -> bool:
        return bool(run.finished) or run is not self._runs[-1] or not self.may_grow(run)

    def _source_for(self, run: Run) -> LineSource:
        if not self._view.is_formatted:
            return TokenSource(run, show_rejected=self._view.layout == "rejected")
        ended = self._has_ended(run)
        return FormattedSource(run, lambda: self.is_reasoning_unfolded(run), has_ended=ended)

    def _rewrite(self) -> None:
        was_following = self._scroll.is_following
        if not was_following:
            self._scroll.hold()
        font, document = QApplication.font(), self.document()
        points = font.pointSizeF() + self._view.zoom + (1 if self._prompts else 0)
        font.setPointSizeF(max(SMALLEST_POINTS, points))
        margin = 16 if self._prompts else 6
        styles = Styles(self._theme.colours, font, margin)
        self._document, self._cut_off = LineDocument(document, styles), None
        extras = {"prompts": self._prompts, "footers": self._footers}
        self._writer = Writer(self._document, self._source_for, self._has_ended, **extras)
        option, marks = document.defaultTextOption(), QTextOption.Flag.ShowTabsAndSpaces
        option.setFlags(QTextOption.Flag(0) if self._view.is_formatted else marks)
        option.setTabStopDistance(2.2 * styles.em)
        document.setDefaultTextOption(option)
        document.setDefaultFont(font)
        document.setDocumentMargin(margin)
        page = document.rootFrame().frameFormat()
        page.setLeftMargin(0)
        page.setBottomMargin(styles.em + 4)  # a code frame reaches below its text
        document.rootFrame().setFrameFormat(page)
        self._centre_column()
        if was_following:
            self._scroll.follow()
        self.refresh()
        self._scroll.keep()

    def _waiting_formulas(self, start: int, end: int) -> list[Span]:
        return [span for span in self.spans.within(start, end) if span.formula and not span.typeset]

    def _typeset_near(self, scene: Scene) -> None:
        near = scene.start - NEARBY_CHARACTERS, scene.end + NEARBY_CHARACTERS
        if self._waiting_formulas(*near):
            self._typesetting.start()

    def _place_formulas(self) -> None:
        """Typesets for a moment, the formulas in view first, and shows those that are ready."""
        if self.is_writing and self._scroll.is_following:  # the view is about to move on
            self._typesetting.start()
            return
        scene, deadline = self.scene(), time.perf_counter() + TYPESET_SECONDS
        near = scene.start - NEARBY_CHARACTERS, scene.end + NEARBY_CHARACTERS
        waiting = self._waiting_formulas(scene.start, scene.end) or self._waiting_formulas(*near)
        ready = [
            (span, TYPESETTER.result(span.formula))
            for span in waiting
            if span.formula and TYPESETTER.work_on(span.formula, deadline)
        ]
        if ready:
            lines, bar = self._document.lines, self.verticalScrollBar()
            first_in_view = lines[self._document.index_at(scene.start)]
            top = scene.line_box(first_in_view).top()
            self._document.begin_edit()
            for span, drawn in ready:
                self._document.show_formula(span, drawn)
            self._document.end_edit()
            if not self._scroll.is_following:  # a formula above the view must not move it
                bar.setValue(bar.value() + round(scene.line_box(first_in_view).top() - top))
            self.viewport().update()
        if waiting:
            self._typesetting.start()
