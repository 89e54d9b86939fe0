"""A message's images in its bubble. Each is a blank that holds its place, and is painted over."""

from collections.abc import Sequence

from PySide6.QtCore import QSize
from PySide6.QtGui import QTextImageFormat

from ...protocol.images import Image
from ..widgets.thumbnails import size_at_height
from .formulas import BLANK_IMAGE
from .lines import UNMARKED_SPACE, Line, Piece, ShownImage

# In pixels, whatever the zoom, so that one always fits the narrowest column.
LONE_WIDTH, LONE_HEIGHT, LEAST_HEIGHT, ROW_HEIGHT = 320, 200, 56, 96
WIDEST_LONE = 4  # in heights


def image_line(images: Sequence[Image]) -> Line:
    """Several are small and of one height, and wrap as words do."""
    pieces = []
    for image in images:
        size = _lone_size(image) if len(images) == 1 else size_at_height(image, ROW_HEIGHT)
        shown = ShownImage(image, size.width(), size.height())
        pieces += [Piece(UNMARKED_SPACE), Piece("", image=shown)]
    return Line("prompt", pieces[1:])


def _lone_size(image: Image) -> QSize:
    aspect = min(image.width / image.height, WIDEST_LONE)
    height = min(LONE_HEIGHT, int(LONE_WIDTH / aspect), max(LEAST_HEIGHT, image.height))
    return size_at_height(image, height, WIDEST_LONE)


def blank_for(shown: ShownImage) -> QTextImageFormat:
    """It stands on its line's baseline."""
    blank = QTextImageFormat()
    blank.setName(BLANK_IMAGE)
    blank.setWidth(shown.width)
    blank.setHeight(shown.height)
    return blank
