"""Speed against the target alone, above what each pass of the target yielded."""

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Qt
from PySide6.QtGui import QColor

from ...core.run import Run
from ..theme import Theme

MOST_POINTS = 240
AXIS_WIDTH = 30


class SpeedChart(pg.GraphicsLayoutWidget):  # type: ignore[misc]
    def __init__(self, theme: Theme) -> None:
        super().__init__()
        self.setAccessibleName("Speed chart")
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setMinimumHeight(190)
        self._theme = theme
        self.ci.setContentsMargins(0, 0, 8, 0)
        self.ci.setSpacing(2)
        self._titles = [self.addLabel("", row=row, col=0, justify="left") for row in (0, 2)]
        self._speed_plot, self._pass_plot = self._plot(1), self._plot(3)
        self.ci.layout.setRowStretchFactor(1, 5)
        self.ci.layout.setRowStretchFactor(3, 3)
        self._speed_plot.hideAxis("bottom")
        self.speed = pg.PlotCurveItem(antialias=True)
        self.baseline = pg.InfiniteLine(angle=0)
        self._checked, self._kept, self._own = (
            pg.PlotCurveItem([0, 0], [0], stepMode="center", fillLevel=0, pen=None)
            for _ in range(3)
        )
        for item in (self.baseline, self.speed):
            self._speed_plot.addItem(item)
        for item in (self._checked, self._kept, self._own):
            self._pass_plot.addItem(item)
        theme.changed.connect(self._paint)
        self._paint()
        self.show_run(None)

    def show_run(self, run: Run | None) -> None:
        baseline = run.baseline if run else None
        top = baseline.tokens_per_second if baseline else 0.0
        self.baseline.setVisible(baseline is not None)
        self.baseline.setValue(top)
        tokens, tallest = 0, 0.0
        if run and len(run.rounds) > 1:
            # A long run is drawn from groups of rounds, so a redraw costs the same throughout.
            count = len(run.rounds)
            starts = list(range(0, count, -(-count // MOST_POINTS)))
            ends = [*starts[1:], count]
            edges = np.array([run.first_token_of(index) for index in (*starts, count)], dtype=float)
            speeds = [run.speed_at(end - 1) for end in ends if end > 1]
            self.speed.setData(edges[-len(speeds) :], speeds)
            passes = np.subtract(ends, starts)
            drafted = np.diff([run.drafted_before(index) for index in (*starts, count)])
            self._checked.setData(edges, 1 + drafted / passes)
            self._kept.setData(edges, np.diff(edges) / passes)
            self._own.setData(edges[[0, -1]], [1.0])
            tokens, top, tallest = int(edges[-1]), max(top, *speeds), 1 + max(drafted / passes)
        else:
            self.speed.setData([], [])
            for steps in (self._checked, self._kept, self._own):
                steps.setData([0, 0], [0])
        # Ranges move in steps, since new axes cost more to draw than new data.
        width = _round_up(max(tokens, 40))
        self._set_range(self._speed_plot, width, _round_up(1.08 * max(top, 9)))
        self._set_range(self._pass_plot, width, 2 * np.ceil(max(tallest, 4) / 2))

    def _plot(self, row: int) -> pg.PlotItem:
        plot = self.addPlot(row=row, col=0, enableMenu=False)
        plot.setMouseEnabled(x=False, y=False)
        plot.hideButtons()
        plot.getAxis("left").setWidth(AXIS_WIDTH)
        for side in ("left", "bottom"):
            plot.getAxis(side).setStyle(tickLength=0, tickTextOffset=5, hideOverlappingLabels=False)
        return plot

    @staticmethod
    def _set_range(plot: pg.PlotItem, width: float, height: float) -> None:
        if plot.viewRange() != [[0, width], [0, height]]:
            plot.setRange(xRange=(0, width), yRange=(0, height), padding=0)
            for side, extent in (("left", height), ("bottom", width)):
                ticks = [(value, f"{value:g}") for value in (0, extent / 2, extent)]
                plot.getAxis(side).setTicks([ticks])

    def _paint(self) -> None:
        colours = self._theme.colours
        self.setBackground(colours.surface)
        rejected = colours.tint(colours.corrected, 0.55)
        keys = (
            "Tokens/s"
            + _key("━", colours.accent, "now")
            + _key("╍╍", colours.text, "target alone"),
            "Tokens a pass"
            + _key("■", colours.accepted, "kept")
            + _key("■", rejected.name(), "discarded"),
        )
        for title, text in zip(self._titles, keys, strict=True):
            title.setText(text, color=colours.muted, size=f"{self.font().pointSize()}pt")
            title.setFixedHeight(30)
        for plot in (self._speed_plot, self._pass_plot):
            for side in ("left", "bottom"):
                plot.getAxis(side).setPen(colours.border)
                plot.getAxis(side).setTextPen(colours.muted)
        self.speed.setPen(pg.mkPen(colours.accent, width=2))
        self.baseline.setPen(pg.mkPen(colours.text, style=Qt.PenStyle.DashLine))
        self._checked.setBrush(rejected)
        self._kept.setBrush(QColor(colours.accepted))
        self._own.setBrush(colours.tint(colours.faint, 0.6))


def _key(symbol: str, colour: str, meaning: str) -> str:
    return f' &nbsp;<span style="color: {colour}">{symbol}</span> {meaning}'


def _round_up(value: float) -> float:
    magnitude = 10 ** np.floor(np.log10(value))
    return float(
        next(s * magnitude for s in (1, 1.2, 1.6, 2, 3, 4, 6, 8, 10) if s * magnitude >= value)
    )
