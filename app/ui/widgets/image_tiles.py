"""Thumbnails as buttons, and the strip that holds what is attached to a message."""

from collections.abc import Callable, Sequence
from functools import partial

from PySide6.QtCore import QRectF, QSize, Qt, QTimer
from PySide6.QtGui import QColor, QKeyEvent, QPainter, QPaintEvent, QPen, QWheelEvent
from PySide6.QtWidgets import QAbstractButton, QApplication, QScrollArea, QWidget

from ...protocol.images import Image
from ..state.theme import current_colours
from .basics import NO_BAR, STRETCH, plain_tip, row
from .icons import icon_button
from .image_viewer import ImageViewer
from .thumbnails import CORNER_RADIUS, REPAINT_MS, described, paint_thumbnail, size_at_height

TILE_HEIGHT, REMOVE_SIDE, REMOVE_INSET = 56, 18, 3
REMOVING_KEYS = (Qt.Key.Key_Delete, Qt.Key.Key_Backspace)


class ImageTile(QAbstractButton):
    """A click opens it. With `remove`, it has a cross in its corner, and Del does the same."""

    def __init__(
        self, images: Sequence[Image], place: int, remove: Callable[[Image], object] | None = None
    ) -> None:
        super().__init__(focusPolicy=Qt.FocusPolicy.TabFocus)
        self.image, self._remove = images[place], remove
        self.setFixedSize(size_at_height(self.image, TILE_HEIGHT))
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setAccessibleName(f"Open {described(self.image)}")
        self.setToolTip(plain_tip(described(self.image)))
        self.clicked.connect(lambda: ImageViewer(self, images, place).open())
        self._repaint = QTimer(self, singleShot=True, interval=REPAINT_MS, timeout=self.update)
        if remove:
            self.remove_button = cross = icon_button(
                "x", partial(remove, self.image), "Remove this image (Del)"
            )
            cross.setParent(self)
            cross.setObjectName("remove-image")
            cross.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            cross.setIconSize(QSize(12, 12))
            left = self.width() - REMOVE_SIDE - REMOVE_INSET
            cross.setGeometry(left, REMOVE_INSET, REMOVE_SIDE, REMOVE_SIDE)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if self._remove and event.key() in REMOVING_KEYS:
            self._remove(self.image)
        elif event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self.click()
        else:
            super().keyPressEvent(event)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            if not paint_thumbnail(painter, self.rect(), self.image):
                self._repaint.start()
            if self.hasFocus():
                painter.setRenderHint(QPainter.RenderHint.Antialiasing)
                painter.setPen(QPen(QColor(current_colours().accent), 2))
                ring = QRectF(self.rect()).adjusted(1, 1, -1, -1)
                painter.drawRoundedRect(ring, CORNER_RADIUS, CORNER_RADIUS)


class TileStrip(QScrollArea):
    """One row that scrolls sideways, so that twenty photos take no more room than one."""

    def __init__(self) -> None:
        super().__init__(widgetResizable=True, verticalScrollBarPolicy=NO_BAR, visible=False)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.tiles: list[QWidget] = []
        self._row, content = row(STRETCH, spacing=6), QWidget()
        content.setLayout(self._row)
        self.setWidget(content)
        self._shows_end = False  # once the tiles that were added have their places
        self.horizontalScrollBar().rangeChanged.connect(self._fit)

    def show_images(
        self, images: Sequence[Image], remove: Callable[[Image], object] | None = None
    ) -> None:
        self.show_tiles([ImageTile(images, place, remove) for place in range(len(images))])

    def show_tiles(self, tiles: Sequence[QWidget]) -> None:
        self._shows_end = 0 < len(self.tiles) < len(tiles)
        for old in self.tiles:
            old.hide()
            old.deleteLater()
        self.tiles = list(tiles)
        for place, tile in enumerate(tiles):
            self._row.insertWidget(place, tile, 0, Qt.AlignmentFlag.AlignVCenter)
            tile.show()
        self.setVisible(bool(tiles))
        self._fit()

    def wheelEvent(self, event: QWheelEvent) -> None:
        """Most wheels turn only up and down."""
        QApplication.sendEvent(self.horizontalScrollBar(), event)

    def _fit(self) -> None:
        bar = self.horizontalScrollBar()
        bar_height = bar.sizeHint().height() if bar.maximum() else 0
        self.setFixedHeight(self._row.sizeHint().height() + bar_height)
        if self._shows_end:
            bar.setValue(bar.maximum())
