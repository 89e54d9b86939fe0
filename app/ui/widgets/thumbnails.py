"""Images at the size at which they are painted. Decoding one outlasts a frame, so a thread does."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import PIL.Image
from PySide6.QtCore import QPointF, QRect, QRectF, QSize
from PySide6.QtGui import QBrush, QColor, QImage, QPainter, QPen, QTransform

from ...protocol.errors import CancelledError, DraftscopeError
from ...protocol.images import Image
from ...system.images import rgb_of
from ..state.theme import current_colours
from .icons import paint_icon

KEPT_BYTES = 128_000_000  # guessed: three full screens at double density, and 100 thumbnails
REPAINT_MS = 30  # whoever lacks a thumbnail paints again after this, and so asks again
UNWANTED_SECONDS = 0.25  # one that nobody has asked for since has scrolled out of view
CORNER_RADIUS, ICON_SIDE = 8, 20


class ThumbnailKey(NamedTuple):
    image_id: str
    width: int  # in the device's pixels
    height: int


@dataclass
class Scaling:
    pixels: Future[QImage] = field(init=False)  # a null image if the data is damaged
    asked_at: float = 0.0

    @property
    def was_dropped(self) -> bool:
        return self.pixels.done() and isinstance(self.pixels.exception(), CancelledError)


class ThumbnailCache:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "thumbnails")
        self._scalings: dict[ThumbnailKey, Scaling] = {}  # the least recently used first

    def get(self, image: Image, size: QSize, *, wait: bool = False) -> QImage | None:
        """None until it is ready, and a null image if the data is damaged."""
        key = ThumbnailKey(image.id, max(1, size.width()), max(1, size.height()))
        scaling = self._scalings.pop(key, None)
        if scaling is None or scaling.was_dropped or (wait and not scaling.pixels.done()):
            self._make_room()
            scaling = Scaling(asked_at=float("inf") if wait else time.monotonic())
            scaling.pixels = self._thread.submit(_scale_if_wanted, image, key, scaling)
        elif not wait:
            scaling.asked_at = time.monotonic()
        self._scalings[key] = scaling
        is_ready = wait or (scaling.pixels.done() and not scaling.was_dropped)
        return scaling.pixels.result() if is_ready else None

    def _make_room(self) -> None:
        excess = sum(map(_bytes_of, self._scalings)) - KEPT_BYTES
        while excess > 0:
            oldest = next(iter(self._scalings))
            del self._scalings[oldest]
            excess -= _bytes_of(oldest)


THUMBNAILS = ThumbnailCache()


def _bytes_of(key: ThumbnailKey) -> int:
    return 4 * key.width * key.height


def _scale_if_wanted(image: Image, key: ThumbnailKey, scaling: Scaling) -> QImage:
    if time.monotonic() - scaling.asked_at > UNWANTED_SECONDS:
        raise CancelledError
    try:
        return scaled(image, key.width, key.height)
    except DraftscopeError:
        return QImage()


def scaled(image: Image, width: int, height: int) -> QImage:
    """Fills that size. A wider image loses its sides, and a taller one its end, as a page would."""
    whole = PIL.Image.frombytes("RGB", (image.width, image.height), rgb_of(image))
    shown_width = min(image.width, image.height * width / height)
    shown_height = min(image.height, image.width * height / width)
    left = (image.width - shown_width) / 2
    part = left, 0, min(image.width, left + shown_width), shown_height
    pixels = whole.resize((width, height), PIL.Image.Resampling.LANCZOS, part, reducing_gap=2)
    content = pixels.tobytes()  # a QImage does not own it, but its converted copy does
    borrowed = QImage(content, width, height, 3 * width, QImage.Format.Format_RGB888)
    return borrowed.convertToFormat(QImage.Format.Format_RGB32)


def size_at_height(image: Image, height: int, widest: float = 1.8) -> QSize:
    """For a row of thumbnails. `widest` is in heights."""
    aspect = max(0.7, min(image.width / image.height, widest))
    return QSize(round(height * aspect), height)


def described(image: Image) -> str:
    return f"{image.name or 'Image'}, {image.width:,} × {image.height:,}"


def paint_thumbnail(painter: QPainter, box: QRect, image: Image, *, wait: bool = False) -> bool:
    """False if a placeholder stands in for it, so the caller must paint again in REPAINT_MS."""
    colours, ratio = current_colours(), painter.deviceTransform().m11()
    pixels = THUMBNAILS.get(image, box.size() * ratio, wait=wait)
    brush = QBrush(QColor(colours.window))
    # On whole pixels of the device, since an image between them would be blurred.
    corner = QPointF(round(box.x() * ratio), round(box.y() * ratio)) / ratio
    if is_drawn := pixels is not None and not pixels.isNull():
        brush = QBrush(pixels)
        brush.setTransform(QTransform(1 / ratio, 0, 0, 1 / ratio, corner.x(), corner.y()))
    painter.save()
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setBrush(brush)
    painter.setPen(QPen(QColor(colours.border), 1))
    outline = QRectF(corner, box.size()).adjusted(0.5, 0.5, -0.5, -0.5)
    painter.drawRoundedRect(outline, CORNER_RADIUS, CORNER_RADIUS)
    painter.restore()
    if not is_drawn:
        place = QRect(0, 0, ICON_SIDE, ICON_SIDE)
        place.moveCenter(box.center())
        paint_icon(painter, place, "image" if pixels is None else "image-off", colours.faint)
    return pixels is not None
