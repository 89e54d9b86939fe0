"""Draws one of runs/charts.py with pyqtgraph."""

from html import escape
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QSize, Qt, Signal
from PySide6.QtGui import QMouseEvent

from ...runs.charts import Chart, Series
from ..state.theme import Theme

AXIS_WIDTH, LEAST_HEIGHT = 30, 84
LEGEND_SYMBOLS = {"line": "━", "level": "╍╍", "bars": "■", "steps": "■"}


class ChartView(pg.PlotWidget):  # type: ignore[misc]
    clicked = Signal(int)  # the nearest x

    def __init__(self, theme: Theme, chart: Chart) -> None:
        super().__init__(enableMenu=False)
        self.setAccessibleName(chart.title)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setMinimumHeight(LEAST_HEIGHT)
        self._theme, self.chart = theme, chart
        plot = self.getPlotItem()
        plot.setMouseEnabled(x=False, y=False)
        plot.hideButtons()
        plot.layout.setContentsMargins(0, 0, 18, 0)
        plot.getAxis("left").setWidth(AXIS_WIDTH)
        for side in ("left", "bottom"):
            plot.getAxis(side).setStyle(tickLength=0, tickTextOffset=4, hideOverlappingLabels=False)
        self._items = [_item_for(series) for series in chart.series]
        self.marker = pg.InfiniteLine(angle=90)
        for item in (*self._items, self.marker):
            plot.addItem(item)
        self._extent: object = None
        theme.changed.connect(self._paint)
        self._paint()
        self.show_chart(chart)

    def sizeHint(self) -> QSize:
        """pyqtgraph's hint is so large that the panel would scroll."""
        return QSize(LEAST_HEIGHT, LEAST_HEIGHT)

    def show_chart(self, chart: Chart, marked: int | None = None) -> None:
        earlier, self.chart = self.chart, chart
        if chart.title != earlier.title:
            self._paint()
        for item, series in zip(self._items, chart.series, strict=True):
            item.setVisible(bool(series.ys))
            if series.kind == "level" and series.ys:
                item.setValue(series.ys[0])
            elif series.kind == "bars" and series.ys:
                item.setOpts(x=list(series.xs), height=list(series.ys))
            elif series.ys:
                item.setData(np.array(series.xs, float), np.array(series.ys, float))
        self.marker.setVisible(marked is not None)
        self.marker.setValue((marked or 0) + 0.5)
        self._fit(chart)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        point = self.getPlotItem().vb.mapSceneToView(self.mapToScene(event.position().toPoint()))
        self.clicked.emit(int(point.x()))

    def _fit(self, chart: Chart) -> None:
        if self._extent != (extent := (chart.x_ticks, chart.y_ticks)):
            self._extent = extent
            self.setRange(xRange=chart.x_range, yRange=(0, 1.1 * chart.top), padding=0)
            self.getAxis("left").setTicks([chart.y_ticks])
            self.getAxis("bottom").setTicks([chart.x_ticks])

    def _paint(self) -> None:
        colours, title = self._theme.colours, escape(self.chart.title)
        if self.chart.categories and self.chart.x_label:  # no room for a label below the axis
            title += f", by {self.chart.x_label}"
        self.setBackground(colours.surface)
        for item, series in zip(self._items, self.chart.series, strict=True):
            colour = getattr(colours, series.colour)
            if series.colour == "corrected":  # paler than "accepted", to differ in greyscale too
                colour = colours.tint(colour, 0.45)
            if series.kind == "line":
                item.setPen(pg.mkPen(colour, width=2))
            elif series.kind == "level":
                item.setPen(pg.mkPen(colour, style=Qt.PenStyle.DashLine))
            elif series.kind == "bars":
                item.setOpts(brush=colour)
            else:
                item.setBrush(colour)
            if series.name:
                title += (
                    f' &nbsp;<span style="color: {colour}">{LEGEND_SYMBOLS[series.kind]}</span> '
                )
                title += series.name
        size = f"{self.font().pointSize() - 1}pt"
        self.setTitle(title, color=colours.muted, size=size, justify="left")
        self.getPlotItem().titleLabel.setMaximumHeight(22)
        self.getPlotItem().layout.setRowFixedHeight(0, 22)
        self.marker.setPen(pg.mkPen(colours.text))
        for side in ("left", "bottom"):
            self.getAxis(side).setPen(colours.border)
            self.getAxis(side).setTextPen(colours.muted)


def _item_for(series: Series) -> Any:
    match series.kind:
        case "line":
            return pg.PlotCurveItem(antialias=True)
        case "level":
            return pg.InfiniteLine(angle=0)
        case "bars":
            return pg.BarGraphItem(x=[0], height=[0], width=0.7, pen=pg.mkPen(None))
    return pg.PlotCurveItem([0, 0], [0], stepMode="center", fillLevel=0, pen=None)
