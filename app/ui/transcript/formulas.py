"""Formulas in the document. Each is a blank image that holds its place, and is painted over."""

from functools import lru_cache

from PySide6.QtCore import QPointF, QRectF, Qt, QUrl
from PySide6.QtGui import (
    QColor,
    QImage,
    QPainter,
    QTextCharFormat,
    QTextDocument,
    QTextImageFormat,
    QTextLength,
)
from PySide6.QtSvg import QSvgRenderer

from ...runs.markdown.tree import Formula
from ...runs.markdown.typesetting import Typeset
from .spans import Span
from .styles import Styles

OBJECT = "\ufffc"
BLANK_IMAGE = "formula:blank"
ENLARGED = 1.12  # the maths font's letters are small beside a sans-serif's
# In ems. Qt centres an image about this far above the baseline, and a formula may reach this far
# into the space between lines before they are moved apart.
CENTRE, OVERHANG = 0.14, 0.25
WIDEST_PERCENT = 92  # of the column; a wider formula is scaled down


def add_blank_image(document: QTextDocument) -> None:
    blank = QImage(1, 1, QImage.Format.Format_ARGB32_Premultiplied)
    blank.fill(Qt.GlobalColor.transparent)
    document.addResource(QTextDocument.ResourceType.ImageResource, QUrl(BLANK_IMAGE), blank)


def place_for(
    formula: Formula, drawn: Typeset | None, style: str, styles: Styles
) -> QTextImageFormat:
    """Until a formula is typeset, its size is a guess."""
    em = _em(style, styles)
    width, half_height = min(20, 1 + len(formula.latex) / 4), 1.0 if formula.is_displayed else 0.0
    if drawn:
        width = drawn.width
        half_height = max(drawn.height - drawn.depth - CENTRE, drawn.depth + CENTRE)
        half_height -= 0 if formula.is_displayed else OVERHANG
    place = QTextImageFormat()
    place.setName(BLANK_IMAGE)
    place.setWidth(max(1, round(width * em)))
    place.setHeight(max(1, round(2 * half_height * em)))
    place.setMaximumWidth(QTextLength(QTextLength.Type.PercentageLength, WIDEST_PERCENT))
    place.setVerticalAlignment(QTextCharFormat.VerticalAlignment.AlignMiddle)
    return place


def formula_box(span: Span, place: QRectF, baseline: float, styles: Styles) -> QRectF:
    """Where the formula's ink goes, given the `place` that its line has for it."""
    if not (drawn := span.typeset):
        return place
    em = min(_em(span.style, styles), (place.width() + 1) / drawn.width)
    top = baseline - (drawn.height - drawn.depth) * em
    return QRectF(place.left(), top, drawn.width * em, drawn.height * em)


def paint_formula(painter: QPainter, span: Span, box: QRectF, styles: Styles) -> None:
    if not span.typeset:
        painter.setPen(QColor(styles.colours.muted))
        painter.drawText(box, Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter, "…")
        return
    ratio = painter.deviceTransform().m11()  # the screen's scale, or an exported picture's
    size = box.width() * ratio, box.height() * ratio
    image = _image(span.typeset.svg, styles.ink(span.style), *size, ratio)
    # On whole pixels, since an image between them would be blurred.
    painter.drawImage(QPointF(round(box.x() * ratio), round(box.y() * ratio)) / ratio, image)


def _em(style: str, styles: Styles) -> float:
    return styles.em * styles.scale(style) * ENLARGED


@lru_cache(200)
def _image(svg: str, ink: str, width: float, height: float, ratio: float) -> QImage:
    image = QImage(int(width) + 1, int(height) + 1, QImage.Format.Format_ARGB32_Premultiplied)
    image.fill(Qt.GlobalColor.transparent)
    with QPainter(image) as painter:
        drawing = QSvgRenderer(svg.replace("currentColor", ink).encode())
        drawing.render(painter, QRectF(0, 0, width, height))
    image.setDevicePixelRatio(ratio)
    return image
