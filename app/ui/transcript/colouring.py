"""Colours the tokens in view, and outlines the selected one.

A formula's tokens have no place in its picture. They lie in a strip under it, in the order in which
they were written, each as wide as its share of the formula's source.
"""

from collections import defaultdict
from collections.abc import Iterator

from PySide6.QtCore import QRect, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen

from ...runs.run import Run
from ..state.preferences import Colouring
from .looks import WASHES, Look, fill_strip, look_of, mark, wash
from .scene import Scene
from .spans import Span

STRIP_HEIGHT = 3


def paint_washes(painter: QPainter, scene: Scene, colouring: Colouring) -> None:
    """Neighbours of one look share a wash, unless each token has a dot of its own."""
    stretches: list[tuple[Look, int, int]] = []
    for run, index, start, end in scene.document.spans.tokens_within(scene.start, scene.end):
        look = look_of(run, index, colouring)
        follows = stretches and stretches[-1][0] is look and stretches[-1][2] == start
        if follows and look.colour and WASHES[look.cue].pips != 1:
            start = stretches.pop()[1]
        stretches.append((look, start, end))
    boxes: defaultdict[Look, list[QRect]] = defaultdict(list)
    for look, start, end in stretches:
        if look.colour:
            boxes[look] += scene.geometry.boxes(start, end)
    for span, formula in scene.formulas():
        for index, box in strip_of(span, formula):
            fill_strip(painter, scene.styles.colours, box, look_of(span.run, index, colouring))
    for look, own in boxes.items():
        wash(painter, scene.styles.colours, own, look)


def paint_marks(painter: QPainter, scene: Scene, colouring: Colouring) -> None:
    groups: defaultdict[tuple[Look, int], list[QRect]] = defaultdict(list)
    for run, index, start, end in scene.document.spans.tokens_within(scene.start, scene.end):
        if (look := look_of(run, index, colouring)).colour:
            shade = index % 2 if look.cue == "solid" else 1
            groups[look, shade] += scene.geometry.boxes(start, end)
    for (look, shade), boxes in groups.items():
        mark(painter, scene.styles.colours, boxes, look, shade)


def paint_selected(painter: QPainter, scene: Scene, run: Run, token: int) -> None:
    first, last = run.offsets[token : token + 2]
    boxes: list[QRect] = []
    for span in scene.spans():
        is_own = span.run is run and span.part == "reply" and not span.formula
        if is_own and span.source < last and first < span.source_end:
            end = span.position_at(last) if span.is_verbatim else span.end
            boxes += scene.geometry.boxes(span.position_at(first), end)
    for span, formula in scene.formulas():
        if span.run is run:
            boxes += (box for index, box in strip_of(span, formula) if index == token)
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(QPen(QColor(scene.styles.colours.text), 1.5))
    painter.setBrush(Qt.BrushStyle.NoBrush)
    for box in boxes:
        painter.drawRoundedRect(QRectF(box).adjusted(0, -0.5, 0, 0.5), 3, 3)


def strip_of(span: Span, formula: QRectF) -> Iterator[tuple[int, QRect]]:
    """Each token of a formula, with its part of the strip."""
    run, top = span.run, round(formula.bottom()) + 1

    def x_of(offset: int) -> int:
        share = min(max(0, offset - span.source), span.characters) / span.characters
        return round(formula.left() + formula.width() * share)

    for index in range(max(0, run.token_at(span.source)), run.token_at(span.source_end - 1) + 1):
        left, right = map(x_of, run.offsets[index : index + 2])
        yield index, QRect(left, top, right - left, STRIP_HEIGHT)
