"""What goes with the message: images, files, those still being read, a schema, a prediction."""

from collections.abc import Callable
from functools import partial

from msgspec import UNSET
from PySide6.QtCore import QRectF, Qt, QTimer
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QFrame, QWidget

from ....protocol.requests import well_formed
from ....runs.attachments import TextFile
from ...state.scans import scans_of
from ...state.theme import current_colours
from ...widgets.basics import STRETCH, column, label, plain_tip, row
from ...widgets.guidance import IconView
from ...widgets.icons import icon_button
from ...widgets.image_tiles import TILE_HEIGHT, ImageTile, TileStrip
from .composer import Composer

LONGEST_NAME, ICON_SIDE = 170, 20  # pixels
SPIN_MS, SPIN_DEGREES = 40, 14
EXTRAS = {
    "json_schema": ("JSON schema", "Until you remove it", "braces"),
    "prediction": ("Prediction", "For the next reply", "text-cursor"),
}


class Spinner(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.setFixedSize(ICON_SIDE, ICON_SIDE)
        self._angle = 0
        QTimer(self, interval=SPIN_MS, timeout=self._turn).start()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(QPen(QColor(current_colours().accent), 2))
            painter.drawArc(QRectF(self.rect()).adjusted(2, 2, -2, -2), 16 * self._angle, 16 * 270)

    def _turn(self) -> None:
        self._angle = (self._angle - SPIN_DEGREES) % 360
        self.update()


class AttachmentChip(QFrame):
    def __init__(self, sign: QWidget, name: str, about: str, remove: Callable[[], object]) -> None:
        super().__init__(objectName="attachment", toolTip=plain_tip(name))
        self.name, self.about = name, about
        short = self.fontMetrics().elidedText(name, Qt.TextElideMode.ElideMiddle, LONGEST_NAME)
        self.remove_button = icon_button("x", remove, plain_tip(f"Remove {name}"))
        self.remove_button.setAccessibleName(f"Remove {name}")
        words = column(STRETCH, label(short), label(about, "small"), STRETCH, spacing=0)
        self.setLayout(row(sign, words, self.remove_button, spacing=8, margin=(11, 2, 4, 2)))
        self.setMinimumHeight(TILE_HEIGHT)


class AttachmentStrip(TileStrip):
    def __init__(self, composer: Composer) -> None:
        super().__init__()
        self._composer = composer
        for signal in (composer.extras_changed, composer.reader.changed):
            signal.connect(self._redraw)
        self._redraw()

    @property
    def chips(self) -> list[AttachmentChip]:
        return [tile for tile in self.tiles if isinstance(tile, AttachmentChip)]

    def _redraw(self) -> None:
        composer, writing, reader = self._composer, self._composer.writing, self._composer.reader
        self.setEnabled(not composer.isReadOnly())
        tiles: list[QWidget] = [*map(self._file_chip, writing.files)]
        places = range(len(writing.images))
        tiles += (ImageTile(writing.images, place, composer.detach) for place in places)
        for field, (name, about, icon) in EXTRAS.items():
            if getattr(writing, field):
                remove = partial(composer.update_extras, **{field: UNSET})
                tiles.append(AttachmentChip(IconView(icon, ICON_SIDE), name, about, remove))
        if reader.waiting:
            tiles.append(self._reading_chip())
        self.show_tiles(tiles)

    def _file_chip(self, file: TextFile) -> AttachmentChip:
        about = f"PDF, {file.extent}" if file.is_pdf else file.extent
        if scans := scans_of(file, self._composer.writing.images):
            about += f", {len(scans)} scanned"
        sign = IconView("file-text" if file.is_pdf else "file-code", ICON_SIDE)
        return AttachmentChip(sign, file.name, about, partial(self._composer.detach, file))

    def _reading_chip(self) -> AttachmentChip:
        """One stands for all that wait, since a drop may hold hundreds of files."""
        reader = self._composer.reader
        first, *rest = reader.waiting
        about = f"Reading, and {len(rest):,} more" if rest else "Reading"
        about += ", then sending…" if reader.is_awaited else "…"
        return AttachmentChip(Spinner(), well_formed(first.name), about, reader.cancel)
