"""A run's speed against the target alone, why it gained or lost, what to do next, and charts."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from PySide6.QtCore import QTimer, Signal
from PySide6.QtGui import QAction, QShowEvent
from PySide6.QtWidgets import QFrame, QWidget

from ...runs import charts
from ...runs.baseline import compare
from ...runs.run import Run
from ...runs.verdict import diagnose
from ..state.selection import Selection
from ..state.shared import WindowState
from ..widgets.basics import (
    CENTRE,
    STRETCH,
    button,
    column,
    framed,
    label,
    row,
    scrolling,
    show_text,
    tabbed,
)
from ..widgets.icons import with_icon
from .buttons import TOUR_ICON, TOUR_TIP, corner_buttons
from .next_step import NextStepButton
from .summary import SpeedSummary

if TYPE_CHECKING:
    from .chart_view import ChartView

FIRST_PAINT_MS = 100
TABS = {
    "Speed": (charts.speed_chart, charts.passes_chart),
    "Time": (charts.time_chart,),
    "Draft length": (charts.position_chart, charts.length_chart),
}
NO_REPLY = "Send a message to see how much faster its reply comes than from the target alone."


class SpeedPanel(QFrame):
    dismissed = Signal()

    def __init__(
        self, selection: Selection, state: WindowState, reply_actions: Mapping[str, QAction]
    ) -> None:
        """`reply_actions` act on the selected reply, and are named as in ACTIONS."""
        super().__init__(objectName="card", minimumWidth=310)
        self._selection, self._theme = selection, state.theme
        self.verdict = SpeedSummary()
        self.views: dict[Callable[[Run | None], charts.Chart], ChartView] = {}
        self._layouts = {name: column(spacing=0, margin=(0, 4, 0, 0)) for name in TABS}
        self.tabs = tabbed(
            "Charts", {name: framed(layout, "bare") for name, layout in self._layouts.items()}
        )
        self.explanation, self.sameness = label(wordWrap=True), label(role="small", wordWrap=True)
        self.next_step = NextStepButton(state, reply_actions, "step")
        self.compare_button = NextStepButton(state, reply_actions, "next")
        steps = column(self.next_step, self.compare_button, spacing=2)
        parts = self.verdict, self.explanation, self.sameness, steps, (self.tabs, 99), STRETCH
        self._report = scrolling(column(*parts, spacing=8, margin=(14, 0, 12, 8)))
        tour = state.navigation.tour_wanted.emit
        self._empty = _empty_state(tour)
        corner = corner_buttons("speed panel", tour, self.dismissed.emit)
        top = row((label("Speed", "section"), 1), corner, margin=(14, 2, 4, 0))
        self.setLayout(column(top, (self._report, 1), (self._empty, 1), spacing=0, margin=2))
        self.tabs.currentChanged.connect(self._redraw)
        selection.changed.connect(self._redraw)

    def showEvent(self, event: QShowEvent) -> None:
        self._redraw()
        # pyqtgraph is slow to start, so it does that before any reply is waiting for it.
        QTimer.singleShot(FIRST_PAINT_MS, self, self._redraw_charts)

    def _view_of(self, tab: str, make: Callable[[Run | None], charts.Chart]) -> "ChartView":
        from .chart_view import ChartView

        if make not in self.views:
            view = self.views[make] = ChartView(self._theme, make(None))
            self._layouts[tab].addWidget(view, 1)
            if tab == "Speed":
                view.clicked.connect(lambda at: self._selection.choose(self._selection.run, at))
        return self.views[make]

    def _redraw(self) -> None:
        if not self.isVisible():
            return
        run = self._selection.run
        self._empty.setVisible(run is None)
        self._report.setVisible(run is not None)
        self.verdict.show_run(run)
        finding = diagnose(run) if run and run.finished else None
        show_text(self.explanation, finding.text if finding else "")
        show_text(self.sameness, _sameness(run))
        self.next_step.offer(finding.step if finding else None)
        may_compare = run and finding and finding.step != "compare" and _is_worth_comparing(run)
        self.compare_button.offer("compare" if may_compare else None)
        self.tabs.setVisible(bool(run and (len(run.rounds) > 1 or not run.finished)))
        if run:
            self._redraw_charts()

    def _redraw_charts(self) -> None:
        run, tab = self._selection.run, list(TABS)[self.tabs.currentIndex()]
        marked = self._selection.token if tab == "Speed" else None
        for make in TABS[tab]:
            self._view_of(tab, make).show_chart(make(run), marked)


def _empty_state(tour: Callable[[], object]) -> QWidget:
    title = label("No reply yet", "title", alignment=CENTRE)
    hint = label(NO_REPLY, "muted", wordWrap=True, alignment=CENTRE)
    offer = with_icon(button("Take the tour", tour, tip=TOUR_TIP), TOUR_ICON)
    parts = STRETCH, title, hint, row(STRETCH, offer, STRETCH), STRETCH
    return framed(column(*parts, spacing=10, margin=20), "bare")


def _is_worth_comparing(run: Run) -> bool:
    return len(run.rounds) > 1 and run.request.options.speculation != "off" and not run.timed_alone


def _sameness(run: Run | None) -> str:
    if not run or not run.rerun or not run.finished:
        return ""
    if not run.rerun.finished:
        return f"The target alone: {len(run.rerun.tokens):,} of {len(run.tokens):,} tokens…"
    return compare(run, run.rerun).sentence()
