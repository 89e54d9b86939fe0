"""How a token looks under each colouring. Every colour has a cue that survives greyscale."""

from dataclasses import dataclass
from typing import Literal

from PySide6.QtCore import QLineF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen

from ...core.colours import Colours
from ...core.run import Run
from ...core.wording import MEANINGS, origin_name
from ...services.settings import Colouring

Cue = Literal["", "solid", "dotted", "dashed", "boxed"]
TINTS = (0.17, 0.29)  # neighbours alternate, which shows where one token ends
SURE, UNSURE = 0.8, 0.4
LINES = {"dotted": Qt.PenStyle.DotLine, "dashed": Qt.PenStyle.DashLine}


@dataclass(frozen=True)
class Look:
    name: str
    meaning: str
    colour: str = ""  # a field of Colours
    cue: Cue = ""


LOOKS: dict[Colouring, dict[str, Look]] = {
    "origin": {
        "accepted": Look(origin_name("accepted"), MEANINGS["accepted"], "accepted", "solid"),
        "corrected": Look(origin_name("corrected"), MEANINGS["corrected"], "corrected", "boxed"),
        "bonus": Look(origin_name("bonus"), MEANINGS["bonus"], "bonus", "dotted"),
        "plain": Look(origin_name("plain"), MEANINGS["plain"]),
    },
    "drafter": {
        "model": Look("Draft model", "Guessed by the draft model, and kept.", "accepted", "solid"),
        "lookup": Look("Lookup", "Copied from earlier text, and kept.", "lookup", "dashed"),
        "head": Look("Head", "Guessed by the target's own head, and kept.", "head", "boxed"),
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
    sure, unsure = token.probability > SURE, token.probability < UNSURE
    return looks["sure" if sure else "unsure" if unsure else "likely"]


class Marker:
    """Paints a look over text that is already there, and leaves its ink as it was."""

    def __init__(self, colours: Colours) -> None:
        self._colours = colours
        is_dark = QColor(colours.surface).lightness() < QColor(colours.text).lightness()
        modes = QPainter.CompositionMode
        self._mode = modes.CompositionMode_Lighten if is_dark else modes.CompositionMode_Darken
        self._tools: dict[tuple[Look, int], tuple[QColor, QPen]] = {}

    def paint(self, painter: QPainter, box: QRectF, look: Look, shade: int = 1) -> None:
        if not look.colour:
            return
        if (look, shade) not in self._tools:
            colour = getattr(self._colours, look.colour)
            ink = QColor(self._colours.text if look.cue in LINES else colour)
            pen = QPen(ink, 1, LINES.get(look.cue, Qt.PenStyle.SolidLine))
            self._tools[look, shade] = QColor(self._colours.tint(colour, TINTS[shade])), pen
        fill, pen = self._tools[look, shade]
        painter.setCompositionMode(self._mode)
        painter.fillRect(box, fill)
        painter.setPen(pen)
        if look.cue == "boxed":
            painter.drawRect(box.adjusted(0, 0, -1, -1))
        else:
            painter.drawLine(
                QLineF(box.left(), box.bottom() - 1, box.right() - 1, box.bottom() - 1)
            )
        painter.setCompositionMode(QPainter.CompositionMode.CompositionMode_SourceOver)
