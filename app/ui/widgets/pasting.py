"""What a paste or a drop offers to attach: files, or an image that has no file."""

import re
from pathlib import Path
from typing import NamedTuple

from PySide6.QtCore import QBuffer, QMimeData, Signal
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QPlainTextEdit

from ...protocol.images import Image
from ...system.images import clean_image

PASTED_NAME = "Pasted image"
# Where one of these is offered, the window's thread need not decode it. The lossless one first.
ENCODED_TYPES = ("image/png", "image/jpeg", "image/webp")
ADDRESS = re.compile(r"(?:https?|data|blob):\S+")
QUICK_PNG = 85  # Qt's "quality", which for a PNG means little compression


class PastedImage(NamedTuple):
    content: bytes | QImage
    name: str = PASTED_NAME

    def read(self) -> Image:
        """Slow, so not for the window's thread."""
        if isinstance(self.content, bytes):
            return clean_image(self.content, self.name)
        self.content.save(buffer := QBuffer(), "PNG", QUICK_PNG)
        return clean_image(bytes(buffer.data().data()), self.name)


Attachable = Path | PastedImage


def local_paths(data: QMimeData) -> list[Path]:
    return [Path(url.toLocalFile()) for url in data.urls() if url.isLocalFile()]


def can_attach(data: QMimeData) -> bool:
    """Quick, since a drag asks at every move."""
    return bool(local_paths(data)) or _is_image(data)


def attachables_in(data: QMimeData) -> list[Attachable]:
    """Empty where it is text. A copied file may come with its icon, so files go first."""
    if paths := local_paths(data):
        return [*paths]
    if not _is_image(data):
        return []
    encoded = (bytes(data.data(kind).data()) for kind in ENCODED_TYPES if data.hasFormat(kind))
    return [PastedImage(next(filter(None, encoded), None) or QImage(data.imageData() or QImage()))]


def _is_image(data: QMimeData) -> bool:
    """A spreadsheet adds a picture of the copied text, and a browser the copied image's address."""
    if not (data.hasImage() or any(map(data.hasFormat, ENCODED_TYPES))):
        return False
    if not (text := data.text().replace("\ufffc", "").strip()):
        return True
    is_cell = data.hasHtml() and "<img" not in data.html().lower()
    return bool(ADDRESS.fullmatch(text)) and not is_cell


class AttachingEdit(QPlainTextEdit):
    """Takes pasted and dropped text itself, and hands files and images on."""

    attach_wanted = Signal(object)  # a list of Attachable

    def canInsertFromMimeData(self, source: QMimeData) -> bool:
        return can_attach(source) or super().canInsertFromMimeData(source)

    def insertFromMimeData(self, source: QMimeData) -> None:
        if attachables := attachables_in(source):
            self.attach_wanted.emit(attachables)
        else:
            super().insertFromMimeData(source)
