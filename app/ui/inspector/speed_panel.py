"""A run's speed against the target alone, its charts, and why it gained or lost."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from PySide6.QtCore import QTimer, Signal
from PySide6.QtGui import QAction, QShowEvent
from PySide6.QtWidgets import QFrame, QWidget

from ...runs import charts
from ...runs.analysis import explain
from ...runs.baseline import compare
from ...runs.run import Run, Stats
from ...runs.wording import beside, part_lines
from ..state.selection import Selection
from ..state.shared import WindowState
from ..widgets.actions import action_button
from ..widgets.basics import (
    STRETCH,
    button,
    column,
    framed,
    label,
    row,
    scrolling,
    set_tone,
    show_text,
    tabbed,
)

if TYPE_CHECKING:
    from .chart_view import ChartView

NOTHING = "–"
FIGURES = ("tokens/s", "accepted", "tokens a pass")
SOURCES = {
    "rerun": "From writing the same reply again, without guesses.",
    "passes": "From passes timed before, during and after the reply. Where they disagree, the "
    "speed-up is a range.",
}
FIRST_PAINT_MS = 100
TABS = {
    "Speed": (charts.speed_chart, charts.passes_chart),
    "Time": (charts.time_chart,),
    "Draft length": (charts.position_chart, charts.length_chart),
}


class SpeedSummary(QWidget):
    def __init__(self, idle_text: str, corner: QWidget) -> None:
        super().__init__()
        self._idle_text = idle_text
        self.headline = label(role="headline", minimumWidth=1)
        self.against = label(role="muted", wordWrap=True)
        self.figures = {name: label(role="figure") for name in FIGURES}
        tiles = [
            (framed(column(figure, label(name, "muted"), spacing=0, margin=6), "tile"), 1)
            for name, figure in self.figures.items()
        ]
        self._tiles = framed(row(*tiles, spacing=6), "bare")
        self.line, self.parts = (
            label(wordWrap=True, visible=False),
            label(role="muted", wordWrap=True),
        )
        top = row((self.headline, 1), column(corner, STRETCH), spacing=0)
        top = column(top, self.against, self.line, spacing=0)
        self.setLayout(column(top, self._tiles, self.parts, spacing=6))
        self.show_run(None)

    def set_compact(self, compact: bool) -> None:
        """A line in place of the tiles, for a narrow or low lane."""
        self._tiles.setVisible(not compact)
        self.line.setVisible(compact)
        self.headline.setProperty("role", "title" if compact else "headline")
        self.headline.style().polish(self.headline)

    def show_run(self, run: Run | None) -> None:
        stats, values = run.stats if run else None, [NOTHING] * 3
        if stats and stats.tokens_per_second:
            acceptance = NOTHING if stats.acceptance is None else f"{stats.acceptance:.0%}"
            values = [f"{stats.tokens_per_second:.1f}", acceptance, f"{stats.tokens_per_pass:.2f}"]
        for figure, value in zip(self.figures.values(), values, strict=True):
            figure.setText(value)
        named = (f"{value} {name}" for value, name in zip(values, FIGURES, strict=True))
        self.line.setText(
            " · ".join(text.replace(" ", "\xa0") for text in named if NOTHING not in text)
        )
        show_text(self.parts, "\n".join(part_lines(run)) if run else "")
        headline, detail, tone = self._headline(run, stats)
        self.headline.setText(headline)
        self.against.setText(detail)
        self.against.setToolTip(SOURCES[stats.baseline.source] if stats and stats.baseline else "")
        set_tone(self.headline, tone)

    def _headline(self, run: Run | None, stats: Stats | None) -> tuple[str, str, str]:
        """The headline, the line under it, and the headline's tone."""
        if not run or not stats:
            return "Speed", self._idle_text, ""
        if not stats.tokens_per_second:
            return "Speed", "Too few tokens to time.", ""
        speed = f"{stats.tokens_per_second:.1f} tokens/s"
        if run.shared_with:
            return speed, f"Written {beside(run.shared_with)}, so no verdict.", ""
        if run.request.options.speculation == "off":
            return "Target alone", "One token a pass, with no guesses.", ""
        if not (speed_up := run.speed_up) or not stats.baseline:
            return speed, "With no baseline, no speed-up is claimed.", ""
        tone = "good" if speed_up.is_gain else "warning" if speed_up.is_loss else ""
        rerun = ", rerun" if stats.baseline.source == "rerun" else ""
        detail = f"Target alone: {stats.baseline.tokens_per_second:.1f} tokens/s{rerun}"
        return str(speed_up), detail, tone


class SpeedPanel(QFrame):
    dismissed = Signal()

    def __init__(
        self, selection: Selection, state: WindowState, reply_actions: Mapping[str, QAction]
    ) -> None:
        """`reply_actions` act on the selected reply, and are named as in ACTIONS."""
        super().__init__(objectName="card", minimumWidth=340)
        self._selection, self._theme = selection, state.theme
        self._was_shown = False
        close = button("✕", self.dismissed.emit, "small", "Close the speed panel")
        self.verdict = SpeedSummary("Send a prompt to see it against the target alone.", close)
        self.views: dict[Callable[[Run | None], charts.Chart], ChartView] = {}
        self._layouts = {name: column(spacing=0) for name in TABS}
        self.tabs = tabbed(
            "Charts", {name: framed(layout, "bare") for name, layout in self._layouts.items()}
        )
        self.explanation, self.sameness = label(wordWrap=True), label(role="muted", wordWrap=True)
        self.compare_button = action_button(reply_actions["baseline"])
        parts = (self.verdict, (self.tabs, 1), self.explanation, self.sameness, self.compare_button)
        self.setLayout(
            column(scrolling(column(*parts, spacing=6, margin=(10, 6, 8, 10))), margin=2)
        )
        self.tabs.currentChanged.connect(self._redraw)
        selection.changed.connect(self._redraw)
        self._redraw()

    def showEvent(self, event: QShowEvent) -> None:
        self._was_shown = True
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
        if run or self._was_shown:
            marked = self._selection.token if tab == "Speed" else None
            for make in TABS[tab]:
                self._view_of(tab, make).show_chart(make(run), marked)
        show_text(self.explanation, explain(run) if run and run.finished else "")
        show_text(self.sameness, _sameness(run))


def _sameness(run: Run | None) -> str:
    if not run or not run.rerun or not run.finished:
        return ""
    if not run.rerun.finished:
        return f"The target alone: {len(run.rerun.tokens):,} of {len(run.tokens):,} tokens…"
    return compare(run, run.rerun).sentence()
