"""The toolbar's live speed: a small chart and the verdict. A click opens the speed panel."""

from PySide6.QtCore import QPointF, QRect, QRectF, QSize, Qt
from PySide6.QtGui import QAction, QColor, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QPushButton

from ....runs.run import Run
from ...state.selection import Selection
from ...state.theme import Theme
from ...widgets.icons import ICON_SIZE, paint_icon

CHART_WIDTH, PADDING = 40, 8
MOST_POINTS = 24


class SpeedButton(QPushButton):
    def __init__(self, action: QAction, selection: Selection, theme: Theme) -> None:
        super().__init__(checkable=True, toolTip=action.toolTip(), accessibleName=action.text())
        self.setProperty("role", "flat")
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self._selection, self._theme = selection, theme
        self.speed = self.verdict = self._tone = ""
        self._speeds: list[float] = []
        self._is_compact = False
        self.clicked.connect(action.trigger)
        action.changed.connect(lambda: self.setChecked(action.isChecked()))
        selection.changed.connect(self._follow)

    def set_compact(self, compact: bool) -> None:
        """The chart alone, for a narrow toolbar."""
        self._is_compact = compact
        self.updateGeometry()

    def sizeHint(self) -> QSize:
        width = (CHART_WIDTH if self._speeds else ICON_SIZE) + 2 * PADDING
        if self._speeds and not self._is_compact:
            # Every digit counts as an 8, so that the toolbar stays still while the speed changes.
            text = f"{self.speed}{self.verdict}".translate(str.maketrans("012345679", "8" * 9))
            width += PADDING + self.fontMetrics().horizontalAdvance(text)
        return QSize(width, ICON_SIZE + 14)

    def minimumSizeHint(self) -> QSize:
        return self.sizeHint()

    def _follow(self) -> None:
        run = self._selection.run
        self._speeds = _sampled_speeds(run) if run else []
        self.speed = self.verdict = self._tone = ""
        if run and self._speeds:
            speed = run.stats.tokens_per_second
            self.speed = f"{speed:.{0 if speed >= 10 else 1}f} tokens/s"
            speed_up = run.speed_up if run.request.options.speculation != "off" else None
            if speed_up and (speed_up.is_gain or speed_up.is_loss):
                self.verdict = f" · {speed_up}".removesuffix(" faster")
                self._tone = "good" if speed_up.is_gain else "warning"
        self.setAccessibleDescription(self.speed + self.verdict)
        self.updateGeometry()
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        colours, top = self._theme.colours, (self.height() - ICON_SIZE) // 2
        with QPainter(self) as painter:
            if not self._speeds:
                box = QRect(PADDING, top, ICON_SIZE, ICON_SIZE)
                paint_icon(painter, box, "chart-line", colours.muted)
                return
            self._paint_chart(painter, QRectF(PADDING, top, CHART_WIDTH, ICON_SIZE))
            box = self.rect().adjusted(CHART_WIDTH + 2 * PADDING, 0, 0, 0)
            for text, ink in ((self.speed, "text"), (self.verdict, self._tone or "text")):
                painter.setPen(QColor(getattr(colours, ink)))
                painter.drawText(box, Qt.AlignmentFlag.AlignVCenter, text)
                box.setLeft(box.left() + self.fontMetrics().horizontalAdvance(text))

    def _paint_chart(self, painter: QPainter, box: QRectF) -> None:
        """From zero, as the panel's chart is, so that a small wobble looks small."""
        colours, highest = self._theme.colours, max(self._speeds)
        step = box.width() / (len(self._speeds) - 1)
        points = [
            QPointF(box.left() + place * step, box.bottom() - box.height() * speed / highest)
            for place, speed in enumerate(self._speeds)
        ]
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(QColor(colours.tint(colours.accent, 0.18)))
        painter.drawPolygon([box.bottomLeft(), *points, box.bottomRight()])
        painter.setPen(QPen(QColor(colours.accent), 1.5))
        painter.drawPolyline(points)


def _sampled_speeds(run: Run) -> list[float]:
    """At least two, evenly spaced over the timed rounds, or none."""
    timed = len(run.rounds) - 1
    if timed < 1:
        return []
    count = max(2, min(timed, MOST_POINTS))
    speeds = [run.speed_at(1 + place * (timed - 1) // (count - 1)) for place in range(count)]
    return speeds if max(speeds) else []
