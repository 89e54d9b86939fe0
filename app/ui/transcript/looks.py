"""How a token looks under each colouring, and the legend. Each colour has a cue for greyscale."""

from dataclasses import dataclass
from typing import Any

from PySide6.QtCore import QLine, QRect, QRectF, QSize, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from ...protocol.drafters import DRAFTERS, Cue
from ...runs.colours import Colours
from ...runs.run import Run
from ...runs.wording import MEANINGS, origin_name
from ..state.preferences import Colouring
from ..state.theme import Theme

TINTS = (0.17, 0.29)  # neighbours alternate, which shows where one token ends
SURE, UNSURE = 0.8, 0.4
LINES = {
    "dotted": Qt.PenStyle.DotLine,
    "dashed": Qt.PenStyle.DashLine,
    "dash-dot": Qt.PenStyle.DashDotLine,
}
PADDING, SPACING = 4, 8


@dataclass(frozen=True, eq=False)
class Look:
    name: str
    meaning: str
    colour: str = ""  # a field of Colours, or #rrggbb
    cue: Cue = ""


LOOKS: dict[Colouring, dict[str, Look]] = {
    "origin": {
        "accepted": Look(origin_name("accepted"), MEANINGS["accepted"], "accepted", "solid"),
        "corrected": Look(origin_name("corrected"), MEANINGS["corrected"], "corrected", "boxed"),
        "bonus": Look(origin_name("bonus"), MEANINGS["bonus"], "bonus", "dotted"),
        "plain": Look(origin_name("plain"), MEANINGS["plain"]),
    },
    "drafter": {
        **{
            kind.name: Look(kind.label, f"{kind.meaning}, and kept.", kind.colour, kind.cue)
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
    """Paints a look over text that is already drawn. The blend mode keeps the text's colour."""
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


class Legend(QWidget):
    def __init__(self, theme: Theme) -> None:
        super().__init__()
        self._theme = theme
        self._looks: list[Look] = []
        self.entries: list[str] = []
        self.setMinimumSize(1, self.fontMetrics().height() + 6)
        theme.changed.connect(self.update)
        self.show_run(None, "origin")

    def show_run(self, run: Run | None, colouring: Colouring) -> None:
        looks = LOOKS[colouring]
        if colouring == "drafter":  # all of them would not fit
            shown = [*(run.started.guess_ms if run else ("model", "lookup")), "target"]
            looks = {name: look for name, look in looks.items() if name in shown}
        self._looks = list(looks.values())
        counted = run.origins.items() if run and colouring == "origin" else ()
        counts: dict[str, int] = dict(counted)
        self.entries = [f"{look.name} {counts.get(key, '')}".strip() for key, look in looks.items()]
        self.setToolTip("\n".join(f"{look.name}: {look.meaning}" for look in looks.values()))
        self.setAccessibleName(", ".join(self.entries))
        self.update()

    def sizeHint(self) -> QSize:
        width = sum(self._width_of(entry) + SPACING for entry in self.entries)
        return QSize(width, self.fontMetrics().height() + 6)

    def paintEvent(self, event: QPaintEvent) -> None:
        height, left = self.fontMetrics().height() + 4, 0
        with QPainter(self) as painter:
            for entry, look in zip(self.entries, self._looks, strict=True):
                box = QRectF(left, (self.height() - height) // 2, self._width_of(entry), height)
                painter.setPen(QColor(self._theme.colours.text))
                painter.drawText(box, Qt.AlignmentFlag.AlignCenter, entry)
                mark(painter, self._theme.colours, [box.toRect()], look)
                left += self._width_of(entry) + SPACING

    def _width_of(self, entry: str) -> int:
        return self.fontMetrics().horizontalAdvance(entry) + 2 * PADDING
