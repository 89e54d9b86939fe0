"""A run's speed against the target alone, its charts, and why it gained or lost."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from PySide6.QtCore import QTimer
from PySide6.QtGui import QAction, QShowEvent
from PySide6.QtWidgets import QFrame, QWidget

from ...runs import charts
from ...runs.analysis import explain
from ...runs.baseline import compare
from ...runs.run import Run, Stats
from ...runs.wording import part_lines
from ...system.units import format_speed_up
from ..state.selection import Selection
from ..state.theme import Theme
from ..widgets.actions import action_button
from ..widgets.basics import column, framed, label, row, set_tone, show_text, tabbed

if TYPE_CHECKING:
    from .chart_view import ChartView

NOTHING = "–"
SOURCES = {"rerun": "in a full rerun", "passes": "timed briefly"}
FIRST_PAINT_MS = 100
TABS = {
    "Speed": (charts.speed_chart, charts.passes_chart),
    "Time": (charts.time_chart,),
    "Draft length": (charts.position_chart, charts.length_chart),
}


class SpeedSummary(QWidget):
    def __init__(self, idle_text: str) -> None:
        super().__init__()
        self._idle_text = idle_text
        self.headline, self.against = label(role="headline"), label(role="muted", wordWrap=True)
        names = ("tokens/s", "accepted", "per pass")
        self.figures = {name: label(role="figure") for name in names}
        tiles = [
            (framed(column(figure, label(name, "muted"), spacing=0, margin=6), "tile"), 1)
            for name, figure in self.figures.items()
        ]
        top = column(self.headline, self.against, spacing=0)
        self.parts = label(role="muted", wordWrap=True)
        self.setLayout(column(top, row(*tiles, spacing=6), self.parts))
        self.show_run(None)

    def show_run(self, run: Run | None) -> None:
        stats, values = run.stats if run else None, [NOTHING] * 3
        if stats and stats.tokens_per_second:
            acceptance = NOTHING if stats.acceptance is None else f"{stats.acceptance:.0%}"
            values = [f"{stats.tokens_per_second:.1f}", acceptance, f"{stats.tokens_per_pass:.2f}"]
        for figure, value in zip(self.figures.values(), values, strict=True):
            figure.setText(value)
        show_text(self.parts, "\n".join(part_lines(run)) if run else "")
        headline, detail, tone = self._words(run, stats)
        self.headline.setText(headline)
        self.against.setText(detail)
        set_tone(self.headline, tone)

    def _words(self, run: Run | None, stats: Stats | None) -> tuple[str, str, str]:
        if not run or not stats:
            return "Speed", self._idle_text, ""
        if not stats.tokens_per_second:
            return "Speed", "There are not yet enough tokens to time.", ""
        if run.started.request.options.speculation == "off":
            return "Target alone", "One token a pass, with no guesses.", ""
        if not stats.speed_up or not stats.baseline:
            speed = f"{stats.tokens_per_second:.1f} tokens/s"
            return speed, "With no baseline, no speed-up is claimed.", ""
        tone = "good" if stats.speed_up > 1.02 else "warning" if stats.speed_up < 0.98 else ""
        alone, source = stats.baseline.tokens_per_second, SOURCES[stats.baseline.source]
        detail = f"Target alone: {alone:.1f} tokens/s, {source}."
        return format_speed_up(stats.speed_up), detail, tone


class SpeedPanel(QFrame):
    def __init__(self, selection: Selection, theme: Theme, baseline: QAction) -> None:
        super().__init__(objectName="card", minimumWidth=340)
        self._selection, self._theme = selection, theme
        self._is_up = False
        self.verdict = SpeedSummary("Send a prompt to see it against the target alone.")
        self.views: dict[Callable[[Run | None], charts.Chart], ChartView] = {}
        self._layouts = {name: column(spacing=0) for name in TABS}
        self.tabs = tabbed({name: framed(layout, "bare") for name, layout in self._layouts.items()})
        self.explanation, self.sameness = label(wordWrap=True), label(role="muted", wordWrap=True)
        self.compare_button = action_button(baseline)
        parts = (self.verdict, (self.tabs, 1), self.explanation, self.sameness, self.compare_button)
        self.setLayout(column(*parts, spacing=6, margin=12))
        self.tabs.currentChanged.connect(self._redraw)
        selection.changed.connect(self._redraw)
        self._redraw()

    def showEvent(self, event: QShowEvent) -> None:
        self._is_up = True
        QTimer.singleShot(FIRST_PAINT_MS, self, self._redraw)

    def _view_of(self, tab: str, make: Callable[[Run | None], charts.Chart]) -> "ChartView":
        """Made when first needed, since pyqtgraph is slow to start."""
        from .chart_view import ChartView

        if make not in self.views:
            view = self.views[make] = ChartView(self._theme, make(None))
            self._layouts[tab].addWidget(view, 1)
            if tab == "Speed":
                view.clicked.connect(lambda at: self._selection.choose(self._selection.run, at))
        return self.views[make]

    def _redraw(self) -> None:
        run, tab = self._selection.run, list(TABS)[self.tabs.currentIndex()]
        self.verdict.show_run(run)
        for make in TABS[tab] if run or self._is_up else ():
            marked = self._selection.token if tab == "Speed" else None
            self._view_of(tab, make).show_chart(make(run), marked)
        show_text(self.explanation, explain(run) if run and run.finished else "")
        show_text(self.sameness, _sameness(run))


def _sameness(run: Run | None) -> str:
    if not run or not run.rerun or not run.finished:
        return ""
    if not run.rerun.finished:
        return f"The target alone: {len(run.rerun.tokens):,} of {len(run.tokens):,} tokens…"
    return compare(run, run.rerun).sentence()
