"""How a token looks under each colouring, and the legend. Each colour has a cue for greyscale."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from PySide6.QtCore import QLine, QPointF, QRect, QSize, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from ...protocol.drafters import DRAFTERS, Cue
from ...runs.colours import Colours
from ...runs.run import Run
from ...runs.wording import MEANINGS
from ..state.preferences import Colouring
from ..state.theme import Theme

TINTS = (0.17, 0.29)  # neighbours alternate, which shows where one token ends
SURE, UNSURE = 0.8, 0.4
LINES = {
    "dotted": Qt.PenStyle.DotLine,
    "dashed": Qt.PenStyle.DashLine,
    "dash-dot": Qt.PenStyle.DashDotLine,
}
PIP_STRENGTH, PIP_RADIUS = 0.62, 1.4
STRIP_DOT_STRENGTH = 0.25  # added in a formula's strip, in place of dots
PADDING, SPACING = 5, 8  # of the legend's entries


class Wash(NamedTuple):
    strength: float
    top: float = 0  # as shares of the line's height
    bottom: float = 1
    pips: int = 0  # dots under its middle

    def part_of(self, box: QRect) -> QRect:
        height = box.height()
        return box.adjusted(0, round(height * self.top), 0, -round(height * (1 - self.bottom)))


# In prose a third of the tokens may be corrected, so "boxed" gets a dot and no fill at all.
WASHES: dict[Cue, Wash] = {
    "solid": Wash(0.075),
    "boxed": Wash(0, pips=1),
    "dotted": Wash(0.11, pips=1),
    "dashed": Wash(0.08, pips=2),
    "double": Wash(0.08, pips=3),
    "dash-dot": Wash(0.18, top=0.55),
    "overlined": Wash(0.2, bottom=0.45),
}


@dataclass(frozen=True, eq=False)
class Look:
    name: str
    meaning: str
    colour: str = ""  # a field of Colours, or #rrggbb
    cue: Cue = ""


LOOKS: dict[Colouring, dict[str, Look]] = {
    "origin": {
        "accepted": Look("Accepted", MEANINGS["accepted"], "accepted", "solid"),
        "corrected": Look("Corrected", MEANINGS["corrected"], "corrected", "boxed"),
        "bonus": Look("Bonus", MEANINGS["bonus"], "bonus", "dotted"),
        "plain": Look("Plain", MEANINGS["plain"]),
    },
    "drafter": {
        **{
            kind.name: Look(kind.label, f"{kind.meaning}, and accepted.", kind.colour, kind.cue)
            for kind in DRAFTERS.values()
        },
        "target": Look("Target", "Written by the target."),
    },
    "confidence": {
        "sure": Look("Over 80%", "The target was sure of it.", "accepted", "solid"),
        "likely": Look("40–80%", "The target thought it likely.", "bonus", "dotted"),
        "unsure": Look("Under 40%", "The target had other ideas too.", "corrected", "boxed"),
    },
}


def look_of(run: Run, index: int, colouring: Colouring) -> Look:
    token, looks = run.tokens[index], LOOKS[colouring]
    if colouring == "origin":
        return looks[token.origin]
    if colouring == "drafter":
        guess = run.guess_for(index) if token.origin == "accepted" else None
        return looks.get(guess.drafter if guess else "", looks["target"])
    if token.probability > SURE:
        return looks["sure"]
    return looks["unsure" if token.probability < UNSURE else "likely"]


def mark(
    painter: QPainter, colours: Colours, boxes: list[QRect], look: Look, shade: int = 1
) -> None:
    """A look as the token views have it, over text. The blend mode keeps the text's colour."""
    if not look.colour:
        return
    colour, modes = getattr(colours, look.colour, look.colour), QPainter.CompositionMode
    is_dark = QColor(colours.surface).lightness() < QColor(colours.text).lightness()
    painter.save()
    mode = modes.CompositionMode_Lighten if is_dark else modes.CompositionMode_Darken
    painter.setCompositionMode(mode)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(QColor(colours.tint(colour, TINTS[shade])))
    painter.drawRects(boxes)
    painter.setBrush(Qt.BrushStyle.NoBrush)
    ink = QColor(colours.text if look.cue in LINES else colour)
    painter.setPen(QPen(ink, 1, LINES.get(look.cue, Qt.PenStyle.SolidLine)))
    if look.cue == "boxed":
        painter.drawRects([box.adjusted(0, 0, -1, -1) for box in boxes])
    else:
        # Plain coordinates avoid making two QPoints for each box, the slowest step for dense text.
        corners: list[Any] = list(map(QRect.getCoords, boxes))
        if look.cue == "overlined":
            painter.drawLines([QLine(left, top, right, top) for left, top, right, _ in corners])
        else:
            for up in (0, 2) if look.cue == "double" else (0,):
                painter.drawLines([QLine(x, y - up, end, y - up) for x, _, end, y in corners])
    painter.restore()


