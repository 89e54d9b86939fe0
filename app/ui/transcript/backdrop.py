"""What is painted under the text, and so costs no layout: fills, bars, rules and list markers."""

from PySide6.QtCore import QPointF, QRect, QRectF, Qt
from PySide6.QtGui import QColor, QFontMetricsF, QPainter, QPainterPath

from ..widgets.icons import paint_icon
from .document import PlacedLine
from .scene import CodeFrame, Scene
from .styles import LEADING

CODE_RADIUS, BUBBLE_RADIUS = 8, 14


def paint_backdrop(painter: QPainter, scene: Scene) -> None:
    colours = scene.styles.colours
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(QColor(colours.hover))
    for _, box in scene.bubbles():
        painter.drawRoundedRect(box, BUBBLE_RADIUS, BUBBLE_RADIUS)
    for span in scene.spans():
        if "code" in span.style:
            for text in scene.geometry.boxes(span.start, span.end):
                painter.drawRoundedRect(text.adjusted(-2, 0, 2, 1), 4, 4)
    for frame in scene.code_frames():
        _paint_frame(painter, scene, frame)
    for index, line in scene.lines():
        if line.bars:
            _paint_bars(painter, scene, index, line)
        if line.kind == "rule":
            row = scene.line_box(line).toRect()
            painter.fillRect(row.left(), row.center().y(), row.width(), 1, QColor(colours.border))
        if (line.marker or line.icon) and line.kind != "toggle":  # that one is a button
            _paint_marker(painter, scene, line)


def _paint_frame(painter: QPainter, scene: Scene, frame: CodeFrame) -> None:
    outline = QPainterPath()
    outline.addRoundedRect(frame.box, CODE_RADIUS, CODE_RADIUS)
    painter.fillPath(outline, QColor(scene.styles.colours.window))
    if frame.heading:
        painter.save()
        painter.setClipRect(frame.heading.toRect(), Qt.ClipOperation.IntersectClip)
        painter.fillPath(outline, QColor(scene.styles.colours.hover))
        painter.restore()


def _paint_bars(painter: QPainter, scene: Scene, index: int, line: PlacedLine) -> None:
    """Each bar goes on to the next line that has it too."""
    box, following = scene.line_box(line), scene.document.lines[index + 1 : index + 2]
    for indent in line.bars:
        bottom = box.bottom()
        if following and indent in following[0].bars:
            bottom = scene.line_box(following[0]).top()
        left = round(scene.left + scene.styles.left_of(indent) + scene.styles.em / 2) - 1
        bar = QRect(left, round(box.top()), 2, round(bottom) - round(box.top()))
        painter.fillRect(bar, QColor(scene.styles.colours.border))


def _paint_marker(painter: QPainter, scene: Scene, line: PlacedLine) -> None:
    styles, text = scene.styles, scene.geometry.first_box(line.start)
    margin = styles.indent
    # In a bubble the text's own edge counts; elsewhere the indent, as text may run right to left.
    edge = text.left() if line.kind == "prompt" else scene.left + styles.left_of(line.indent)
    if line.icon:
        side = styles.em + (1 if line.kind != "prompt" else -1)
        box = QRect(round(edge - margin), text.center().y() + 1 - side // 2, side, side)
        ink = styles.colours.accent if line.icon == "square-check" else styles.colours.muted
        paint_icon(painter, box, line.icon, ink)
        return
    font = styles.font_for("")
    room = QRectF(edge - margin, 0, margin - styles.em * LEADING, 0)
    width = QFontMetricsF(font).horizontalAdvance(line.marker)
    if (limit := room.width() + styles.em * 0.8) < width:  # a long number must not be cut off
        font.setPointSizeF(font.pointSizeF() * limit / width)
        width = limit
    left = room.right() - width if len(line.marker) > 1 else room.center().x() - width / 2
    painter.setFont(font)
    painter.setPen(QColor(styles.colours.muted))
    painter.drawText(QPointF(left, scene.geometry.baseline), line.marker)
