"""The verdict on the selected run, its charts, and why it gained or lost."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from PySide6.QtCore import QTimer, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QFrame, QTabWidget

from ...core import charts
from ...core.explanation import explain
from ...core.run import Run
from ...core.sameness import compare
from ..theme import Theme
from ..widgets import button, column, framed, label
from .selection import Selection
from .verdict import Verdict

if TYPE_CHECKING:
    from .chart_view import ChartView

FIRST_PAINT_MS = 100
TABS = {
    "Speed": (charts.speed_chart, charts.passes_chart),
    "Time": (charts.time_chart,),
    "Draft length": (charts.position_chart, charts.length_chart),
}


class SpeedPanel(QFrame):
    compare_requested = Signal(object)

    def __init__(self, selection: Selection, theme: Theme) -> None:
        super().__init__(objectName="card")
        self.setMinimumWidth(340)
        self._selection, self._theme, self._may_compare = selection, theme, True
        self._is_up = False
        self.verdict = Verdict("Send a prompt to see it against the target alone.")
        self.tabs = QTabWidget(documentMode=True)
        self.tabs.tabBar().setDrawBase(False)
        self.views: dict[Callable[[Run | None], charts.Chart], ChartView] = {}
        self._layouts = [column(spacing=0) for _ in TABS]
        for name, layout in zip(TABS, self._layouts, strict=True):
            self.tabs.addTab(framed(layout, "bare"), name)
        self.explanation, self.sameness = label(wrap=True), label(role="muted", wrap=True)
        self.compare_button = button(
            "Compare with the target alone",
            lambda: self.compare_requested.emit(selection.run),
            tip="Reruns the prompt without speculation, for the speed and the text (Ctrl+B)",
        )
        parts = (self.verdict, (self.tabs, 1), self.explanation, self.sameness, self.compare_button)
        self.setLayout(column(*parts, spacing=6, margin=12))
        self.tabs.currentChanged.connect(self._redraw)
        selection.changed.connect(self._redraw)
        self._redraw()

    def showEvent(self, event: QShowEvent) -> None:
        self._is_up = True
        QTimer.singleShot(FIRST_PAINT_MS, self, self._redraw)

    def allow_compare(self, allowed: bool) -> None:
        self._may_compare, run = allowed, self._selection.run
        self.compare_button.setEnabled(allowed and run is not None and len(run.rounds) > 1)

    def _view_of(self, make: Callable[[Run | None], charts.Chart]) -> "ChartView":
        """Made when first needed, since pyqtgraph is slow to start."""
        from .chart_view import ChartView

        if make not in self.views:
            view = self.views[make] = ChartView(self._theme, make(None))
            self._layouts[self.tabs.currentIndex()].addWidget(view, 1)
            if make in TABS["Speed"]:
                view.clicked.connect(
                    lambda token: self._selection.choose(self._selection.run, token)
                )
        return self.views[make]

    def _redraw(self) -> None:
        run = self._selection.run
        self.verdict.show_run(run)
        for make in list(TABS.values())[self.tabs.currentIndex()] if run or self._is_up else ():
            marked = self._selection.token if make in TABS["Speed"] else None
            self._view_of(make).show_chart(make(run), marked)
        explanation = explain(run) if run and run.finished else ""
        for line, text in ((self.explanation, explanation), (self.sameness, _sameness(run))):
            line.setText(text)
            line.setVisible(bool(text))
        self.allow_compare(self._may_compare)


def _sameness(run: Run | None) -> str:
    if not run or not run.rerun or not run.finished:
        return ""
    if not run.rerun.finished:
        return f"The target alone: {len(run.rerun.tokens):,} of {len(run.tokens):,} tokens…"
    return compare(run, run.rerun).sentence()
