"""How a token looks under each colouring. Every colour has a cue that survives greyscale."""

from dataclasses import dataclass
from typing import Literal

from PySide6.QtCore import QLine, QRect, Qt
from PySide6.QtGui import QColor, QPainter, QPen

from ...core.colours import Colours
from ...core.run import Run
from ...core.wording import MEANINGS, origin_name
from ...services.settings import Colouring

Cue = Literal["", "solid", "dotted", "dashed", "boxed"]
TINTS = (0.17, 0.29)  # neighbours alternate, which shows where one token ends
SURE, UNSURE = 0.8, 0.4
LINES = {"dotted": Qt.PenStyle.DotLine, "dashed": Qt.PenStyle.DashLine}


@dataclass(frozen=True, eq=False)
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


def mark(
    painter: QPainter, colours: Colours, boxes: list[QRect], look: Look, shade: int = 1
) -> None:
    """Paints a look over text that is already there, and leaves its ink as it was."""
    if not look.colour:
        return
    colour, modes = getattr(colours, look.colour), QPainter.CompositionMode
    is_dark = QColor(colours.surface).lightness() < QColor(colours.text).lightness()
    painter.save()
    painter.setCompositionMode(
        modes.CompositionMode_Lighten if is_dark else modes.CompositionMode_Darken
    )
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(QColor(colours.tint(colour, TINTS[shade])))
    painter.drawRects(boxes)
    painter.setBrush(Qt.BrushStyle.NoBrush)
    ink = QColor(colours.text if look.cue in LINES else colour)
    painter.setPen(QPen(ink, 1, LINES.get(look.cue, Qt.PenStyle.SolidLine)))
    if look.cue == "boxed":
        painter.drawRects([box.adjusted(0, 0, -1, -1) for box in boxes])
    else:
        painter.drawLines([QLine(box.bottomLeft(), box.bottomRight()) for box in boxes])
    painter.restore()