def wash(painter: QPainter, colours: Colours, boxes: list[QRect], look: Look) -> None:
    """The calm form of a look, for text that is there to be read. It goes under the text.

    It has no outline and no underline, which would look like a spelling error.
    """
    if not look.colour:
        return
    shape, colour = WASHES[look.cue], QColor(getattr(colours, look.colour, look.colour))
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
    colour.setAlphaF(shape.strength)
    painter.setBrush(colour)
    painter.drawRects([shape.part_of(box) for box in boxes])
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    colour.setAlphaF(PIP_STRENGTH)
    painter.setBrush(colour)
    for box in boxes if shape.pips else ():
        for pip in range(shape.pips):
            x = box.left() + box.width() / 2 + 3 * PIP_RADIUS * (pip - (shape.pips - 1) / 2)
            painter.drawEllipse(QPointF(x, box.bottom() + PIP_RADIUS + 1), PIP_RADIUS, PIP_RADIUS)


def fill_strip(painter: QPainter, colours: Colours, box: QRect, look: Look) -> None:
    """A token's part of the strip under a formula, where dots would run into a dotted line."""
    if look.colour:
        shape, colour = WASHES[look.cue], QColor(getattr(colours, look.colour, look.colour))
        colour.setAlphaF(shape.strength + (STRIP_DOT_STRENGTH if shape.pips else 0))
        painter.fillRect(box, colour)


class Legend(QWidget):
    def __init__(self, theme: Theme) -> None:
        super().__init__()
        self._theme, self._is_formatted = theme, True
        self._looks: list[Look] = []
        self.entries: list[str] = []
        font = self.font()
        font.setPointSizeF(font.pointSizeF() - 1)
        self.setFont(font)
        self.setMinimumSize(1, self.sizeHint().height())
        theme.changed.connect(self.update)
        self.show_run(None, "origin")

    def show_run(self, run: Run | None, colouring: Colouring, *, is_formatted: bool = True) -> None:
        """`is_formatted` is the view's, since the token views mark tokens more boldly."""
        looks = LOOKS[colouring]
        if colouring == "drafter":  # all of them would not fit
            shown = [*(run.started.guess_ms if run else ("model", "lookup")), "target"]
            looks = {name: look for name, look in looks.items() if name in shown}
        self._looks, self._is_formatted = list(looks.values()), is_formatted
        counted = run.origins.items() if run and colouring == "origin" else ()
        counts: dict[str, str] = {origin: f" {count:,}" for origin, count in counted}
        self.entries = [look.name + counts.get(key, "") for key, look in looks.items()]
        self.setToolTip("\n".join(f"{look.name}: {look.meaning}" for look in looks.values()))
        self.setAccessibleName(", ".join(self.entries))
        self.updateGeometry()
        self.update()

    def sizeHint(self) -> QSize:
        width = sum(self._width_of(entry) + SPACING for entry in self.entries)
        return QSize(max(0, width - SPACING), self.fontMetrics().height() + 10)

    def paintEvent(self, event: QPaintEvent) -> None:
        colours, height, left = self._theme.colours, self.fontMetrics().height() + 2, 0
        fits = self.sizeHint().width() <= self.width()
        entries = self.entries if fits else [look.name for look in self._looks]
        with QPainter(self) as painter:
            for entry, look in zip(entries, self._looks, strict=True):
                box = QRect(left, (self.height() - height) // 2, self._width_of(entry), height)
                if box.right() >= self.width():
                    break
                if self._is_formatted:
                    wash(painter, colours, [box], look)
                painter.setPen(QColor(colours.muted))
                painter.drawText(box, Qt.AlignmentFlag.AlignCenter, entry)
                if not self._is_formatted:
                    mark(painter, colours, [box], look)
                left += box.width() + SPACING

    def _width_of(self, entry: str) -> int:
        return self.fontMetrics().horizontalAdvance(entry) + 2 * PADDING
