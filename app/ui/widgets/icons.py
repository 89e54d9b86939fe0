"""Lucide's icons (lucide.dev), drawn in the colours of whichever theme is in use."""

from collections.abc import Callable
from functools import lru_cache

from lucide.jinja import lucide
from PySide6.QtCore import QRect, QSize, Qt
from PySide6.QtGui import QIcon, QIconEngine, QImage, QPainter, QPixmap
from PySide6.QtSvg import QSvgRenderer
from PySide6.QtWidgets import QPushButton

from ..state.theme import current_colours
from .basics import button

ICON_SIZE = 16
TEXT_GAP = 4  # Qt cannot set the gap after a button's icon, so the icon itself is made wider
STROKE_WIDTH = 1.75  # of 24; Lucide's own 2 is heavy beside 10-point text


@lru_cache(512)
def icon_image(name: str, colour: str, pixels: int) -> QImage:
    """`colour` is #rrggbb. The image is square, and transparent around the strokes."""
    drawing = lucide(name, stroke=colour, stroke_width=STROKE_WIDTH)
    image = QImage(pixels, pixels, QImage.Format.Format_ARGB32_Premultiplied)
    image.fill(Qt.GlobalColor.transparent)
    with QPainter(image) as painter:
        QSvgRenderer(drawing.encode()).render(painter)
    return image


def paint_icon(painter: QPainter, box: QRect, name: str, colour: str) -> None:
    """For widgets that paint themselves. `box` is square."""
    pixels = round(box.width() * painter.deviceTransform().m11())
    painter.drawImage(box, icon_image(name, colour, pixels))


class ThemedIconEngine(QIconEngine):
    """Looks its colour up at each painting, so no widget has to follow a change of theme."""

    def __init__(self, name: str, ink: str, checked_ink: str) -> None:
        super().__init__()
        self._name, self._ink, self._checked_ink = name, ink, checked_ink

    def clone(self) -> QIconEngine:
        return ThemedIconEngine(self._name, self._ink, self._checked_ink)

    def pixmap(self, size: QSize, mode: QIcon.Mode, state: QIcon.State) -> QPixmap:
        pixels = max(1, min(size.width(), size.height()))
        image = icon_image(self._name, self._colour(mode, state), pixels)
        return QPixmap.fromImage(image.copy(0, 0, max(pixels, size.width()), pixels))

    def paint(self, painter: QPainter, rect: QRect, mode: QIcon.Mode, state: QIcon.State) -> None:
        paint_icon(painter, rect, self._name, self._colour(mode, state))

    def _colour(self, mode: QIcon.Mode, state: QIcon.State) -> str:
        ink = self._checked_ink if state == QIcon.State.On else self._ink
        return getattr(current_colours(), "faint" if mode == QIcon.Mode.Disabled else ink, ink)


def icon(name: str, ink: str = "muted", checked_ink: str = "accent") -> QIcon:
    """`name` is Lucide's. An ink is a field of `Colours`, or #rrggbb."""
    lucide(name)  # an unknown name raises here, and not within a painting, where Qt would crash
    return QIcon(ThemedIconEngine(name, ink, checked_ink))


def with_icon(widget: QPushButton, name: str, ink: str = "") -> QPushButton:
    is_primary = widget.property("role") == "primary"
    widget.setIcon(icon(name, ink or ("#ffffff" if is_primary else "muted")))
    widget.setIconSize(QSize(ICON_SIZE + (TEXT_GAP if widget.text() else 0), ICON_SIZE))
    return widget


def icon_button(name: str, action: Callable[[], object], tip: str) -> QPushButton:
    """A button with no text. `tip` is also what a screen reader says."""
    return with_icon(button("", action, "icon", tip), name)
